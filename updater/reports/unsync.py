"""Today's unsync records."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import msgspec
from msgspec import UNSET, UnsetType

from updater.clock import iso
from updater.compare.keys import Key
from updater.reconcile.cases import Case
from updater.reconcile.hooks import Hooks, default_hooks
from updater.reconcile.results import CauseCount
from updater.services import Services

STATES = ("open", "repair-requested", "stuck", "accepted")
# Letters that have no accent to take off, as people type them without their keyboard.
_PLAIN_LETTERS = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})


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
    database: dict[str, str]
    gkm: dict[str, str] | UnsetType
    mirror: dict[str, str] | UnsetType = UNSET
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

    @classmethod
    def of(cls, case: Case, hooks: Hooks | None = None) -> "Unsync":
        hooks = hooks or default_hooks()
        names, values, faults = hooks.id_fields(case.key), case.values, case.faults
        return cls(
            names.get("geokretyId", UNSET),
            names.get("gkCode", UNSET),
            case.verdict,
            case.fields,
            case.state,
            iso(case.first_time),
            iso(case.last_time),
            case.count,
            case.roll_id,
            values["database"],
            values.get("gkm", UNSET),
            values.get("mirror", UNSET),
            str(case.key),
            hooks.label(case.key),
            {field: iso(fault.since) for field, fault in faults.items()},
            {measure: faults[measure].cause for measure in case.measures},
            tuple(measure for measure in case.measures if faults[measure].accepted),
            time_of_change(case.changed_at),
            case.note,
        )

    @property
    def mirror_values(self) -> dict[str, str]:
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

    def matches(self, case: Case, hooks: Hooks | None = None) -> bool:
        return (
            (not self.field or self.field in case.measures)
            and self.reason in (None, case.verdict)
            and self.state in (None, case.state)
            and (not self.cause or any(case.faults[measure].cause == self.cause for measure in case.measures))
            and (not self.text or _searchable(self.text) in _searchable(_texts(case, hooks or default_hooks())))
        )


def time_of_change(changed_at: float | None) -> str | None:
    """None also for a time outside the years 1 to 9999, which PostgreSQL allows."""
    try:
        return None if changed_at is None else iso(changed_at)
    except (ValueError, OverflowError, OSError):
        return None


def _texts(case: Case, hooks: Hooks) -> str:
    values = (value for side in case.values.values() for value in side.values())
    return "\0".join([str(case.key), hooks.label(case.key), *values])


def _searchable(text: str) -> str:
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFD", text.casefold()).translate(_PLAIN_LETTERS)
    return "".join(each for each in letters if not unicodedata.combining(each))


def list_unsync(services: Services, wanted: Filter) -> Iterator[Unsync]:
    """In order of id, streamed."""
    return (Unsync.of(case, services.hooks) for case in _matching(services, wanted))


def page_of_unsync(services: Services, wanted: Filter, offset: int, limit: int, after: Key | None = None) -> Page:
    """With `after`, the page starts behind that key, so cases that close meanwhile make it skip none."""
    if wanted == Filter(cause=wanted.cause):
        with services.explaining_redis():
            services.check_redis_owner()
            if counted := services.state.count_cases(wanted.cause, after):
                total, skipped = counted
                cases = services.state.case_page(skipped + offset, limit, wanted.cause)
                return Page(total, skipped + offset, limit, [Unsync.of(case, services.hooks) for case in cases])
    total, skipped, cases = 0, 0, []
    for total, case in enumerate(_matching(services, wanted), 1):
        if after is not None and case.key <= after:
            skipped = total
        elif offset < total - skipped <= offset + limit:
            cases.append(case)
    return Page(total, skipped + offset, limit, [Unsync.of(case, services.hooks) for case in cases])


def comparable_fields(services: Services) -> Sequence[str]:
    """Those that a case of this dataset may have."""
    return services.hooks.comparable_fields or _rolled_fields(services)


def csv_table(services: Services, entries: Iterator[Unsync]) -> tuple[list[str], Iterator[list[object]]]:
    """A header and its rows. New columns come last, for programs that count them."""
    hooks = services.hooks
    fields = hooks.fingerprinting_fields or _rolled_fields(services)
    *own_ids, record_id = sorted(hooks.id_fields(hooks.key_of("0")), key=lambda name: name == "recordId")
    values = [f"{side}.{name}" for name in fields for side in ("database", hooks.mirror_side)]
    about = ["reason", "unsyncFields", "state", "firstTime", "lastTime", "count"]
    header = [*(own_ids or [record_id]), *about, *values, "causes", "updatedAt", *([record_id] if own_ids else [])]

    def row(entry: Unsync) -> list[object]:
        cells = msgspec.to_builtins(entry)
        cells |= {"unsyncFields": " ".join(entry.unsync_fields), "causes": " ".join(entry.causes.values())}
        cells |= {
            f"{side}.{name}": text for side in ("database", hooks.mirror_side) for name, text in cells[side].items()
        }
        return ["" if cells.get(column) is None else cells[column] for column in header]

    return header, map(row, entries)


def _rolled_fields(services: Services) -> list[str]:
    with services.explaining_redis():
        roll = services.state.last_roll()
    return [*roll.result.fields, *roll.result.not_compared] if roll else []


def list_causes(services: Services, limit: int | None = None) -> list[CauseCount]:
    """Of the open cases, largest first."""
    with services.explaining_redis():
        services.check_redis_owner()
        return list(islice(services.state.causes(), limit))


def _matching(services: Services, wanted: Filter) -> Iterator[Case]:
    with services.explaining_redis():
        services.check_redis_owner()
        yield from (case for case in services.state.cases(wanted.cause) if wanted.matches(case, services.hooks))
