"""Finds the rows that are surely in sync, a page at a time, without applying the exact rules to each.

Each side's record becomes one line of JSON, and then a digest of that line. Equal digests mean equal values. A row
that is not found here may still be in sync: only the exact rules call a record different.

A sample shows how the mirror spells each column, and the database's values are respelt to match. A column that no
spelling fits, such as a price with a tolerance, stays out of the digest. Its values are kept, and judged by its rule.
"""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from updater.compare.mirror import Shape
from updater.compare.rules import Column
from updater.database.table import Page, Row
from updater.search.reading import Hit
from updater.spool import Spool
from updater.values.equality import Rule
from updater.values.keys import Key
from updater.values.parsing import encode_json, json_parser, parse_json
from updater.values.paths import parents
from updater.values.spelling import Spelling, spellings_for

Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]
# Takes a column's values and their rows' ids.
Respell = Callable[[Sequence[Any], Sequence[Key]], Sequence[Any]]
# Takes a document, and gives one of its top-level fields.
Getter = Callable[[Any], Any]

# A row that misses the fast path costs about as much as thirty that keep a column's values.
_MIN_MATCHING_SHARE = 0.97
# The digests of a document and of a row that must take the exact rules.
_UNSURE_DOCUMENT, _UNSURE_ROW = 0, 1
# msgspec reads no field into a struct whose name has one of these. A dict can, a little more slowly.
_ESCAPED_IN_JSON = re.compile(r'["\\\x00-\x1f]')
_NULL = msgspec.Raw(b"null")
_encode_lines = msgspec.json.Encoder(decimal_format="number").encode_lines


def _without_trailing_zeros(number: str) -> msgspec.Raw:
    return msgspec.Raw(number if "e" in number or "E" in number else number.rstrip("0").rstrip("."))


# Gives each number one spelling, and keeps every digit.
_parse_for_digest = json_parser(float_hook=_without_trailing_zeros)


def hash_keys(keys: Sequence[Key]) -> Numbers:
    # The hash of a str is that of its bytes in memory, which "ba" shares with "慢".
    return np.fromiter(map(hash, map(str.encode, keys)), np.int64, len(keys))


def find_in(ordered: Numbers, wanted: Numbers) -> tuple[Numbers, Flags]:
    """Where each wanted number stands among the ordered ones, and whether it is there."""
    if not len(ordered):
        return np.zeros(len(wanted), np.int64), np.zeros(len(wanted), np.bool_)
    # Searches in ascending order share most of their steps, which the processor then has in its cache.
    order, places = np.argsort(wanted), np.empty(len(wanted), np.int64)
    places[order] = np.searchsorted(ordered, wanted[order]).clip(max=len(ordered) - 1)
    return places, ordered[places] == wanted


def repeats_in(ordered: Numbers) -> Numbers:
    return np.compress(ordered[1:] == ordered[:-1], ordered[1:])


def _digests(count: int, columns: Sequence[Iterable[Any]]) -> Numbers:
    # JSON escapes line breaks, so each record is one line.
    lines = _encode_lines(zip(*columns, strict=True) if columns else [None] * count).split(b"\n")
    return np.fromiter(map(xxh3_64_intdigest, lines), np.uint64, count).view(np.int64)


