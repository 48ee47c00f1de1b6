"""From the body of `POST /events` to Redis."""

import asyncio
import codecs
import re
from typing import Annotated

import msgspec
from anyio import CapacityLimiter, to_thread

from updater.events.counters import LARGEST_NUMBER, MOST_NAMES, Event, add_events
from updater.services import Services
from updater.web.replies import Refusal

NAME_PATTERN = "^[A-Za-z0-9-]{1,200}$"
NAME_RULE = "expected 1 to 200 letters, digits and dashes"

# These bounds only describe. They are checked apart from the types, since breaking one is a 422 and not a 400.
_Name = Annotated[str, msgspec.Meta(extra_json_schema={"pattern": NAME_PATTERN})]
_Number = Annotated[int, msgspec.Meta(extra_json_schema={"minimum": 0, "maximum": LARGEST_NUMBER})]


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


def read_event(body: bytes, now: float) -> Event:
    try:
        # Not strict, since Gaia's clients may send a number as a string.
        given = msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8), type=_Body, strict=False)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f'{error}; expected a body such as {{"name": "page-view", "increment": 1}}') from None
    name = given.name or ""
    increment = 1 if given.increment is None else given.increment
    timestamp = now if given.timestamp is None else given.timestamp
    causes = [] if re.fullmatch(NAME_PATTERN, name) else [f"name: {NAME_RULE}"]
    for field, number in (("increment", increment), ("timestamp", timestamp)):
        if not 0 <= number <= LARGEST_NUMBER:
            causes.append(f"{field}: expected a whole number from 0 to {LARGEST_NUMBER}")
    if causes:
        raise Refusal(422, *causes)
    return Event(name, increment, int(timestamp))


class PushQueue:
    """Pushes that arrive while one is on its way to Redis share the next round trip. Each waits for its own answer."""

    def __init__(self, services: Services) -> None:
        self._services = services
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
            return add_events(self._services.redis, events, MOST_NAMES)
