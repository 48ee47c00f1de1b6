"""Guesses the column that each field of a document comes from, and the labels that stand for a column's numbers."""

import contextlib
import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from updater.causes.evidence import drift_allowance
from updater.database.catalogue import Column, Columns, Route, Source, Table
from updater.errors import UsageError
from updater.search.engine import Json
from updater.values.equality import rule_for
from updater.values.paths import parents, spellings_of, stem, stems, value_at, words
from updater.values.scalars import Equality
from updater.values.types import ColumnType, CompareOptions

# What indexers add to the name of a field that they keep in a second form.
_SUFFIXES = {"filter", "edgengrams", "exact", "keyword", "raw", "sort", "auto", "autocomplete"}
_SECRET_WORDS = {"password", "passwd", "pwd", "secret", "token", "hash", "salt", "digest", "otp", "apikey"}
_COPY_WORDS = stems("old previous prev former original legacy draft backup cached")
# The routes that are tried. Each letter is a step: `o` to one row, and `m` to many.
_ROUTE_SHAPES = {"", "o", "oo", "m", "mo", "moo", "om", "omo"}
_MAX_ROUTE_LENGTH = 4
_MAX_LABELS, _MAX_MEMBERS = 50, 50
_MIN_VARIED, _PRECHECK_SIZE = 3, 12
_EMPTY: tuple[Any, ...] = (None, [])
_SAME_JSON = rule_for(ColumnType("json"), CompareOptions(order=False)).equal


class Field:
    """A dotted path, with its value in each document of the sample."""

    def __init__(self, path: str, documents: Sequence[Json], mappings: Mapping[str, Json]) -> None:
        self.path, self._mapping = path, mappings.get(path)
        self.values = [value_at(document, path) for document in documents]
        self.filled = [at for at, value in enumerate(self.values) if value not in _EMPTY]
        self.has_lists = any(type(value) is list and value for value in self.values)
        self.equality = cache(self._equality)

    def _equality(self, column_type: ColumnType, is_ordered: bool) -> Equality:
        """Also accepts a value that only the mapping spoils, so its column is selected and `compare` reports it."""
        options = CompareOptions(order=is_ordered)
        plain = rule_for(column_type, options).equal
        with contextlib.suppress(UsageError):
            if self._mapping:
                mapped = rule_for(column_type, options, self._mapping).equal
                return lambda database, mirror: plain(database, mirror) or mapped(database, mirror)
        return plain


class Tally(NamedTuple):
    total: int
    # The positions in the sample where the two sides disagree.
    missed: frozenset[int]
    # How many records agree on a value that is not empty.
    hits: int
    # How many agree on a value other than the commonest.
    varied: int

    @property
    def misses(self) -> int:
        return len(self.missed)

    @property
    def could_be_drift(self) -> bool:
        return self.misses <= drift_allowance(self.total)


class Support(IntEnum):
    """The evidence for a match. A name outranks a closer fit, since a stale document may agree with `old_price`."""

    NONE = 0
    NAME = 1
    LABELS = 2
    VALUES = 3
    NAME_AND_VALUES = 4


@dataclass(frozen=True)
class Match:
    path: str
    source: Source
    support: Support
    tally: Tally
    is_ordered: bool = True
    # For a list: whether its items are written as PostgreSQL's JSON writes them.
    is_plain_json: bool = False
    labels: Mapping[int, str] = field(default_factory=dict)
    members: Mapping[str, Source] = field(default_factory=dict)
    # Another column that fits equally well. Neither is then selected.
    rival: Source | None = None


def route_stems(route: Route) -> set[str]:
    columns = (column.name for step in route for column in step.origin_columns)
    return stems(*columns, *(step.table.name for step in route)) - {"id"}


def longer_routes(table: Table, route: Route, fields: Collection[Field]) -> Iterator[Route]:
    """The routes, one step longer, that could lead to one of these fields."""
    has_lists = any(each.has_lists for each in fields)
    wanted = stems(*(each.path for each in fields))
    for step in table.at(route).steps:
        longer = (*route, step)
        shape = "".join("m" if each.is_many else "o" for each in longer if not each.is_same_record)
        turns_back = route and (step.table, step.columns) == (route[-1].origin, route[-1].origin_columns)
        if turns_back or shape not in _ROUTE_SHAPES or len(longer) > _MAX_ROUTE_LENGTH:
            continue
        # Other lists are too many or too slow to try blindly, so there the names have to agree.
        is_cheap = shape == "m" and (step.is_indexed or step.table.is_small)
        if not step.is_many or (has_lists and is_cheap) or wanted & stems(step.table.name):
            yield longer


