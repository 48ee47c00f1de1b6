"""The open cases as people list and search them, and one record in full."""

import contextlib
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from updater.cases.case import Case
from updater.cases.saving import note_rejections
from updater.cases.sets import CaseSet, Remainder
from updater.cases.store import CaseStore
from updater.clock import iso
from updater.compare.profile import Profile
from updater.compare.results import CauseCount, FinishedRoll
from updater.compare.rules import UNSYNC_VERDICTS, RecordDiff, Shown
from updater.compare.sides import open_sides, recheck
from updater.errors import UsageError
from updater.load.result import rejections_of
from updater.logs.stream import lines_of, stream_name
from updater.services import Services
from updater.status.plain_text import csv_parts
from updater.status.report import notes_of, progress_of
from updater.status.snapshot import own_cases, read_cases
from updater.values.keys import Key, sort_key

# Stands for every state but `accepted`.
UNACCEPTED = "unaccepted"
STATES = ("open", "repair-requested", "stuck", "accepted", UNACCEPTED)
# Letters that have no accent to take off, as people type them without their keyboard.
_PLAIN_LETTERS = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_MAX_LOG_LINES = 1000
_MAX_CHANGES = 20


class Unsync(msgspec.Struct, rename="camel"):
    """`reason` is the verdict. `database` and `mirror` hold the compared values, and are empty for an absent side.

    GeoKrety have `geokretyId` and `gkCode` too, and `gkm` in place of `mirror`.
    """

    geokrety_id: int | UnsetType
    gk_code: str | UnsetType
    reason: str
    unsync_fields: tuple[str, ...]
    state: str
    first_time: str
    last_time: str
    count: int
    roll_id: int
    database: Shown
    gkm: Shown | UnsetType
    mirror: Shown | UnsetType = UNSET
    record_id: str = ""
    # The id as people know it.
    label: str = ""
    # Both by field, or under `presence`: when it broke, and its cause's id.
    since: dict[str, str] = {}
    causes: dict[str, str] = {}
    accepted_fields: tuple[str, ...] = ()
    # When the row last changed, if the query says.
    updated_at: str | None = None
    note: str = ""
    # In a search, the fields that hold the text.
    matched_fields: list[str] | UnsetType = UNSET

    @classmethod
    def of(cls, case: Case, profile: Profile, searched: str | None = None) -> "Unsync":
        names, values, faults = profile.id_fields(case.key), case.values, case.faults
        return cls(
            geokrety_id=names.get("geokretyId", UNSET),
            gk_code=names.get("gkCode", UNSET),
            reason=case.verdict,
            unsync_fields=case.fields,
            state=case.state,
            first_time=iso(case.first_time),
            last_time=iso(case.last_time),
            count=case.count,
            roll_id=case.roll_id,
            database=values["database"],
            gkm=values.get("gkm", UNSET),
            mirror=values.get("mirror", UNSET),
            record_id=case.key,
            label=profile.label(case.key),
            since={field: iso(fault.since) for field, fault in faults.items()},
            causes={field: faults[field].cause for field in case.wrong_fields},
            accepted_fields=tuple(field for field in case.wrong_fields if faults[field].accepted),
            updated_at=_time_of_change(case.changed_at),
            note=case.note,
            matched_fields=_fields_holding(searched, case) if searched else UNSET,
        )

    @property
    def mirror_values(self) -> Shown:
        return self.gkm or self.mirror or {}


class Page(msgspec.Struct):
    total: int
    offset: int
    limit: int
    items: list[Unsync]


@dataclass(frozen=True)
class Filter:
    """`field` may also be `presence`. `text` is looked for in the id and the values, whatever its case and accents."""

    field: str | None = None
    reason: str | None = None
    state: str | None = None
    text: str | None = None
    cause: str | None = None

    def matches(self, case: Case, profile: Profile) -> bool:
        return (
            (not self.field or self.field in case.wrong_fields)
            and self.reason in (None, case.verdict)
            and self.state in (None, case.state, None if case.accepted else UNACCEPTED)
            and (not self.cause or any(case.faults[field].cause == self.cause for field in case.wrong_fields))
            and (not self.text or _names_or_holds(self.text, case, profile))
        )


def _time_of_change(changed_at: float | None) -> str | None:
    """None also for a time outside the years 1 to 9999, which PostgreSQL allows."""
    try:
        return None if changed_at is None else iso(changed_at)
    except (ValueError, OverflowError, OSError):
        return None


def _names_or_holds(text: str, case: Case, profile: Profile) -> bool:
    values = (value or "" for side in case.values.values() for value in side.values())
    return _searchable(text) in _searchable("\0".join([case.key, profile.label(case.key), *values]))


def _fields_holding(text: str, case: Case) -> list[str]:
    wanted, values = _searchable(text), (item for side in case.values.values() for item in side.items())
    return list(dict.fromkeys(field for field, value in values if value and wanted in _searchable(value)))


def _searchable(text: str) -> str:
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFD", text.casefold()).translate(_PLAIN_LETTERS)
    return "".join(each for each in letters if not unicodedata.combining(each))


