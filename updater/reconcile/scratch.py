"""What a comparison keeps on disk rather than in memory, in files with no name."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from updater.compare.verdicts import Observation
from updater.errors import ServiceError

_CACHE_KIB = 16 * 1024
_OBSERVATIONS_A_BATCH = 1000


class Scratch:
    """A temporary SQLite database, which threads may share."""

    def __init__(self, schema: str) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB}; {schema}")

    def run(self, statement: str, *values: object) -> list[Any]:
        with self._using():
            return self._database.execute(statement, values).fetchall()

    def run_for_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        with self._using():
            self._database.execute("BEGIN")
            self._database.executemany(statement, rows)
            self._database.execute("COMMIT")

    def batches(self, statement: str, size: int) -> Iterator[list[Any]]:
        with self._using():
            cursor = self._database.execute(statement)
        while True:
            with self._using():
                rows = cursor.fetchmany(size)
            if not rows:
                return
            yield rows

    def close(self) -> None:
        self._database.interrupt()
        with self._lock:
            self._database.close()

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.OperationalError as error:
            raise ServiceError(
                f"The comparison's temporary file failed: {error}. "
                "Free disk space, or point TMPDIR at a writable folder with room for the compared values."
            ) from None


class ObservationSpool:
    """Holds the differences until their causes are known."""

    def __init__(self) -> None:
        self._scratch = Scratch("CREATE TABLE observations (created_at REAL, content BLOB)")
        self._decode = msgspec.msgpack.Decoder(Observation).decode
        self._is_dated = False
        self.count = 0

    def add(self, observations: Sequence[Observation]) -> None:
        if observations:
            rows = [(each.created_at, msgspec.msgpack.encode(each)) for each in observations]
            self._scratch.run_for_each("INSERT INTO observations VALUES (?, ?)", rows)
            self._is_dated |= any(created_at is not None for created_at, _ in rows)
            self.count += len(rows)

    def take_all(self) -> "ObservationSpool":
        """Moves the content to a spool that the caller closes, and leaves this one empty."""
        taken = ObservationSpool()
        taken.__dict__, self.__dict__ = self.__dict__, taken.__dict__
        return taken

    def batches(self, *, newest_first: bool = False) -> Iterator[list[Observation]]:
        order = "created_at DESC, rowid" if newest_first and self._is_dated else "rowid"
        for rows in self._scratch.batches(f"SELECT content FROM observations ORDER BY {order}", _OBSERVATIONS_A_BATCH):
            yield [self._decode(content) for (content,) in rows]

    def close(self) -> None:
        self._scratch.close()
