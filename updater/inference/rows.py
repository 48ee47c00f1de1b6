"""Guesses which rows are indexed at all, and which column holds a row's time of change."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from updater.causes.evidence import drift_allowance
from updater.database.catalogue import Source
from updater.database.sampling import FUTURE, LISTED_KINDS, PAST, Category, Condition
from updater.values.paths import words
from updater.values.types import INSTANTS

_LIFECYCLE = re.compile(
    r"(un|in|dis|non?)?(publish.*|activ(e|ated)|delet.*|archiv.*|visib.*|hidden|live|draft|enabled|abled|public|private"
    r"|listed|searchable|indexable|noindex|approved|discard.*|removed|trashed|expire[sd]|banned|suspended"
    r"|deactivated|available|discontinued|retired|spam|blocked|internal)"
)
# A column of such a name does not say which of its values are left out. These values do.
_STATUS = frozenset(("status", "state"))
_LEFT_OUT = re.compile(
    r"(un|in|dis|de|non?)(publish.*|activ(e|ated)|visible|abled|listed|approved|available|verified|confirmed)|not"
    r"|draft.*|delet.*|archiv.*|hidden|private|discard.*|removed|trash.*|expired|banned|suspended|discontinued|retired"
    r"|spam|blocked|internal|pending|review|scheduled|rejected|withdrawn|cancell?ed|false"
)
# Columns in which an indexer notes its own progress. The rows that they mark as not done are the drift itself.
_INDEXER_PROGRESS = re.compile(
    r".*(synced|indexed|needs?(re)?(index|sync).*)(at|on)?|(es|.*(sync|index|search|elastic).*)(status|state|error)"
)
_CHANGED = re.compile(
    r"(row|sys|date|time)?(last)?(updated?|modified|modification|changed|edited)(at|on|date|time|ts|timestamp|utc)?|mtime"
)
_MAX_LISTED, _MIN_ROWS = 10, 3


class Split(NamedTuple):
    """How a condition divides the sampled rows, and how many on each side have no document."""

    condition: Condition
    kept: int
    kept_absent: int
    excluded: int
    excluded_absent: int
    # Whether it is taken for the application's rule, and not for drift.
    is_rule: bool = False

    @property
    def errors(self) -> int:
        return self.kept_absent + self.excluded - self.excluded_absent

    @property
    def chance(self) -> float:
        """The probability of this split if rows were missing at random."""
        return _chance(self.excluded_absent, self.excluded, self.kept_absent, self.kept)


def is_lifecycle(source: Source) -> bool:
    """Whether the column is named like those by which applications choose what to index."""
    return any(word in _STATUS or _LIFECYCLE.fullmatch(word) for word in words(source.column.name))


def guess_condition(
    categories: Mapping[Source, Sequence[Category]], absent: Sequence[bool], random_rows: int
) -> Split | None:
    """The condition that best explains the absent rows.

    The first `random_rows` were drawn at random, and the rest for their rare values. Drift can take a whole group of
    rows too, such as those that crash the indexer. So a group that is small enough to be drift is left out only if
    it is named for that.
    """
    found = []
    for source, values in categories.items():
        if _INDEXER_PROGRESS.fullmatch("".join(words(source.column.name))):
            continue
        for condition in _conditions(source, values, absent):
            # Both values of a flag, or both sides of now, say only that the column is not NULL.
            if condition.categories >= {"true", "false"} or condition.categories >= {PAST, FUTURE}:
                continue
            split = _split(condition, values, absent)
            explained = sum(absent[at] and not condition.holds(values[at]) for at in range(random_rows))
            is_large = explained > drift_allowance(random_rows)
            is_clear = split.excluded_absent >= split.excluded * (1 / 2 if is_large else 2 / 3)
            fits = split.kept_absent <= drift_allowance(split.kept) and split.excluded_absent > 0
            if is_clear and fits and split.kept and split.chance < (0.01 if is_lifecycle(source) else 1e-5):
                left_out = {value for value in compress(values, absent) if not condition.holds(value)}
                found.append(split._replace(is_rule=is_large or _looks_meant(condition, left_out)))
    return max(found, key=lambda each: (each.is_rule, -each.errors, is_lifecycle(each.condition.source)), default=None)


def guess_time_of_change(categories: Mapping[Source, Sequence[Category]]) -> Source | None:
    """The first time column that is named like `updated_at`, and is mostly in the past."""
    for source, values in categories.items():
        is_named = _CHANGED.fullmatch("".join(words(source.column.name)))
        if is_named and source.column.type.kind in INSTANTS and values.count(PAST) > values.count(FUTURE):
            return source
    return None


def _is_named(source: Source, value: Category) -> bool:
    """Whether the column's name, or the value of a status, says that such rows may be left out."""
    names = words(source.column.name)
    is_status = not _STATUS.isdisjoint(names)
    return any(map(_LIFECYCLE.fullmatch, names)) or (is_status and any(map(_LEFT_OUT.fullmatch, words(value or ""))))


def _looks_meant(condition: Condition, left_out: Collection[Category]) -> bool:
    """A fault may take one status, and seldom takes all of several but one. For text, one name must also say so."""
    source = condition.source
    named = [_is_named(source, value) for value in left_out]
    keeps_one_of_many = not condition.is_negated and len(condition.categories) == 1 < len(left_out)
    is_numbered = source.column.type.kind == "integer" and is_lifecycle(source)
    return all(named) or (keeps_one_of_many and (any(named) or is_numbered))


def _conditions(source: Source, values: Sequence[Category], absent: Sequence[bool]) -> Iterator[Condition]:
    """Yields the conditions to try, simplest first, since the first wins a tie."""
    yield Condition(source, frozenset([None]))
    yield Condition(source, frozenset([None]), is_negated=True)
    if source.column.type.kind not in LISTED_KINDS:
        return
    rows, lacking = Counter(values), Counter(value for value, lacks in zip(values, absent, strict=True) if lacks)
    indexed = {value for value, count in rows.items() if 2 * lacking[value] < count}
    kept, kept_absent = (sum(each[value] for value in indexed) for each in (rows, lacking))
    # A rare value whose few rows happen to be missing is no part of the rule.
    common = (value for value in rows.keys() - indexed if lacking[value] >= _MIN_ROWS)
    proven = {each for each in common if _chance(lacking[each], rows[each], kept_absent, kept) < 0.001}
    unproven = sum(rows[value] for value in rows.keys() - indexed - proven)
    # Beside the values that are surely left out, a few rows of another may be drift.
    sure = {each for each in proven if _is_named(source, each) or lacking[each] > drift_allowance(len(values))}
    rest = rows.keys() - sure
    if sure and sum(lacking[each] for each in rest) <= drift_allowance(sum(rows[each] for each in rest)):
        proven = sure
    if len(indexed) == 1 or (0 < len(indexed) <= _MAX_LISTED and unproven > drift_allowance(len(values))):
        yield Condition(source, frozenset(indexed))
    if 0 < len(proven) <= _MAX_LISTED:
        yield Condition(source, frozenset(proven), is_negated=True)


def _split(condition: Condition, values: Sequence[Category], absent: Sequence[bool]) -> Split:
    sides = Counter(zip(map(condition.holds, values), absent, strict=True))
    kept, excluded = (sides[side, True] + sides[side, False] for side in (True, False))
    return Split(condition, kept, sides[True, True], excluded, sides[False, True])


def _chance(absent: int, rows: int, other_absent: int, other_rows: int) -> float:
    ways = math.comb(rows, absent) * math.comb(other_rows, other_absent)
    return ways / math.comb(rows + other_rows, absent + other_absent)
