"""What all routes of a repair share, and the two that hand records to the application: its command, and its URL."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple, Protocol
from urllib.parse import unquote

import msgspec

from updater import http_client
from updater.background import batched
from updater.compare.mirror import Documents
from updater.compare.sides import Sides
from updater.database.table import Row
from updater.database.writers import Writers
from updater.errors import ServiceError
from updater.search.engine import Json
from updater.search.reading import Hit
from updater.settings import Settings
from updater.urls import public_url
from updater.values.keys import Key, KeyFormat
from updater.values.parsing import encode_json, parse_json
from updater.values.types import NUMBERS

BATCH_SIZE = 500

_MAX_QUOTE_LENGTH = 300
_OUTPUT_TAIL_BYTES = 2**16


class Item(msgspec.Struct, array_like=True, gc=False):
    """One record to repair."""

    key: Key
    verdict: str
    # The differing fields that are to be repaired, and those that are not.
    fields: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    # Why a route did not repair it.
    skipped: str = ""


class Route(Protocol):
    def send(self, items: Sequence[Item]) -> Iterator[list[Key]]:
        """Yields keys as they are accepted. Sets `skipped` on each item that it leaves, or raises ServiceError."""


class Current(NamedTuple):
    """A record that still differs as it did, with both its sides as they are now."""

    item: Item
    row: Row | None
    hit: Hit | None
    fields: tuple[str, ...]


def max_deletes(document_count: int) -> int:
    """More extra documents than this suggest a wrong table, WHERE or role."""
    return max(10, document_count // 10)


def with_rows(sides: Sides, writers: Writers, items: Sequence[Item], documents: Documents) -> Iterator[list[Current]]:
    """Reads the rows of documents that were just read. A record that has changed since the comparison is skipped."""
    by_key = {item.key: item for item in items}
    # An application may index a change before it commits it, and until then the document looks wrong.
    writers.wait()
    for found in sides.table.look_up(list(documents)):
        batch = []
        for key, rows in found.items():
            item, hits = by_key[key], documents[key]
            diff = sides.rules.diff(key, rows, hits, with_values=False)
            fields = tuple(name for name in item.fields if name in diff.fields)
            is_same = diff.verdict == item.verdict and not diff.is_repeated and (fields or not item.fields)
            item.skipped = "" if is_same else "changed"
            if is_same:
                batch.append(Current(item, next(iter(rows), None), next(iter(hits), None), fields))
        yield batch


def application_route(sides: Sides, settings: Settings) -> Route | None:
    return _ApplicationRoute(sides, settings) if settings.repair_command or settings.repair_url else None


class _ApplicationRoute:
    """Tells the application which records to index. A batch holds no value but the keys'."""

    def __init__(self, sides: Sides, settings: Settings) -> None:
        self._sides, self._settings = sides, settings
        self._writers = Writers(sides.table, settings.es_timeout_seconds)

    def send(self, items: Sequence[Item]) -> Iterator[list[Key]]:
        deliver = _run_command if self._settings.repair_command else _post
        for some in batched(items, BATCH_SIZE):
            records = [
                self._describe(current)
                for documents in self._sides.mirror.look_up([item.key for item in some])
                for batch in with_rows(self._sides, self._writers, some, documents)
                for current in batch
            ]
            if records:
                deliver(self._settings, encode_json({"index": self._sides.profile.index, "records": records}) + b"\n")
                yield [record["id"] for record in records]

    def _describe(self, current: Current) -> Json:
        item, row, hit, fields = current
        query = self._sides.table.query
        values = [row.values[name] for name in query.keys] if row else _key_values(query.key_format, item.key)
        return {
            "id": item.key,
            "key": dict(zip(query.keys, values, strict=True)) if values else None,
            "action": "index" if row else "delete",
            "fields": fields,
            "routing": hit.routing if hit else None,
        }


def _key_values(key_format: KeyFormat, key: Key) -> list[Any] | None:
    """For an id that has no row. None unless exactly one key gives it."""
    splits = key_format.splits(key)
    if not splits or len(splits) > 1:
        return None
    values: list[Any] = list(splits[0])
    for at, kind in enumerate(key_format.kinds):
        if kind in NUMBERS or kind == "boolean":
            with contextlib.suppress(ValueError):
                values[at] = parse_json(values[at])
    return values


def _post(settings: Settings, batch: bytes) -> None:
    url, headers = settings.repair_url, {"Content-Type": "application/json"}
    try:
        reply = http_client.request("POST", url, data=batch, headers=headers, timeout=settings.es_timeout_seconds)
    except http_client.RequestFailed as error:
        cause = f"did not answer ({error}). Check that the application is running"
    else:
        if 200 <= (status := reply.status) < 300:
            return
        # The reply is not quoted: an error page often repeats the URL.
        hint = "No redirect is followed, so give the final address" if status < 400 else "See the application's log"
        cause = f"answered {status}. {hint}"
    raise ServiceError(f"The repair URL at {public_url(url)} {cause}, and run again.")


def _run_command(settings: Settings, batch: bytes) -> None:
    arguments, timeout = shlex.split(settings.repair_command), settings.es_timeout_seconds
    try:
        # Files, not pipes: the command gets its whole batch even if we are killed, and neither side can block.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
            given.write(batch)
            given.seek(0)
            if not (code := _run(arguments, given, output, timeout)):
                return
            ending = f"exited with {code}" if code > 0 else f"was ended by signal {-code}"
            problem = f"{ending}{_last_words(output, settings)}. Correct it, and run again"
    except subprocess.TimeoutExpired:
        problem = f"did not finish a batch in {timeout:g} s, and was killed. Check it, or raise ES_TIMEOUT_SECONDS"
    except OSError as error:
        problem = f"cannot be run: {error.strerror}. Give a program and its arguments; no shell reads them"
    # The other arguments may hold a token.
    raise ServiceError(f"The repair command ({arguments[0]}) {problem}.")


def _run(arguments: list[str], given: IO[bytes], output: IO[bytes], timeout: float) -> int:
    # In a session of its own, so that its children can be ended with it.
    process = subprocess.Popen(arguments, stdin=given, stdout=output, stderr=output, start_new_session=True)
    try:
        return process.wait(timeout)
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _last_words(output: IO[bytes], settings: Settings) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES))
    text = output.read().decode(errors="replace")
    # The command shares our environment, so its error may quote one of our secrets.
    for secret in sorted(_secrets(settings), key=len, reverse=True):
        text = text.replace(secret, "***")
    line = re.sub(r"\w+://\S+", "(a URL)", text.strip().rpartition("\n")[2])
    return f": {line.strip().rstrip('.')[:_MAX_QUOTE_LENGTH]}" if line else ""


def _secrets(settings: Settings) -> set[str]:
    """Each secret setting, and the long words in it, such as a URL's password or token."""
    texts = [str(getattr(settings, name) or "") for name, field in Settings.model_fields.items() if not field.repr]
    parts = {part for text in texts for part in re.findall(r"[^\s/:@?&=,'\"()]{12,}|(?<=:)[^/:@]+(?=@)", text)}
    return {*texts, *parts, *map(unquote, parts)} - {""}
