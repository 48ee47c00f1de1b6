"""The SQL of `updater init`: the bounded reads of its sample, and the query that it writes."""

import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from updater.database.catalogue import Column, Columns, Route, Source, Step, Table
from updater.database.connection import Connection
from updater.database.types import LOOKED_UP_AS, id_part
from updater.values.parsing import parse_json
from updater.values.types import INSTANTS, NUMBERS

# The text of each of a key's columns.
KeyParts = tuple[str, ...]
# What a condition can tell of a value: its text, PAST or FUTURE for a time, or None for NULL.
Category = str | None
PAST, FUTURE = "past", "future"
MAX_NAME_BYTES = 63
# A condition can list values of these kinds. Of any other, it can only ask whether it is NULL.
LISTED_KINDS = ("boolean", "integer", "decimal", "text", "padded", "caseless", "uuid", *INSTANTS)

_MAX_ROWS, _MAX_BYTES = 20_000, 6 * 2**20
# A search for rare values gives up after this many rows, so that it takes a bounded time on any table.
_MAX_SCANNED_ROWS = 2_000_000
_DRAWN_ROWS = 50_000
_MAX_CATEGORY_LENGTH = 100


@dataclass(frozen=True)
class Condition:
    """Holds for the rows whose category is among `categories`, or with `is_negated` for the others."""

    source: Source
    categories: frozenset[Category]
    is_negated: bool = False

    def holds(self, category: Category) -> bool:
        return (category in self.categories) != self.is_negated


@dataclass(frozen=True)
class Selected:
    """One column of the query: a source's values or their `labels`, or a list of objects made of `members`."""

    name: str
    comment: str
    source: Source
    labels: Mapping[int, str] = field(default_factory=dict)
    members: Mapping[str, Source] = field(default_factory=dict)