def columns_to_read(table: Table, paths: Collection[str]) -> list[Column]:
    """Secrets and binary data are read only if the index has a field of their name."""
    names = {"".join(words(path)) for path in paths}
    return [
        column
        for column in table.columns
        if not (column.type.kind == "bytes" or _SECRET_WORDS & {*words(column.name), "".join(words(column.name))})
        or any("".join(words(column.name)) in name for name in names)
    ]


def is_named(field_words: Sequence[str], table: Table, source: Source) -> bool:
    """Whether the field's name is the column's, after words that name the way to it, as in `album.artist.name`."""
    column = "".join(words(source.column.name))
    if not any(word in column for word in field_words):
        return False
    context = stems("is", table.schema, table.name) | route_stems(source.route)
    last_step = route_stems(tuple(step for step in source.route if not step.is_same_record)[-1:])
    for kept in {len(field_words), len(field_words) - bool(_SUFFIXES.intersection(field_words[-1:]))}:
        for cut in range(kept):
            before, name = set(map(stem, field_words[:cut])), "".join(field_words[cut:kept])
            names_the_route = before <= context and (before & last_step or not last_step)
            if names_the_route and column in (name, f"{name}id", f"is{name}"):
                return True
    return False


def match_column(table: Table, source: Source, values: Sequence[Any], fields: Collection[Field]) -> Iterator[Match]:
    """`values` are the source's, for the first documents of the sample. A namesake that differs gets Support.NONE."""
    column_type = ColumnType("array", element=source.column.type) if source.is_many else source.column.type
    for each in fields:
        named = is_named(words(each.path), table, source)
        is_ordered = not source.is_many
        equal = each.equality(column_type, is_ordered)
        in_any_order = each.equality(column_type, False) if column_type.kind == "array" else equal
        precheck = [at for at in each.filled[:_PRECHECK_SIZE] if at < len(values)]
        # A few values rule out most columns cheaply.
        if named or 4 * sum(in_any_order(values[at], each.values[at]) for at in precheck) > len(precheck):
            tally = _tally(values, each.values, equal)
            if equal is not in_any_order and not tally.could_be_drift:
                tally, is_ordered = _tally(values, each.values, in_any_order), False
            if (support := _support(tally, named)) or named:
                is_plain_json = source.is_many and _tally(values, each.values, _SAME_JSON).misses == tally.misses
                yield Match(each.path, source, support, tally, is_ordered, is_plain_json)
        if column_type.kind == "integer" and (labelled := match_labels(table, source, values, each)):
            yield labelled


def match_labels(table: Table, source: Source, numbers: Sequence[Any], labelled: Field) -> Match | None:
    """Pairs numbers with texts one to one. A pair needs two documents, and any other pairing counts as drift."""
    owner = table.at(source.route)
    # The text that goes with a key is another table's data, so it must not be frozen as a label.
    if source.column in owner.references or (source.column,) in owner.keys or words(source.column.name)[-1:] == ("id",):
        return None
    if len(set(numbers)) > _MAX_LABELS:
        return None
    texts = [each if type(each) is str and each.isprintable() else None for each in labelled.values]
    pairs = Counter((number, text) for number, text in zip(numbers, texts, strict=False) if number is not None and text)
    labels: dict[int, str] = {}
    for (number, text), count in pairs.most_common():
        if count >= 2 and number not in labels and text not in labels.values():
            free = sum(each for pair, each in pairs.items() if pair[0] == number and pair[1] not in labels.values())
            if 2 * count > free:
                labels[number] = text
    tally = _tally([labels.get(number, number) for number in numbers], labelled.values, operator.eq)
    support = _support(tally, named=bool(stems(source.column.name) & stems(labelled.path)))
    if support >= Support.VALUES and any(text != str(number) for number, text in labels.items()):
        return Match(labelled.path, source, Support.LABELS, tally, labels=labels)
    return None


