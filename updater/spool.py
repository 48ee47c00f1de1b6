"""A temporary file with no name, so that not even SIGKILL leaves records behind."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import IO

from updater.errors import ServiceError


@contextlib.contextmanager
def explaining_disk_errors(kind: type[Exception] = OSError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise ServiceError(
            f"A file in the temporary folder {tempfile.tempdir or ''} failed: {error}. "
            "Free disk space there, or point TMPDIR at a writable folder with more room."
        ) from error


class Spool:
    """Blocks of bytes, read back in order, by their offsets, or as one stream."""

    def __init__(self) -> None:
        with explaining_disk_errors():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives until close()
        self._sizes: list[int] = []

    def write(self, block: bytes) -> None:
        with explaining_disk_errors():
            self._file.write(block)
            self._file.flush()
        self._sizes.append(len(block))

    def __iter__(self) -> Iterator[bytes]:
        offset = 0
        for size in self._sizes:
            yield os.pread(self._file.fileno(), size, offset)
            offset += size

    def read(self, sizes: Iterable[int], offsets: Iterable[int]) -> Iterator[bytes]:
        return map(os.pread, repeat(self._file.fileno()), sizes, offsets)

    def open(self) -> IO[bytes]:
        """A reader at the start. Readers share one position, so use one at a time."""
        reader = open(self._file.fileno(), "rb", closefd=False)  # noqa: SIM115 - the caller closes it
        reader.seek(0)
        return reader

    def close(self) -> None:
        # On a full disk, closing tries the failed write again; that has been reported.
        with contextlib.suppress(OSError):
            self._file.close()