@dataclass(frozen=True)
class Sampler:
    connection: Connection
    table: Table
    # A longer value is replaced by a placeholder, which matches no field.
    max_value_bytes: int

    def random_keys(self, key: Columns, limit: int) -> list[KeyParts]:
        [(plans,)] = self.connection.rows(f"EXPLAIN (FORMAT JSON) SELECT FROM {self.table.sql}")
        # Whole pages are drawn, so many more rows than are needed. A view can only be read from its start.
        percent = min(100, 100 * _DRAWN_ROWS / max(plans[0]["Plan"]["Plan Rows"], 1))
        drawn = f"TABLESAMPLE SYSTEM ({percent:.9f}) REPEATABLE (0)" if self.table.is_stored else ""
        rows = f"SELECT {_key_array(key)} AS key FROM {self.table.sql} t {drawn} LIMIT {4 * _DRAWN_ROWS}"
        return self._keys(f"SELECT key FROM ({rows}) AS drawn ORDER BY md5(key::text) LIMIT {limit}")

    def rare_keys(self, key: Columns, source: Source, common: Collection[Category], each: int) -> list[KeyParts]:
        """The keys of up to `each` rows for every category of the source that is not `common`."""
        joins = _Joins()
        category = _category(joins.alias(source.route), source.column)
        columns = ", ".join(f"t.{column.sql}" for column in key)
        scanned = f"SELECT {columns}, {category} AS _category FROM {self.table.sql} t {' '.join(joins.clauses)}"
        is_rare = " AND ".join(f"_category IS DISTINCT FROM {_literal(each)}" for each in common) or "true"
        rare = f"SELECT * FROM ({scanned} LIMIT {_MAX_SCANNED_ROWS}) AS t WHERE {is_rare} LIMIT {_MAX_ROWS}"
        ranked = f"SELECT {_key_array(key)} AS key, row_number() OVER (PARTITION BY _category) AS n FROM ({rare}) AS t"
        return self._keys(f"SELECT key FROM ({ranked}) AS ranked WHERE n <= {each} ORDER BY n LIMIT {20 * each}")

    def read(
        self,
        key: Columns,
        keys: Sequence[KeyParts],
        route: Route,
        columns: Sequence[Column],
        *,
        categories: bool = False,
    ) -> tuple[list[bool], dict[Source, list[Any]]]:
        """For each key, whether the route leads to a row, and each column's value there, or its list of values.

        If the rows are too many or too large, the last keys are cut.
        """
        joins = _Joins("JOIN")
        alias = joins.alias(route)
        values = ", ".join((_category if categories else self._bounded_value)(alias, column) for column in columns)
        matches = " AND ".join(_key_match(column, f"wanted.p{at}") for at, column in enumerate(key))
        arrays = ", ".join(f"%(p{at})s::text[]" for at in range(len(key)))
        names = ", ".join(f"p{at}" for at in range(len(key)))
        rows = (
            f"SELECT wanted.n, to_json(ROW({_escaped(values)}))::text AS row "
            f"FROM unnest({arrays}) WITH ORDINALITY AS wanted ({names}, n) "
            + _escaped(f"JOIN {self.table.sql} t ON {matches} {' '.join(joins.clauses)} LIMIT {_MAX_ROWS}")
        )
        fits = f"sum(octet_length(row)) OVER (ROWS UNBOUNDED PRECEDING) <= {_MAX_BYTES}"
        by_key: list[list[list[Any]]] = []
        while keys and not by_key:
            parts = {f"p{at}": [each[at] for each in keys] for at in range(len(key))}
            found = self.connection.rows(f"SELECT n, CASE WHEN {fits} THEN row END FROM ({rows}) AS found", **parts)
            if len(found) < _MAX_ROWS and all(row for _, row in found):
                by_key = [[] for _ in keys]
                for number, row in found:
                    by_key[number - 1].append(list(parse_json(row).values()))
            keys = keys[: len(keys) // 3]
        return list(map(bool, by_key)), _by_source(route, columns, by_key)

    def _bounded_value(self, alias: str, column: Column) -> str:
        value = _value(alias, column)
        is_long = f"octet_length({value}::text) > {self.max_value_bytes}"
        return f"CASE WHEN {is_long} THEN to_json('(too long to sample)'::text) ELSE to_json({value}) END"

    def _keys(self, statement: str) -> list[KeyParts]:
        return [tuple(parts) for (parts,) in self.connection.rows(statement) if None not in parts]


def _by_source(route: Route, columns: Sequence[Column], by_key: list[list[list[Any]]]) -> dict[Source, list[Any]]:
    values: dict[Source, list[Any]] = {}
    for at, column in enumerate(columns):
        source = Source(route, column)
        if not source.is_many:
            values[source] = [rows[0][at] if rows else None for rows in by_key]
        elif column.type.kind != "array":
            values[source] = [[row[at] for row in rows if row[at] is not None] for rows in by_key]
    return values


def write_query(
    table: Table,
    heading: Sequence[str],
    selected: Sequence[Selected],
    condition: Condition | None,
    reason: str,
    *,
    is_rule: bool,
) -> str:
    """`reason` is the comment on the condition, or on there being none. One that is no rule is commented out."""
    joins = _Joins()
    entries = []
    for each in selected:
        expression = _list(joins, each) if each.source.is_many else _single(joins, each)
        is_named = not each.labels and not each.source.is_many and each.source.column.name == each.name
        entry = expression if is_named else f"{expression} AS {_name(each.name)}"
        entries.append(textwrap.indent(_comment(each.comment), "    ") + f"    {entry}")
    where = f"WHERE {_test(joins.alias(condition.source.route), condition)}\n" if condition else ""
    where = where if is_rule else textwrap.indent(where, "-- ")
    source = "\n".join([f"FROM {table.sql} t", *joins.clauses])
    columns = ",\n".join(entries)
    return f"{''.join(map(_comment, heading))}SELECT\n{columns}\n{source}\n{_comment(reason)}{where}"


def describe_condition(condition: Condition) -> str:
    return _test(condition.source.route[-1].table.sql if condition.source.route else "", condition)


class _Joins:
    """Joins each route once. A table's alias is its initial, which no keyword can clash with."""

    def __init__(self, verb: str = "LEFT JOIN", taken: Collection[str] = ()) -> None:
        self.aliases: dict[Route, str] = {(): "t"}
        self.clauses: list[str] = []
        self._verb, self._taken = verb, set(taken)

    def alias(self, route: Route) -> str:
        if route not in self.aliases:
            origin = self.alias(route[:-1])
            alias = self.name(route)
            self.clauses.append(f"{self._verb} {route[-1].table.sql} {alias} ON {_link(route[-1], origin, alias)}")
        return self.aliases[route]

    def name(self, route: Route) -> str:
        initial = [*"x", *re.findall(r"(?<![a-z])[a-z]", route[-1].table.name.lower())][-1]
        names = (f"{initial}{number if number > 1 else ''}" for number in count(1))
        self.aliases[route] = next(name for name in names if name not in {*self._taken, *self.aliases.values()})
        return self.aliases[route]


def _link(step: Step, origin: str, alias: str) -> str:
    pairs = zip(step.columns, step.origin_columns, strict=True)
    return " AND ".join(f"{alias}.{theirs.sql} = {origin}.{ours.sql}" for theirs, ours in pairs)


def _single(joins: _Joins, selected: Selected) -> str:
    value = _value(joins.alias(selected.source.route), selected.source.column)
    if not selected.labels:
        return value
    cases = "".join(
        f"\n        WHEN {number} THEN {_literal(label)}" for number, label in sorted(selected.labels.items())
    )
    return f"CASE {value}{cases}\n        ELSE {value}::text END"


def _list(outer: _Joins, selected: Selected) -> str:
    route = selected.source.route
    route = route[: next(at for at, step in enumerate(route, 1) if step.is_many)]
    origin, child = outer.alias(route[:-1]), route[-1].table
    joins = _Joins(taken=outer.aliases.values())
    alias = joins.name(route)
    tests = [_link(route[-1], origin, alias)]
    # A steady order keeps an unchanged list from looking changed.
    order = f" ORDER BY {', '.join(f'{alias}.{each.sql}' for each in child.keys[0])}" if child.keys else ""
    if selected.members:
        start, end = f"(SELECT json_agg({_object(joins, selected.members)}{order})", ")"
    else:
        value = _value(joins.alias(selected.source.route), selected.source.column)
        start, end = f"ARRAY(SELECT {value}", f"{order})"
        tests.append(f"{value} IS NOT NULL")
    return "\n        ".join([start, f"FROM {child.sql} {alias}", *joins.clauses, f"WHERE {' AND '.join(tests)}{end}"])


def _object(joins: _Joins, members: Mapping[str, Source]) -> str:
    pairs = []
    for name in dict.fromkeys(path.partition(".")[0] for path in members):
        inner = {path.partition(".")[2]: source for path, source in members.items() if path.startswith(f"{name}.")}
        value = _object(joins, inner) if inner else _value(joins.alias(members[name].route), members[name].column)
        pairs.append(f"{_literal(name)}, {value}")
    return f"json_build_object({', '.join(pairs)})"


def _test(alias: str, condition: Condition) -> str:
    column, is_negated = condition.source.column, condition.is_negated
    name = f"{alias}.{column.sql}" if alias else column.sql
    values = sorted(each for each in condition.categories if each is not None)
    if not values:
        return f"{name} IS NOT NULL" if is_negated else f"{name} IS NULL"
    if column.type.kind == "boolean":
        test = name if (values == ["true"]) != is_negated else f"NOT {name}"
    elif column.type.kind in INSTANTS:
        test = f"{name} <= now()" if (values == [PAST]) != is_negated else f"{name} > now()"
    else:
        is_bare = column.type.kind in NUMBERS and all(re.fullmatch(r"-?[\d.]+", each) for each in values)
        listed = ", ".join(values if is_bare else map(_literal, values))
        operators = ("=", "<>") if len(values) == 1 else ("IN", "NOT IN")
        test = f"{name} {operators[is_negated]} {listed if len(values) == 1 else f'({listed})'}"
    return f"({test} OR {name} IS NULL)" if column.is_nullable and condition.holds(None) else test


def _value(alias: str, column: Column) -> str:
    # The text of money depends on the server's locale.
    return f"{alias}.{column.sql}{'::numeric' if column.type.kind == 'money' else ''}"


def _category(alias: str, column: Column) -> str:
    name = f"{alias}.{column.sql}"
    if column.type.kind in INSTANTS:
        return f"CASE WHEN {name} <= now() THEN '{PAST}' WHEN {name} > now() THEN '{FUTURE}' END"
    if column.type.kind in LISTED_KINDS:
        return f"left({name}::text, {_MAX_CATEGORY_LENGTH})"
    return f"CASE WHEN {name} IS NOT NULL THEN 'set' END"


def _key_text(column: Column) -> str:
    return id_part(column.type).format(f"t.{column.sql}")


def _key_array(key: Columns) -> str:
    return f"ARRAY[{', '.join(map(_key_text, key))}]"


def _key_match(column: Column, text: str) -> str:
    cast = LOOKED_UP_AS.get(column.type.name)
    return f"{_key_text(column)} = {text}" + (f" AND t.{column.sql} = {text}::{cast}" if cast else "")


def _name(name: str) -> str:
    return name if re.fullmatch(r"[a-z_][a-z0-9_]*", name) else '"{}"'.format(name.replace('"', '""'))


def _literal(text: str | None) -> str:
    if text is None:
        return "NULL"
    return ("E'{}'" if "\\" in text else "'{}'").format(text.replace("\\", "\\\\").replace("'", "''"))


def _escaped(sql: str) -> str:
    return sql.replace("%", "%%")


def _comment(text: str) -> str:
    # A line break in a name would end the comment.
    printable = "".join(each if each.isprintable() else " " for each in text)
    return "".join(f"-- {line}\n" for line in textwrap.wrap(printable, 110, break_on_hyphens=False))
