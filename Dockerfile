# Any image with `python` and `pip` on its PATH will do.
ARG BASE_IMAGE=python:3.13-slim-trixie

FROM ${BASE_IMAGE} AS build
ENV PIP_CONSTRAINT=/src/constraints.txt \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_ONLY_BINARY=:all: \
    PIP_ROOT_USER_ACTION=ignore
WORKDIR /src
COPY constraints.txt ./
# constraints.txt pins every version.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir hatchling
COPY . ./
# A checkout made under a strict umask must still give files that any user can read.
RUN chmod -R a+rX . \
    && python -m hatchling build --target wheel \
    && python -m venv --without-pip /opt/venv \
    && pip --python /opt/venv/bin/python install --no-cache-dir dist/*.whl

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="gkm-updater" \
      org.opencontainers.image.description="Loads an export into Elasticsearch safely, and proves that it agrees with its database."
COPY --from=build /opt/venv /opt/venv
# The compose stack creates its Elasticsearch users with this.
COPY --from=build /src/deploy/elasticsearch /setup
# A new volume mounted at /data takes this folder's owner.
RUN install --directory --owner 65534 --group 65534 /data
ENV PATH="/opt/venv/bin:$PATH" \
    HTTP_HOST=0.0.0.0
WORKDIR /data
# `nobody`, by number, so that Kubernetes can tell that it is not root.
USER 65534:65534
EXPOSE 8080 8081
HEALTHCHECK --interval=30s --timeout=15s --start-period=60s CMD ["python", "-m", "updater.cli.alive"]
ENTRYPOINT ["updater"]
CMD ["serve"]
