"""One roll's changes to Redis, from taking its id to counting as ended."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress, count
from operator import not_

import msgspec
from redis import RedisError

from updater.background import batched, clean_up_after, read_ahead
from updater.cases.case import Case, CheckContext, Step, advance
from updater.cases.saving import log_differences, note_rejections, save_steps
from updater.cases.store import CASE_BATCH_SIZE, CaseStore, Fence, Totals
from updater.compare.pipeline import Comparison, Listener
from updater.compare.results import Completion, FinishedRoll
from updater.compare.rules import RecordDiff, Verdict
from updater.errors import LeaseLost, ServiceError, Stopped
from updater.events.counters import buckets_of
from updater.values.keys import Key, TextSet

# Lua's `unpack` is bounded by its stack.
_KEY_BATCH_SIZE = 2500


class RollWriter(Listener):
    """Making one begins the roll. Rows that changed after `cutoff` are pending."""

    def __init__(
        self,
        store: CaseStore,
        fence: Fence,
        last_roll_id: int,
        context: CheckContext,
        cutoff: float,
        rejections: Mapping[Key, str],
        flush_logs: Callable[[], None],
    ) -> None:
        self._store, self._cutoff, self._rejections, self._flush_logs = store, cutoff, rejections, flush_logs
        self._previous, ended = store.last_roll(), store.last_end()
        roll_id = fence.run("begin_roll", last_known_id=last_roll_id, former_end="" if ended is None else str(ended))
        self._fence = replace(fence, latest_roll_id=roll_id, running_roll_id=roll_id, steps=count())
        self.roll_id = int(roll_id)
        self._context = context._replace(roll_id=self.roll_id)
        self._had_cases = store.counts()["ko"] > 0
        # Records that are in sync or not judged, and whose cases wait to be advanced.
        self._healed: list[Key] = []
        self._unjudged: list[Key] = []
        self._written = TextSet()
        self._tally: Counter[str] = Counter()
        self._unverified: Counter[str] = Counter()

    def in_sync(self, keys: Sequence[Key]) -> None:
        if keys:
            prefix = self._store.keys.ok
            names = [prefix + key for key in keys] if prefix or self._had_cases else []
            _, _, with_case = self._fence.run("record_batch", sync=list(batched(names, _KEY_BATCH_SIZE)), pending=[])
            self._tally["ok"] += len(keys) - len(with_case)
            self._healed += with_case
        if len(self._healed) >= 5 * CASE_BATCH_SIZE:
            self._advance(self._healed, "sync")
            self._healed = []

    def not_judged(self, keys: Sequence[Key]) -> None:
        if keys:
            with_ok_key, with_case, _ = self._fence.run("record_batch", sync=[], pending=keys)
            self._tally["ok"] += with_ok_key
            self._unjudged += with_case

    def overdue(self, pending: Sequence[RecordDiff]) -> set[Key]:
        """A row that is touched again and again would otherwise be excused for ever."""
        if not pending:
            return set()
        stored = self._store.redis.hmget(self._store.keys.pending, [diff.key for diff in pending])
        entries, overdue = {}, set()
        for diff, entry in zip(pending, stored, strict=True):
            since, _, earlier = (entry or "").partition(" ")
            # The mirror has kept a value that was wrong at the earlier look too.
            is_unchanged = bool(kept := diff.held.intersection(earlier.split()))
            if is_unchanged and int(since) < self._cutoff:
                overdue.add(diff.key)
            entries[diff.key] = " ".join([since, *kept] if is_unchanged else [str(self._context.now), *diff.held])
        self._fence.run("follow_up", pending_since=entries)
        return overdue

    def unfinished(self, differences: Iterable[list[RecordDiff]], error: BaseException) -> None:
        def save() -> None:
            for diffs in differences:
                # A process that is stopping has no time to wait for Redis.
                if isinstance(error, ServiceError):
                    cases = self._save(self._steps_from_stored(diffs), diffs)
                else:
                    cases = [step.case for step in self._steps(diffs, {})]
                log_differences(diffs, cases, self._store.profile)

        if isinstance(error, ServiceError | RedisError | Stopped) and not isinstance(error, LeaseLost):
            with contextlib.suppress(ServiceError, RedisError):
                clean_up_after(error, save)

    def record(self, comparison: Comparison) -> None:
        """Brings every case up to date with the finished comparison, and completes its result."""
        result = comparison.result
        self._fence.run("follow_up", causes=msgspec.json.encode(comparison.causes).decode())
        self._advance(self._healed, "sync")
        self._advance(self._unjudged, "pending")
        # While Redis stores one batch, the one before is logged and the one after is worked out.
        advanced = read_ahead((self._steps_from_stored(diffs), diffs) for diffs in comparison.differences())
        for cases, diffs in read_ahead((self._save(steps, diffs), diffs) for steps, diffs in advanced):
            log_differences(diffs, cases, self._store.profile)
            for diff, case in zip(diffs, cases, strict=True):
                if case.accepted:
                    result.count(diff, -1)
                    result.accepted += 1
        self._forget_the_gone(comparison)
        if self._store.totals() != tuple(self._tally[name] for name in ("ko", *Totals._fields[1:])):
            self._rebuild_sets()
        result.roll_id, result.new, result.unverified = self.roll_id, self._tally["new"], dict(self._unverified)
        if previous := self._previous:
            before = previous.result.unsync if previous.open_cases is None else previous.open_cases
            result.healed = max(0, before + result.new - self._tally["dropped"] - self._store.counts()["ko"])

    def finish(self, roll: FinishedRoll) -> None:
        result = roll.result
        amounts = {"compared": result.analyzed, "unsync": result.unsync}
        amounts |= {f"unsync-{field}": count for field, count in result.fields.items()}
        prefix = self._store.profile.counter_prefix
        self._fence.run(
            "finish_roll",
            roll=msgspec.json.encode(roll).decode(),
            completion=msgspec.json.encode(Completion.at_end_of(result)).decode(),
            counters=[
                [key, str(bucket), str(amount)]
                for name, amount in amounts.items()
                for key, bucket in buckets_of(re.sub(r"[^A-Za-z0-9]", "-", f"{prefix}-{name}"), int(roll.ended_at))
            ],
        )

    def abandon(self) -> None:
        replace(self._fence, steps=None).abandon_running_roll()

    def _steps_from_stored(self, diffs: list[RecordDiff]) -> list[Step]:
        note_rejections(diffs, self._rejections)
        return self._steps(diffs, self._store.read_former([diff.key for diff in diffs]))

    def _steps(self, diffs: Sequence[RecordDiff], former: Mapping[Key, Case]) -> list[Step]:
        now, roll_id = self._context.now, self.roll_id
        return [
            advance(former.get(diff.key) or Case(key=diff.key, first_time=now, first_roll=roll_id), diff, self._context)
            for diff in diffs
        ]

    def _advance(self, keys: Sequence[Key], verdict: Verdict) -> None:
        for cases in batched(self._store.read(keys), CASE_BATCH_SIZE):
            diffs = [RecordDiff(case.key, verdict) for case in cases]
            self._save(self._steps(diffs, {case.key: case for case in cases}), diffs)

    def _save(self, steps: Sequence[Step], diffs: Sequence[RecordDiff]) -> list[Case]:
        causes = (cause for diff in diffs for cause in diff.causes.values())
        save_steps(steps, self._fence, self._store.profile, self._flush_logs, causes)
        last_finished = self._previous.result.roll_id if self._previous else -1
        for (outcome, case), diff in zip(steps, diffs, strict=True):
            if outcome in ("unsync", "kept"):
                self._written.add_new(case.key)
                self._tally["ko"] += 1
                self._count_in_sets(case)
                self._tally["new"] += case.first_roll > last_finished
                if case.roll_id == self.roll_id and len(case.roll_fields) > len(diff.wrong_fields):
                    self._unverified.update(name for name in case.roll_fields if name not in diff.wrong_fields)
            else:
                self._tally["ok"] += outcome != "gone"
                self._tally["dropped"] += outcome == "dropped"
        return [step.case for step in steps]

    def _count_in_sets(self, case: Case) -> None:
        self._tally[case.state] += 1
        faults = {case.faults[field].cause: case.faults[field].accepted for field in case.wrong_fields}
        self._tally["faults"] += len(faults)
        self._tally["accepted_faults"] += sum(faults.values())

    def _rebuild_sets(self) -> None:
        """A key was lost, so the sets hold more or less than this roll wrote. Its own cases are all that is true."""
        keys, redis = self._store.keys, self._store.redis
        sets = [keys.accepted, keys.stuck, keys.cause_since, keys.cause_accepted, keys.accepted_until, keys.stuck_until]
        sets += [name for prefix in (keys.cause, keys.cause_until) for name in redis.scan_iter(f"{prefix}*", 10_000)]
        self._fence.run("rebuild", clear=sets)
        hashes = (name.removeprefix(keys.ko) for name in redis.scan_iter(f"{keys.ko}*", 10_000))
        for some in chain(batched(hashes, _KEY_BATCH_SIZE), self._store.case_set().pages()):
            keep = [key for key in some if key in self._written]
            self._fence.run("rebuild", keep=keep, drop=list(set(some) - set(keep)))

    def _forget_the_gone(self, comparison: Comparison) -> None:
        """Removes the keys of records that are on neither side. The counts say whether there are any to look for."""
        counts, prefix = self._store.counts(), self._store.keys.ok
        if counts["ko"] != self._tally["ko"]:
            for keys in self._store.case_set().pages():
                self._advance([key for key in keys if key not in self._written], "gone")
        if counts["ok"] != self._tally["ok"]:
            names = self._store.redis.scan_iter(f"{prefix}*", 10_000) if prefix else ()
            for keys in batched((name.removeprefix(prefix) for name in names), 10_000):
                if gone := list(compress(keys, map(not_, comparison.has_rows(keys)))):
                    self._fence.run("follow_up", drop_ok=gone)
            # This also mends a count that went wrong because somebody deleted keys by hand.
            self._fence.run("follow_up", ok_count=str(self._tally["ok"]))
