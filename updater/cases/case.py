"""An open case, as its hash in Redis holds it, and the one function that moves it from state to state."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from updater.causes.cause import PRESENCE, other
from updater.compare.rules import RecordDiff, Shown, digests_of
from updater.values.keys import Key

_NO_VALUES = '{"database": {}, "gkm": {}}'


class Fault(msgspec.Struct, array_like=True, frozen=True):
    """One field of a case, or its presence: when it broke, why, and a digest of its two values."""

    since: int
    cause: str
    digest: str
    accepted: bool = False
    # When its acceptance ends, or 0 for never.
    until: float = 0.0


# Until when a record's fault is accepted, given its key, the field and the fault: 0 if it is not, or infinity.
Accepts = Callable[[Key, str, Fault], float]
_decode_faults = msgspec.json.Decoder(dict[str, Fault]).decode
_decode_values = msgspec.json.Decoder(dict[str, Shown]).decode


class Case(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    key: Key
    verdict: str = ""
    fields: tuple[str, ...] = ()
    # One for each of `wrong_fields`, and for each field that broke earlier and has not been seen equal since.
    faults: dict[str, Fault] = {}
    values_json: str = _NO_VALUES
    first_time: int = 0
    last_time: int = 0
    # How many rolls found it, the first of them, and the last.
    count: int = 0
    first_roll: int = 0
    roll_id: int = 0
    # What that roll found wrong, which stays as it is when the monitor sees part of it heal.
    roll_fields: tuple[str, ...] = ()
    # Each is 0 until the monitor first does it.
    last_look: float = 0
    repair_time: int = 0
    stuck_time: int = 0
    # How often it has been sent for repair.
    repairs: int = 0
    changed_at: float | None = None
    note: str = ""

    @property
    def wrong_fields(self) -> tuple[str, ...]:
        """What is wrong now: the differing fields, or the record's presence."""
        return self.fields or (PRESENCE,)

    @property
    def accepted(self) -> bool:
        return all(field in self.faults and self.faults[field].accepted for field in self.wrong_fields)

    @property
    def state(self) -> str:
        if self.accepted:
            return "accepted"
        return "stuck" if self.stuck_time else "repair-requested" if self.repair_time else "open"

    @property
    def values(self) -> dict[str, Shown]:
        """The compared values at the last look, under `database` and under the dataset's name for the mirror."""
        return _decode_values(self.values_json)

    @property
    def sides(self) -> tuple[Shown, Shown]:
        values = self.values
        return values.pop("database"), values.popitem()[1]


class CheckContext(NamedTuple):
    """The circumstances in which a record was seen."""

    now: int
    accepts: Accepts
    # The compared fields, and those among them that the mirror does not have.
    fields: Sequence[str] = ()
    not_compared: Sequence[str] = ()
    # The names under which a wrong or repeated key is reported.
    key_fields: Sequence[str] = ()
    mirror_side: str = ""
    # Set in a roll, which counts the case and works out its causes anew.
    roll_id: int | None = None
    # Set in a monitor cycle: a case that opened before this time and is still unsync becomes stuck.
    stuck_before: float | None = None


class Step(NamedTuple):
    """What a look did to a case. `sync`, `gone` and `dropped` close it, the last as its fields are not compared."""

    outcome: Literal["unsync", "stuck", "kept", "sync", "gone", "dropped"]
    case: Case

    @property
    def is_closed(self) -> bool:
        return self.outcome in ("sync", "gone", "dropped")


def advance(case: Case, diff: RecordDiff, context: CheckContext) -> Step:
    """A field heals only by being seen equal, on a record that both sides have."""
    if diff.verdict == "gone":
        return Step("gone", case)
    if diff.verdict in ("pending", "too-large"):
        return Step("kept", with_acceptances(case, context.accepts))

    unseen = context.not_compared if diff.verdict in ("sync", "different") else context.fields
    unverified = {name: fault for name, fault in case.faults.items() if name in unseen}
    if diff.verdict == "sync" and not unverified:
        healed = tuple(name for name in case.fields if name in (*context.fields, *context.key_fields))
        return Step("sync" if healed or not case.fields else "dropped", replace(case, fields=healed))

    faults = unverified | {field: _fault(case, diff, field, context) for field in diff.wrong_fields}
    verdict: str = diff.verdict
    fields, database, mirror = diff.fields, diff.database, diff.mirror
    if unverified and verdict in ("sync", "different"):
        verdict, fields = "different", tuple(name for name in (*context.key_fields, *context.fields) if name in faults)
        last_database, last_mirror = case.sides
        database, mirror = last_database | database, last_mirror | mirror
    values = msgspec.json.encode({"database": database, context.mirror_side: mirror}).decode()
    case = with_acceptances(
        replace(case, verdict=verdict, fields=fields, faults=faults, values_json=values), context.accepts
    )
    if context.roll_id is not None:
        case = replace(case, roll_id=context.roll_id, roll_fields=() if case.accepted else tuple(faults))
    if not diff.wrong_fields:
        return Step("kept", case)

    count = case.count + (context.roll_id is not None)
    case = replace(case, count=count, last_time=context.now, changed_at=diff.changed_at, note=diff.note)
    is_old = context.stuck_before is not None and case.first_time < context.stuck_before
    if is_old and case.state not in ("stuck", "accepted"):
        return Step("stuck", replace(case, stuck_time=context.now))
    return Step("unsync", case)


