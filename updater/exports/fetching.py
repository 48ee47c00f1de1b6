"""Fetches the whole export: a file, or a URL with all of its pages."""

import hashlib
import logging
import os
import re
import select
import ssl
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from http.client import responses
from itertools import islice
from typing import TypeVar
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from updater.clock import attempts
from updater.errors import ExportRefused, ServiceError, UsageError
from updater.exports.download import CHUNK_BYTES, Download, Validators
from updater.exports.json_records import next_page
from updater.http_client import BoundedSession
from updater.progress import Progress
from updater.search.aliases import IndexMeta
from updater.settings import Settings
from updater.urls import public_url

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_MAX_ATTEMPTS = 4
_FIRST_PAUSE_SECONDS = 0.5
_MAX_API_PAGE_BYTES = 16 * 2**20
# Anything else that stands for the next page is a cursor.
_ADDRESS = re.compile(r"https?://|\.{0,2}/|[^?]*\?|.*\.json$", re.IGNORECASE)
_FILE_TIME_RESOLUTION_SECONDS = 2
_CHECK_ADDRESS = "Check the export's address in the settings."
_CHECK_CREDENTIALS = (
    "Check the credentials in the export's address or in EXPORT_HEADERS. Neither follows a redirect to another host."
)
_TRY_LATER = "Check the export's server, or try again later."


class TransferFailed(Exception):
    """Its message never includes the URL, which may hold secrets."""

    def __init__(self, cause: str, hint: str = _TRY_LATER, *, permanent: bool = False) -> None:
        super().__init__(cause)
        self.hint = hint
        self.permanent = permanent


def source_hash(settings: Settings) -> str:
    """Tells sources apart without storing a URL, which may hold a secret."""
    # The prefix voids the validators of versions that read only an API's first page.
    return hashlib.sha256(f"all pages of {settings.export_source}".encode(errors="replace")).hexdigest()[:16]


@contextmanager
def fetch_export(settings: Settings, known: IndexMeta | None, progress: Progress) -> Iterator[Download | None]:
    """A private copy of the export at an http(s) URL or a path, or None if the server says it is the `known` one.

    Raises ServiceError if it cannot be had, and ExportRefused if it is too large or its compression is damaged.
    """
    source = settings.export_source
    scheme = re.match(r"\s*([a-z][a-z0-9+.-]*)://", source, re.IGNORECASE)
    if scheme and scheme[1].lower() not in ("http", "https"):
        raise UsageError(f"The export's address is {public_url(source)}. Give an http(s) URL or a plain path.")
    is_same_source = known is not None and known.source_hash == source_hash(settings)
    validators = Validators(known.etag, known.last_modified) if known and is_same_source else Validators()
    # For all attempts and pages together.
    deadline = time.monotonic() + settings.export_timeout_seconds
    with closing(Download(settings.export_max_bytes)) as download:
        if not scheme:
            _retrying(partial(_copy_file, source, deadline, download, progress), settings, deadline)
            download.unpack(progress)
            yield download
            return
        with _ExportSession(settings, deadline, download) as session:
            if (response := session.fetch(source.strip(), validators, progress)) is None:
                yield None
            elif address := session.next_address(response):
                with closing(Download(settings.export_max_bytes)) as joined:
                    session.join_pages(response, address, joined, progress)
                    download.close()
                    yield joined
            else:
                yield download


def _retrying(copy: Callable[[], Result], settings: Settings, deadline: float, page_number: int = 1) -> Result:
    what = f"page {page_number:,} of the export" if page_number > 1 else "the export"
    for attempt in islice(attempts(deadline - time.monotonic(), _FIRST_PAUSE_SECONDS), _MAX_ATTEMPTS):
        try:
            return copy()
        except TransferFailed as failure:
            problem = f"Cannot fetch {what} {public_url(settings.export_source)}: {failure}"
            if not failure.permanent and time.monotonic() >= deadline:
                break
            if failure.permanent or attempt == _MAX_ATTEMPTS:
                raise ServiceError(f"{problem}. {failure.hint}") from None
            log.warning("%s. Trying again.", problem)
    raise ServiceError(
        f"{problem}, and the {settings.export_timeout_seconds:g} s allowed are used up. "
        "Check the export's server, or raise EXPORT_TIMEOUT_SECONDS."
    )


