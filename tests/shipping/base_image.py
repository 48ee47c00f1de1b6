"""A stand-in for python:3.13-slim-trixie that needs no image registry: the same Debian release, with its own Python."""

import subprocess
import tempfile
from pathlib import Path

from updater.local.cache import cache_folder, make_folder

RELEASE = "trixie"
PACKAGES = ("ca-certificates", "python3", "python3-venv")


def base_archive():
    """The base's files as a tar archive. It is made once, and kept in the cache folder."""
    archive = make_folder(cache_folder() / "images") / f"{RELEASE}-{'-'.join(PACKAGES)}.tar"
    if not archive.exists():
        with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
            root, unfinished = Path(folder, "root"), Path(folder, "base.tar")
            _run("debootstrap", "--variant=minbase", f"--include={','.join(PACKAGES)}", RELEASE, root, _debian_source())
            # The official image has `python` and `pip` in /usr/local/bin too.
            _run("chroot", root, "/usr/bin/python3", "-m", "venv", "/usr/local")
            _run("tar", "--create", f"--file={unfinished}", "--exclude=*.deb", f"--directory={root}", ".")
            unfinished.rename(archive)
    return archive


def _debian_source():
    """Where this machine's apt takes Debian from."""
    sources = _run("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian").split()
    assert sources, "apt knows no Debian source; run apt-get update, on a Debian machine"
    return sources[0]


def _run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, umask=0o022, check=True).stdout
