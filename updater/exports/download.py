"""An export's private copy on disk: limited in size, unpacked and hashed before anything is indexed."""

import bz2
import gzip
import hashlib
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, NamedTuple, cast

from updater.errors import ExportRefused
from updater.progress import Progress
from updater.spool import Spool

CHUNK_BYTES = 256 * 1024

# Real exports shrink 5 to 20 times. One that grows more is kept compressed, so that a bomb takes no disk.
_MAX_KEPT_GROWTH = 50
# A server may apply Content-Encoding: gzip to a file that is compressed already.
_MAX_GZIP_LAYERS = 2
# A form is told by its first bytes, since names and media types are often wrong.
_GZIP, _BZIP2 = b"\x1f\x8b", b"BZh"
_REPACK = "Publish the file inside it plain, or with gzip or bzip2."
_SAVE_AS_CSV = 'Save it as CSV in UTF-8, and put "format": "csv" in dataset.json.'
_XLSX_ENTRY = rb"\[Content_Types\]\.xml|_rels/\.rels|docProps/|xl/(work|_rels|theme|styles|shared)"
_UNSUPPORTED = {
    # These workbooks are zip files, told apart by the names of their first entries.
    rb"PK\x03\x04.*(%b)" % _XLSX_ENTRY: f"an Excel workbook (xlsx). {_SAVE_AS_CSV}",
    rb"PK\x03\x04.*opendocument\.spreadsheet": f"a LibreOffice workbook (ods). {_SAVE_AS_CSV}",
    rb"PK\x03\x04": f"a zip file. {_REPACK}",
    rb"\xfd7zXZ\x00": f"an xz file. {_REPACK}",
    rb"\x28\xb5\x2f\xfd": f"a Zstandard file. {_REPACK}",
    rb"\xd0\xcf\x11\xe0": f"an Excel workbook (xls). {_SAVE_AS_CSV}",
    rb"PAR1\x15": f"a Parquet file. {_SAVE_AS_CSV}",
    rb".{257}ustar(  )?\x00": f"a tar file. {_REPACK}",
}


class Validators(NamedTuple):
    """The headers by which a later request can tell that the export is unchanged."""

    etag: str | None = None
    last_modified: str | None = None


class Download:
    """`size` and `sha256` are those of the decompressed content, so compressing it again changes neither."""

    def __init__(self, max_bytes: int) -> None:
        self.validators = Validators()
        self.modified_at: float | None = None
        self._max_bytes = max_bytes
        self._start_empty()

    def _start_empty(self) -> None:
        self._spool, self._digest, self.size = Spool(), hashlib.sha256(), 0

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def open(self) -> IO[bytes]:
        """The decompressed content from its start. Use one reader at a time."""
        stream = _without_gzip(self._spool.open())
        return bz2.BZ2File(stream) if _first_bytes(stream).startswith(_BZIP2) else stream

    def close(self) -> None:
        self._spool.close()

    def receive(self, chunks: Iterable[bytes], expected_size: int | None, progress: Progress) -> None:
        """Replaces its content with these bytes, which may still be compressed."""
        self._check_size(expected_size or 0)
        self.close()
        self._start_empty()
        progress.begin("Fetching the export", expected_size)
        self._extend(chunks, progress)

    def unpack(self, progress: Progress) -> None:
        """Raises ExportRefused if the form is not supported, or the compressed data is cut short or corrupt."""
        if not _is_compressed(self._spool.open()):
            return
        progress.begin("Unpacking the export")
        packed, max_kept_bytes = self._spool, self.size * _MAX_KEPT_GROWTH
        try:
            self._start_empty()
            self._extend(_unpacked_chunks(packed.open()), progress, max_kept_bytes)
            # Content that is compressed once more would be unpacked, unchecked, by `open`.
            if _is_compressed(self._spool.open()):
                raise ExportRefused("The export is compressed several times over. Publish it compressed once.")
            if self.size > max_kept_bytes:
                self._spool, packed = packed, self._spool
        finally:
            packed.close()

    def add_page(self, page: "Download", progress: Progress) -> None:
        with page.open() as stream:
            self._extend(_chunks(stream), progress)
        self._extend([b"\n"], progress)

    def _extend(self, chunks: Iterable[bytes], progress: Progress, max_kept_bytes: float = math.inf) -> None:
        for chunk in chunks:
            self._check_size(self.size + len(chunk))
            # The first chunk is always kept, since it shows the content's form.
            if self.size <= max_kept_bytes:
                self._spool.write(chunk)
            self.size += len(chunk)
            self._digest.update(chunk)
            progress.advance(len(chunk))

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise ExportRefused(
                f"The export holds more than {self._max_bytes:,} bytes once unpacked. "
                "Raise EXPORT_MAX_BYTES if it is meant to be that large."
            )


def _is_compressed(stream: IO[bytes]) -> bool:
    """Raises ExportRefused for a form that is not supported."""
    head = _first_bytes(stream)
    for pattern, form_and_hint in _UNSUPPORTED.items():
        if re.match(pattern, head, re.DOTALL):
            raise ExportRefused(f"The export is {form_and_hint}")
    return head.startswith((_GZIP, _BZIP2))


def _unpacked_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    try:
        inner = _without_gzip(stream)
        yield from _bzip2_chunks(inner) if _first_bytes(inner).startswith(_BZIP2) else _chunks(inner)
    except EOFError as error:
        raise ExportRefused(
            "The compressed export is cut short. It may still be being written: try again later."
        ) from error
    except (OSError, zlib.error) as error:
        raise ExportRefused(f"The compressed export is corrupt ({error}). Have it published again.") from error


def _without_gzip(stream: IO[bytes]) -> IO[bytes]:
    for _ in range(_MAX_GZIP_LAYERS):
        if _first_bytes(stream).startswith(_GZIP):
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=stream, mode="rb"))
    return stream


def _bzip2_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Stricter than BZ2File, which takes a damaged part after a good one for the end of the file."""
    data = stream.read(CHUNK_BYTES)
    while data:
        part = bz2.BZ2Decompressor()
        yield part.decompress(data, CHUNK_BYTES)
        while not part.eof:
            data = stream.read(CHUNK_BYTES) if part.needs_input else b""
            if part.needs_input and not data:
                raise EOFError
            yield part.decompress(data, CHUNK_BYTES)
        data = part.unused_data or stream.read(CHUNK_BYTES)


def _first_bytes(stream: IO[bytes]) -> bytes:
    head = stream.read(512)
    stream.seek(0)
    return head


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, CHUNK_BYTES), b"")
