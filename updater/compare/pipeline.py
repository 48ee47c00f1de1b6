"""One whole comparison, from both sides to differences with their causes. Rolls, compare and repair all use it."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec import msgpack

from updater.causes.cause import FILTERED, PRESENCE, Causes, Difference
from updater.causes.finder import CauseFinder
from updater.compare.conditions import KeySample, add_filter_clues, boolean_shares, find_filters
from updater.compare.results import RollResult
from updater.compare.rules import RecordDiff
from updater.compare.scan import Batch, Scan
from updater.compare.settling import settle
from updater.compare.sides import Sides
from updater.compare.storage import DiffSpool
from updater.database.table import MAX_ROW_BYTES
from updater.errors import Stopped
from updater.progress import Progress
from updater.spool import Spool
from updater.values.keys import Key, as_integer, sort_key
from updater.words import counted

log = logging.getLogger("updater.roll")

_MAX_NAMED = 10


class Listener:
    """Hears of each record that is no difference, as soon as that is known. A roll keeps its cases by this."""

    def in_sync(self, keys: Sequence[Key]) -> None:
        pass

    def not_judged(self, keys: Sequence[Key]) -> None:
        """They are pending, or too large."""

    def overdue(self, pending: Sequence[RecordDiff]) -> set[Key]:
        """Those that have been pending for too long, and so are unsync after all."""
        return set()

    def unfinished(self, differences: Iterable[list[RecordDiff]], error: BaseException) -> None:
        """The comparison has failed, but these are true all the same."""


@dataclass(frozen=True)
class Comparison:
    result: RollResult
    causes: Causes
    # How many documents were read.
    documents: int
    # Gives the differences in batches, newest first, each with its causes.
    differences: Callable[[], Iterator[list[RecordDiff]]]
    # Whether the table had a row for each key.
    has_rows: Callable[[Sequence[Key]], list[bool]]


@contextlib.contextmanager
def compare(
    sides: Sides, progress: Progress, listener: Listener | None = None, previous: Causes | None = None
) -> Iterator[Comparison]:
    """`previous` are the causes of the roll before, whose ids carry on."""
    tally = _Tally(sides, listener or Listener(), progress, previous or Causes())
    with contextlib.closing(Scan(sides, progress)) as scan, contextlib.closing(tally):
        try:
            for batch in scan:
                tally.add(batch)
        except (Exception, Stopped) as error:
            # Against an index that moves, a difference is not true until it has been looked at again.
            if not sides.mirror.is_moving:
                tally.listener.unfinished(tally.differences(), error)
            raise
        if sides.mirror.is_moving:
            tally.spool = settle(sides, tally.spool, scan.rows_read_at, tally.add_agreeing, progress)
        tally.finish()
        yield Comparison(tally.result, tally.causes, scan.documents, tally.differences, scan.has_rows)


def add_causes(diffs: list[RecordDiff], causes: Causes, sides: Sides) -> list[RecordDiff]:
    """For differences that were found between two comparisons, by the causes of the last one."""
    filters = [cause.clue.partition(":")[2] for cause in causes.causes if cause.kind == FILTERED]
    # A stored condition is SQL, so it is run only if the table offers the very same now.
    offered = sides.table.conditions() if filters else []
    add_filter_clues(diffs, [each for each in filters if each in offered], sides.table)
    return _with_causes(diffs, causes, _is_numbered(sides))


def _with_causes(diffs: list[RecordDiff], causes: Causes, is_numbered: bool) -> list[RecordDiff]:
    for diff in diffs:
        diff.causes = dict(zip(diff.wrong_fields, map(causes.of, _as_differences(diff, is_numbered)), strict=True))
    return diffs


def _is_numbered(sides: Sides) -> bool:
    """Whether the ids are whole numbers, among which a range means something."""
    key_format = sides.table.key_format
    return key_format.kinds == ("integer",) and not any(key_format.texts)


def _as_differences(diff: RecordDiff, is_numbered: bool) -> Iterator[Difference]:
    number = as_integer(diff.key) if is_numbered else None
    key, position = (diff.key, diff.position) if number is None else (number, None)
    for name in diff.wrong_fields:
        path, ours, theirs = diff.places.get(name) or ("", diff.database.get(name), diff.mirror.get(name))
        # A column may have the name that stands for missing and extra records.
        field = f'"{name}"' if name == PRESENCE and diff.fields and not path else name + path
        clues = diff.clues.get(name, ())
        yield Difference(key, field, diff.verdict, diff.changed_at, position, clues, ours or "", theirs or "")


class _Tally:
    """Counts the verdicts, and holds the differences until their causes are known."""

    def __init__(self, sides: Sides, listener: Listener, progress: Progress, causes: Causes) -> None:
        self._sides, self.listener, self._progress, self.causes = sides, listener, progress, causes
        self._finder, self.spool, self._for_finder = CauseFinder(), DiffSpool(), Spool()
        self._is_numbered = _is_numbered(sides)
        self._too_large: list[Key] = []
        self._repeated: list[Key] = []
        self._rows, self._missing = KeySample(), KeySample()
        rules, fields = sides.rules, sides.mirror.fields
        paths = (path for column in rules.columns for path in column.paths)
        self.result = RollResult(
            not_compared=rules.not_compared,
            fields={name: 0 for name in rules.fields if name not in rules.not_compared},
            unchecked_fields=fields.unchecked(paths) if sides.mirror.is_moving else (),
            notes=fields.notes,
        )

    def close(self) -> None:
        self.spool.close()
        self._for_finder.close()

    def add(self, batch: Batch) -> None:
        overdue = self.listener.overdue([diff for diff in batch.diffs if diff.excused])
        for diff in batch.diffs:
            if diff.excused and diff.key in overdue:
                diff.verdict = diff.excused
        self.spool.add([diff for diff in batch.diffs if diff.wrong_fields])
        self.add_agreeing([diff for diff in batch.diffs if not diff.wrong_fields], batch.sync)
        # A stall or a range of keys shows only against the rows that are right.
        pending = {diff.key for diff in batch.diffs if diff.verdict == "pending"}
        times = batch.changed_at
        if pending:
            times = [None if key in pending else time for key, time in zip(batch.keys, times, strict=False)]
        self._rows.add(batch.keys)
        self._finder.add_rows(list(map(int, batch.keys)) if self._is_numbered else batch.keys, times)

    def add_agreeing(self, diffs: Sequence[RecordDiff], sync: Sequence[Key] = ()) -> None:
        sync = [*sync, *(diff.key for diff in diffs if diff.verdict == "sync")]
        pending = [diff.key for diff in diffs if diff.verdict == "pending"]
        too_large = [diff.key for diff in diffs if diff.verdict == "too-large"]
        self.result.sync += len(sync)
        self.result.pending += len(pending)
        self.result.too_large += len(too_large)
        self.result.analyzed += len(sync) + len(pending) + len(too_large)
        self._too_large = [*self._too_large, *too_large][: _MAX_NAMED + 1]
        self.listener.in_sync(sync)
        self.listener.not_judged(pending + too_large)

    def finish(self) -> None:
        result, table = self.result, self._sides.table
        self._progress.begin("Finding causes")
        self._spool_for_finder(map(self._count, self.spool.batches()))
        result.null_keys = table.count_keyless()
        self._warn()
        result.duplicates += self._sides.mirror.fields.duplicates
        if filters := find_filters(table, result, self._rows, self._missing, self.spool.batches()):
            with contextlib.closing(self.spool) as unmarked:
                self.spool = DiffSpool()
                for batch in unmarked.batches():
                    self.spool.add(add_filter_clues(batch, filters, table))
            self._spool_for_finder(self.spool.batches())
        self.causes = self._finder.find(self._read_back, self.causes, boolean_shares(table, result, self._rows))
        # It holds a key and a time for every row, and reporting needs the memory.
        del self._finder

    def differences(self) -> Iterator[list[RecordDiff]]:
        self._progress.begin("Reporting differences", self.spool.count)
        for batch in self.spool.batches():
            yield _with_causes(batch, self.causes, self._is_numbered)
            self._progress.advance(len(batch))

    def _count(self, diffs: list[RecordDiff]) -> list[RecordDiff]:
        for diff in diffs:
            self.result.analyzed += diff.verdict != "extra"
            self.result.count(diff)
        self._missing.add([diff.key for diff in diffs if diff.verdict == "missing"])
        repeated = [diff.key for diff in diffs if diff.rows > 1]
        self.result.duplicates += len(repeated)
        self._repeated = [*self._repeated, *repeated][: _MAX_NAMED + 1]
        return diffs

    def _spool_for_finder(self, batches: Iterable[list[RecordDiff]]) -> None:
        """The finder reads them several times, and its own form is far quicker to read back than whole diffs."""
        self._for_finder.close()
        self._for_finder = Spool()
        for batch in batches:
            found = [each for diff in batch for each in _as_differences(diff, self._is_numbered)]
            self._for_finder.write(msgpack.encode(found))
            self._progress.advance(0)

    def _read_back(self) -> Iterator[Difference]:
        for block in self._for_finder:
            yield from msgpack.decode(block, type=list[Difference])
            self._progress.advance(0)

    def _warn(self) -> None:
        result = self.result
        if self._repeated:
            log.warning(
                "The query gives %s more than once: %s. Each counts as unsync; make the query give one row a key.",
                *(counted(result.duplicates, "key", ","), _listed(self._repeated)),
            )
        if result.null_keys:
            log.warning(
                "The query gives %s whose key is NULL, which cannot be compared. Give each a key, or leave it out.",
                counted(result.null_keys, "row", ","),
            )
        if result.too_large:
            log.warning(
                "%s over %d MiB on one side could not be compared: %s. Shorten each, or leave it out of the query.",
                *(counted(result.too_large, "record", ","), MAX_ROW_BYTES // 2**20, _listed(self._too_large)),
            )


def _listed(keys: Sequence[Key]) -> str:
    return ", ".join(sorted(keys[:_MAX_NAMED], key=sort_key)) + (", ..." if len(keys) > _MAX_NAMED else "")
