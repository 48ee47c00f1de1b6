"""Guesses which documents are a table's: the form of their ids, and the filter of an index that is shared."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

from updater.causes.evidence import drift_allowance
from updater.database.catalogue import Columns, Table
from updater.database.query import named_columns
from updater.database.sampling import KeyParts
from updater.errors import UsageError
from updater.search.engine import Json
from updater.values.keys import KeyFormat
from updater.values.paths import plain_name, stems

_SEPARATOR = re.compile(r"[^A-Za-z0-9{}]+")
_PREFIX_END = re.compile(r"(?<=[^A-Za-z0-9])|(?<=[A-Za-z])(?=[0-9])")
_MAX_FORMATS, _MAX_ID_LENGTH, _MAX_PERMUTED_COLUMNS = 12, 200, 4
# The fields in which indexers say what a document is, or that it stands for a deleted row,
# without case or underscores.
_TYPE_FIELDS = {
    *("djangoct", "djangocontenttype", "contenttype", "class", "classname", "entitytype", "type", "doctype"),
    *("documenttype", "recordtype", "model", "entity", "kind", "table", "deleted"),
}


@dataclass(frozen=True)
class IdFormat:
    """An id is the key's values, in this order, between a prefix and a suffix."""

    key: Columns
    prefix: str = ""
    separator: str = ""
    suffix: str = ""

    def __str__(self) -> str:
        return self.key_format.join([f"{{{column.name}}}" for column in self.key])

    @cached_property
    def key_format(self) -> KeyFormat:
        separators = [self.separator] * (len(self.key) - 1)
        return KeyFormat(tuple(column.type.kind for column in self.key), (self.prefix, *separators, self.suffix))

    def parse(self, ids: Iterable[str]) -> dict[str, KeyParts]:
        """The key of each id that has this form. PostgreSQL's text cannot hold NUL."""
        splits = ((each, self.key_format.splits(each)) for each in ids if "\0" not in each)
        return {each: found[0] for each, found in splits if found and all(found[0])}


class Filter(NamedTuple):
    field: str
    query: Json
    # Of the sample: the table's documents that it keeps, and the others that it leaves out.
    kept: int
    left_out: int


def candidate_keys(table: Table, given: Sequence[str]) -> list[Columns]:
    """The columns that --key names, or else each key that the ids could be made of."""
    columns = {column.name: column for column in table.columns}
    if not columns:
        raise UsageError(f"This account may read no column of {table.name}. Grant it SELECT on those that are indexed.")
    if named := named_columns(given, list(columns), "--key"):
        return [tuple(dict.fromkeys(columns[name] for name in named))]
    keys = table.keys or [(column,) for column in table.columns if column.name.lower() == "id"]
    if not keys:
        raise UsageError(
            f"The table {table.name} has no unique key that this account may read. Name the columns that the "
            f"documents' ids are made of with --key: some of {', '.join(columns)}."
        )
    # Hibernate Search puts the tenant before the key.
    tenants = [column for column in table.columns if "tenant" in stems(column.name)]
    return [*keys, *((tenant, *keys[0]) for tenant in tenants if tenant not in keys[0])]


def candidate_formats(table: Table, key: Columns, ids: Sequence[str]) -> list[IdFormat]:
    """The forms that name the table, and then those that most ids fit. The caller checks each against the rows."""
    fitting = Counter(each for document_id in ids for each in set(_formats_of(document_id[:_MAX_ID_LENGTH], key)))
    named = stems(table.name)

    def rank(each: IdFormat) -> tuple[int, int, str]:
        return -len(named & stems(each.prefix)) * (fitting[each] > 1), -fitting[each], str(each)

    return list(dict.fromkeys([*sorted(fitting, key=rank)[:_MAX_FORMATS], *dict(fitting.most_common(_MAX_FORMATS))]))


def _formats_of(document_id: str, key: Columns) -> Iterator[IdFormat]:
    prefixes = {"", *(document_id[: match.end()] for match in _PREFIX_END.finditer(document_id))}
    suffixes = {"", *re.findall(r"[^A-Za-z0-9][A-Za-z]+$", document_id)}
    separators = set(_SEPARATOR.findall(document_id)) if len(key) > 1 else {""}
    orders = list(permutations(key)) if len(key) <= _MAX_PERMUTED_COLUMNS else [key]
    formats = (
        IdFormat(order, prefix, separator, suffix)
        for order in orders
        for prefix in prefixes
        for separator in separators
        for suffix in suffixes
        if not {"{", "}"} & set(prefix + suffix)
    )
    return (each for each in formats if each.parse([document_id]))