class Plan:
    """Which columns go into the digest, and how they are respelt. `sample` has rows with their documents."""

    def __init__(self, columns: Sequence[Column], sample: Sequence[tuple[Row, Hit]]) -> None:
        self.paths = list(dict.fromkeys(path for column in columns for path in column.paths))
        chosen = [(column, _choose_spelling(column, sample)) for column in columns]
        self.digested = [(column, respell) for column, respell in chosen if respell]
        self.kept = [column for column, respell in chosen if not respell]
        heads = dict.fromkeys(head for column in columns for path in column.paths for head in _heads(path))
        # A top-level field that only goes into the digest is parsed for that with the reply. Others stay JSON for now.
        others = [*self.kept, *(column for column, _ in self.digested if not _is_top_level(column))]
        self._unparsed = {head for column in others for path in column.paths for head in _heads(path)}
        document_type: Any
        if any(map(_ESCAPED_IN_JSON.search, heads)):
            document_type, self._unparsed = dict[str, msgspec.Raw], set(heads)
            self._getters: dict[str, Getter] = {head: methodcaller("get", head, _NULL) for head in heads}
        else:
            members = [
                (f"f{number}", msgspec.Raw, msgspec.field(default=_NULL, name=head))
                if head in self._unparsed
                else (f"f{number}", Any, msgspec.field(default=None, name=head))
                for number, head in enumerate(heads)
            ]
            document_type = msgspec.defstruct("Document", members, gc=False)
            self._getters = dict(zip(heads, map(attrgetter, document_type.__struct_fields__), strict=True))
        self.shape = Shape(self.paths, document_type, _without_trailing_zeros)

    def digest_rows(self, page: Page) -> Numbers:
        keys = page.keys
        columns = [respell(_parse_for_digest(page.columns[column.name]), keys) for column, respell in self.digested]
        digests = _digests(len(keys), columns)
        for column, respell in self.digested:
            if respell is _as_it_is and (tests := [rule.trusts for rule in _distinct_rules(column) if rule.trusts]):
                values = parse_json(page.columns[column.name])
                for trusts in tests:
                    digests[~np.fromiter(map(trusts, values), np.bool_, len(keys))] = _UNSURE_ROW
        if too_large := page.too_large_keys():
            digests[[key in too_large for key in keys]] = _UNSURE_ROW
        return digests

    def digest_documents(self, hits: Sequence[Hit]) -> tuple[Numbers, list[bytes]]:
        """Also gives the values of the kept columns, as a JSON array for each document."""
        absent = self.shape.type()
        documents = [absent if hit.source is None else hit.source for hit in hits]
        digests = _digests(len(hits), [self._values_for_digest(column, documents) for column, _ in self.digested])
        unsure = [
            at for at, hit in enumerate(hits) if hit.too_large or (hit.ignored and self._is_compared(hit.ignored))
        ]
        digests[unsure] = _UNSURE_DOCUMENT
        kept = zip(*(self._values(column, documents) for column in self.kept), strict=True)
        return digests, list(map(encode_json, kept))

    def agree_in_kept(self, page: Page, candidates: Flags, kept: Iterator[bytes]) -> Flags:
        """`kept` has what `digest_documents` gave for the document of each candidate."""
        is_candidate = candidates.tolist()
        agrees = np.ones(sum(is_candidate), np.bool_)
        for column, theirs in zip(self.kept, zip(*parse_json(b"[%b]" % b",".join(kept)), strict=True), strict=False):
            ours = list(compress(parse_json(page.columns[column.name]), is_candidate))
            for rule in _distinct_rules(column):
                equal = np.fromiter(map(rule.equal, ours, theirs), np.bool_, len(ours))
                agrees &= equal | np.array([each is None for each in theirs]) if column.is_key else equal
        return agrees

    def _values_for_digest(self, column: Column, documents: Sequence[Any]) -> Any:
        values = self._values(column, documents)
        return _parse_for_digest(encode_json(list(values))) if column.paths[0] in self._unparsed else values

    def _values(self, column: Column, documents: Sequence[Any]) -> Iterable[Any]:
        # Lazy, so that all of a document's fields are read while it is in the processor's cache.
        if _is_top_level(column):
            return map(self._getters[column.paths[0]], documents)
        getters = {head: self._getters[head] for path in column.paths for head in _heads(path)}
        parts = [
            {head: value for head, get in getters.items() if (value := get(document)) is not _NULL}
            for document in documents
        ]
        return map(column.value_in, parse_json(encode_json(parts)))

    def _is_compared(self, fields: Sequence[str]) -> bool:
        """A sub-field such as `name.keyword` looks like a field inside `name`, so only long texts are let off."""
        return any(head in self.paths for each in fields if not each.endswith(".keyword") for head in _heads(each))