def list_unsync(services: Services, wanted: Filter) -> Iterator[Unsync]:
    """In order of id, streamed. A record whose id is the searched text comes first."""
    return (Unsync.of(case, services.profile, wanted.text) for case in _matching(services, wanted))


def page_of_unsync(
    services: Services, wanted: Filter, offset: int, limit: int, after: Key | None = None, before: Key | None = None
) -> Page:
    """The page starts behind `after`, or ends ahead of `before`, so cases that close meanwhile make it skip none."""
    with own_cases(services) as store:
        if (selected := _set_of(store, wanted)) is None:
            total, start, cases = _scanned_page(services, wanted, offset, limit, after, before)
        else:
            if before is not None:
                start = max(0, selected.count_before(before) - limit)
            else:
                start = offset + (0 if after is None else selected.count_before(after, inclusive=True))
            total, cases = selected.count(), list(store.read(selected.keys(start, limit)))
    return Page(total, start, limit, [Unsync.of(case, services.profile, wanted.text) for case in cases])


def exact_key(profile: Profile, wanted: Filter) -> Key | None:
    """The id that the searched text is, if it can be one."""
    with contextlib.suppress(UsageError):
        return profile.parse_key(wanted.text) if wanted.text else None
    return None


def _set_of(store: CaseStore, wanted: Filter) -> CaseSet | Remainder | None:
    """None when only reading every case can tell which are wanted."""
    every, accepted = store.case_set(), CaseSet(store.redis, store.keys.accepted)
    if wanted.cause and wanted == Filter(cause=wanted.cause) and store.has_cause_sets():
        return store.case_set(wanted.cause)
    if wanted.state and store.has_ended_acceptances():
        return None
    sets: dict[Filter, CaseSet | Remainder] = {
        Filter(): every,
        Filter(state="accepted"): accepted,
        Filter(state=UNACCEPTED): Remainder(every, accepted),
    }
    return sets.get(wanted)


def _scanned_page(
    services: Services, wanted: Filter, offset: int, limit: int, after: Key | None, before: Key | None
) -> tuple[int, int, list[Case]]:
    """The total, the page's offset, and its cases."""
    exact = exact_key(services.profile, wanted)

    def place(key: Key) -> tuple[bool, tuple[float, Key]]:
        return key != exact, sort_key(key)

    total = start = 0
    cases: deque[Case] = deque(maxlen=limit)
    for total, case in enumerate(_matching(services, wanted), 1):
        if before is not None:
            if place(case.key) < place(before) or len(cases) < limit:
                cases.append(case)
                start = total - len(cases)
        elif after is not None and place(case.key) <= place(after):
            start = total
        elif offset < total - start <= offset + limit:
            cases.append(case)
    return total, start if before is not None else start + offset, list(cases)


def unsync_csv(services: Services, entries: Iterable[Unsync]) -> Iterator[str]:
    """New columns come last, for programs that count them."""
    profile, sides = services.profile, ("database", services.profile.mirror_side)
    with services.explaining_redis():
        fields = profile.compared_fields or rolled_fields(services.cases.last_roll())
    ids = [name for name in profile.id_fields("0") if name != "recordId"] or ["recordId"]
    values = [f"{side}.{name}" for name in fields for side in sides]
    header = [*ids, "reason", "unsyncFields", "state", "firstTime", "lastTime", "count", *values, "causes", "updatedAt"]
    if "recordId" not in ids:
        header.append("recordId")

    def row(entry: Unsync) -> list[object]:
        cells = msgspec.to_builtins(entry) | {"updatedAt": entry.updated_at or ""}
        cells |= {"unsyncFields": " ".join(entry.unsync_fields), "causes": " ".join(entry.causes.values())}
        cells |= {f"{side}.{name}": text for side in sides for name, text in cells[side].items()}
        return [cells.get(column, "") for column in header]

    return csv_parts(header, map(row, entries))


def rolled_fields(roll: FinishedRoll | None) -> list[str]:
    return [*roll.result.fields, *roll.result.not_compared] if roll else []


def _matching(services: Services, wanted: Filter) -> Iterator[Case]:
    profile, exact = services.profile, exact_key(services.profile, wanted)
    with own_cases(services) as store:
        if exact is not None and (named := store.case(exact)) and replace(wanted, text=None).matches(named, profile):
            yield named
        yield from (case for case in store.cases(wanted.cause) if case.key != exact and wanted.matches(case, profile))


class FieldComparison(msgspec.Struct):
    """None is a side that lacks the record or, in a field that differs, NULL.

    GeoKrety have `gkm` in place of `mirror`.
    """

    field: str
    database: str | None
    gkm: str | UnsetType | None
    equal: bool
    mirror: str | UnsetType | None = UNSET

    @property
    def mirror_value(self) -> str | None:
        return next((each for each in (self.gkm, self.mirror) if isinstance(each, str)), None)


