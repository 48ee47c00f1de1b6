"""The event counters over HTTP, with the statuses that clients of the Gaia event service expect."""

import asyncio
import contextlib
import logging
import re
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated

import msgspec
from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Path, Query, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from updater.background import in_background
from updater.clock import HOUR
from updater.errors import UpdaterError
from updater.events import counters
from updater.events.counters import MAX_NAMES, MAX_NUMBER, NAMES_KEY, RESERVED_NAME, TOO_MANY_NAMES, Bucket, Event
from updater.logs.lines import log_failure
from updater.services import Services
from updater.settings.model import GEOKRETY
from updater.settings.parsers import RESOLUTION_SECONDS
from updater.web.replies import JSON, HttpError, content, errors_as_status, matching, one_of, replies, streamed_reply

log = logging.getLogger(__name__)

_MAX_BODY_BYTES = 16 * 1024
_MAX_BUCKETS = 2_000_000

_REDIS_FAILURES = {500: "Redis failed", 501: "REDIS_URL is not set"}
_PUSH_FAILURES = {
    400: "The body is not JSON, or a value has the wrong type",
    413: f"The body is over {_MAX_BODY_BYTES} bytes",
    415: f"The content type is not {JSON}",
    422: f"The name is bad, a roll's or beyond {MAX_NAMES:,} names, a number is out of range, or the counter is full",
    **_REDIS_FAILURES,
}
_QUERY_FAILURES = {400: f"A parameter is absent or bad, or there are over {_MAX_BUCKETS} buckets", **_REDIS_FAILURES}

_NAME_PATTERN = "^[A-Za-z0-9-]{1,200}$"
_NAME_RULE = "expected 1 to 200 letters, digits and dashes"

# These bounds are for the OpenAPI document. `_read_event` checks them, since breaking one is a 422 and not a 400.
_Name = Annotated[str, msgspec.Meta(extra_json_schema={"pattern": _NAME_PATTERN})]
_Number = Annotated[int, msgspec.Meta(extra_json_schema={"minimum": 0, "maximum": MAX_NUMBER})]


class _Body(msgspec.Struct):
    name: str | None = None
    increment: int | None = None
    timestamp: int | float | None = None


class Push(msgspec.Struct):
    """`increment` is 1 and `timestamp`, in Unix seconds, is now, unless they are given.

    Either may also be a string such as "5", and a timestamp's fraction is dropped.
    """

    name: _Name
    increment: _Number | None = None
    timestamp: _Number | None = None


Name = Annotated[str, Path(json_schema_extra={"pattern": _NAME_PATTERN}), matching(_NAME_PATTERN, _NAME_RULE)]
Time = Annotated[int, Query(ge=0, le=MAX_NUMBER, description="Unix seconds; its whole bucket is included")]
Resolution = Annotated[str, *one_of(RESOLUTION_SECONDS, "The buckets' width")]


def add_event_routes(app: FastAPI, services: Services) -> None:
    queue = _PushQueue(services)

    @app.post(
        "/events",
        tags=["events"],
        status_code=201,
        response_class=Response,
        responses=replies(None, _PUSH_FAILURES),
        openapi_extra={"requestBody": {"required": True, "content": content(Push)}},
    )
    async def push(request: Request) -> Response:
        """Count an event, in every resolution or in none."""
        _require_redis(services)
        event = _read_event(await _json_body(request), services.clock())
        with errors_as_status(500):
            cause = await queue.push(event)
        if cause == TOO_MANY_NAMES:
            raise HttpError(
                422,
                f"name: {event.name} is new, and the limit of {MAX_NAMES:,} event names is reached. Keep ids out of "
                f"names. Deleting the Redis key {NAMES_KEY} allows as many again, and loses no count.",
            )
        if cause == RESERVED_NAME:
            raise HttpError(422, f"name: {event.name} is a counter that rolls keep; choose another name.")
        if cause:
            raise HttpError(422 if cause.endswith("would overflow") else 500, f"Redis did not count it in {cause}")
        return Response(status_code=201)

    @app.get("/events/{name}", tags=["events"], responses=replies(list[Bucket], _QUERY_FAILURES))
    def counts(name: Name, start: Time, end: Time, resolution: Resolution) -> Response:
        """An event's counts, oldest first, with a zero for each bucket in which nothing happened."""
        _require_redis(services)
        starts = counters.bucket_starts(start, end, resolution)
        if len(starts) > _MAX_BUCKETS:
            cause = f"That is {len(starts):,} buckets, and the limit is {_MAX_BUCKETS:,}"
            raise HttpError(400, f"{cause}; shorten the range or take a wider resolution.")
        with errors_as_status(500):
            return streamed_reply(_json_buckets(services, name, resolution, starts), JSON)

    app.add_middleware(_PushFastPath, push=push)