class MirrorDigests(NamedTuple):
    """The digests of a whole mirror, in the order of `key_hashes`."""

    key_hashes: Numbers
    digests: Numbers
    # Where each document's kept values start in `kept`, and their size.
    offsets: Numbers
    sizes: Numbers
    kept: Spool

    def in_sync(self, plan: Plan, page: Page, key_hashes: Numbers, digests: Numbers) -> Flags:
        places, is_equal = find_in(self.key_hashes, key_hashes)
        is_equal[is_equal] = self.digests[places[is_equal]] == digests[is_equal]
        if plan.kept:
            places = places[is_equal]
            kept = self.kept.read(self.sizes[places].tolist(), self.offsets[places].tolist())
            is_equal[is_equal] = plan.agree_in_kept(page, is_equal, kept)
        return is_equal


def digest_mirror(plan: Plan, pages: Iterator[list[Hit]], ids: Spool, kept: Spool) -> MirrorDigests:
    """Writes each page's ids to `ids`, as MessagePack."""
    hashes, digests, sizes = array("q"), array("q"), array("q")
    for hits in pages:
        keys = [hit.id for hit in hits]
        page_digests, values = plan.digest_documents(hits)
        hashes.frombytes(hash_keys(keys).tobytes())
        digests.frombytes(page_digests.tobytes())
        sizes.extend(map(len, values))
        ids.write(msgspec.msgpack.encode(keys))
        kept.write(b"".join(values))
    order = np.argsort(np.asarray(hashes))
    # In place, since at ten million documents each further array takes 80 MB.
    ordered, ordered_digests = np.asarray(hashes), np.asarray(digests)
    ordered.sort()
    ordered_digests[:] = ordered_digests[order]
    # The first copy of a repeated id is the one that `find_in` gives.
    ordered_digests[np.searchsorted(ordered, repeats_in(ordered))] = _UNSURE_DOCUMENT
    lengths = np.asarray(sizes)
    if not plan.kept:
        return MirrorDigests(ordered, ordered_digests, lengths, lengths, kept)
    return MirrorDigests(ordered, ordered_digests, (np.cumsum(lengths) - lengths)[order], lengths[order], kept)


def _is_top_level(column: Column) -> bool:
    return len(column.paths) == 1 and "." not in column.paths[0]


def _heads(path: str) -> list[str]:
    """A document may spell `a.b.c` with any of `a`, `a.b` and `a.b.c` at its top."""
    return [*parents(path), path]


def _distinct_rules(column: Column) -> list[Rule]:
    return list({id(rule): rule for rule in column.rules.values()}.values())


def _as_it_is(values: Sequence[Any], _: Sequence[Key]) -> Sequence[Any]:
    return values


def _spelt(spelling: Spelling, values: Sequence[Any], _: Sequence[Key]) -> Sequence[Any]:
    return spelling(values)


def _choose_spelling(column: Column, sample: Sequence[tuple[Row, Hit]]) -> Respell | None:
    """None if the column's values must be kept."""
    options: list[Respell] = [partial(_spelt, column.own_rule.spelling) if column.own_rule else _as_it_is]
    # Whether a spelling is read right depends on the mapping, so the sample can vouch for it under one mapping only.
    if len(_distinct_rules(column)) == 1:
        options += [partial(_spelt, spelling) for spelling in spellings_for(column.type)]
    if column.is_key:
        options += [lambda _, keys: keys, lambda values, _: [None] * len(values)]
    equal = [(row, hit) for row, hit in sample if column.is_equal(row, hit)]
    keys = [row.key for row, _ in equal]
    for trusts in filter(None, (rule.trusts for rule in _distinct_rules(column))):
        # A row that is not trusted leaves the fast path, however the mirror spells it.
        if sum(trusts(row.values[column.name]) for row, _ in equal) < _MIN_MATCHING_SHARE * len(equal):
            return None
    ours = _parse_for_digest(encode_json([row.values[column.name] for row, _ in equal]))
    values = [column.value_in(hit.source) for _, hit in equal]
    theirs = _digests(len(keys), [_parse_for_digest(encode_json(values))])
    matches = [int(np.sum(_digests(len(keys), [respell(ours, keys)]) == theirs)) for respell in options]
    best = max(matches)
    return options[matches.index(best)] if best >= _MIN_MATCHING_SHARE * len(equal) else None