class Explanation(msgspec.Struct, rename="camel", kw_only=True):
    """Only GeoKrety have `geokretyId` and `gkCode`."""

    geokrety_id: int | UnsetType = UNSET
    gk_code: str | UnsetType = UNSET
    # As a roll would judge it now, or `unknown` when neither side has it.
    verdict: str
    unsync_fields: tuple[str, ...] = ()
    not_compared: tuple[str, ...]
    index: str
    fields: list[FieldComparison] = []
    case: Unsync | None
    last_ok: str | None
    # The latest roll's `rollId`, `state`, `trend`, `completion` and `accepted`, as of now.
    roll: dict[str, Any] | None
    # Only the changes, newest first. Each says how many `times` it was logged, and `until` when.
    history: list[dict[str, Any]]
    history_is_cut: bool = False
    record_id: str = ""
    label: str = ""
    updated_at: str | None = None
    note: str = ""
    causes: list[CauseCount] = []
    # About the last roll, as in the status.
    notes: list[str] = []


def explain(services: Services, key: Key) -> Explanation:
    """The database beside the live index, field by field, with the record's causes and its history."""
    profile, names = services.profile, services.profile.id_fields(key)
    with own_cases(services) as store:
        case, last_ok, cases = store.case(key), store.last_ok(key), read_cases(services)
    with open_sides(profile, services.settings, services.engine, now=services.clock()) as sides:
        (diff,) = chain.from_iterable(recheck(sides, [key]))
    note_rejections([diff], rejections_of(services.history, sides.live.name) if sides.live else {})
    entry, index = Unsync.of(case, profile) if case else None, sides.mirror.fields.name
    history, is_cut = _history(services, names)
    is_compared = cases.roll is not None and cases.roll.index == index
    note = diff.note
    if diff.verdict in UNSYNC_VERDICTS and not (case or note) and history and history[0]["action"] == "resynced":
        note = "It differs again since it was last seen in sync. The next roll opens a case."
        if is_compared and cases.loaded_copy_is_older:
            mirror = profile.words.mirror
            note = f"It healed after this export was loaded: {mirror} is right, and the loaded copy is older."
    return Explanation(
        geokrety_id=names.get("geokretyId", UNSET),
        gk_code=names.get("gkCode", UNSET),
        record_id=key,
        label=profile.label(key),
        verdict="unknown" if diff.verdict == "gone" else diff.verdict,
        unsync_fields=diff.fields,
        not_compared=sides.rules.not_compared,
        index=index,
        fields=[_compared(diff, field, profile.mirror_side) for field in diff.database | diff.mirror],
        case=entry,
        causes=[each for each in cases.causes if entry and each.id in entry.causes.values()],
        last_ok=iso(last_ok) if last_ok else None,
        roll=progress_of(cases),
        history=history,
        history_is_cut=is_cut,
        updated_at=_time_of_change(diff.changed_at),
        note=note,
        notes=notes_of(cases, profile.words, of_live_index=is_compared),
    )


def _compared(diff: RecordDiff, field: str, mirror_side: str) -> FieldComparison:
    is_equal = bool(diff.rows and diff.documents) and field not in diff.fields
    compared = FieldComparison(field, diff.database.get(field), UNSET, is_equal)
    setattr(compared, mirror_side, diff.mirror.get(field))
    return compared


def _history(services: Services, names: dict[str, Any]) -> tuple[list[dict[str, Any]], bool]:
    """Also says whether there is more. Lines of earlier releases have no `recordId`."""
    about_it = {"bool": {"should": [{"term": {name: value}} for name, value in names.items()]}}
    body = {
        "query": {"bool": {"filter": [about_it, lines_of(services.settings.alias, services.settings.es_index)]}},
        "sort": [{"@timestamp": "desc"}],
        "size": _MAX_LOG_LINES,
    }
    found = services.engine.sources(stream_name(services.settings.environment), body)
    lines = [_history_entry(line, services.profile.mirror_side) for line in found]
    # The line that says `stuck` falls among the `unsync` lines of one unchanged difference.
    runs = [[line] for line in lines if line["action"] == "stuck"]
    others = (line for line in lines if line["action"] != "stuck")
    runs += [list(run) for _, run in groupby(others, itemgetter("action", "reason", "values"))]
    changes = [run[-1] | {"times": len(run), "until": run[0]["timestamp"]} for run in runs]
    changes.sort(key=itemgetter("timestamp"), reverse=True)
    return changes[:_MAX_CHANGES], len(changes) > _MAX_CHANGES or len(lines) == _MAX_LOG_LINES


def _history_entry(line: dict[str, Any], mirror_side: str) -> dict[str, Any]:
    """Only a line that reports a difference has the values of both sides."""
    database, mirror, fields = line.get("database", {}), line.get(mirror_side, {}), line.get("unsyncFields", ())
    return {
        "timestamp": line["@timestamp"],
        "action": line["event"]["action"],
        "reason": line["event"].get("reason"),
        "rollId": line.get("rollId"),
        "message": line["message"],
        "values": [{"field": field, "database": database.get(field), "mirror": mirror.get(field)} for field in fields],
    }