class _PushFastPath:
    """Skips FastAPI's routing for a push, since that takes longer than the push itself."""

    def __init__(self, app: ASGIApp, push: Callable[[Request], Awaitable[Response]]) -> None:
        self._app = app
        self._push = push

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["path"] == "/events" and scope["method"] == "POST":
            try:
                answer = await self._push(Request(scope, receive))
            except HttpError as error:
                answer = error.reply
        await answer(scope, receive, send)


def _require_redis(services: Services) -> None:
    if not services.settings.redis_url:
        raise HttpError(501, "Event counters need Redis; set REDIS_URL.")


async def _json_body(request: Request) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        raise HttpError(415, f"Send the event with Content-Type: {JSON}.")
    body = b""
    try:
        async for part in request.stream():
            body += part
            if len(body) > _MAX_BODY_BYTES:
                raise HttpError(413, f"The body is over {_MAX_BODY_BYTES} bytes; send one event a request.")
    except ClientDisconnect:
        raise HttpError(400, "The body was cut short; send it again.") from None
    return body


def _json_buckets(services: Services, name: str, resolution: str, starts: range) -> Iterator[bytes]:
    """One JSON array, in parts."""
    with services.explaining_redis():
        for number, buckets in enumerate(counters.read_buckets(services.redis, name, resolution, starts)):
            yield (b"," if number else b"[") + msgspec.json.encode(buckets)[1:-1]
    yield b"]" if starts else b"[]"


def _read_event(body: bytes, now: float) -> Event:
    try:
        # Not strict, since Gaia's clients may send a number as a string.
        given = msgspec.json.decode(body.decode("utf-8-sig"), type=_Body, strict=False)
    except UnicodeDecodeError:
        raise HttpError(400, "The body is not UTF-8; send it in that encoding.") from None
    except (ValueError, RecursionError) as error:
        raise HttpError(400, f'{error}; expected a body such as {{"name": "page-view", "increment": 1}}') from None
    name = given.name or ""
    increment = 1 if given.increment is None else given.increment
    timestamp = now if given.timestamp is None else given.timestamp
    causes = [] if re.fullmatch(_NAME_PATTERN, name) else [f"name: {_NAME_RULE}"]
    for field, number in (("increment", increment), ("timestamp", timestamp)):
        if not 0 <= number <= MAX_NUMBER:
            causes.append(f"{field}: expected a whole number from 0 to {MAX_NUMBER}")
    if causes:
        raise HttpError(422, *causes)
    return Event(name, increment, int(timestamp))


class _PushQueue:
    """Pushes that arrive while one is on its way to Redis share the next round trip. Each waits for its own answer."""

    def __init__(self, services: Services) -> None:
        self._services = services
        settings = services.settings
        # These hold before any roll has reserved its names in Redis.
        has_own_prefix = settings.has_rolls and settings.es_index != GEOKRETY
        self._reserved_prefixes = ["gkm", settings.alias] if has_own_prefix else ["gkm"]
        self._waiting: list[tuple[Event, asyncio.Future[str]]] = []
        self._sender: asyncio.Task[None] | None = None
        # Reports that wait for a slow engine may hold every thread of the common pool.
        self._own_thread = CapacityLimiter(1)

    async def push(self, event: Event) -> str:
        """Returns why Redis did not count it, or an empty text."""
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._waiting.append((event, answer))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        # Shielded, so that a request that is cancelled leaves the others' answers alone.
        return await asyncio.shield(answer)

    async def _send_all(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                errors = await to_thread.run_sync(self._send, [event for event, _ in batch], limiter=self._own_thread)
            except Exception as error:
                for _, answer in batch:
                    answer.set_exception(error)
            else:
                for (_, answer), cause in zip(batch, errors, strict=True):
                    answer.set_result(cause)

    def _send(self, events: list[Event]) -> list[str]:
        with self._services.explaining_redis():
            return counters.add_events(self._services.redis, events, self._reserved_prefixes)


@contextlib.contextmanager
def pruning_events(services: Services) -> Iterator[None]:
    """Applies EVENTS_RETENTION at the start and every hour, for the length of the block."""
    stopped, retention = threading.Event(), services.settings.events_retention

    def keep_pruning() -> None:
        while not stopped.is_set():
            try:
                with services.explaining_redis():
                    services.check_redis_owner()
                    if deleted := counters.prune_buckets(services.redis, retention, services.clock()):
                        log.info("Deleted %d event buckets that were past EVENTS_RETENTION", deleted)
            except UpdaterError as error:
                log.warning("Old event buckets stay for another hour. %s", error)
            except Exception as error:
                # Stopping closes the connection under a pass that is on its way.
                if not stopped.is_set():
                    log_failure(log, error)
            stopped.wait(HOUR)

    if services.settings.redis_url and retention:
        in_background(keep_pruning)
    try:
        yield
    finally:
        stopped.set()
