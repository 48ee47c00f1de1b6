"""Finds the folders that ship with the package, and replaces a file safely."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_PARTIAL_NAME = ".updater-{}.partial"


def shipped_folder(name: str) -> Path:
    """`mappings` or `kibana`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    packaged = package / "shipped" / name
    return packaged if packaged.is_dir() else package.parent / name


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """In one step, so that a failure or a kill leaves the earlier file whole."""
    partial = path.with_name(_PARTIAL_NAME.format(secrets.token_hex(8)))
    _remove_abandoned_files(path.parent)
    try:
        with partial.open("xb") as file:
            # The lock tells other runs that this one is alive.
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _remove_abandoned_files(folder: Path) -> None:
    """A run that is killed leaves its partial file, and no lock on it."""
    for partial in folder.glob(_PARTIAL_NAME.format("*")):
        with contextlib.suppress(OSError), partial.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            partial.unlink()
