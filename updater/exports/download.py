"""Brings the whole export to disk and hashes it, before anything is indexed."""

import hashlib
import logging
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from updater.errors import ExportRefused, ServiceError, UsageError
from updater.exports.compression import is_compressed, unpacked, unpacked_chunks
from updater.exports.spool import Spool
from updater.exports.transfer import Headers, Transfer, TransferFailed, Validators, file_transfer, http_transfer
from updater.progress import Progress
from updater.urls import public_url

__all__ = ["Download", "FetchLimits", "Validators", "fetch"]

log = logging.getLogger(__name__)

# Real exports shrink 5 to 20 times. What grows more is unpacked again on reading, so a bomb takes no disk.
_MAX_KEPT_GROWTH = 50


@dataclass(frozen=True)
class FetchLimits:
    max_bytes: int
    """After decompression."""
    timeout_seconds: float
    """The longest silence of the server within one attempt."""
    deadline_seconds: float
    """For all attempts together."""
    retry_pauses: tuple[float, ...] = (0.5, 1.0, 1.5)


@dataclass(frozen=True)
class Download:
    sha256: str
    """Of the decompressed content, so that compressing it again changes nothing."""
    size: int
    """Decompressed bytes."""
    validators: Validators
    modified_at: float | None
    _spool: Spool = field(repr=False)

    def open(self) -> IO[bytes]:
        """The decompressed content from its start. Use one reader at a time."""
        return unpacked(self._spool.open())


@contextmanager
def fetch(
    source: str, known: Validators | None, limits: FetchLimits, progress: Progress, headers: Headers = ()
) -> Iterator[Download | None]:
    """A private copy of the export at an http(s) URL or a path, or None if the server says `known` still holds.

    Raises ServiceError if it cannot be had, and ExportRefused if it is too large or its compression is damaged.
    """
    with closing(Spool()) as received, closing(Spool()) as content:
        download = _receive_with_retries(source, known, headers, limits, received, progress)
        if download is not None and is_compressed(received.open()):
            download = _unpack(download, received, content, limits.max_bytes, progress)
        yield download


def _scheme(source: str) -> str | None:
    match = re.match(r"\s*([a-z][a-z0-9+.-]*)://", source, re.IGNORECASE)
    return match[1].lower() if match else None


def _begin_transfer(
    source: str, known: Validators | None, headers: Headers, timeout: float, deadline: float
) -> AbstractContextManager[Transfer | None]:
    scheme = _scheme(source)
    if scheme is None:
        return file_transfer(Path(source), deadline)
    if scheme not in ("http", "https"):
        raise UsageError(f"The export's address is {public_url(source)}. Give an http(s) URL or a plain path.")
    return http_transfer(source.strip(), known, timeout, deadline, headers)


def _receive_with_retries(
    source: str, known: Validators | None, headers: Headers, limits: FetchLimits, spool: Spool, progress: Progress
) -> Download | None:
    deadline = time.monotonic() + limits.deadline_seconds
    pauses = iter(limits.retry_pauses)
    while True:
        try:
            with _begin_transfer(source, known, headers, limits.timeout_seconds, deadline) as transfer:
                return _receive(transfer, spool, limits.max_bytes, progress) if transfer else None
        except TransferFailed as failure:
            problem = f"Cannot fetch the export {public_url(source)}: {failure.cause}"
            pause = next(pauses, None)
            if failure.permanent or (pause is None and time.monotonic() < deadline):
                raise ServiceError(f"{problem}. {failure.way_out}") from None
            if pause is None or time.monotonic() + pause >= deadline:
                raise ServiceError(
                    f"{problem}, and the {limits.deadline_seconds:g} s allowed are used up. "
                    "Check the export's server, or raise EXPORT_TIMEOUT_SECONDS."
                ) from None
            log.warning("%s. Trying again in %g s.", problem, pause)
            time.sleep(pause)


def _receive(transfer: Transfer, spool: Spool, max_bytes: int, progress: Progress) -> Download:
    _check_size(transfer.announced_size or 0, max_bytes)
    progress.begin("Fetching the export", transfer.announced_size)
    spool.clear()
    digest = hashlib.sha256()
    for chunk in transfer.chunks:
        _check_size(spool.size + len(chunk), max_bytes)
        spool.write(chunk)
        digest.update(chunk)
        progress.advance(len(chunk))
    return Download(digest.hexdigest(), spool.size, transfer.validators, transfer.modified_at, spool)


def _unpack(packed: Download, received: Spool, content: Spool, max_bytes: int, progress: Progress) -> Download:
    progress.begin("Unpacking the export")
    digest = hashlib.sha256()
    size = 0
    for chunk in unpacked_chunks(received.open()):
        size += len(chunk)
        _check_size(size, max_bytes)
        digest.update(chunk)
        if size <= packed.size * _MAX_KEPT_GROWTH:
            content.write(chunk)
        progress.advance(len(chunk))
    # Content that is compressed once more would be unpacked, unchecked, by Download.open.
    if is_compressed(content.open()):
        raise ExportRefused("The export is compressed several times over. Publish it compressed once.")
    kept, spare = (content, received) if content.size == size else (received, content)
    spare.close()
    return replace(packed, sha256=digest.hexdigest(), size=size, _spool=kept)


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ExportRefused(
            f"The export holds more than {max_bytes:,} bytes once unpacked. "
            "Raise EXPORT_MAX_BYTES if it is meant to be that large."
        )
