name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - {elastic: 8.19.20, python: "3.11"}
          - {elastic: 9.5.1, python: "3.13"}
    env:
      TEST_SERVERS: docker
      TEST_ES_IMAGE: docker.elastic.co/elasticsearch/elasticsearch:${{ matrix.elastic }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install Alertmanager
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends prometheus prometheus-alertmanager
      - name: Let Chromium use its sandbox
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test

  stack:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        elastic: [8.19.20, 9.5.1]
    env:
      ELASTIC_VERSION: ${{ matrix.elastic }}
    steps:
      - uses: actions/checkout@v5
      - run: docker run --rm --interactive hadolint/hadolint:v2.14.0 < Dockerfile
      - name: Build the image and start the demo
        run: docker compose --env-file deploy/demo.env up --build --detach
      - name: Check the commands, the security and what Kibana and Grafana hold
        run: .github/check-stack.sh
      - if: failure()
        run: docker compose --env-file deploy/demo.env logs --tail 200

  publish:
    if: github.ref_type == 'tag'
    needs: [tests, stack]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
      - name: The tag is the package's version
        run: test "$GITHUB_REF_NAME" = "v$(python3 -c 'import updater; print(updater.__version__)')"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - id: image
        uses: docker/metadata-action@v5
        with:
          images: ghcr.io/${{ github.repository }}
          tags: type=pep440,pattern={{version}}
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ steps.image.outputs.tags }}
          labels: ${{ steps.image.outputs.labels }}
      # As a package, because Rancher refuses a Git repository that holds links.
      - name: Publish the chart beside the image
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          helm package deploy/helm
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push gkm-updater-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
