"""The event counters' two routes, with the statuses that clients of the Gaia event service expect."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated

import msgspec
from fastapi import FastAPI, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from updater.errors import UpdaterError
from updater.events.counters import (
    LARGEST_NUMBER,
    MOST_NAMES,
    NAMES_KEY,
    TOO_MANY_NAMES,
    Bucket,
    bucket_starts,
    read_buckets,
)
from updater.services import Services
from updater.settings.parsers import RESOLUTION_SECONDS
from updater.web.openapi import content, replies
from updater.web.parameters import listing, matching, one_of
from updater.web.pushes import NAME_PATTERN, NAME_RULE, Push, PushQueue, read_event
from updater.web.replies import JSON, Refusal, failure_reply

_LARGEST_BODY = 16 * 1024
_MOST_BUCKETS = 2_000_000

_REDIS_FAILURES = {500: "Redis failed", 501: "REDIS_URL is not set"}
_PUSH_FAILURES = {
    400: "The body is not JSON, or a value has the wrong type",
    413: f"The body is over {_LARGEST_BODY} bytes",
    415: f"The content type is not {JSON}",
    422: f"The name is bad, absent or beyond {MOST_NAMES:,} names, a number is out of range, or the counter is full",
    **_REDIS_FAILURES,
}
_QUERY_FAILURES = {400: f"A parameter is absent or bad, or there are over {_MOST_BUCKETS} buckets", **_REDIS_FAILURES}

Name = Annotated[str, Path(json_schema_extra={"pattern": NAME_PATTERN}), matching(NAME_PATTERN, NAME_RULE)]
Time = Annotated[int, Query(ge=0, le=LARGEST_NUMBER, description="Unix seconds; its whole bucket is included")]
Resolution = Annotated[str, listing(RESOLUTION_SECONDS, "The buckets' width"), one_of(RESOLUTION_SECONDS)]


def add_event_routes(app: FastAPI, services: Services) -> None:
    queue = PushQueue(services)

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
        event = read_event(await _json_body(request), services.clock())
        try:
            cause = await queue.push(event)
        except UpdaterError as error:
            raise Refusal(500, str(error)) from None
        if cause == TOO_MANY_NAMES:
            raise Refusal(
                422,
                f"name: {event.name} is new, and the limit of {MOST_NAMES:,} event names is reached. Keep ids out of "
                f"names. Deleting the Redis key {NAMES_KEY} allows as many again, and loses no count.",
            )
        if cause:
            raise Refusal(422 if cause.endswith("would overflow") else 500, f"Redis did not count it in {cause}")
        return Response(status_code=201)

    @app.get("/events/{name}", tags=["events"], responses=replies(list[Bucket], _QUERY_FAILURES))
    def counts(name: Name, start: Time, end: Time, resolution: Resolution) -> Response:
        """An event's counts, oldest first, with a zero for each bucket in which nothing happened."""
        _require_redis(services)
        starts = bucket_starts(start, end, resolution)
        if len(starts) > _MOST_BUCKETS:
            cause = f"That is {len(starts):,} buckets, and the most is {_MOST_BUCKETS:,}"
            raise Refusal(400, f"{cause}; shorten the range or take a wider resolution.")
        parts = _read(services, name, resolution, starts)
        # Read ahead of the status line, which could not be taken back.
        first = next(parts, [])
        return StreamingResponse(_json_array(first, parts), media_type=JSON)

    app.add_middleware(_Shortcut, push=push)


class _Shortcut:
    """Takes a push straight to its function: FastAPI's way there costs more than all the rest of the push."""

    def __init__(self, app: ASGIApp, push: Callable[[Request], Awaitable[Response]]) -> None:
        self._app = app
        self._push = push

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["path"] == "/events" and scope["method"] == "POST":
            try:
                answer = await self._push(Request(scope, receive))
            except Refusal as refusal:
                answer = failure_reply(refusal.status, *refusal.causes)
        await answer(scope, receive, send)


def _require_redis(services: Services) -> None:
    if not services.settings.redis_url:
        raise Refusal(501, "Event counters need Redis; set REDIS_URL.")


async def _json_body(request: Request) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        raise Refusal(415, f"Send the event with Content-Type: {JSON}.")
    body = b""
    try:
        async for part in request.stream():
            body += part
            if len(body) > _LARGEST_BODY:
                raise Refusal(413, f"The body is over {_LARGEST_BODY} bytes; send one event a request.")
    except ClientDisconnect:
        raise Refusal(400, "The body was cut short; send it again.") from None
    return body


def _read(services: Services, name: str, resolution: str, starts: range) -> Iterator[list[Bucket]]:
    try:
        with services.explaining_redis():
            yield from read_buckets(services.redis, name, resolution, starts)
    except UpdaterError as error:
        raise Refusal(500, str(error)) from None


def _json_array(first: list[Bucket], rest: Iterator[list[Bucket]]) -> Iterator[bytes]:
    """A failure on the way breaks the connection off, so that a part never passes for the whole."""
    yield msgspec.json.encode(first)[:-1]
    for part in rest:
        yield b"," + msgspec.json.encode(part)[1:-1]
    yield b"]"