def choose_matches(candidates: Sequence[Match], fields: Mapping[str, Field]) -> dict[str, Match]:
    """Picks the best match for each field.

    Two columns may be nearly the same, such as a title and its draft. The closer fit could then be a stale copy, and
    would hide the drift. So names decide, and where they cannot, neither column is taken.
    """
    named = [each for each in candidates if each.support == Support.NAME_AND_VALUES]

    def strength(match: Match) -> tuple[int, ...]:
        if match.support != Support.VALUES:
            return (match.support,)
        column = stems(match.source.column.name)
        also_fills_named_field = any(
            each.source == match.source and each.tally.missed == match.tally.missed for each in named
        )
        shared = stems(match.path) & (column | route_stems(match.source.route))
        return match.support, len(shared), not column & _COPY_WORDS, also_fills_named_field

    def rank(match: Match) -> tuple[Any, ...]:
        agreement = match.tally.hits / (match.tally.hits + match.tally.misses or 1)
        return strength(match), agreement, -len(match.source.route)

    by_path, chosen = defaultdict(list), {}
    for match in candidates:
        by_path[match.path].append(match)
    for path in (each for each in fields if each in by_path):
        best = chosen[path] = max(by_path[path], key=rank)
        for other in by_path[path] if best.support == Support.VALUES else ():
            sampled = range(min(best.tally.total, other.tally.total))
            if strength(other) == strength(best) and (best.tally.missed ^ other.tally.missed).intersection(sampled):
                chosen[path] = replace(best, support=Support.NONE, rival=other.source)
    return chosen


def outermost(matches: Mapping[str, Match]) -> dict[str, Match]:
    """An object that a column fills as a whole needs no match for its parts, unless it is empty throughout."""
    kept = {
        path: match
        for path, match in matches.items()
        if match.tally.hits or not any(other.startswith(f"{path}.") for other in matches)
    }
    return {path: match for path, match in kept.items() if not any(parent in kept for parent in parents(path))}


def key_fields(
    key: Columns, ids: Sequence[str], fields: Mapping[str, Field], matches: Mapping[str, Match]
) -> list[str]:
    """The fields that are named like a column of the key, and hold its value or the whole id."""
    return [
        path
        for column in key
        for path in spellings_of(column.name, fields)
        if (path in matches and matches[path].source == Source((), column))
        or _tally(ids, fields[path].values, lambda whole, held: held in (whole, None)).could_be_drift
    ]


def join_lists(matches: Mapping[str, Match], fields: Mapping[str, Field], unchecked: Collection[str]) -> list[Match]:
    """Makes one list of objects from the lists of its members, so that the members of each object stay together."""
    groups = defaultdict(list)
    for match in matches.values():
        lists = (each for each in parents(match.path) if each in fields and fields[each].has_lists)
        groups[next(lists, match.path)].append(match)
    joined = []
    for path, group in groups.items():
        children = {next((step for step in each.source.route if step.is_many), None) for each in group}
        is_whole = not any(each.startswith(f"{path}.") for each in unchecked) and len(children) == 1
        if is_whole and 1 < len(group) <= _MAX_MEMBERS and all(_is_member(each, path, fields) for each in group):
            members = {each.path[len(path) + 1 :]: each.source for each in group}
            joined.append(replace(max(group, key=lambda each: each.tally.misses), path=path, members=members))
        else:
            joined += group
    return joined


def _is_member(match: Match, path: str, fields: Mapping[str, Field]) -> bool:
    """An inner object must be there in every item, since applications write a missing one in several ways."""
    inner = [fields.get(each) for each in parents(match.path) if each.startswith(f"{path}.")]
    if not match.is_plain_json or None in inner:
        return False
    outer = fields[path]
    pairs = ((each.values[at], outer.values[at]) for each in filter(None, inner) for at in outer.filled)
    return all(type(found) is list and len(found) == len(items) and all(found) for found, items in pairs)


def _tally(values: Sequence[Any], mirrored: Sequence[Any], equal: Equality) -> Tally:
    missed = frozenset(at for at, value in enumerate(values) if not equal(value, mirrored[at]))
    agreed = [value for at, value in enumerate(values) if at not in missed]
    commonest = max(Counter(repr(value)[:200] for value in agreed).values(), default=0)
    hits = sum(value not in _EMPTY for value in agreed)
    return Tally(len(values), missed, hits, len(agreed) - commonest)


def _support(tally: Tally, named: bool) -> Support:
    if named and tally.could_be_drift and tally.hits > tally.misses:
        return Support.NAME_AND_VALUES
    # Two columns that are nearly always false agree by chance, so the rarer values have to agree too.
    if tally.could_be_drift and tally.varied >= max(_MIN_VARIED, 2 * tally.misses):
        return Support.VALUES
    # With weaker values, a name still counts if the field is mostly empty, or at most a third of it differs.
    is_sparse = tally.could_be_drift and (tally.hits > 0 or not tally.misses)
    is_badly_drifted = 3 * tally.misses <= tally.total and tally.varied >= tally.misses
    return Support.NAME if named and (is_sparse or is_badly_drifted) else Support.NONE
