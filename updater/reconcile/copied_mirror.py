"""A mirror that is read once from start to end into a temporary file, where the database's keys are looked up.

An engine gives documents several times faster in its own order than by id, and an export has no other order.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec

from updater.compare.keys import KeySet
from updater.compare.parsing import parse_json
from updater.compare.verdicts import ID, Row
from updater.reconcile.mirror import BaseMirror, Documents
from updater.reconcile.scratch import Scratch
from updater.reconcile.sql import BATCH_BYTES

# Whole batches go in and out as JSON. SQLite gives up the interpreter's lock for each row, which is slow among threads.
_INSERT = "INSERT INTO documents SELECT key, value FROM json_each(?)"
_JOINED = "FROM json_each(?) AS wanted CROSS JOIN documents ON documents.key = wanted.value"
_SIZE = f"SELECT total(length(content)) {_JOINED}"
_LOOK_UP = f"SELECT '[' || COALESCE(group_concat('[' || wanted.key || ',' || content || ']'), '') || ']' {_JOINED}"
_KEYS_A_BATCH = 5000


class CopiedMirror(BaseMirror):
    # In an export, the last record of an id replaces the others, as it does in a load.
    last_wins = False
    _largest = 0

    def copy(self, batches: Iterable[Sequence[tuple[str, Any]]]) -> None:
        """Takes ids with their documents as JSON, in bytes or msgspec.Raw, in place of any earlier copy."""
        self._copy.run("DELETE FROM documents")
        self._found: list[int] = []
        for batch in batches:
            self._largest = max(self._largest, *(len(content) for _, content in batch), 0)
            encode = msgspec.json.encode
            members = b",".join([b"%b:%b" % (encode(_stored(key)), content) for key, content in batch])
            self._copy.run(_INSERT, (b"{%b}" % members).decode())
        self._copy.run("CREATE INDEX by_key ON documents (key)")

    def look_up(self, keys: Sequence[str]) -> Iterator[Documents]:
        return self._look_up_copies(keys)

    def in_sync(self, rows: Sequence[Row]) -> list[bool]:
        differing, remaining, matches = self.comparison.differing, iter(rows), []
        for batch in self._look_up_copies([row[ID] for row in rows]):
            self._found.append(sum(map(bool, batch.values())))
            pairs = zip(batch.values(), remaining, strict=False)
            matches += [len(documents) == 1 and not differing(row, documents[0]) for documents, row in pairs]
        return matches

    def count(self) -> int:
        return self._count

    def keys_outside(self, in_database: KeySet, absent: KeySet, matched: int) -> Iterator[list[str]]:
        # `matched` may come from a later state of the mirror than the copy's.
        if sum(self._found) != self._count:
            for rows in self._copy.batches("SELECT DISTINCT key FROM documents", _KEYS_A_BATCH):
                if outside := [key for (stored,) in rows if (key := _given(stored)) not in in_database]:
                    yield outside

    def close(self) -> None:
        if "_copy" in vars(self):
            self._copy.close()

    @cached_property
    def _copy(self) -> Scratch:
        return Scratch("CREATE TABLE documents (key TEXT, content TEXT)")

    @cached_property
    def _count(self) -> int:
        return int(self._copy.run("SELECT count(DISTINCT key) FROM documents")[0][0])

    def _look_up_copies(self, keys: Sequence[str]) -> Iterator[Documents]:
        wanted = msgspec.json.encode([_stored(key) for key in keys]).decode()
        may_be_large = len(keys) > 1 and len(keys) * self._largest > BATCH_BYTES
        if may_be_large and self._copy.run(_SIZE, wanted)[0][0] > BATCH_BYTES:
            yield from self._look_up_copies(keys[: len(keys) // 2])
            yield from self._look_up_copies(keys[len(keys) // 2 :])
            return
        found: Documents = {key: [] for key in keys}
        for position, document in parse_json(self._copy.run(_LOOK_UP, wanted)[0][0]):
            found[keys[position]].append(document)
        yield {key: documents[-1:] for key, documents in found.items()} if self.last_wins else found


def _stored(key: str) -> str:
    """SQLite's JSON ends a text at a NUL, so that and the backslash are escaped."""
    return key.replace("\\", "\\b").replace("\0", "\\0")


def _given(stored: str) -> str:
    return stored.replace("\\0", "\0").replace("\\b", "\\")
