"""What a comparison keeps on disk rather than in memory, in temporary files that have no name."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from updater.compare.rules import RecordDiff
from updater.spool import explaining_disk_errors

_CACHE_KIB = 8 * 1024
_BATCH_SIZE, _BATCH_BYTES = 1000, 2 * 2**20


class TemporaryDatabase:
    """A SQLite database, which threads may share."""

    def __init__(self, schema: str) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB}; {schema}")

    def run_for_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        with self._lock, explaining_disk_errors(sqlite3.OperationalError):
            self._database.execute("BEGIN")
            self._database.executemany(statement, rows)
            self._database.execute("COMMIT")

    def batches(self, statement: str, *values: object) -> Iterator[list[Any]]:
        """Bounded in rows, and in the bytes of each row's last value."""
        with self._lock, explaining_disk_errors(sqlite3.OperationalError):
            cursor = self._database.execute(statement, values)
        while True:
            rows, size = [], 0
            with self._lock, explaining_disk_errors(sqlite3.OperationalError):
                for row in cursor:
                    rows.append(row)
                    size += len(row[-1])
                    if size >= _BATCH_BYTES or len(rows) == _BATCH_SIZE:
                        break
            if not rows:
                return
            yield rows

    def close(self) -> None:
        self._database.interrupt()
        with self._lock:
            self._database.close()


class DiffSpool:
    """Holds the differences until their causes are known."""

    def __init__(self) -> None:
        self._database = TemporaryDatabase(
            "CREATE TABLE diffs (created_at REAL, position REAL, content BLOB);"
            "CREATE INDEX newest_first ON diffs (created_at DESC, position)"
        )
        self.count = 0

    def add(self, diffs: Sequence[RecordDiff]) -> None:
        last = float("inf")
        rows = [
            (each.created_at, last if each.position is None else each.position, msgspec.msgpack.encode(each))
            for each in diffs
        ]
        self._database.run_for_each("INSERT INTO diffs VALUES (?, ?, ?)", rows)
        self.count += len(rows)

    def batches(self) -> Iterator[list[RecordDiff]]:
        """Newest first, or else in the order of the table. Records that have no row come last."""
        decode = msgspec.msgpack.Decoder(RecordDiff).decode
        for rows in self._database.batches("SELECT content FROM diffs ORDER BY created_at DESC, position"):
            yield [decode(content) for (content,) in rows]

    def close(self) -> None:
        self._database.close()
