"""From a table's name or an operator's SQL to a query whose columns, types and key are known."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from psycopg2.sql import SQL, Composable, Identifier

from updater.database.connection import Advice, Connection, QueryFailed
from updater.database.types import column_type
from updater.errors import UsageError
from updater.values.keys import KeyFormat
from updater.values.paths import find_name, nearest_names, plain_name
from updater.values.types import ColumnType
from updater.words import listed

CREATED_AT, UPDATED_AT = "createdAt", "updatedAt"

# The name as it stands wins, and then the name as SQL would read it: in lower case, or in double quotes.
_TABLES = """
SELECT c.oid, c.oid::regclass::text
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace,
     unnest(%(spellings)s::text[]) WITH ORDINALITY AS given (name, preference)
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
  AND ((c.relname = given.name AND pg_catalog.pg_table_is_visible(c.oid)) OR n.nspname || '.' || c.relname = given.name)
ORDER BY given.preference LIMIT 1
"""
_COLUMNS = """
SELECT a.attname, array_position((i.indkey::int2[])[:i.indnkeyatts - 1], a.attnum)
FROM pg_catalog.pg_attribute a LEFT JOIN pg_catalog.pg_index i ON i.indrelid = a.attrelid AND i.indisprimary
WHERE a.attrelid = %(table)s AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum
"""
_TYPES = """
SELECT t.oid, t.typname, COALESCE(base.typname, element.typname)
FROM pg_catalog.pg_type t
LEFT JOIN pg_catalog.pg_type element ON element.oid = t.typelem AND t.typcategory = 'A'
LEFT JOIN pg_catalog.pg_type base ON base.oid = element.typbasetype
WHERE t.oid = ANY(%(oids)s::oid[])
"""


@dataclass(frozen=True, kw_only=True)
class Source:
    """Which rows to read. It has either a `table` or a `select`."""

    table: str = ""
    select: str = ""
    # A condition in SQL on the columns of either.
    where: str = ""
    # If none are named, the table's primary key or the query's `id`.
    keys: Sequence[str] = ()
    # What stands around and between the key's values in an id. If empty, `separator` stands between them.
    id_texts: tuple[str, ...] = ()
    separator: str = ":"
    ignored: Sequence[str] = ()
    # How messages name the options that gave `keys` and `ignored`.
    keys_option: str = "--key"
    ignored_option: str = "--ignore"
    lag_seconds: float = 0
    newest_first: bool = False
    # If given, the only columns that are read besides the times, each through its SQL, where `{}` is the column.
    expressions: Mapping[str, str] = field(default_factory=dict)
    # Says what to do when `select` lacks one of those. It is formatted with `lacking` and `given`.
    lacking_message: str = ""
    # By column, the column that says when it changed, where that does not touch the row.
    own_times: Mapping[str, str] = field(default_factory=dict)
    row_security: bool = False
    advice: Advice = field(default_factory=Advice)


@dataclass(frozen=True)
class Query:
    source: Source
    select: Composable
    columns: Mapping[str, ColumnType]
    keys: tuple[str, ...]
    ignored: tuple[str, ...]

    @property
    def key_format(self) -> KeyFormat:
        texts = self.source.id_texts or ("", *[self.source.separator] * (len(self.keys) - 1), "")
        return KeyFormat(tuple(self.columns[name].kind for name in self.keys), texts)

    @property
    def compared(self) -> dict[str, ColumnType]:
        """The columns that are neither the key nor ignored."""
        return {name: kind for name, kind in self.columns.items() if name not in (*self.keys, *self.ignored)}


def read_sql(path: Path, called: str) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise UsageError(f"{called} {path} cannot be read ({cause}); give a file of UTF-8 text") from None
    # A closing semicolon, with any comments after it, cannot stand inside a subquery.
    return re.sub(r";(?:\s|--[^\n]*+|/\*(?:(?!\*/).)*+\*/)*+\Z", "", text, flags=re.DOTALL)


def subquery(select: Composable) -> Composable:
    # The line break ends a closing comment.
    return SQL("(\n{}\n) AS source").format(select)


def is_row_time(column: str) -> bool:
    return plain_name(column) in map(plain_name, (CREATED_AT, UPDATED_AT))


def describe(connection: Connection, source: Source) -> Query:
    """Reads no row. Raises UsageError for a table or a column that is not there."""
    if source.table:
        rows, names, default_keys = _describe_table(connection, source.table)
    else:
        rows = subquery(SQL(source.select))
        names = list(_columns(connection, rows))
        default_keys = ["id"] if "id" in names else []
    if source.expressions:
        selected = _expressions(source, names)
        ignored = [name for name in selected if name not in source.expressions]
        keys = list(source.keys)
    else:
        keys = named_columns(source.keys, names, source.keys_option) or default_keys
        ignored = named_columns(source.ignored, names, source.ignored_option)
        needed = [*keys, *(filter(is_row_time, names) if source.lag_seconds else ())]
        # An account may have no grant on the columns that are ignored.
        selected = {name: Identifier(name) for name in names if name in needed or name not in ignored}
    if not keys:
        raise UsageError(
            f"{f'The table {source.table}' if source.table else 'The query'} has no primary key. "
            f"Name the column that gives the documents' ids with --key: one of {', '.join(names)}."
        )
    listed = SQL(", ").join(SQL("{} AS {}").format(value, Identifier(name)) for name, value in selected.items())
    select: Composable = SQL("SELECT {} FROM {}").format(listed, rows)
    if source.where:
        # With expressions, the condition names the columns as those give them.
        unfiltered = SQL("SELECT * FROM {}").format(subquery(select)) if source.expressions else select
        select = SQL("{} WHERE {}").format(unfiltered, SQL(source.where))
    return Query(source, select, _columns(connection, subquery(select)), tuple(keys), tuple(ignored))


def with_ignored_columns(connection: Connection, query: Query) -> Query:
    """Also selects each ignored column that the account may read."""
    for name in () if query.source.expressions else query.ignored:
        source = replace(query.source, ignored=[each for each in query.ignored if each != name])
        with suppress(QueryFailed):
            query = describe(connection, source)
    return query


def require_column(wanted: str, columns: Collection[str], named_by: str) -> str:
    if found := find_name(wanted, columns):
        return found
    known = nearest_names(wanted, columns) or list(columns)
    raise UsageError(f"{named_by} names the column {wanted!r}, which is not there. Did you mean {listed(known)}?")


def named_columns(given: Sequence[str], names: Sequence[str], option: str) -> list[str]:
    return [require_column(name, names, option) for name in _split_at_commas(given, names)]


def _split_at_commas(given: Sequence[str], names: Sequence[str]) -> Iterator[str]:
    """An option may list several columns, unless a column has that very name."""
    for each in given:
        yield from [each] if each in names else map(str.strip, each.split(","))


def _expressions(source: Source, names: Sequence[str]) -> dict[str, Composable]:
    wanted_names = (*source.expressions, CREATED_AT, UPDATED_AT, *source.own_times.values())
    # Unquoted names arrive in lower case, and snake case is as natural in SQL.
    found = {wanted: name for wanted in wanted_names if (name := find_name(wanted, names))}
    if lacking := [name for name in source.expressions if name not in found]:
        raise UsageError(source.lacking_message.format(lacking=listed(lacking), given=listed(names)))
    return {
        wanted: SQL(source.expressions.get(wanted, "{}")).format(Identifier(name)) for wanted, name in found.items()
    }


def find_table(connection: Connection, name: str) -> tuple[int, str]:
    """Its oid, and its name as SQL."""
    folded = "".join(part if at % 2 else part.lower() for at, part in enumerate(name.split('"')))
    found = connection.rows(_TABLES, spellings=[name, folded])
    if not found:
        raise UsageError(
            f"The database has no table or view named {name!r}. Check the name, or give it as schema.table."
        )
    return found[0][0], found[0][1]


def _describe_table(connection: Connection, name: str) -> tuple[Composable, list[str], list[str]]:
    """Its name as SQL, its columns, and those of its primary key."""
    oid, spelt = find_table(connection, name)
    columns = connection.rows(_COLUMNS, table=oid)
    in_key = sorted((place, column) for column, place in columns if place is not None)
    return SQL(spelt), [column for column, _ in columns], [column for _, column in in_key]


def _columns(connection: Connection, rows: Composable) -> dict[str, ColumnType]:
    columns, _ = connection.execute(SQL("SELECT * FROM {} LIMIT 0").format(rows))
    if repeated := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        raise UsageError(f"The query gives several columns named {listed(repeated)}; give each a name of its own.")
    types = {oid: names for oid, *names in connection.rows(_TYPES, oids=[column.type_code for column in columns])}
    described = {}
    for column in columns:
        name, element = types[column.type_code]
        described[column.name] = column_type(name, None if element else column.scale, element)
    return described