def _copy_file(path: str, deadline: float, download: Download, progress: Progress) -> None:
    """A pipe works too."""
    try:
        # A blocking open would wait for ever for a pipe's writer.
        with open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            before = os.fstat(file.fileno())
            regular = stat.S_ISREG(before.st_mode)
            download.receive(_file_chunks(file.fileno(), deadline), before.st_size if regular else None, progress)
            download.modified_at = before.st_mtime
            after = os.fstat(file.fileno())
    except OSError as error:
        raise TransferFailed(error.strerror or str(error), _CHECK_ADDRESS, permanent=True) from error
    if regular and (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise TransferFailed("it changed while it was read", "Write it under another name, then rename it.")


def _file_chunks(descriptor: int, deadline: float) -> Iterator[bytes]:
    readable = select.poll()
    readable.register(descriptor, select.POLLIN)
    while (seconds_left := deadline - time.monotonic()) > 0:
        if readable.poll(min(seconds_left, 60) * 1000):
            if not (chunk := os.read(descriptor, CHUNK_BYTES)):
                return
            yield chunk
    # Another attempt would miss what was already taken from a pipe.
    hint = "Check the program that writes it, or raise EXPORT_TIMEOUT_SECONDS."
    raise TransferFailed("it did not end in the time allowed", hint, permanent=True)


class _ExportSession(BoundedSession):
    """Fetches one page after another into `page`.

    It sends the operator's headers to the export's own server, and to no other that it redirects to.
    """

    def __init__(self, settings: Settings, deadline: float, page: Download) -> None:
        super().__init__()
        self.headers["Accept-Encoding"] = "gzip"
        self.hooks["response"].append(_skip_redirect_body)
        self._settings = settings
        self._deadline = deadline
        self._page = page
        self._url = settings.export_source.strip()
        self._secret_headers = dict(settings.export_headers)

    def fetch(self, url: str, known: Validators, progress: Progress, number: int = 1) -> requests.Response | None:
        """None if the export is the `known` one."""
        page = self._page
        response = _retrying(partial(self._copy, url, known, progress), self._settings, self._deadline, number)
        if response is not None:
            page.unpack(progress)
            if "json" in response.headers.get("Content-Type", "") and page.size <= _MAX_API_PAGE_BYTES:
                # An API's only page can gain a `Link` to a second and keep its ETag, and a 304 need not show that.
                page.validators = page.validators._replace(etag=None)
        return response

    def _copy(self, url: str, known: Validators, progress: Progress) -> requests.Response | None:
        get = partial(self.stream_until, self._deadline, url, max_silence=self._settings.es_timeout_seconds)
        try:
            # If-Modified-Since would hide an export that was replaced by an older one, so the date is compared below.
            response = get(headers={"If-None-Match": known.etag} if known.etag else {})
            if response.status_code == 304 and "next" in response.links:
                response = get()
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            raise _describe_failure(error) from None
        with response:
            if response.status_code == 304 and known.etag:
                return None
            _check_status(response.status_code)
            page = self._page
            page.modified_at = _header_time(response, "Last-Modified")
            page.validators = _trusted_validators(response, page.modified_at)
            if known.last_modified and page.validators == known and "next" not in response.links:
                return None
            page.receive(_body(response), response.raw.length_remaining, progress)
        return response

    def next_address(self, response: requests.Response) -> str | None:
        if link := response.links.get("next", {}).get("url"):
            return link
        with self._page.open() as stream:
            return next((each for each in next_page(stream) if isinstance(each, str) and _ADDRESS.match(each)), None)

    def join_pages(self, first: requests.Response, address: str | None, joined: Download, progress: Progress) -> None:
        """`joined` gets no validators, since an unchanged first page says nothing of the others.

        The reader refuses an export whose last page points further.
        """
        progress.begin("Fetching the export's pages")
        joined.add_page(self._page, progress)
        name = f"the export {public_url(self._url)}"
        page_url, seen, dates = first.url, {first.url}, [self._page.modified_at or 0]
        while address:
            url = self._next_url(page_url, address, first.url)
            if url is None or url in seen:
                where = "an earlier page, in a loop" if url else "another origin, which is not followed"
                raise ExportRefused(f"The next link of page {len(seen):,} of {name} leads to {where}. Check the API.")
            seen.add(url)
            response = self.fetch(url, Validators(), Progress(), len(seen))
            if response is None or not self._page.size:
                raise ExportRefused(f"Page {len(seen):,} of {name} is empty. Check the API, or try again later.")
            joined.add_page(self._page, progress)
            dates.append(self._page.modified_at or 0)
            page_url, address = response.url, self.next_address(response)
        joined.modified_at = max(dates) if all(dates) else None

    def _next_url(self, page_url: str, address: str, first_url: str) -> str | None:
        """None if it is neither at the export's origin, nor at the one that the first page came from."""
        with suppress(ValueError):
            parts = urlsplit(urljoin(page_url, address))
            for allowed in map(urlsplit, (self._url, first_url)):
                port = {"http": 80, "https": 443}[allowed.scheme]
                origins = {(each.scheme, each.hostname, each.port or port) for each in (parts, allowed)}
                if len(origins) == 1:
                    # This keeps the credentials that the export's own address has.
                    return parts._replace(netloc=allowed.netloc, fragment="").geturl()
        return None

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        prepared = super().prepare_request(request)
        self._add_secrets(prepared)
        return prepared

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        """Called for each redirect. On its own, requests would remove only Authorization and Cookie."""
        for name in self._secret_headers:
            prepared_request.headers.pop(name, None)
        super().rebuild_auth(prepared_request, response)  # type: ignore[no-untyped-call]
        self._add_secrets(prepared_request)

    def _add_secrets(self, request: requests.PreparedRequest) -> None:
        own_url = requests.Request(url=self._url).prepare().url
        if not self.should_strip_auth(own_url, request.url):  # type: ignore[no-untyped-call]
            request.headers.update(self._secret_headers)


def _skip_redirect_body(response: requests.Response, **_: object) -> None:
    # Otherwise requests reads it into memory, however large it is.
    if response.is_redirect:
        response.close()


def _check_status(status: int) -> None:
    if status in (200, 203):
        return
    cause = f"HTTP {status} {responses.get(status, '')}".strip()
    if status >= 500 or status in (408, 429):
        raise TransferFailed(cause)
    raise TransferFailed(cause, _CHECK_CREDENTIALS if status in (401, 403) else _CHECK_ADDRESS, permanent=True)


def _body(response: requests.Response) -> Iterator[bytes]:
    try:
        # Content-Encoding is undone later, by a reader that notices when gzip data is cut short.
        yield from response.raw.stream(CHUNK_BYTES, decode_content=False)
    except urllib3.exceptions.ReadTimeoutError:
        raise TransferFailed("the body did not arrive in time") from None
    except urllib3.exceptions.HTTPError:
        missing = response.raw.length_remaining
        raise TransferFailed("the body was cut short" + (f" by {missing:,} bytes" if missing else "")) from None


def _describe_failure(error: BaseException) -> TransferFailed:
    """Goes by the innermost cause, since the wrappers of requests and urllib3 quote the URL."""
    if isinstance(error, requests.TooManyRedirects):
        return TransferFailed("it redirects in a loop", _CHECK_ADDRESS, permanent=True)
    if isinstance(error, ValueError):
        return TransferFailed("the address, or one it redirects to, is not valid", _CHECK_ADDRESS, permanent=True)
    if isinstance(error, requests.Timeout):
        return TransferFailed("the server did not answer in time")
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        hint = "If a private authority signed it, name that authority's file in REQUESTS_CA_BUNDLE."
        return TransferFailed(f"its certificate is not trusted ({error.verify_message})", hint, permanent=True)
    if isinstance(error, OSError) and not isinstance(error, requests.RequestException):
        return TransferFailed(re.sub(r"^\[Errno -?\d+\] ", "", str(error)))
    return TransferFailed(f"the reply is not valid HTTP ({type(error).__name__})")


def _header_time(response: requests.Response, name: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(response.headers.get(name, "")):
            return float(mktime_tz(parts))
    return None


def _trusted_validators(response: requests.Response, modified_at: float | None) -> Validators:
    """Drops the validators of a file that was just written: its next version could have the same second."""
    etag = response.headers.get("ETag")
    if modified_at is None:
        return Validators(etag, None)
    if (_header_time(response, "Date") or time.time()) - modified_at > _FILE_TIME_RESOLUTION_SECONDS:
        return Validators(etag, response.headers["Last-Modified"])
    # nginx builds its ETag from that same second.
    return Validators(None if f"{int(modified_at):x}" in (etag or "") else etag, None)
