import os
import socket
import subprocess
import sys

import pytest

from updater.errors import ServiceError, Stopped, UsageError
from updater.local.cache import cache_folder
from updater.local.packages import install_packages
from updater.progress import Progress

INSTALL = """
import sys

from updater.local.packages import install_packages
from updater.progress import Progress

class Printer(Progress):
    def begin(self, label, total=None):
        print(label)

print(install_packages("small", ["bzip2"], Printer()))
assert "rattler" not in sys.modules, "its threads can crash this process as it exits"
"""

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root hands its servers to another user")


def test_missing_rattler_names_the_extra(cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(UsageError, match=r"gkm-updater\[local\]"):
        install_packages("small", ["bzip2"], Progress())


def test_failed_download_says_what_to_check(cache, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        for name in ("https_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(ServiceError, match=r"(?s)bzip2 from conda-forge.*Check the network"):
            install_packages("small", ["bzip2"], Progress())


def test_cache_that_anyone_can_write_to_is_refused(cache):
    cache.chmod(0o777)
    with pytest.raises(UsageError, match="open to other users"):
        cache_folder()


def test_cache_that_cannot_be_created_is_refused(cache, monkeypatch):
    (cache / "file").touch()
    monkeypatch.setenv("UPDATER_CACHE_DIR", str(cache / "file/below"))
    with pytest.raises(UsageError, match="Cannot create"):
        cache_folder()


@as_root
@pytest.mark.parametrize(("mode", "problem"), [(0o700, "cannot enter"), (0o777, "open to other users")])
def test_root_checks_the_folders_above_the_cache(cache, monkeypatch, mode, problem):
    cache.chmod(mode)
    monkeypatch.setenv("UPDATER_CACHE_DIR", str(cache / "below"))
    with pytest.raises(UsageError, match=problem):
        cache_folder()


@pytest.mark.slow
def test_two_processes_download_once(cache):
    both = [subprocess.Popen([sys.executable, "-c", INSTALL], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    outputs = [process.communicate()[0] for process in both]
    assert [process.returncode for process in both] == [0, 0]
    assert sum("Downloading" in output for output in outputs) == 1
    assert len({output.splitlines()[-1] for output in outputs}) == 1


@pytest.mark.slow
def test_interrupted_install_is_done_again(cache):
    prefix = install_packages("small", ["bzip2"], Progress())
    (prefix / ".complete").unlink()
    (prefix / "bin/bzip2").unlink()

    class Interrupting(Progress):
        def begin(self, label, total=None):
            if total:
                raise Stopped(15)

    with pytest.raises(Stopped):
        install_packages("small", ["bzip2"], Interrupting())
    assert install_packages("small", ["bzip2"], Progress()) == prefix
    assert subprocess.run([prefix / "bin/bzip2", "--help"], capture_output=True).returncode == 0
