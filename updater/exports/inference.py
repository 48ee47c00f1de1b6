"""Works out the types of a dataset that has no mapping, from its whole export.

The engine types a field by the first value that it sees. Only the fields on which that could go wrong are mapped here,
so the others stay as the engine, or an operator's index template, makes them.
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import IO, Any

import msgspec

from updater.exports.csv_records import READING, CsvRecords
from updater.exports.datasets import Dataset
from updater.exports.json_records import decode
from updater.exports.records import Records, Rejection
from updater.exports.value_kinds import (
    NO_KIND,
    QUOTED_NUMBERS,
    SURELY_TEXT,
    Kind,
    size_kinds,
    text_kinds,
    whole_size_kinds,
)
from updater.values.parsing import encode_json

log = logging.getLogger(__name__)

Json = dict[str, Any]

_BATCH_BYTES = 64 * 1024
# Ten times the engine's default limit. Objects that are keyed by ids would otherwise fill the memory.
_MAX_FIELDS = 10_000
_MAX_LEVELS = 20
_SIZES = Kind.BEYOND_FLOAT | Kind.BEYOND_LONG | Kind.BEYOND_DOUBLE
_NUMBERS = Kind.WHOLE | Kind.DECIMAL
_KEYWORD = {"keyword": {"type": "keyword", "ignore_above": 256}}
_TEXT = {"type": "text", "fields": _KEYWORD}
_TEXT_AND_NUMBER = {"type": "text", "fields": _KEYWORD | {"number": {"type": "double", "ignore_malformed": True}}}
_STORED_ONLY = {"type": "object", "enabled": False}
_PLAIN_OBJECT_KEYS = {"_meta", "_source", "type", "properties"}
_SLASH_FORMATS = "yyyy/MM/dd HH:mm:ss||yyyy/MM/dd||epoch_millis"


def complete_mappings(
    dataset: Dataset, open_stream: Callable[[], IO[bytes]], live_meta: Mapping[str, Any] | None = None
) -> Json:
    """The mappings to create the index with, and to give to Records. Raises ExportRefused.

    `live_meta` is the `_meta` of the live index's mapping, which says how its CSV was read.
    If anything was worked out, `_meta.inferredTypes` changes with the type of any field, mapped here or not.
    """
    has_mapping = any(part != {} for key, part in dataset.mappings.items() if key not in ("_meta", "_source"))
    if has_mapping and dataset.format != "csv":
        return dataset.mappings
    schema, meta = _Schema(), Json()
    with open_stream() as stream:
        if dataset.format == "csv":
            meta, columns = CsvRecords(stream, dataset, {}).infer((live_meta or {}).get(READING, {}))
            for name, kinds in columns.items():
                if kinds and not dataset.transform and (column := schema.member(schema.root, name)):
                    column.kinds |= kinds
        if not has_mapping and (dataset.format != "csv" or dataset.transform):
            batch, start = [], 0
            for document in _documents(dataset, stream, meta):
                batch.append(document)
                if abs(stream.tell() - start) > _BATCH_BYTES:
                    schema.add(schema.root, batch)
                    batch, start = [], stream.tell()
            schema.add(schema.root, batch)
    return _completed(dataset.mappings, schema.root, meta)


def _documents(dataset: Dataset, stream: IO[bytes], meta: Json) -> Iterator[object]:
    if dataset.format == "json" and not dataset.transform:
        yield from Records(dataset, stream).raw()
        return
    for record in Records(dataset.with_fresh_transform(), stream, {"_meta": meta}):
        # A transform may give tuples, dates and more; their JSON is what counts. The load rejects what has none.
        with suppress(TypeError, ValueError, RecursionError):
            if not isinstance(record, Rejection):
                yield decode(encode_json(record[2]))


class _Field(msgspec.Struct):
    level: int
    kinds: Kind = NO_KIND
    starts_as_text: bool = False
    members: dict[str, "_Field"] = msgspec.field(default_factory=dict)
    keys: dict[str, "_Field | None"] = msgspec.field(default_factory=dict)
    """The members by the keys that the export uses, which may hold dots."""


class _Schema:
    """Collects the kinds of values that each field holds, a batch of one field's values at a time."""

    def __init__(self) -> None:
        self.root = _Field(0)
        self._field_count = 0

    def member(self, parent: _Field, key: str) -> _Field | None:
        """The engine reads dots in a key as levels. None for a field that is left to the engine."""
        if key not in parent.keys and self._field_count < _MAX_FIELDS:
            self._field_count += 1
            names, inner = key.rstrip(".").split("."), parent
            is_reserved = parent is self.root and names[0] in ("_id", "_source", "_index")
            is_tracked = not is_reserved and all(map(str.strip, names)) and parent.level + len(names) <= _MAX_LEVELS
            for name in names if is_tracked else ():
                inner.kinds |= Kind.OBJECT
                inner = inner.members.setdefault(name, _Field(inner.level + 1))
            parent.keys[key] = inner if is_tracked else None
        return parent.keys.get(key)

    def add(self, field: _Field, values: Sequence[Any]) -> None:
        if field.kinds in Kind.BLANK:
            field.starts_as_text = isinstance(next((value for value in values if value not in (None, "")), None), str)
        types = set(map(type, values))
        # The load rejects a record that is not an object.
        for each in types & {dict} if field is self.root else types - {type(None)}:
            same: Sequence[Any] = values if len(types) == 1 else [value for value in values if type(value) is each]
            if each is dict:
                self._add_objects(field, same)
            elif each is list:
                self.add(field, list(chain.from_iterable(same)))
            elif each is str:
                field.kinds |= text_kinds(same, field.kinds)
            elif each in (bool, int):
                field.kinds |= Kind.BOOLEAN if each is bool else Kind.WHOLE | whole_size_kinds(same)
            else:
                numbers = encode_json(same)[1:-1]
                field.kinds |= Kind.DECIMAL | size_kinds(numbers, field.kinds)
                # 1.5e1 is sent as 15, which the engine takes for a whole number.
                if numbers.count(b".") < len(same) and any(map(bytes.isdigit, numbers.replace(b"-", b"").split(b","))):
                    field.kinds |= Kind.WHOLE

    def _add_objects(self, field: _Field, objects: Sequence[Json]) -> None:
        field.kinds |= Kind.OBJECT
        by_key = defaultdict(list)
        for each in objects:
            for key, value in each.items():
                by_key[key].append(value)
        for key, values in by_key.items():
            if member := self.member(field, key):
                self.add(member, values)


