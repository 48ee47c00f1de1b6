"""What PostgreSQL's catalogue says of a table and its neighbours, as far as this account may read them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from updater.database.connection import Connection
from updater.database.query import find_table
from updater.database.types import column_type
from updater.values.paths import plain_name, stem
from updater.values.types import ColumnType

# The table's own schema, and those that it shares a foreign key with. A partition is read through its parent.
_TABLES = """
WITH own AS (SELECT relnamespace AS oid FROM pg_catalog.pg_class WHERE oid = %(table)s), schemas AS (
    SELECT oid FROM own UNION
    SELECT unnest(ARRAY[k.connamespace, target.relnamespace])
    FROM pg_catalog.pg_constraint k JOIN pg_catalog.pg_class target ON target.oid = k.confrelid, own
    WHERE own.oid IN (k.connamespace, target.relnamespace))
SELECT c.oid, n.nspname, c.relname, c.oid::regclass::text, c.relkind IN ('r', 'p', 'm'),
       c.relkind = 'r' AND c.relpages < 10000
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = %(table)s OR (n.oid IN (SELECT oid FROM schemas) AND c.relkind IN ('r', 'p') AND NOT c.relispartition
                            AND has_schema_privilege(n.oid, 'USAGE')
                            AND (current_setting('row_security')::boolean OR NOT row_security_active(c.oid)))
"""
_COLUMNS = """
SELECT a.attrelid, a.attnum, a.attname, quote_ident(a.attname), NOT a.attnotnull,
       t.typname, COALESCE(base.typname, element.typname),
       CASE WHEN a.atttypmod >= 0 AND t.typname = 'numeric' THEN (a.atttypmod - 4) & 65535
            WHEN a.atttypmod >= 0 AND t.typname LIKE 'time%%' THEN a.atttypmod END
FROM pg_catalog.pg_attribute a
JOIN pg_catalog.pg_type declared ON declared.oid = a.atttypid
JOIN pg_catalog.pg_type t ON t.oid = COALESCE(NULLIF(declared.typbasetype, 0), declared.oid)
LEFT JOIN pg_catalog.pg_type element ON element.oid = t.typelem AND t.typcategory = 'A'
LEFT JOIN pg_catalog.pg_type base ON base.oid = element.typbasetype
WHERE a.attrelid = ANY(%(tables)s::oid[]) AND a.attnum > 0 AND NOT a.attisdropped
  AND has_column_privilege(a.attrelid, a.attnum, 'SELECT')
ORDER BY a.attrelid, a.attnum
"""
_INDEXES = """
SELECT indrelid, (indkey::int2[])[:indnkeyatts - 1], indisunique FROM pg_catalog.pg_index
WHERE indrelid = ANY(%(tables)s::oid[]) AND indisvalid AND indpred IS NULL ORDER BY NOT indisprimary, indexrelid
"""
_FOREIGN_KEYS = """
SELECT conrelid, conkey, confrelid, confkey FROM pg_catalog.pg_constraint
WHERE contype = 'f' AND conrelid = ANY(%(tables)s::oid[]) ORDER BY conname
"""


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    # The name as SQL spells it.
    sql: str
    is_nullable: bool = True


Columns = tuple[Column, ...]


@dataclass(eq=False)
class Table:
    """`keys` are its unique keys, the primary one first. `steps` lead to the tables that it is related to."""

    schema: str
    name: str
    sql: str
    is_stored: bool = True
    is_small: bool = True
    columns: list[Column] = field(default_factory=list)
    keys: list[Columns] = field(default_factory=list)
    steps: list["Step"] = field(default_factory=list, repr=False)
    # The columns that an index starts with, and those that refer to another table.
    indexed: set[Column] = field(default_factory=set)
    references: set[Column] = field(default_factory=set)

    def at(self, route: "Route") -> "Table":
        return route[-1].table if route else self


@dataclass(frozen=True)
class Step:
    """A foreign key, followed in either direction from `origin` to `table`."""

    origin: Table
    origin_columns: Columns
    table: Table
    columns: Columns

    @property
    def is_many(self) -> bool:
        return not any(set(key) <= set(self.columns) for key in self.table.keys)

    @property
    def is_indexed(self) -> bool:
        return not self.table.indexed.isdisjoint(self.columns)

    @property
    def is_same_record(self) -> bool:
        """Both tables have one primary key, as a model and its subclass do."""
        return [self.origin_columns] == self.origin.keys[:1] and [self.columns] == self.table.keys[:1]


Route = tuple[Step, ...]


@dataclass(frozen=True)
class Source:
    """A column of the table itself, or of the one that `route` leads to."""

    route: Route
    column: Column

    @property
    def is_many(self) -> bool:
        return any(step.is_many for step in self.route)

    def __str__(self) -> str:
        return f"{self.route[-1].table.name}.{self.column.name}" if self.route else self.column.name


def read_catalogue(connection: Connection, table_name: str) -> Table:
    oid, _ = find_table(connection, table_name)
    tables = {found: Table(*rest) for found, *rest in connection.rows(_TABLES, table=oid)}
    numbered: dict[tuple[int, int], Column] = {}
    for table, number, name, sql, nullable, type_name, element, scale in connection.rows(_COLUMNS, tables=list(tables)):
        numbered[table, number] = Column(name, column_type(type_name, scale, element), sql, nullable)
        tables[table].columns.append(numbered[table, number])

    def readable(table: int, numbers: Sequence[int]) -> Columns:
        """The columns with these numbers, or none unless the account may read them all."""
        found = tuple(numbered[table, number] for number in numbers if (table, number) in numbered)
        return found if len(found) == len(numbers) else ()

    for table, numbers, is_unique in connection.rows(_INDEXES, tables=list(tables)):
        tables[table].indexed.update(readable(table, numbers[:1]))
        if is_unique and (key := readable(table, numbers)):
            tables[table].keys.append(key)
    links = []
    for table, numbers, target, target_numbers in connection.rows(_FOREIGN_KEYS, tables=list(tables)):
        ours, theirs = readable(table, numbers), readable(target, target_numbers)
        tables[table].references.update(ours)
        if ours and theirs:
            links.append(Step(tables[table], ours, tables[target], theirs))
    for link in dict.fromkeys([*links, *_links_by_name(list(tables.values()))]):
        link.origin.references.update(link.origin_columns)
        link.origin.steps.append(link)
        link.table.steps.append(Step(link.table, link.columns, link.origin, link.origin_columns))
    return tables[oid]


def _can_join(one: ColumnType, other: ColumnType) -> bool:
    """An enum counts as text, but PostgreSQL cannot compare it with any other type."""
    return (
        one.name == other.name or one.kind == other.kind == "integer" or {one.name, other.name} == {"text", "varchar"}
    )


def _links_by_name(tables: Sequence[Table]) -> Iterator[Step]:
    """Many schemas declare no foreign keys. There, `album_id` may refer to `albums` or to `music_album`."""
    named = defaultdict(list)
    for table in tables:
        if table.keys and len(table.keys[0]) == 1:
            for name in {table.name, table.name.partition("_")[2]}:
                named[table.schema, stem(plain_name(name))].append(table)
    for table in tables:
        for column in table.columns:
            if column not in table.references and (match := re.fullmatch(r"(.+?)(_id|Id)", column.name)):
                for target in named[table.schema, stem(plain_name(match[1]))]:
                    if target is not table and _can_join(column.type, target.keys[0][0].type):
                        yield Step(table, (column,), target, target.keys[0])
