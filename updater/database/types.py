"""Translates PostgreSQL's types into the kinds that the value rules know, and says how each serves in a key."""

from updater.values.types import INSTANTS, ColumnType, Kind

_NAMES: dict[Kind, str] = {
    "integer": "int2 int4 int8 oid",
    "decimal": "numeric",
    "money": "money",
    "float32": "float4",
    "float64": "float8",
    "boolean": "bool",
    "date": "date",
    "datetime": "timestamp",
    "instant": "timestamptz",
    "time": "time timetz",
    "interval": "interval",
    "uuid": "uuid",
    "mac": "macaddr macaddr8",
    "ip": "inet cidr",
    "bytes": "bytea",
    "json": "json jsonb",
    "point": "point",
    "vector": "vector halfvec",
    "padded": "bpchar",
    "caseless": "citext",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_RANGE_ENDS = {
    "int4range": "int4",
    "int8range": "int8",
    "numrange": "numeric",
    "daterange": "date",
    "tsrange": "timestamp",
    "tstzrange": "timestamptz",
}
_MAX_SCALE = 1000
# A key of these types is looked up through its index. Any other is compared as text, since an id that is no value of
# the type would fail the whole statement.
LOOKED_UP_AS = {
    **dict.fromkeys(("int2", "int4", "int8"), "bigint"),
    **dict.fromkeys(("text", "varchar"), "text"),
    **{name: name for name in ("uuid", "bpchar", "numeric")},
}


def column_type(name: str, scale: int | None = None, element_name: str | None = None) -> ColumnType:
    """`name` is the base type's `pg_type.typname`. An array is known by its `element_name`, and is named `array`."""
    if element_name:
        return ColumnType("array", element=column_type(element_name, scale), name="array")
    if name in _RANGE_ENDS:
        return ColumnType("range", element=column_type(_RANGE_ENDS[name]), name=name)
    return ColumnType(_KINDS.get(name, "text"), scale if scale in range(_MAX_SCALE + 1) else None, name=name)


def id_part(column: ColumnType) -> str:
    """The SQL that spells the value `{}` as an id does: 7.00 is 7, times are in ISO 8601, and an address has no /32."""
    if column.kind == "decimal":
        return "trim_scale({})::text"
    return "(to_json({}) #>> '{{}}')" if column.kind in (*INSTANTS, "ip") else "{}::text"
