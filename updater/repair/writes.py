"""Writes that yield to the application's, the file that records them, and undoing them.

A write carries the version that was read, as an external one. The engine refuses it once the application has written
or deleted the document, and otherwise leaves the version as it was, so the application's next write still goes in.
"""

import json
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

import msgspec
from xxhash import xxh3_128_hexdigest

from updater.errors import ServiceError, UsageError
from updater.progress import Progress
from updater.search.bulk import send_bulk
from updater.search.engine import Engine, Json
from updater.search.reading import Hit, Place, get_documents
from updater.values.keys import Key, TextSet

log = logging.getLogger(__name__)

BATCH_BYTES = 4 * 2**20
Outcome = Literal["written", "created", "conflict", "rejected"]

_UNDO_BATCH_SIZE = 500
_LINE_START = b'{"index":'
_NULL = msgspec.Raw(b"null")


class Write(NamedTuple):
    place: Place
    # None creates the document, which fails if it exists or was deleted within the index's `gc_deletes`.
    version: int | None
    # None deletes it.
    source: bytes | None

    def operation(self) -> bytes:
        kind = "external" if self.version is None else "external_gte"
        target = {"_id": self.place.id, "version": self.version or 0, "version_type": kind}
        target |= {} if self.place.routing is None else {"routing": self.place.routing}
        if self.source is None:
            return msgspec.json.encode({"delete": target}) + b"\n"
        return b"%b\n%b\n" % (msgspec.json.encode({"index": target}), _one_line(self.source))


def index_uuids(indices: Json) -> dict[str, str]:
    """From the engine's description of some indices, with flat settings."""
    return {name: index["settings"].get("index.uuid", "") for name, index in indices.items()}


def read_uuids(engine: Engine, name: str) -> dict[str, str]:
    return index_uuids(engine.call("GET", f"/{quote(name, safe='*')}/_settings", absent=(404,), flat_settings=True))


def read_documents(engine: Engine, places: Sequence[Place]) -> list[Hit]:
    """The documents as they are now, with their own bytes as `source`."""
    return [hit for batch in get_documents(engine, places, source_type=msgspec.Raw) for hit in batch]


def send_writes(engine: Engine, writes: Sequence[Write]) -> dict[Key, Outcome]:
    """No two of them may have the same id."""
    outcomes: dict[Key, Outcome] = {write.place.id: "written" for write in writes}
    for index in sorted({write.place.index for write in writes}):
        some = [write for write in writes if write.place.index == index]
        operations = [write.operation() for write in some]
        # The default pipeline has run on these documents already.
        for reply in send_bulk(engine, index, operations, expected=(200,), pipeline="_none", refresh=True):
            place, _, source = some[reply.position]
            if reply.status == 201:
                outcomes[place.id] = "created"
            elif reply.status == 409:
                outcomes[place.id] = "conflict"
            elif reply.blames_document:
                if "rejected" not in outcomes.values():
                    log.warning("%s rejected the document %s: %s", index, place.id, reply.reason)
                outcomes[place.id] = "rejected"
            elif reply.status != 404 or source is not None:
                hint = "Give this user the role in repair-role.json" if reply.status == 403 else "Check the cluster"
                raise ServiceError(f"Writing to {index} failed: {reply.reason}. {hint}, and run again.")
    return outcomes


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    """One line of an undo file. It is on disk before its write is sent, so the write may never have happened."""

    index: str
    # Tells the index from a later one of the same name.
    uuid: str
    id: str
    routing: str | None
    version: int
    # The former document, or null.
    before: msgspec.Raw
    # A digest of the new document, or null.
    after: str | None

    @property
    def place(self) -> Place:
        return Place(self.index, self.id, self.routing)

    @property
    def former_source(self) -> bytes | None:
        return None if self.before == _NULL else bytes(self.before)