def _mapping(field: _Field) -> tuple[Json, bool]:
    """The mapping of a field that holds values, and whether the engine is sure to choose the same by itself."""
    kinds = field.kinds & ~_SIZES
    if Kind.OBJECT in kinds:
        return _STORED_ONLY, False
    # The engine reads a quoted number or boolean in a typed field, and takes empty text for no value.
    may_be_typed = Kind.DECIMAL in kinds or not field.starts_as_text
    if kinds & _NUMBERS and kinds in _NUMBERS | QUOTED_NUMBERS | Kind.BLANK and may_be_typed:
        return _number_mapping(field, kinds)
    if Kind.BOOLEAN in kinds and kinds in Kind.BOOLEAN | Kind.QUOTED_BOOLEAN | Kind.BLANK and may_be_typed:
        return {"type": "boolean"}, kinds == Kind.BOOLEAN
    if kinds == Kind.ISO_DATE:
        return {"type": "date"}, True
    if kinds == Kind.SLASH_DATE:
        return {"type": "date", "format": _SLASH_FORMATS}, True
    if kinds == Kind.ISO_DATE | Kind.SLASH_DATE:
        return {"type": "date", "format": f"strict_date_optional_time||{_SLASH_FORMATS}"}, False
    return _TEXT_AND_NUMBER if Kind.DECIMAL in kinds else _TEXT, kinds in SURELY_TEXT


def _number_mapping(field: _Field, kinds: Kind) -> tuple[Json, bool]:
    has_fractions = kinds & (Kind.DECIMAL | Kind.QUOTED_DECIMAL)
    if (Kind.BEYOND_DOUBLE if has_fractions else Kind.BEYOND_LONG) in field.kinds:
        return _TEXT_AND_NUMBER, False
    if not has_fractions:
        return {"type": "long"}, kinds == Kind.WHOLE
    if Kind.BEYOND_FLOAT in field.kinds:
        return {"type": "double"}, False
    return {"type": "float"}, kinds == Kind.DECIMAL


def _completed(mappings: Json, root: _Field, meta: Json) -> Json:
    all_types: Json = {}
    properties = _properties(root, "", all_types)
    digest = hashlib.sha256(msgspec.json.encode(all_types, order="sorted")).hexdigest()[:16]
    return _merged(mappings, properties) | {"_meta": mappings.get("_meta", {}) | meta | {"inferredTypes": digest}}


def _merged(mapping: Json, inferred: Json) -> Json:
    """Adds the inferred fields that the mapping lacks, also inside its objects.

    A mapping with its own rules for further fields, such as `dynamic`, is left as it is.
    """
    given = mapping.get("properties", {})
    is_plain_object = mapping.get("type", "object") == "object" and mapping.keys() <= _PLAIN_OBJECT_KEYS
    if not (inferred and is_plain_object and isinstance(given, dict)):
        return mapping
    properties = inferred | given
    for name in inferred.keys() & given.keys():
        if isinstance(given[name], dict):
            properties[name] = _merged(given[name], inferred[name].get("properties", {}))
    return mapping | {"properties": properties}


def _properties(parent: _Field, prefix: str, all_types: Json) -> Json:
    """The fields that need mapping. Also notes the mapping of every field in `all_types`."""
    properties = {}
    for name, field in sorted(parent.members.items()):
        path = prefix + name
        if field.kinds == Kind.OBJECT:
            all_types[path] = "object"
            if inner := _properties(field, f"{path}.", all_types):
                properties[name] = {"properties": inner}
        elif field.kinds:
            all_types[path], is_sure = _mapping(field)
            if not is_sure:
                properties[name] = all_types[path]
            if all_types[path] is _STORED_ONLY:
                log.warning(
                    "The field %r holds both objects and other values, so it is stored but cannot be searched. "
                    "Give it one shape in transform.py.",
                    path[:200],
                )
    return properties
