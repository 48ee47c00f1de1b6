"""Reads a query's rows, in pages that are bounded in rows and in bytes, or by key."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import msgspec
from psycopg2.sql import SQL, Composable, Identifier, Literal

from updater.database.connection import Connection
from updater.database.query import CREATED_AT, UPDATED_AT, Query, subquery, with_ignored_columns
from updater.database.types import LOOKED_UP_AS, id_part
from updater.errors import ServiceError
from updater.values.keys import Key
from updater.values.parsing import json_parser, parse_json
from updater.values.paths import find_name
from updater.values.types import INSTANTS, ColumnType

MAX_ROW_BYTES = 16 * 2**20
# A page ends with the row that takes it past this, however few rows it has.
PAGE_BYTES = 4 * 2**20
# In place of a column's name in `Row.recent`.
WHOLE_ROW = ""

# Past this, a larger page is no faster and only takes memory.
_MAX_PAGE_SIZE = 20_000
# Enough to show how the rows of a repeated key differ.
_MAX_ROWS_PER_KEY = 5
# About as much as a value takes whose type has a fixed size.
_VALUE_BYTES = 24
_FIXED_SIZE = ("integer", "float32", "float64", "money", "boolean", "time", "interval", "uuid", "mac", "ip", *INSTANTS)
_TEXT_TYPES = ("text", "varchar", "bpchar")

_BOOLEAN_TESTS: tuple[str, ...] = ("{}", "NOT {}", "{} IS NOT TRUE", "{} IS NOT FALSE")
_NULL_TESTS = ("{} IS NULL", "{} IS NOT NULL")

_split_array = json_parser(list[msgspec.Raw])


class Row(NamedTuple):
    key: Key
    # By column, as JSON gives them, with fractions as Decimal.
    values: dict[str, Any]
    # Unix times.
    changed_at: float | None = None
    created_at: float | None = None
    # What changed too recently to judge: WHOLE_ROW, or a column that has a time of its own.
    recent: str | None = None
    # Then its values were not read.
    too_large: bool = False
    # How many rows have its key. Only a look-up by key knows.
    copies: int = 1


class Page(msgspec.Struct, array_like=True, dict=True):
    """Rows by column, each column as the text of a JSON array. That is cheap to send, to keep and to read."""

    ids: str
    changed_at: str
    created_at: str | None
    # The id, `recent`, `too_large` and `copies` of the few rows that are not ordinary in those.
    remarks: str | None
    columns: dict[str, str]

    @cached_property
    def keys(self) -> list[Key]:
        return msgspec.json.decode(self.ids, type=list[str])

    @cached_property
    def times_of_change(self) -> list[float | None]:
        return msgspec.json.decode(self.changed_at, type=list[float | None])

    def too_large_keys(self) -> set[Key]:
        return {key for key, _, too_large, _ in parse_json(self.remarks or "[]") if too_large}

    def rows(self, places: Sequence[int]) -> list[Row]:
        def picked(column: str) -> bytes:
            return msgspec.json.encode(list(map(_split_array(column).__getitem__, places)))

        remarks = {key: rest for key, *rest in parse_json(self.remarks or "[]")}
        columns = [parse_json(picked(column)) for column in self.columns.values()]
        keys, changed = [self.keys[at] for at in places], [self.times_of_change[at] for at in places]
        created = msgspec.json.decode(picked(self.created_at)) if self.created_at else [None] * len(keys)
        return [
            Row(key, dict(zip(self.columns, values, strict=True)), changed_at, created_at, *remarks.get(key, ()))
            for key, changed_at, created_at, *values in zip(keys, changed, created, *columns, strict=True)
        ]


class Table:
    """Gives the named `columns`. What changed after `cutoff` is recent; with none, the lag counts from each read."""

    def __init__(
        self, connection: Connection, query: Query, columns: Iterable[str], page_size: int, cutoff: float | None = None
    ) -> None:
        self.connection, self.query, self.key_format = connection, query, query.key_format
        self._columns, self._page_size = list(columns), min(page_size, _MAX_PAGE_SIZE)
        self._cutoff = cutoff
        self._from = subquery(query.select)
        self._keys = [_column(name) for name in query.keys]
        parts = [SQL(id_part(query.columns[name])).format(_column(name)) for name in query.keys]
        *texts, suffix = query.key_format.texts
        pieces = [
            piece for text, part in zip(texts, parts, strict=True) for piece in ([Literal(text)] * bool(text) + [part])
        ]
        # Byte by byte, since a collation may take two different ids for equal.
        self._id = SQL('({}) COLLATE "C"').format(SQL(" || ").join(pieces + [Literal(suffix)] * bool(suffix)))
        self._has_key = SQL(" AND ").join(SQL("{} IS NOT NULL").format(key) for key in self._keys)

    def pages(self) -> Iterator[Page]:
        """Every row that has a key, but for further rows of the key on which a page ends."""
        order = list(self._keys)
        if self.query.source.id_texts:
            # An id may spell the key in another order than its index has. The columns' order is the better guess.
            order = [_column(name) for name in self.query.columns if name in self.query.keys]
        if any(kind not in ("integer", "uuid") for kind in self.key_format.kinds):
            # Keys that the collation takes for equal may straddle two pages, so the id breaks ties.
            order.append(self._id)
        created = self._time_column(CREATED_AT)
        if not self.query.source.newest_first:
            yield from self._sweep(self._has_key, order, descending=False)
        elif created is None:
            yield from self._sweep(self._has_key, order, descending=True)
        else:
            dated = SQL("{} AND {} IS NOT NULL").format(self._has_key, _column(created))
            undated = SQL("{} AND {} IS NULL").format(self._has_key, _column(created))
            yield from self._sweep(dated, [_column(created), *order], descending=True)
            yield from self._sweep(undated, order, descending=True)

    def look_up(self, keys: Sequence[Key]) -> Iterator[dict[Key, list[Row]]]:
        """Each key with its rows, which may be none, or several. These rows hold the key's columns too."""
        columns = list(dict.fromkeys([*self.query.keys, *self._columns]))
        remaining = sorted(keys)
        while remaining:
            page, _, size = self._read(self._having(remaining), columns, len(remaining) * _MAX_ROWS_PER_KEY)
            rows = page.rows(range(len(page.keys))) if page else []
            done = remaining.index(rows[-1].key) + 1 if size >= PAGE_BYTES else len(remaining)
            found: dict[Key, list[Row]] = {key: [] for key in remaining[:done]}
            for row in rows:
                found[row.key].append(row)
            yield found
            remaining = remaining[done:]

    def conditions(self) -> list[str]:
        """As SQL, each test of one column for NULL, true or false by which an application may choose what to index."""
        columns = self._widest.columns
        names = [name for name in columns if name not in self.query.keys]
        quoted = self.connection.rows("SELECT quote_ident(name) FROM unnest(%(names)s::text[]) AS name", names=names)
        return [
            test.format(column)
            for name, (column,) in zip(names, quoted, strict=True)
            for test in (_BOOLEAN_TESTS if columns[name].kind == "boolean" else ()) + _NULL_TESTS
        ]

    def failed_conditions(self, conditions: Sequence[str], keys: Sequence[Key]) -> dict[Key, tuple[str, ...]]:
        """For each key that has a row, those of some `conditions()` that the row does not meet."""
        if not keys:
            return {}
        marks = SQL(", ").join(SQL(f"(({each}) IS TRUE)::int") for each in conditions)
        statement = SQL("SELECT {}, array_to_string(ARRAY[{}], '') FROM {} WHERE {}")
        rows = self.connection.rows(
            statement.format(self._id, marks, subquery(self._widest.select), self._is_among(keys))
        )
        return {key: tuple(compress(conditions, map("0".__eq__, met))) for key, met in rows}

    def count_failing(self, conditions: Sequence[str]) -> list[int]:
        counts = SQL(", ").join(SQL(f"count(*) FILTER (WHERE ({each}) IS NOT TRUE)") for each in conditions)
        statement = SQL("SELECT ARRAY[{}] FROM {} WHERE {}").format(
            counts, subquery(self._widest.select), self._has_key
        )
        return list(self.connection.rows(statement)[0][0])

    def count_keyless(self) -> int:
        statement = SQL("SELECT count(*) FROM {} WHERE NOT ({})").format(self._from, self._has_key)
        return int(self.connection.rows(statement)[0][0])

    def count(self) -> tuple[int, int | None]:
        """The rows that have a key, and how many of them are recent, if the query has a time to tell by."""
        recent = self._times()["recent"]
        statement = SQL("SELECT count(*), count({}) FROM {} WHERE {}").format(recent, self._from, self._has_key)
        [(rows, recent_rows)] = self.connection.rows(statement)
        return rows, recent_rows if any(map(self._time_column, (CREATED_AT, UPDATED_AT))) else None

    def require_rows(self) -> None:
        """An empty answer is a wrong database or query far more often than a table with no rows."""
        if not self.connection.rows(SQL("SELECT FROM {} WHERE {} LIMIT 1").format(self._from, self._has_key)):
            raise ServiceError(
                f"The database query returned no rows; check DATABASE_URL. {self.connection.advice.failed}"
            )

    @cached_property
    def _widest(self) -> Query:
        """The column that decides what is indexed is often one that the index lacks, and so is ignored."""
        return with_ignored_columns(self.connection, self.query)

    def _sweep(self, condition: Composable, order: list[Composable], *, descending: bool) -> Iterator[Page]:
        """Each page starts after the last row of the one before, so ties and inserts make it skip no row."""
        direction, beyond = (" DESC", "<") if descending else ("", ">")
        order_by = SQL(", ").join(each + SQL(direction) for each in order)
        after: Composable = SQL("true")
        limit = self._page_size
        while True:
            rows = SQL("{} WHERE {} AND {} ORDER BY {}").format(self._from, condition, after, order_by)
            page, last, _ = self._read((rows, SQL("1")), self._columns, limit, order)
            if page is None:
                return
            yield page
            count, *position = last
            values = list(map(Literal, position))
            # The first condition alone lets an index on the first column serve.
            after = SQL("{0} {1}= {2} AND ({3}) {1} ({4})").format(
                order[0], SQL(beyond), values[0], SQL(", ").join(order), SQL(", ").join(values)
            )
            # The server reads `limit` rows even when their size ends the page early.
            limit = min(2 * count, self._page_size)

    def _is_among(self, keys: Sequence[Key]) -> Composable:
        # PostgreSQL's text cannot hold NUL, so no row has such a key.
        ids = [key for key in keys if "\0" not in key]
        wanted = SQL("{} = ANY({}::text[])").format(self._id, Literal(ids))
        splits = list(map(self.key_format.splits, ids))
        casts = [LOOKED_UP_AS.get(self.query.columns[name].name) for name in self.query.keys]
        if None not in splits and any(casts):
            usable = [at for at, cast in enumerate(casts) if cast]
            arrays = (
                Literal([parts[at] for each in splits for parts in each or ()]) + SQL(f"::{casts[at]}[]")
                for at in usable
            )
            wanted += SQL(" AND ({}) IN (SELECT * FROM unnest({}))").format(
                SQL(", ").join(self._keys[at] for at in usable), SQL(", ").join(arrays)
            )
        return wanted

    def _having(self, keys: Sequence[Key]) -> tuple[Composable, Composable]:
        """The first few rows of each of these keys in order of id, and the SQL for how many rows a key has."""
        wanted = self._is_among(keys)
        rows = SQL(
            "(SELECT *, row_number() OVER same AS {0}, count(*) OVER same AS {1} FROM {2} WHERE {3} "
            "WINDOW same AS (PARTITION BY {4})) AS source WHERE {0} <= {5} ORDER BY {4}"
        )
        number, copies = Identifier("updater number"), Identifier("updater copies")
        return rows.format(number, copies, self._from, wanted, self._id, Literal(_MAX_ROWS_PER_KEY)), copies

    def _read(
        self, rows: tuple[Composable, Composable], names: list[str], limit: int, order: Sequence[Composable] = ()
    ) -> tuple[Page | None, list[Any], float]:
        """A page, the number of its rows with the last one's `order` as text, and its size in bytes."""
        types = [self.query.columns[name] for name in names]
        values = {f"v{at}": _as_value(_column(name), types[at]) for at, name in enumerate(names)}
        # Text may be stored compressed. JSON that was just made is not, and `pg_column_size` need not copy it.
        sized = {
            name: "octet_length" if each.name in _TEXT_TYPES else "pg_column_size"
            for name, each in zip(values, types, strict=True)
            if each.kind not in _FIXED_SIZE
        }
        positions = {f"o{at}": each for at, each in enumerate(order)}
        selected = {"id": self._id, **self._times(), "copies": rows[1], **values, **positions}
        sizes = "".join(f" + COALESCE({measure}({name}), 0)" for name, measure in sized.items())
        # As a float, since a sum of bigints is a slow decimal.
        size = f"octet_length(id)::float8 + {_VALUE_BYTES * len(names)}{sizes}"
        too_large = f"size > {MAX_ROW_BYTES}"
        # Arrays would be gathered into one array of more dimensions.
        cast = "::text" if "array" in self.key_format.kinds else ""
        aggregates = [
            "json_agg(id)",
            "json_agg(changed)",
            "json_agg(created)" if "created" in selected else "NULL",
            f"json_agg(json_build_array(id, recent, {too_large}, copies)) "
            f"FILTER (WHERE recent IS NOT NULL OR {too_large} OR copies > 1)",
            *(f"json_agg(CASE WHEN NOT {too_large} THEN {v} END)" if v in sized else f"json_agg({v})" for v in values),
            *(f"(array_agg({name}{cast}))[count(*)::int]" for name in positions),
        ]
        statement = SQL(
            f"SELECT count(*), max(total), {', '.join(f'({each})::text' for each in aggregates)} FROM ("
            f"SELECT *, {size} AS size, sum({size}) OVER (ROWS UNBOUNDED PRECEDING) AS total "
            f"FROM (SELECT {{}} FROM {{}} LIMIT {limit}) AS page ({', '.join(selected)})"
            f") AS counted WHERE total - size < {PAGE_BYTES}"
        ).format(SQL(", ").join(selected.values()), rows[0])
        [(count, total, ids, changed, created, remarks, *rest)] = self.connection.rows(statement)
        if not count:
            return None, [], 0
        return (
            Page(ids, changed, created, remarks, dict(zip(names, rest, strict=False))),
            [count, *rest[len(names) :]],
            total,
        )

    def _times(self) -> dict[str, Composable]:
        """The SQL for when a row changed and was created, and for `Row.recent`."""
        created, updated = map(self._time_column, (CREATED_AT, UPDATED_AT))
        names = list(filter(None, (created, updated)))
        changes = {WHOLE_ROW: names} | {
            column: [time]
            for column, wanted in self.query.source.own_times.items()
            if (time := self._time_column(wanted))
        }
        cases = [
            SQL("WHEN {} THEN {}").format(is_recent, Literal(what))
            for what, times in changes.items()
            for is_recent in self._tests_of_recency(times)
        ]
        instants = [self._readings(name)[0] for name in names]
        times: dict[str, Composable] = {
            "changed": _unix_time(SQL("GREATEST({})").format(SQL(", ").join(instants))) if names else SQL("NULL::int"),
            "recent": SQL("CASE {} END").format(SQL(" ").join(cases)) if cases else SQL("NULL::text"),
        }
        # It only orders the report, which pages that come newest first do already.
        return times | {"created": _unix_time(instants[0])} if created and not self.query.source.newest_first else times

    def _tests_of_recency(self, names: Sequence[str]) -> list[Composable]:
        lag = self.query.source.lag_seconds
        if self._cutoff is None and not lag:
            return []
        earliest = f"now() - interval '1 second' * {lag}" if self._cutoff is None else f"to_timestamp({self._cutoff})"
        # A time more than the lag ahead of the database's own clock is wrong, and would excuse its row for ever.
        test = SQL(f"{{0}} > {earliest} AND {{0}} <= clock_timestamp() + interval '1 second' * {lag}")
        return [test.format(reading) for name in names for reading in self._readings(name)]

    def _readings(self, name: str) -> list[Composable]:
        """A time with no zone is the server's own if a default wrote it, and UTC if a web framework did."""
        if self.query.columns[name].kind == "instant":
            return [_column(name)]
        zones = dict.fromkeys((self.connection.server_zone, "UTC"))
        return [SQL("({}::timestamp AT TIME ZONE {})").format(_column(name), Literal(zone)) for zone in zones]

    def _time_column(self, wanted: str) -> str | None:
        return find_name(wanted, [name for name, each in self.query.columns.items() if each.kind in INSTANTS])


def always_null(connection: Connection, query: Query, names: Sequence[str]) -> list[str]:
    """Those of the columns that are NULL in every row."""
    test = SQL("NOT EXISTS (SELECT FROM {} WHERE {} IS NOT NULL)")
    tests = (test.format(subquery(query.select), _column(name)) for name in names)
    [answers] = connection.rows(SQL("SELECT {}").format(SQL(", ").join(tests)))
    return [name for name, is_null in zip(names, answers, strict=True) if is_null]


def _column(name: str) -> Composable:
    return Identifier("source", name)


def _unix_time(instant: Composable) -> Composable:
    return SQL("CASE WHEN isfinite({0}) THEN date_part('epoch', {0}) END").format(instant)


def _as_value(value: Composable, column: ColumnType) -> Composable:
    if column.kind == "money":
        # The text of money depends on the server's locale.
        return SQL("{}::numeric").format(value)
    # The size of text is known without reading it. Any other long value is made JSON once, to be measured and sent.
    return value if column.kind in _FIXED_SIZE or column.name in _TEXT_TYPES else SQL("to_json({})").format(value)
