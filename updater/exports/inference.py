"""Works out the types of a dataset that has no mapping, from its whole export.

The engine types a field by the first value that it sees. Only the fields on which that could go wrong are mapped here,
so the others stay as the engine, or an operator's index template, makes them.
"""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

import msgspec

from updater.exports.csv_records import CsvRecords
from updater.exports.datasets import Dataset
from updater.exports.json_cursor import decode
from updater.exports.json_records import read_json_batches
from updater.exports.records import COLUMN_TYPES, Records, Rejection
from updater.exports.survey import Field, Survey, SurveyDecoder, encode
from updater.exports.value_kinds import QUOTED_NUMBERS, SURELY_TEXT, Kind

log = logging.getLogger(__name__)

Json = dict[str, Any]

_BATCH_BYTES = 64 * 1024
_SIZES = Kind.BEYOND_FLOAT | Kind.BEYOND_LONG | Kind.BEYOND_DOUBLE
_NUMBERS = Kind.WHOLE | Kind.DECIMAL
_KEYWORD = {"keyword": {"type": "keyword", "ignore_above": 256}}
_TEXT = {"type": "text", "fields": _KEYWORD}
_TEXT_AND_NUMBER = {"type": "text", "fields": _KEYWORD | {"number": {"type": "double", "ignore_malformed": True}}}
_STORED_ONLY = {"type": "object", "enabled": False}
_PLAIN_OBJECT_KEYS = {"_meta", "_source", "type", "properties"}
_SLASH_FORMATS = "yyyy/MM/dd HH:mm:ss||yyyy/MM/dd||epoch_millis"


def complete_mappings(dataset: Dataset, open_stream: Callable[[], IO[bytes]]) -> Json:
    """The mappings to create the index with, and to give to Records. Raises ExportRefused.

    If anything was worked out, `_meta.inferredTypes` changes with the type of any field, mapped here or not.
    """
    has_mapping = any(part != {} for key, part in dataset.mappings.items() if key not in ("_meta", "_source"))
    if has_mapping and dataset.format != "csv":
        return dataset.mappings
    survey, meta = Survey(), {}
    with open_stream() as stream:
        columns = CsvRecords(stream, dataset).survey() if dataset.format == "csv" else {}
        if columns:
            meta[COLUMN_TYPES] = {name: column.cell_type for name, column in columns.items()}
        elif has_mapping:
            return dataset.mappings
        if columns and not dataset.transform:
            for name, column in columns.items():
                if column.kinds and (field := survey.field(survey.root, name)):
                    field.kinds |= column.kinds
        elif not has_mapping:
            for batch in _batches(dataset, stream, survey, {"_meta": meta}):
                survey.add(survey.root, batch)
    return _completed(dataset.mappings, survey.root, meta)


def _batches(dataset: Dataset, stream: IO[bytes], survey: Survey, mappings: Json) -> Iterator[list[object]]:
    if dataset.format != "json" or dataset.transform:
        yield from _document_batches(dataset, stream, mappings)
        return
    decoder = SurveyDecoder(survey)
    for batch in read_json_batches(stream, dataset.id_key, dataset.records_at, decoder):
        yield batch
        decoder.update()


def _document_batches(dataset: Dataset, stream: IO[bytes], mappings: Json) -> Iterator[list[object]]:
    if dataset.transform and dataset.fresh_transform:
        # A transform may keep state, such as the ids that it has seen, and the load must find that untouched.
        dataset = replace(dataset, transform=dataset.fresh_transform())
    batch, size = [], 0
    for record in Records(dataset, stream, mappings):
        # A transform may give tuples, dates and more; their JSON is what counts. The load rejects what has none.
        with suppress(TypeError, ValueError, RecursionError):
            if not isinstance(record, Rejection):
                batch.append(decode(text := encode(record[2])))
                size += len(text)
        if size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _mapping(field: Field) -> tuple[Json, bool]:
    """For a field that is not just an object. With it comes whether the engine is sure to choose the same."""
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


def _number_mapping(field: Field, kinds: Kind) -> tuple[Json, bool]:
    has_fractions = kinds & (Kind.DECIMAL | Kind.QUOTED_DECIMAL)
    if (Kind.BEYOND_DOUBLE if has_fractions else Kind.BEYOND_LONG) in field.kinds:
        return _TEXT_AND_NUMBER, False
    if not has_fractions:
        return {"type": "long"}, kinds == Kind.WHOLE
    if Kind.BEYOND_FLOAT in field.kinds:
        return {"type": "double"}, False
    return {"type": "float"}, kinds == Kind.DECIMAL


def _completed(mappings: Json, root: Field, meta: Json) -> Json:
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


def _properties(parent: Field, prefix: str, all_types: Json) -> Json:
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
