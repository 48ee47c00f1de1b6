"""Differences that an operator has accepted. They are records of the manifest, so they outlast the loss of Redis."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from updater.background import batched
from updater.cases.case import Fault
from updater.causes.cause import Cause, Causes
from updater.clock import from_iso
from updater.compare.pipeline import Comparison
from updater.manifest.history import History
from updater.manifest.journal import Journal
from updater.values.keys import Key, TextSet

log = logging.getLogger(__name__)

ACCEPT = "accept"
# Keeps a manifest record well within the longest line of a dump.
_FAULT_BATCH_SIZE = 500


class Acceptance(msgspec.Struct, rename="camel", kw_only=True):
    id: str
    reason: str
    accepted_at: str
    until: str | None = None
    # With the cause's sentence and count when it was accepted.
    cause: str | None = None
    summary: str | None = None
    count: int = 0
    # Whether later differences of the cause are accepted too. Otherwise only the listed ones are.
    covers_later: bool = False

    @property
    def ends_at(self) -> float:
        return from_iso(self.until) if self.until else math.inf


class _Entry(msgspec.Struct, rename="camel", kw_only=True):
    """The data of one manifest record: part of an acceptance, or the end of some."""

    outcome: str
    acceptance: Acceptance | None = None
    # Each is a record's id, a field, and the digest of its two values.
    faults: list[tuple[str, str, str]] = []
    ended: list[str] = []
    ended_records: list[str] = []
    # Each is an acceptance's id, a record's id and a field.
    ended_faults: list[tuple[str, str, str]] = []
    # By the id of a cause's acceptance, records that it has covered.
    covered: dict[str, list[str]] = {}
    # That cause as it then stood.
    cause: Cause | None = None


def record_acceptance(
    journal: Journal, acceptance: Acceptance, faults: Iterable[tuple[Key, str, Fault]], cause: Cause | None = None
) -> None:
    if acceptance.covers_later:
        _append(journal, _Entry(outcome="accepted", acceptance=acceptance))
        _record_covered(journal, acceptance, cause, (key for key, _, _ in faults))
        return
    for part in batched(((key, field, fault.digest) for key, field, fault in faults), _FAULT_BATCH_SIZE):
        _append(journal, _Entry(outcome="accepted", acceptance=acceptance, faults=part))


def _record_covered(journal: Journal, acceptance: Acceptance, cause: Cause | None, keys: Iterable[Key]) -> None:
    for part in batched(keys, _FAULT_BATCH_SIZE):
        _append(journal, _Entry(outcome="covered", covered={acceptance.id: part}, cause=cause))


def record_undo(journal: Journal, acceptance_ids: Iterable[str], record_ids: Iterable[str]) -> None:
    _append(journal, _Entry(outcome="undone", ended=list(acceptance_ids), ended_records=list(record_ids)))


class Acceptances:
    """Those that hold at `now`."""

    def __init__(self, history: History, now: float) -> None:
        self._history, self._now = history, now
        # The listed faults, by when their acceptance ends.
        self._listed: defaultdict[float, TextSet] = defaultdict(TextSet)
        self._met = TextSet()
        self.current: dict[str, Acceptance] = {}
        for acceptance, faults in self.listings():
            self.current[acceptance.id] = acceptance
            self._listed[acceptance.ends_at].update("\0".join(each) for each in faults)
        self._causes = {each.cause: each for each in self.current.values() if each.covers_later}

    def listings(self) -> Iterator[tuple[Acceptance, list[tuple[str, str, str]]]]:
        """Each acceptance with its listed faults, which may come in several parts."""
        if self._history.last(ACCEPT) is None:
            return
        ended: set[str] = set()
        ended_faults = TextSet()
        undone_at: dict[str, float] = {}
        for outcome in ("undone", "lapsed"):
            for time, entry in self._entries(outcome):
                ended.update(entry.ended)
                ended_faults.update(map("\0".join, entry.ended_faults))
                undone_at |= dict.fromkeys(entry.ended_records, time)
        for time, entry in self._entries("accepted"):
            found = entry.acceptance
            if found and found.id not in ended and found.ends_at > self._now:
                faults = [
                    (record_id, field, digest)
                    for record_id, field, digest in entry.faults
                    if undone_at.get(record_id, 0) < time and f"{found.id}\0{record_id}\0{field}" not in ended_faults
                ]
                if faults or found.covers_later:
                    yield found, faults

    def accepts(self, key: Key, field: str, fault: Fault) -> float:
        """Until when, or 0."""
        if not self.current:
            return 0
        listed = f"{key}\0{field}\0{fault.digest}"
        ends = [end for end, faults in self._listed.items() if listed in faults]
        if ends:
            self._met.add_new(listed)
        if of_cause := self._causes.get(fault.cause):
            ends.append(of_cause.ends_at)
        return max(ends, default=0)

    def causes(self) -> Causes:
        """A comparison that starts from these gives them the ids under which they were accepted."""
        entries = self._entries("covered") if self._causes else ()
        latest = {entry.cause.id: entry.cause for _, entry in entries if entry.cause}
        return Causes([cause for cause in latest.values() if cause.id in self._causes])

    def end_unmet(self, journal: Journal) -> None:
        """Call it once `accepts` has seen every open case. What has healed or changed is not accepted if it returns."""
        unmet = (
            (acceptance.id, each[0], each[1])
            for acceptance, faults in (self.listings() if self.current else ())
            for each in faults
            if "\0".join(each) not in self._met
        )
        for some in batched(unmet, _FAULT_BATCH_SIZE):
            _append(journal, _Entry(outcome="lapsed", ended_faults=some))

    def end_outgrown(self, journal: Journal, comparison: Comparison) -> None:
        """A cause that has covered twice as many records as when it was accepted is no longer what was accepted."""
        for cause, acceptance in list(self._causes.items()):
            earlier = (key for _, entry in self._entries("covered") for key in entry.covered.get(acceptance.id, ()))
            covered = TextSet()
            count = sum(map(covered.add_new, earlier))
            of_cause = (
                diff.key
                for batch in comparison.differences()
                for diff in batch
                if any(each.id == cause for each in diff.causes.values())
            )
            new = list(filter(covered.add_new, of_cause))
            if count + len(new) < 2 * acceptance.count:
                _record_covered(journal, acceptance, comparison.causes.get(str(cause)), new)
                continue
            _append(journal, _Entry(outcome="lapsed", ended=[acceptance.id]))
            del self._causes[cause], self.current[acceptance.id]
            log.warning(
                "The cause %s has grown from %d to %d records in all, so it is no longer accepted. To accept it again: "
                "`updater accept --cause %s --reason ...`",
                *(cause, acceptance.count, count + len(new), cause),
            )

    def _entries(self, outcome: str) -> Iterator[tuple[float, _Entry]]:
        for record in self._history.all(ACCEPT, outcome):
            yield record.time, msgspec.convert(record.data, _Entry)


def _append(journal: Journal, entry: _Entry) -> None:
    journal.record(ACCEPT, "acceptances", "PROCESSED", **msgspec.to_builtins(entry))
