"""One repair: chooses among a comparison's differences, sends them by a route, and sees which came right."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

import msgspec

from updater.background import batched
from updater.clock import attempts
from updater.compare.index_mirror import IndexMirror
from updater.compare.pipeline import Comparison
from updater.compare.results import CauseTally
from updater.compare.rules import RecordDiff
from updater.compare.sides import Sides, recheck
from updater.errors import ServiceError, UsageError
from updater.progress import Progress
from updater.repair.routes import BATCH_SIZE, Item, Route, max_deletes
from updater.repair.writes import index_uuids, read_uuids
from updater.search.engine import Engine
from updater.spool import Spool
from updater.values.keys import Key

_FIRST_BATCH_SIZE = 10
# A record that was skipped for another reason may still come right, so it is waited for.
_FINAL_SKIPS = ("routing", "unwritable", "rejected")

# Says whether one field of a difference is accepted.
IsAccepted = Callable[[RecordDiff, str], bool]


@dataclass(frozen=True, kw_only=True)
class Options:
    causes: Collection[str] = ()
    ids: Collection[Key] = ()
    apply: bool = False
    write: bool = False
    partial: bool = False
    delete: bool = False
    max_deletes: int | None = None
    wait_seconds: float = 60


class RepairResult(msgspec.Struct, rename="camel"):
    """`still_unsync` counts all that was selected and is not seen equal, planned or not."""

    outcome: Literal["planned", "applied", "undone", "refused"]
    planned: int = 0
    repaired: int = 0
    still_unsync: int = 0
    skipped: dict[str, int] = {}
    undo_file: str | None = None
    # Why it was, or would be, refused or stopped.
    reason: str | msgspec.UnsetType = msgspec.UNSET

    def skip(self, reason: str, count: int = 1) -> None:
        if reason and count:
            self.skipped[reason] = self.skipped.get(reason, 0) + count


class _Items:
    """Items on disk, since all of an index may need repair."""

    def __init__(self, files: contextlib.ExitStack) -> None:
        self._spool = files.enter_context(contextlib.closing(Spool()))
        self.count = 0

    def add(self, items: Sequence[Item]) -> None:
        self._spool.write(msgspec.msgpack.encode(items))
        self.count += len(items)

    def __iter__(self) -> Iterator[Item]:
        return chain.from_iterable(map(msgspec.msgpack.Decoder(list[Item]).decode, self._spool))


class Repair:
    """Call `plan`, and then perhaps `apply`. `files` owns the temporary files."""

    def __init__(
        self, sides: Sides, engine: Engine, options: Options, progress: Progress, files: contextlib.ExitStack
    ) -> None:
        self._sides, self._engine, self._options, self._progress, self._files = sides, engine, options, progress, files
        self._items, self._now = _Items(files), int(time.time())
        self.result = RepairResult("planned")
        # Of the records that are to be repaired.
        self.causes = CauseTally(sides.profile)
        self.verdicts: Counter[str] = Counter()
        self._cause_ids_by_field: dict[str, set[str]] = defaultdict(set)

    def plan(self, comparison: Comparison, is_accepted: IsAccepted | None) -> None:
        options, result, found = self._options, self.result, set()
        for diffs in comparison.differences():
            found |= {cause.id for diff in diffs for cause in diff.causes.values()}
            self._items.add([item for diff in diffs if (item := self._choose(diff, is_accepted))])
        if found and (unknown := set(options.causes) - found):
            raise UsageError(f"No difference has the cause {min(unknown)} now; choose among {', '.join(sorted(found))}")
        if options.ids:
            named = Counter(diff.verdict for diffs in recheck(self._sides, list(options.ids)) for diff in diffs)
            result.skip("pending", named["pending"])
            result.skip("tooLarge", named["too-large"])
            result.skip("notFound", named["gone"])
        elif not options.causes:
            result.skip("pending", comparison.result.pending)
            result.skip("tooLarge", comparison.result.too_large)
        result.planned = self._items.count
        result.still_unsync += result.planned + result.skipped.get("tooLarge", 0)
        if refusals := list(self._refusals(comparison)):
            result.reason = " ".join(refusals)
            result.outcome = "refused" if options.apply else "planned"

    def apply(self, route: Route) -> None:
        self.result.outcome = "applied"
        self._progress.begin("Repairing", self._items.count)
        sent, items, wait = _Items(self._files), self._with_a_spread_first(), self._options.wait_seconds
        is_proven = self._items.count <= _FIRST_BATCH_SIZE
        while batch := list(islice(items, BATCH_SIZE if is_proven else _FIRST_BATCH_SIZE)):
            accepted = self._send(route, batch)
            sent.add(batch)
            self._progress.advance(len(batch))
            if accepted and not is_proven:
                is_proven = any(self._healed(accepted) for _ in attempts(wait))
                if not is_proven:
                    self.result.skip("notSent", self._items.count - sent.count)
                    self.result.reason = (
                        f"None of the first {len(accepted)} records came right in {wait:g} s, so the rest were not "
                        "sent. Check that the application indexes them as the query gives them, or raise --wait."
                    )
                    wait = 0
                    break
        self._verify(route, sent, wait)

    def _choose(self, diff: RecordDiff, is_accepted: IsAccepted | None) -> Item | None:
        options = self._options
        selected = [name for name, cause in diff.causes.items() if not options.causes or cause.id in options.causes]
        if not selected or (options.ids and diff.key not in options.ids):
            return None
        if not (wanted := [name for name in selected if not (is_accepted and is_accepted(diff, name))]):
            self.result.skip("accepted")
            return None
        obstacles = {
            "repeated": diff.is_repeated,
            "extra": diff.verdict == "extra" and not options.delete,
            "partial": diff.verdict == "missing" and options.partial,
        }
        if reason := next((name for name, applies in obstacles.items() if applies), None):
            self.result.skip(reason)
            self.result.still_unsync += 1
            return None
        self.verdicts[diff.verdict] += 1
        for name in wanted:
            self._cause_ids_by_field[name].add(diff.causes[name].id)
            self.causes.add(diff.causes[name], diff.key, diff.database, diff.mirror, since=self._now, accepted=False)
        fields = tuple(name for name in diff.fields if name in wanted)
        return Item(diff.key, diff.verdict, fields, tuple(name for name in diff.fields if name not in wanted))

    def _refusals(self, comparison: Comparison) -> Iterator[str]:
        options, roll, deletes = self._options, comparison.result, self.verdicts["extra"]
        sides = self._sides
        if not sides.mirror.fields.sample and (options.write or sides.rules.not_compared):
            yield (
                f"{sides.mirror.fields.name} is empty, so nothing shows how the application builds a document. Fill it "
                "with the application's own full reindex."
            )
        on_both_sides = roll.sync + roll.different
        if deletes > (max_deletes(comparison.documents) if options.max_deletes is None else options.max_deletes):
            yield (
                f"{deletes:,} of the {comparison.documents:,} documents would be deleted. Check the table, the WHERE "
                f"and the database's user; if they are right, add --max-deletes {deletes}."
            )
        for field, count in roll.fields.items() if options.write and not options.causes else ():
            if 2 * count > on_both_sides and (causes := sorted(self._cause_ids_by_field[field])):
                yield (
                    f"{field} differs in {count:,} of {on_both_sides:,} records, so the query may not give what the "
                    f"application writes. If it does, select it with --cause {' --cause '.join(causes)}."
                )

    def _with_a_spread_first(self) -> Iterator[Item]:
        """The first batch comes from all over the plan, so that a run of hopeless records cannot stop every repair."""
        step = max(1, self._items.count // _FIRST_BATCH_SIZE)
        yield from islice(self._items, 0, None, step)
        yield from (item for position, item in enumerate(self._items) if position % step)

    def _send(self, route: Route, items: Sequence[Item]) -> list[Item]:
        self._require_same_indices()
        accepted = set(chain.from_iterable(route.send(items)))
        return [item for item in items if item.key in accepted]

    def _verify(self, route: Route, waiting: _Items, wait: float) -> None:
        self._progress.begin("Verifying", waiting.count)
        for attempt in attempts(wait):
            items, waiting = waiting, _Items(self._files)
            for batch in batched(items, BATCH_SIZE):
                # The engine refuses to create a document for as long as it remembers a deletion of its id.
                blocked = [item for item in batch if item.verdict == "missing" and item.skipped == "conflict"]
                if blocked and attempt > 1:
                    self._send(route, blocked)
                healed = self._healed(batch)
                waiting.add([item for item in batch if not self._settle(item, item.key in healed)])
            if not waiting.count:
                break
        for item in waiting:
            self.result.skip(item.skipped)
        self._require_same_indices()

    def _settle(self, item: Item, is_healed: bool) -> bool:
        """Counts the item, unless it is still waited for."""
        if not is_healed and item.skipped not in _FINAL_SKIPS:
            return False
        self.result.skip(item.skipped)
        self.result.repaired += not item.skipped
        self.result.still_unsync -= is_healed
        self._progress.advance(1)
        return True

    def _healed(self, items: Sequence[Item]) -> set[Key]:
        left_out = {item.key: set(item.left_out) for item in items}
        return {
            diff.key
            for diffs in recheck(self._sides, list(left_out), with_values=False)
            for diff in diffs
            if diff.verdict in ("sync", "gone")
            or (diff.fields and not diff.is_repeated and left_out[diff.key].issuperset(diff.fields))
        }

    def _require_same_indices(self) -> None:
        """A write would also create anew an index that has been deleted."""
        mirror = self._sides.mirror
        compared = index_uuids(mirror.indices) if isinstance(mirror, IndexMirror) else {}
        if compared and compared != read_uuids(self._engine, mirror.fields.name):
            raise ServiceError(f"{mirror.fields.name} has moved to another index since it was compared; run again.")