class UndoFile:
    """It is created with the first batch, and never replaces another file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.exists = False
        # A creation may be tried many times.
        self._lines = TextSet()

    def check(self) -> None:
        """Fails before the comparison, where it can."""
        path = self.path
        if os.path.lexists(path):
            raise UsageError(f"{path} exists, and may be needed to undo an earlier repair; name another --undo-file")
        if not os.access(path.parent, os.W_OK | os.X_OK):
            raise UsageError(f"The undo file cannot be made in {path.parent}; give --undo-file in a writable folder")

    def record(self, writes: Sequence[Write], former: dict[Key, bytes], uuids: dict[str, str]) -> None:
        """Returns once the former documents are on disk."""
        lines = []
        for place, version, source in writes:
            before = msgspec.Raw(_one_line(former[place.id])) if place.id in former else _NULL
            entry = _Entry(
                place.index, uuids[place.index], place.id, place.routing, version or 0, before, _digest(source)
            )
            line = msgspec.json.encode(entry) + b"\n"
            if place.id in former or self._lines.add_new(line.decode()):
                lines.append(line)
        try:
            self._append(lines)
        except OSError as error:
            raise ServiceError(
                f"The undo file {self.path} cannot be written: {error.strerror}. The batch was not sent. Free some "
                "space or give --undo-file elsewhere, and run again."
            ) from None

    def _append(self, lines: list[bytes]) -> None:
        with open(self.path, "ab" if self.exists else "xb", opener=partial(os.open, mode=0o600)) as file:
            if not self.exists:
                self.exists = True
                log.info("To take this repair back: updater repair --undo %s", self.path)
                folder = os.open(self.path.parent, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())


def undo(engine: Engine, path: Path, progress: Progress) -> Counter[str]:
    """Puts back each document that is still as the repair left it. Counts `restored`, and the others by reason."""
    # Read whole first, so that a damaged file changes nothing.
    progress.begin("Undoing", sum(len(batch) for batch in _read_batches(path)))
    counts: Counter[str] = Counter()
    for batch in _read_batches(path):
        uuids = {index: read_uuids(engine, index).get(index) for index in {entry.index for entry in batch}}
        entries = [entry for entry in batch if entry.uuid == uuids[entry.index]]
        counts["indexGone"] += len(batch) - len(entries)
        documents = {hit.id: hit for hit in read_documents(engine, [entry.place for entry in entries])}
        states = [(entry, _state(entry, documents.get(entry.id))) for entry in entries]
        counts.update(state for _, state in states if state != "written")
        outcomes = _restore(engine, [entry for entry, state in states if state == "written"])
        counts.update({"conflict": "changed", "rejected": "rejected"}.get(each, "restored") for each in outcomes)
        progress.advance(len(batch))
    return +counts


def _state(entry: _Entry, hit: Hit | None) -> Literal["written", "unchanged", "changed"]:
    if hit and (hit.too_large or hit.version != entry.version):
        return "changed"
    digest = _digest(bytes(hit.source)) if hit else None
    if digest == entry.after:
        return "written"
    return "unchanged" if digest == _digest(entry.former_source) else "changed"


def _restore(engine: Engine, entries: list[_Entry]) -> list[Outcome]:
    # Once the engine has forgotten our deletion, the application's versions start from 1 again, and the old version
    # would overwrite them. So a deleted document is created. That fails while the deletion is remembered, and then
    # the old version is safe.
    writes = [Write(each.place, each.version if each.after else None, each.former_source) for each in entries]
    outcomes = send_writes(engine, writes)
    blocked = [each for each in entries if each.after is None and outcomes[each.id] == "conflict"]
    present = {hit.id for hit in read_documents(engine, [each.place for each in blocked])}
    writes = [Write(each.place, each.version, each.former_source) for each in blocked if each.id not in present]
    return list((outcomes | send_writes(engine, writes)).values())


def _read_batches(path: Path) -> Iterator[list[_Entry]]:
    """No batch names an id twice."""
    batch: dict[str, _Entry] = {}
    size = number = 0
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):  # noqa: B007
                if not line.endswith(b"\n") and _LINE_START.startswith(line.rstrip(b"\0")[: len(_LINE_START)]):
                    # A crash tore the last line, so its batch was never sent.
                    break
                entry = msgspec.json.decode(line, type=_Entry)
                if entry.id in batch or len(batch) == _UNDO_BATCH_SIZE or size > BATCH_BYTES:
                    yield list(batch.values())
                    batch, size = {}, 0
                batch[entry.id] = entry
                size += len(line)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Give the file that the repair named.") from None
    except (msgspec.DecodeError, UnicodeError):
        raise UsageError(
            f"Line {number} of {path} is not from an undo file. Give the one that the repair named."
        ) from None
    yield list(batch.values())


def _digest(source: bytes | None) -> str | None:
    """Of the document's values, since an engine may return them in another order or spelling."""
    return None if source is None else xxh3_128_hexdigest(json.dumps(json.loads(source), sort_keys=True).encode())


def _one_line(source: bytes) -> bytes:
    """In JSON, a line break can only be white space."""
    return source.replace(b"\n", b" ")