def with_acceptances(case: Case, accepts: Accepts) -> Case:
    """Works out anew which faults are accepted."""
    faults = {}
    for name, fault in case.faults.items():
        end = accepts(case.key, name, fault)
        faults[name] = Fault(fault.since, fault.cause, fault.digest, bool(end), end if end < math.inf else 0)
    return case if faults == case.faults else replace(case, faults=faults)


def as_of(case: Case, now: float) -> Case:
    """An acceptance ends at its moment, and not when a job next writes the case."""
    ended = {name: replace(fault, accepted=False) for name, fault in case.faults.items() if 0 < fault.until <= now}
    return replace(case, faults=case.faults | ended) if ended else case


def _fault(case: Case, diff: RecordDiff, field: str, context: CheckContext) -> Fault:
    before, digest = case.faults.get(field), diff.fault_digest(field)
    since = before.since if before else context.now if case.faults else case.first_time
    # Between rolls, an unchanged difference keeps its cause, since the roll saw all the other rows too.
    if before and before.digest == digest and context.roll_id is None:
        return before
    return Fault(since, diff.causes[field].id, digest)


def from_hash(key: Key, stored: Mapping[str, str]) -> Case:
    case = Case(
        key=key,
        verdict=stored.get("verdict", ""),
        fields=_split(stored.get("fields", "")),
        faults=_decode_faults(stored.get("faults") or "{}"),
        values_json=stored.get("values", _NO_VALUES),
        first_time=int(stored.get("first_time", 0)),
        last_time=int(stored.get("last_time", 0)),
        count=int(stored.get("count", 0)),
        first_roll=int(stored.get("first_roll", 0)),
        roll_id=int(stored.get("roll_id", 0)),
        roll_fields=_split(stored.get("roll_fields", "")),
        last_look=float(stored.get("last_look", 0)),
        repair_time=int(stored.get("repair_time", 0)),
        repairs=int(stored.get("repairs", 0)),
        stuck_time=int(stored.get("stuck_time", 0)),
        changed_at=float(stored["changed_at"]) if stored.get("changed_at") else None,
        note=stored.get("note", ""),
    )
    if case.faults or not case.verdict:
        return case
    # The first format has no faults.
    diff = RecordDiff(key, "different", digests=digests_of(case.verdict, case.fields, *case.sides))
    return replace(
        case,
        faults={name: Fault(case.first_time, other(name).id, diff.fault_digest(name)) for name in case.wrong_fields},
    )


def to_hash(case: Case) -> dict[str, str]:
    """With its `id`, for a script. The monitor's looks and repairs are written apart."""
    faults = [case.faults[field] for field in case.wrong_fields]
    stored = {
        "id": case.key,
        "reason": f"{case.verdict}: {', '.join(case.fields)}" if case.fields else case.verdict,
        "verdict": case.verdict,
        "fields": _join(case.fields),
        "values": case.values_json,
        "first_time": str(case.first_time),
        "last_time": str(case.last_time),
        "count": str(case.count),
        "roll_id": str(case.roll_id),
        "roll_fields": _join(case.roll_fields),
        "first_roll": str(case.first_roll),
        "faults": msgspec.json.encode(case.faults).decode(),
        "changed_at": "" if case.changed_at is None else str(case.changed_at),
        "note": case.note,
        # The scripts keep the sets of causes and of accepted cases from these.
        "accepted": "1" if case.accepted else "",
        "causes": ",".join([f"{fault.cause} {fault.since} {fault.accepted:d}" for fault in faults]),
        "until": ",".join([f"{fault.cause} {fault.until}" for fault in faults if fault.accepted and fault.until]),
    }
    return stored | {"stuck_time": str(case.stuck_time)} if case.stuck_time else stored


def _split(joined: str) -> tuple[str, ...]:
    return tuple(map(unquote, joined.split(","))) if joined else ()


def _join(fields: Iterable[str]) -> str:
    """A column's name may hold a comma."""
    return ",".join([name.replace("%", "%25").replace(",", "%2C") for name in fields])
