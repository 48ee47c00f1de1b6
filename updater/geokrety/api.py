"""GKM's API, used within its rate limit and never trusted further than it deserves."""

import io
import logging
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import quote

from updater import SKIP, http_client
from updater.background import batched
from updater.clock import Clock
from updater.errors import ServiceError
from updater.exports.datasets import Transform
from updater.exports.gkm_xml import GkmXml
from updater.exports.limits import quote_start
from updater.geokrety.record import Document, to_document
from updater.repair.routes import Item
from updater.urls import public_url
from updater.values.keys import Key

log = logging.getLogger("updater.monitor")

# GKM silently ignores the ids beyond 200, and its older versions those beyond 50.
ID_BATCH_SIZE = 50
# GKM allows one request a second with a burst of 50; the margin is for whoever shares our address.
_BURST = 40
_BACKOFF_SECONDS = (1, 2, 4)
_TIMEOUT_SECONDS = 30
# A failed look-up is split in two, to find the id that fails. This many failures in a row are not one id's.
_MAX_FAILED_SPLITS = 15
# Nor are these answers, which are about GKM's own database.
_NO_RECORDS_FAULT = re.compile(r"Access denied|Can't communicate")
# A repair's receipt and its errors both come as 200 with free text: a page, or what PHP and BaseX say on failing.
_NOT_A_RECEIPT = re.compile(rb"^\s*<|error|exception|stopped at|denied|can't communicate", re.IGNORECASE)

# Some ids, and what the mirror holds of them or why that is not known.
Answer = tuple[Sequence[int], dict[int, Document] | ServiceError]


class RouteGone(Exception):
    """It redirects, or does not exist. GKM's redirects lead to the database, which says nothing about the mirror."""


class ApiUnavailable(ServiceError):
    """Down or overloaded, so the next request would fare no better. Any other failure may be one GeoKret's."""


class GkmApi:
    """Also the route of a repair, which asks GKM to crawl GeoKrety again."""

    def __init__(
        self,
        endpoint: str,
        timeout: float,
        clock: Clock = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
        transform: Transform | None = to_document,
    ) -> None:
        """`transform` is the dataset's, so that the API's records become the documents that the export's would."""
        self._transform = transform or to_document
        self._endpoint = endpoint
        self._timeout = min(timeout, _TIMEOUT_SECONDS)
        self._clock, self._sleep = clock, sleep
        self._allowance = float(_BURST)
        self._counted_at = clock()
        self._repair_was_gone = False

    def require_mirror(self, geokret_id: int) -> None:
        """Raises RouteGone unless this is the mirror. The site has an `export2.php` too, which reads the database."""
        try:
            self._get(f"/gk/{geokret_id}")
        except ApiUnavailable:
            raise
        except ServiceError:
            # It proves nothing, and this id would come first in every cycle and block all the others.
            raise RouteGone(f"/gk/{geokret_id} fails") from None

    def documents(self, ids: Sequence[int]) -> dict[int, Document]:
        """What the mirror holds of up to ID_BATCH_SIZE ids."""
        body = self._get(f"/export2.php?gkid={','.join(map(str, ids))}")
        try:
            documents = [self._transform(record) for record in GkmXml(io.BytesIO(body))]
            return {document["id"]: document for document in documents if document is not SKIP}
        except Exception:
            # Errors come with status 200, and an operator's transform may raise anything.
            raise ServiceError(self._failure(f"it answered {quote_start(body)}, not a list of GeoKrety")) from None

    def look_up(self, ids: Sequence[int]) -> Iterator[Answer]:
        """Raises RouteGone or ApiUnavailable if no further id can be answered."""
        self.require_mirror(ids[0])
        for batch in batched(ids, ID_BATCH_SIZE):
            yield from self._answers(batch)

    def send(self, items: Sequence[Item]) -> Iterator[list[Key]]:
        failure = None
        for item in items:
            try:
                body = self._get(f"/gk/{quote(item.key, safe='')}/dirty")
                if _NOT_A_RECEIPT.search(body):
                    raise ServiceError(self._failure(f"it answered {quote_start(body)}"))
            except RouteGone as gone:
                if not self._repair_was_gone:
                    log.warning("This GKM has no /dirty route (%s) for repairs; unset MONITOR_REPAIR.", gone)
                # The next cycle tries again, since a proxy also answers 404 while GKM is being deployed.
                self._repair_was_gone = True
                return
            except ApiUnavailable:
                raise
            except ServiceError as error:
                failure = error
            else:
                self._repair_was_gone = False
                yield [item.key]
        if failure:
            raise failure

    def _answers(self, ids: Sequence[int]) -> Iterator[Answer]:
        """One bad record spoils a whole reply, so the ids are split until only that one fails."""
        waiting, failures = deque([ids]), 0
        while waiting:
            some = waiting.popleft()
            try:
                documents = self.documents(some)
            except ApiUnavailable:
                raise
            except ServiceError as error:
                failures += 1
                if failures == _MAX_FAILED_SPLITS or _NO_RECORDS_FAULT.search(str(error)):
                    yield some, error
                    return
                if len(some) == 1:
                    yield some, error
                else:
                    waiting += [some[: len(some) // 2], some[len(some) // 2 :]]
            else:
                failures = 0
                yield some, documents

    def _get(self, route: str) -> bytes:
        pauses = iter(_BACKOFF_SECONDS)
        while (reply := self._request(route)).status in (429, 503):
            self._allowance = 0
            pause = next(pauses, None)
            if pause is None or _retry_after(reply) > _TIMEOUT_SECONDS:
                raise ApiUnavailable(self._failure(f"HTTP {reply.status}"))
            self._sleep(max(pause, _retry_after(reply)))
        if 300 <= reply.status < 400 or reply.status in (404, 405, 410):
            raise RouteGone(f"HTTP {reply.status}")
        if reply.status != 200:
            kind = ServiceError if reply.status in (400, 500) else ApiUnavailable
            raise kind(self._failure(f"HTTP {reply.status}"))
        return reply.body

    def _request(self, route: str) -> http_client.Reply:
        """Waits for its turn under the rate limit."""
        now = self._clock()
        self._allowance = min(_BURST, self._allowance + now - self._counted_at) - 1
        self._counted_at = now
        self._sleep(max(0, -self._allowance))
        try:
            return http_client.request("GET", self._endpoint + route, timeout=self._timeout)
        except http_client.RequestFailed as error:
            raise ApiUnavailable(self._failure(str(error))) from None

    def _failure(self, cause: str) -> str:
        return (
            f"GKM's API at {public_url(self._endpoint)} failed: {cause}. "
            "If that lasts, unset GKM_API_ENDPOINT, and the monitor reads the export."
        )


def _retry_after(reply: http_client.Reply) -> int:
    seconds = reply.headers.get("Retry-After", "")
    return int(seconds[:9]) if seconds.isdecimal() else 0
