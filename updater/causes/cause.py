"""What a cause is, which differences belong to it, and how it is put into words."""

import json
import re
import shlex
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from urllib.parse import unquote

import msgspec
from xxhash import xxh32_hexdigest

from updater.causes.clues import INDEXED_AS, MAPPING, REORDERED, factors
from updater.clock import DAY, HOUR, MINUTE
from updater.values.showing import cut
from updater.words import Words, counted

PRESENCE = "presence"
MISSING = "missing"
EXTRA = "extra"
# A missing row has the clue `filtered:<condition>` if it fails a condition that nearly all indexed rows meet.
FILTERED = "filtered"

_MAX_QUOTED = 80
_TIME_WORDS = {DAY: "day", HOUR: "hour", MINUTE: "minute", 1: "second"}
_LENGTH_WORDS = {"": "character", "b": "byte", "i": "item"}


class Difference(msgspec.Struct, array_like=True, gc=False):
    """One differing field of one record. The field of a missing or extra record is PRESENCE."""

    key: int | str
    field: str
    verdict: str
    changed_at: float | None
    # For a text key, the row's place in the database's key order.
    position: int | None
    clues: tuple[str, ...]
    database: str
    mirror: str


class Cause(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    id: str
    kind: str
    field: str
    # The clue that its differences share, with the amount or the length. Stalls, ranges and factors have none.
    clue: str = ""
    # same-change: both values. mapping: both, of one record. constant: the mirror's.
    database: str = ""
    mirror: str = ""
    # scaled: the mirror's value over the database's.
    factor: float = 0
    # stalled: when the first and the last of its rows changed. Once it has ended, later rows are not part of it.
    after: float = 0
    until: float = 0
    has_ended: bool = False
    # id-range: `missing` or `extra`, and both ends. Text keys have positions too, which hold for one roll.
    verdict: str = ""
    first: int | str = 0
    last: int | str = 0
    positions: tuple[int, int] | None = None
    # How many differences it had when it was found.
    size: int = 0

    def fits(self, difference: Difference) -> bool:
        """For a cause that has no clue."""
        if self.kind == "constant":
            return difference.mirror == self.mirror
        if self.kind == "scaled":
            # That clue always comes last.
            if not (difference.clues and difference.clues[-1].startswith("scaled:")):
                return False
            low, high = factors(difference.clues[-1])
            return low <= self.factor <= high
        if self.kind == "stalled":
            moment = difference.changed_at
            if moment is None or difference.verdict == EXTRA:
                return False
            return self.after <= moment and not (self.has_ended and moment > self.until)
        if self.kind == "id-range":
            return difference.verdict == self.verdict and self.spans(difference.key, difference.position)
        return True

    def spans(self, key: int | str, position: int | None = None) -> bool:
        if self.positions and position is not None:
            return self.positions[0] <= position <= self.positions[1]
        if isinstance(key, int):
            return isinstance(self.first, int) and self.first <= key <= int(self.last)
        # Without a position, the order of code points stands in for the database's collation.
        return isinstance(self.first, str) and self.first <= key <= str(self.last)

    def summary(self, count: int, words: Words, label: str | None = None, *, with_values: bool = True) -> str:
        """One sentence that starts with the count. `label` is a friendlier name for the field.

        Without values, it quotes no record's value or key.
        """
        has, is_ = ("has", "is") if count == 1 else ("have", "are")
        records, name = words.counted(count), label or self.field
        if self.kind == "id-range":
            where = f"missing from {words.mirror}" if self.verdict == MISSING else f"only in {words.mirror}"
            run = f"the run of ids from {_quoted(self.first)} to {_quoted(self.last)}"
            return f"{records} {is_} {where}, in {run if with_values else 'one run of ids'}."
        if self.kind == FILTERED:
            condition = self.clue.partition(":")[2]
            return (
                f"{records} {is_} missing from {words.mirror}, which seems to hold only the rows where {condition}. "
                f"If that is meant, add the condition to the query, or give --where {shlex.quote(condition)}."
            )
        if self.kind == "stalled":
            moment = datetime.fromtimestamp(self.after, UTC)
            state = f"{is_} missing from {words.mirror}" if self.field == PRESENCE else f"{has} {name} out of date"
            who = "it" if count == 1 else "all"
            return f"{records} {state}: {who} changed after {moment.day} {moment:%B %Y %H:%M} UTC."
        if self.kind == "other" and self.field == PRESENCE:
            return f"{records} {is_} missing or extra, with no pattern found."
        if self.kind == "other":
            return f"{records} {'differs' if count == 1 else 'differ'} in {name}, with no pattern found."
        if self.kind in (MAPPING, "same-change", "constant"):
            return f"{records} {has} {self._values(name, with_values)}."
        if self.kind == REORDERED:
            option = json.dumps({self.field.partition(".")[0]: {"order": False}}, ensure_ascii=False)
            return f'{records} {has} {name} in another order. To allow that, add "compare": {option} to dataset.json.'
        return f"{records} {has} {name} {self._fault(words)}."

    def _values(self, name: str, with_values: bool) -> str:
        if self.kind == MAPPING:
            source, _, indexed = self.mirror.removesuffix(")").rpartition(INDEXED_AS.lstrip())
            example = f": the engine holds {indexed} for {_quoted(source.removesuffix(' '))}" if with_values else ""
            return f"{name} right in _source, but not as it is mapped ({self.clue.partition(':')[2]}){example}"
        if self.kind == "constant":
            theirs = f"{name} {_quoted(self.mirror)}" if with_values else f"one and the same {name}"
            return f"{theirs} where the database has many different values"
        if not with_values:
            return f"the same change in {name}: one value where the database has one other"
        theirs = f"{name} {_quoted(self.mirror)}" if self.mirror else f"no {name}"
        return f"{theirs} where the database has {_quoted(self.database) if self.database else 'none'}"

    def _fault(self, words: Words) -> str:
        amount, unit = amount_of(self.clue) if ":" in self.clue else (Decimal(0), "")
        if self.kind == "truncated":
            return f"cut short at {counted(int(amount), _LENGTH_WORDS[unit])}"
        if self.kind == "offset" and unit:
            return f"{_duration(abs(int(amount)))} {'later' if amount > 0 else 'earlier'} than in the database"
        if self.kind == "offset":
            return f"{'higher' if amount > 0 else 'lower'} by {abs(amount):f} than in the database"
        if self.kind == "rounded":
            return f"rounded to {_rounding(amount, unit)}"
        if self.kind == "scaled":
            return f"multiplied by {Decimal(f'{self.factor:.6g}'):f} in {words.mirror}"
        return {
            "escaped": "HTML- or URL-escaped once more than in the database",
            "garbled": "garbled by a wrong character set",
            "case": "differing only in letter case",
            "spacing": "differing only in white space or invisible characters",
            "empty": f"empty or absent in {words.mirror}",
        }[self.kind]


class Causes(msgspec.Struct, dict=True):
    """A roll's causes. Where several fit a difference, the first one takes it."""

    causes: list[Cause] = []

    def of(self, difference: Difference) -> Cause:
        if difference.field not in self._lookup:
            return other(difference.field)
        by_clue, without_clue = self._lookup[difference.field]
        first = len(self.causes)
        for clue in difference.clues:
            if clue in by_clue and by_clue[clue] < first:
                first = by_clue[clue]
        for place in without_clue:
            if place < first and self.causes[place].fits(difference):
                return self.causes[place]
        return other(difference.field) if first == len(self.causes) else self.causes[first]

    def get(self, cause_id: str) -> Cause | None:
        unexplained = other(unquote(cause_id.removeprefix("other-").replace(".", "%")))
        return next((cause for cause in (unexplained, *self.causes) if cause.id == cause_id), None)

    @cached_property
    def _lookup(self) -> dict[str, tuple[dict[str, int], list[int]]]:
        """For each field, the position of the first cause with each clue, and the positions of those with none."""
        lookup: dict[str, tuple[dict[str, int], list[int]]] = {}
        for place, cause in enumerate(self.causes):
            by_clue, without_clue = lookup.setdefault(cause.field, ({}, []))
            if cause.clue:
                by_clue.setdefault(cause.clue, place)
            else:
                without_clue.append(place)
        return lookup


def cause_id(kind: str, field: str, particulars: str = "") -> str:
    """Made of letters, digits and `-_.` alone. The field can be read back from it."""
    name = re.sub(r"[^A-Za-z0-9_]", lambda match: "." + match[0].encode().hex("."), field)
    return f"{kind}-{name}-{xxh32_hexdigest(ascii(particulars).encode())}" if particulars else f"{kind}-{name}"


def cause_of_clue(clue: str, example: Difference) -> Cause:
    kind, _, particulars = clue.partition(":")
    values = (example.database, example.mirror) if kind in (MAPPING, "same-change") else ("", "")
    return Cause(cause_id(kind, example.field, particulars), kind, example.field, clue, *values)


@lru_cache(maxsize=2048)
def other(field: str) -> Cause:
    return Cause(cause_id("other", field), "other", field)


def amount_of(clue: str) -> tuple[Decimal, str]:
    """Splits `offset:-3600s` into its number and its unit's letter."""
    particulars = clue.partition(":")[2]
    number = particulars.rstrip("bis")
    return Decimal(number), particulars[len(number) :]


def _quoted(value: int | str) -> str:
    return json.dumps(cut(value, _MAX_QUOTED) if isinstance(value, str) else value, ensure_ascii=False)


def _duration(seconds: int) -> str:
    parts = []
    for size, word in _TIME_WORDS.items():
        number, seconds = divmod(seconds, size)
        parts += [counted(number, word)] if number else []
    return " ".join(parts)


def _rounding(amount: Decimal, unit: str) -> str:
    if unit:
        return f"a whole {_TIME_WORDS[int(amount)]}"
    if amount == 1:
        return "a whole number"
    if amount < 1 and amount.as_tuple().digits == (1,):
        return counted(-amount.adjusted(), "decimal place")
    return f"a multiple of {amount:f}"
