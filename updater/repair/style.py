"""Builds documents as the application does: learns from a sample where each value goes, and how it is spelt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import NoneType
from typing import Any

from updater.compare.rules import Column
from updater.database.table import Row
from updater.search.engine import Json
from updater.search.reading import Hit
from updater.values.parsing import UNREADABLE
from updater.values.spelling import ABSENT, Conversion, conversions

# The keys that lead to a value. In a column's value, None stands for any item of a list.
Location = tuple[str | None, ...]

_MAX_EXAMPLES = 100
# Deeper inside a value, the database's own spelling is kept.
_MAX_DEPTH = 20
# Some of the sample may have drifted in the very column that routes it.
_MIN_ROUTED_SHARE = 0.9


class Style:
    """`mappings` has each column's field mapping, whose date formats are spellings too."""

    def __init__(
        self, columns: Sequence[Column], sample: Sequence[tuple[Row, Hit]], mappings: Mapping[str, object]
    ) -> None:
        self._columns = {column.name: column for column in columns}
        self._conversions = {name: conversions(mappings[name]) for name in self._columns}
        # Pairs of a database's value and a document's, by their place and the former's type.
        self._examples: dict[tuple[Location, type], list[tuple[Any, Any]]] = defaultdict(list)
        self._rankings: dict[tuple[Location, type], list[Conversion]] = {}
        self._locations: dict[str, Location] = {}
        self._holding_the_id: set[str] = set()
        # Spread over a list of objects, as `tags.name` may be. A column does not say which value goes in which.
        self._in_lists: set[str] = set()
        for column in columns:
            self._learn_column(column, sample)
        # An application that leaves out one null leaves out all.
        nulls = (pair for (_, kind), pairs in self._examples.items() if kind is NoneType for pair in pairs)
        self._nulls = [pair for pair in nulls if pair[1] in (None, ABSENT)]
        self.is_routed = any(hit.routing for _, hit in sample)
        matches = Counter(name for row, hit in sample for name, text in _routings(row).items() if text == hit.routing)
        self._routed_by = [name for name, count in matches.items() if count >= _MIN_ROUTED_SHARE * len(sample)]

    def routing_of(self, row: Row) -> str | None:
        """None if the sample does not tell."""
        found = {text for name, text in _routings(row).items() if name in self._routed_by}
        return found.pop() if len(found) == 1 else None

    def fill(self, hit: Hit, row: Row, names: Sequence[str]) -> bool:
        """Puts these columns into the hit's source. False if one has no spelling that the index holds as equal."""
        return all(self._fill_column(hit, row, self._columns[name]) for name in names)

    def _fill_column(self, hit: Hit, row: Row, column: Column) -> bool:
        if column.name in self._in_lists:
            return column.is_equal(row, hit)
        locations = list(_locations(hit.source, column.paths)) or [self._locations[column.name]]
        is_id = column.name in self._holding_the_id
        for value in [row.key] if is_id else self._spellings((column.name,), row.values[column.name]):
            if all(_put(hit.source, location, value) for location in locations) and column.is_equal(row, hit):
                return True
        return False

    def _learn_column(self, column: Column, sample: Sequence[tuple[Row, Hit]]) -> None:
        name = column.name
        locations: Counter[Location] = Counter()
        holds_id: Counter[bool] = Counter()
        for row, hit in sample:
            theirs, found = column.value_in(hit.source), list(_locations(hit.source, column.paths))
            if theirs and not found:
                self._in_lists.add(name)
            if column.is_equal(row, hit):
                locations.update(found)
                holds_id[theirs == row.key] += 1
                self._learn((name,), row.values[name], theirs if found else ABSENT)
        self._locations[name] = locations.most_common(1)[0][0] if locations else tuple(column.paths[0].split("."))
        if column.is_key and holds_id[True] > holds_id[False]:
            self._holding_the_id.add(name)

    def _learn(self, place: Location, ours: Any, theirs: Any) -> None:
        if len(place) > _MAX_DEPTH:
            return
        examples = self._examples[place, type(ours)]
        if len(examples) < _MAX_EXAMPLES:
            examples.append((ours, theirs))
        if type(ours) is dict and type(theirs) is dict:
            for name, value in ours.items():
                self._learn((*place, name), value, theirs.get(name, ABSENT))
        elif type(ours) is list and type(theirs) is list:
            for pair in zip(ours, theirs, strict=False):
                self._learn((*place, None), *pair)

    def _spellings(self, place: Location, value: Any) -> Iterator[Any]:
        """The likeliest first."""
        if len(place) > _MAX_DEPTH:
            yield value
        for convert in self._ranking(place, type(value)):
            try:
                spelt = convert(value)
            except UNREADABLE:
                continue
            if spelt is value and type(value) is dict:
                members = {name: next(self._spellings((*place, name), each)) for name, each in value.items()}
                yield {name: each for name, each in members.items() if each is not ABSENT}
            elif spelt is value and type(value) is list:
                yield [next(self._spellings((*place, None), each)) for each in value]
            yield spelt

    def _ranking(self, place: Location, kind: type) -> list[Conversion]:
        if (place, kind) not in self._examples:
            # Places that the sample lacks share one ranking, since the keys of an object may be without number.
            place = (place[0], "")
        if (place, kind) not in self._rankings:
            examples = self._examples.get((place, kind), self._nulls if kind is NoneType else [])
            ranked = sorted(self._conversions[str(place[0])], key=lambda each: _score(each, examples), reverse=True)
            self._rankings[place, kind] = ranked
        return self._rankings[place, kind]


def _score(convert: Conversion, examples: Sequence[tuple[Any, Any]]) -> tuple[int, int]:
    """For how many examples it gives a value of the same form, and the very same value."""
    alike = same = 0
    for ours, theirs in examples:
        try:
            spelt = convert(ours)
        except UNREADABLE:
            continue
        alike += _form(spelt) == _form(theirs)
        same += repr(spelt) == repr(theirs)
    return alike, same


def _form(value: Any) -> object:
    return re.sub(r"\d", "0", value) if type(value) is str else type(value)


def _routings(row: Row) -> dict[str | None, str]:
    return {None: row.key} | {name: str(value) for name, value in row.values.items() if type(value) in (str, int)}


def _locations(document: Any, paths: Sequence[str]) -> Iterator[Location]:
    """Where the document has any of these dotted paths. A dot may be part of a key."""
    for path in paths if type(document) is dict else ():
        if path in document:
            yield (path,)
        for dot in (at for at, character in enumerate(path) if character == "."):
            yield from ((path[:dot], *rest) for rest in _locations(document.get(path[:dot]), [path[dot + 1 :]]))


def _put(document: Json, location: Location, value: Any) -> bool:
    """False where something other than an object is in the way."""
    name, rest = str(location[0]), location[1:]
    if rest:
        if document.get(name) is None and value not in (None, ABSENT):
            document[name] = {}
        inner = document.get(name)
        return inner is None or (type(inner) is dict and _put(inner, rest, value))
    if value is ABSENT:
        document.pop(name, None)
    else:
        document[name] = value
    return True
