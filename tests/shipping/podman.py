"""Podman with a store of its own, so that no image or container of the developer's is touched."""

import os
import resource
import shutil
import ssl
import subprocess
from contextlib import contextmanager

from tests.shipping.base_image import base_archive
from tests.shipping.compose import ROOT
from updater.local.packages import install_packages
from updater.progress import Progress

BASE, IMAGE = "localhost/base", "localhost/gkm-updater"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


class Podman:
    def __init__(self, folder):
        prefix = install_packages("podman", ["podman"], Progress())
        # Podman looks for its package's policy under /etc, where conda-forge installs nothing.
        self._policy = f"--signature-policy={prefix}/etc/containers/policy.json"
        self._folder = folder
        self._environment = os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
        store = (f"--root={folder}/images", f"--runroot={folder}/run", f"--tmpdir={folder}/tmp")
        # Neither systemd nor its journal need be running.
        self._command = ["podman", *store, "--cgroup-manager=cgroupfs", "--events-backend=none"]

    def __call__(self, *arguments, check=True):
        command = [*self._command, *map(str, arguments)]
        outcome = subprocess.run(command, env=self._environment, capture_output=True, text=True, umask=0o022)
        assert not check or outcome.returncode == 0, outcome.stdout + outcome.stderr
        return outcome

    def build_updater(self):
        self("import", self._policy, "--change=ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin", base_archive(), BASE)
        # pip must trust what this machine trusts. The mount leaves nothing in the image.
        trust = f"--volume={ssl.get_default_verify_paths().cafile}:{_CERTIFICATES}:ro"
        self.build(self.private_copy(ROOT), IMAGE, f"--build-arg=BASE_IMAGE={BASE}", trust)

    def build(self, context, tag, *options):
        # Only Docker's image format has a health check.
        options = ("--format=docker", "--pull=never", "--network=host", *_own_limits(), *options)
        self("build", self._policy, f"--tag={tag}", *options, context)

    def private_copy(self, source):
        """As in a checkout made under umask 077."""
        copy = self._folder / "checkouts" / source.name
        shutil.copytree(source, copy, symlinks=True, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache"))
        subprocess.run(["chmod", "--recursive", "go=", copy], check=True)
        return copy

    def run(self, *arguments, environment=(), check=True):
        """With the compose stack's restrictions, and on this machine's network, where the test servers listen."""
        restrictions = ("--read-only", "--read-only-tmpfs=false", "--cap-drop=ALL", "--security-opt=no-new-privileges")
        variables = [f"--env={name}={value}" for name, value in dict(environment).items()]
        return self("run", "--pull=never", "--network=host", *restrictions, *variables, *arguments, check=check)


def _own_limits():
    """By default a build asks for higher limits than its caller's, which takes a privilege and is not needed."""
    limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    return ["--ulimit={}={}:{}".format(name, *resource.getrlimit(limit)) for name, limit in limits.items()]


@contextmanager
def podman_in(folder):
    podman = Podman(folder)
    try:
        yield podman
    finally:
        podman("rm", "--all", "--force", "--time=0")
        podman("rmi", "--all", "--force")