def is_type_field(name: str) -> bool:
    return plain_name(name) in _TYPE_FIELDS


def terms(value: Any) -> set[str]:
    """The short texts that a field holds, alone or in a list."""
    return {each for each in (value if isinstance(value, list) else [value]) if type(each) is str and len(each) < 200}


def term_query(field: str, mapping: Json | None, values: Collection[str]) -> Json | None:
    """Selects the documents that have one of these values, if the field can be searched."""
    fields = {field: mapping or {}} | {
        f"{field}.{name}": each for name, each in (mapping or {}).get("fields", {}).items()
    }
    for name, each in fields.items():
        if each.get("type") in ("keyword", "constant_keyword") and each.get("index", True):
            return {"term": {name: next(iter(values))}} if len(values) == 1 else {"terms": {name: sorted(values)}}
    if fields[field].get("type") == "text" and fields[field].get("index", True) and len(values) == 1:
        return {"match_phrase": {field: next(iter(values))}}
    return None


def guess_filter(
    sample: Mapping[str, Json], form: IdFormat, with_rows: Collection[str], table: Table, mappings: Mapping[str, Json]
) -> Filter | None:
    """The table's own documents have a row. Orphans have an id of the right form but no row. The rest are unparsed.

    The documents of deleted rows may share a value too, and a filter on it would hide them. So a field that a column
    could fill is no filter, nor is an unknown field unless it leaves out more documents than drift explains.
    """
    fitting = form.parse(sample)
    own = [sample[each] for each in with_rows]
    orphans = [sample[each] for each in fitting if each not in with_rows]
    unparsed = [sample[each] for each in sample if each not in fitting]
    is_many = len(sample) - len(own) > drift_allowance(len(sample))
    columns = {plain_name(column.name) for column in table.columns}
    deleted, foreign = _split_orphans(own, orphans)
    found: list[Filter] = []
    for field in sorted({name for document in own for name in document}):
        is_column, mapping = plain_name(field) in columns, mappings.get(field)
        if is_type_field(field) and field.startswith(("_", "django_")) and not is_column:
            # The indexer's own field is never data, so it decides even between documents that look alike.
            found += _filters_on(field, mapping, own, [*orphans, *unparsed])
        elif is_type_field(field) or (is_many and not is_column):
            found += _filters_on(field, mapping, [*own, *deleted], unparsed if is_column else [*foreign, *unparsed])
        # Where no field names the type, the table's documents may be the only ones to have a field.
        if is_many and mapping and all(document.get(field) is not None for document in (*own, *deleted)):
            lacking = sum(document.get(field) is None for document in unparsed)
            found.append(Filter(field, {"exists": {"field": field}}, len(own), lacking))
    found = [each for each in found if each.left_out]
    return max(found, key=lambda each: (is_type_field(each.field), each.left_out, each.kept), default=None)


def _split_orphans(own: Sequence[Json], orphans: Sequence[Json]) -> tuple[list[Json], list[Json]]:
    """Returns the orphans that may be of deleted rows, as they are few and have the usual fields, and the rest."""
    shapes = [set(document) for document in own]
    always, ever = set.intersection(*shapes), set.union(*shapes)
    alike = [document for document in orphans if always <= document.keys() <= ever]
    if len(alike) > drift_allowance(len(own) + len(alike)):
        return [], list(orphans)
    return alike, [document for document in orphans if not always <= document.keys() <= ever]


def _filters_on(field: str, mapping: Json | None, own: Sequence[Json], others: Sequence[Json]) -> Iterator[Filter]:
    ours, theirs = ([terms(document.get(field)) for document in side] for side in (own, others))
    counts = Counter(term for each in ours for term in each)
    # A class and its subclasses share a table.
    own_terms = {term for term, count in counts.items() if count > sum(term in each for each in theirs)}
    choices = [{term} for term, _ in counts.most_common(5)] + (
        [own_terms] if own_terms and is_type_field(field) else []
    )
    for values in choices:
        kept = sum(bool(each & values) for each in ours)
        if kept >= 0.98 * len(own) and (query := term_query(field, mapping, values)):
            yield Filter(field, query, kept, sum(bool(each) and not each & values for each in theirs))
