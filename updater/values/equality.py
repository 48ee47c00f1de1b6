"""Decides whether the mirror's value equals the database's, by the column's type and the field's mapping.

The database's value is what `to_json` gives, with fractions as Decimal. The mirror's is decoded JSON, or a CSV's text.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from functools import cached_property, partial
from operator import is_not
from typing import Any

import msgspec

from updater.values.mapping import Check, FieldMapping
from updater.values.parsing import (
    UNREADABLE,
    End,
    is_number,
    parse_datetime,
    parse_json,
    parse_list,
    parse_number,
    parse_range,
)
from updater.values.scalars import Equality, Pairing, scalar_rule
from updater.values.types import NUMBERS, TEXT, ColumnType, CompareOptions, Kind

UNMAPPED = FieldMapping(None)
_JSON = ColumnType("json")
_PLAIN_TEXT = Pairing(TEXT, CompareOptions(), UNMAPPED)
# No value of these kinds has a fraction that a field of integers could cut off.
_WHOLE_KINDS = ("integer", "boolean", "date", "datetime", "instant", "time", "interval", "uuid")
_NOT_LEAVES = (list, dict, type(None))
_EXACT = (Decimal, int)
_encode = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


@dataclass(frozen=True, eq=False)
class Rule:
    """Judges the values of one column, or of one place inside them."""

    # Takes the database's value and the mirror's. It never raises: a value that cannot be read is a difference.
    equal: Equality
    # Tests whether identical JSON proves equality for a value, which a lossy mapping may prevent. None means always.
    trusts: Check | None = None
    pairing: Pairing = _PLAIN_TEXT
    # The rule for an object's member, by its name.
    member: Callable[[str], "Rule"] | None = None
    # The rule for an array's item, or for a single value inside JSON, by the database's value.
    narrow: Callable[[Any], "Rule"] | None = None

    @cached_property
    def unordered(self) -> "Rule":
        """This rule with `order` off."""
        return _make_rule(replace(self.pairing, options=msgspec.structs.replace(self.pairing.options, order=False)))

    @cached_property
    def unmapped(self) -> "Rule":
        """Judges `_source` alone. An array may then be text, as in a CSV."""
        may_be_text = self.pairing.from_csv or self.pairing.column.kind == "array"
        return _make_rule(replace(self.pairing, field=UNMAPPED, from_csv=may_be_text))


def rule_for(
    column: ColumnType,
    options: CompareOptions,
    mapping: dict[str, Any] | None = None,
    *,
    from_csv: bool = False,
    is_synthetic: bool = False,
) -> Rule:
    """`mapping` is the field's, or None if it has none. Raises UsageError for a date format that cannot be read."""
    return _make_rule(Pairing(column, options, FieldMapping(mapping), from_csv, is_synthetic))


def _make_rule(pairing: Pairing) -> Rule:
    column, field = pairing.column, pairing.field
    if field.is_vector and column.kind in ("array", "json"):
        return _make_rule(replace(pairing, column=ColumnType("vector")))
    if column.kind == "json":
        return _with_nulls(_JsonRule(pairing).outermost, pairing)
    if column.kind == "text" and not field.is_date:
        return _with_nulls(_text_or_composite_rule(pairing), pairing)
    make = {"array": _array_rule, "range": _range_rule}.get(column.kind, _indexed_rule)
    rule = _with_nulls(make(pairing), pairing)
    return _with_quick_tolerance(rule) if column.kind in NUMBERS and pairing.options.tolerance else rule


def _with_quick_tolerance(rule: Rule) -> Rule:
    """A column with a tolerance is judged in every row, so the usual case skips the general rule."""
    equal, indexed = rule.equal, rule.pairing.field.indexed
    tolerance = parse_number(rule.pairing.options.tolerance)

    def is_near_or_equal(database: Any, mirror: Any) -> bool:
        try:
            if type(database) in _EXACT and type(mirror) in _EXACT and abs(database - mirror) <= tolerance:
                return indexed is None or indexed(mirror) is mirror or equal(database, mirror)
        except ArithmeticError:  # One of them is not finite.
            pass
        return equal(database, mirror)

    return replace(rule, equal=is_near_or_equal)


def _is_empty(value: Any) -> bool:
    """Whether it is null, or a list or an object with nothing else in it."""
    if type(value) is not list and type(value) is not dict:
        return value is None
    # With no recursion, since a value may be nested deeper than Python's stack allows.
    waiting = [value]
    while waiting:
        inner = waiting.pop()
        for item in inner.values() if type(inner) is dict else inner:
            if type(item) is list or type(item) is dict:
                waiting.append(item)
            elif item is not None:
                return False
    return True


def _is_null(value: Any, pairing: Pairing) -> bool:
    if type(value) is not str:
        # An empty object in a range field is the range of all values.
        return _is_empty(value) and not (type(value) is dict and pairing.field.type.endswith("_range"))
    kind = pairing.column.kind
    is_blank = pairing.from_csv and not (value.rstrip(" ") if kind == "padded" else value)
    return is_blank or (kind == "range" and value == "empty")


def _with_nulls(inner: Rule, pairing: Pairing) -> Rule:
    """Adds what holds for every type: nulls, lists of one, and values that cannot be read."""
    same, trusts, field = inner.equal, inner.trusts, pairing.field
    is_single = pairing.column.kind not in ("array", "json", "vector")
    # Every document has this value, also one that omits the field.
    constant = field.parameters.get("value") if field.type == "constant_keyword" else None
    if constant is not None:
        trusts = partial(is_not, None)

    def equal(database: Any, mirror: Any) -> bool:
        kind = type(mirror)
        try:
            # Python finds True equal to 1, so types must match too, and lists and objects cannot take this shortcut.
            is_identical = kind is type(database) and kind is not list and kind is not dict and database == mirror
            if is_identical and (trusts is None or trusts(database)):
                return True
            if kind is list and is_single and len(mirror) == 1:
                mirror = mirror[0]  # To the engine, a list of one is that value.
            if mirror is None:
                mirror = constant
            if database is not None and mirror is not None and same(database, mirror):
                return True
        except UNREADABLE:
            pass
        return _is_null(mirror, pairing) and _is_null(database, pairing)

    return replace(inner, equal=equal, trusts=trusts, pairing=pairing)


def _indexed_rule(pairing: Pairing) -> Rule:
    """Both the value in `_source` and what the engine indexed for it must equal the database's."""
    kind, field = pairing.column.kind, pairing.field
    same = scalar_rule(pairing)
    if pairing.is_time and field.is_date:
        is_safe = field.date_format.is_iso and not field.may_drop
        return Rule(same, None if is_safe else partial(_equals_itself, same))
    indexed = field.indexed
    if indexed is None or kind == "vector":
        return Rule(same)
    # A float has no exact digits to lose, and a rebuilt `_source` has only the mapped ones.
    allows_rounding = field.type == "scaled_float" and (kind in ("float32", "float64") or pairing.is_synthetic)

    def same_and_indexed(database: Any, mirror: Any) -> bool:
        if not same(database, mirror):
            return False
        held = indexed(mirror)
        return held is mirror or (held is not None and (allows_rounding or same(database, held)))

    is_safe = not field.may_drop and (allows_rounding or (field.is_integer and kind in _WHOLE_KINDS))
    return Rule(same_and_indexed, None if is_safe else field.keeps)


def _text_or_composite_rule(pairing: Pairing) -> Rule:
    """A composite type is unknown, and so counts as text, but its values are objects."""
    text, composite = _indexed_rule(pairing), _JsonRule(replace(pairing, column=_JSON)).outermost

    def same(database: Any, mirror: Any) -> bool:
        return (text if type(database) is str else composite).equal(database, mirror)

    return Rule(same, composite.trusts, member=composite.member)


def _equals_itself(same: Equality, value: Any) -> bool:
    try:
        return value is None or same(value, value)
    except UNREADABLE:
        return False


def _sort_key(item: Any) -> tuple[Decimal | int, bytes]:
    if type(item) is not dict:
        try:
            number = parse_number(item)
            return (number if number.is_finite() else 0), b""
        except UNREADABLE:
            pass
    return 0, _encode(item)[:256].lower()


def unmatched_items(database: list[Any], mirror: list[Any], equal: Equality) -> tuple[list[Any], list[Any]]:
    """The items of each side that have no partner in the other, whatever their order."""
    # After sorting, most items find their partner first. Equal values may still sort apart, if written differently.
    ours, theirs = [], sorted(mirror, key=_sort_key)
    for item in sorted(database, key=_sort_key):
        partner = next((position for position, other in enumerate(theirs) if equal(item, other)), None)
        if partner is None:
            ours.append(item)
        else:
            del theirs[partner]
        # Each item with no partner costs a whole pass, and a few are enough to judge by.
        if len(ours) > 20:
            break
    return ours, theirs


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) is list:
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _list_rule(equal: Equality, trusts: Check | None, pairing: Pairing) -> Equality:
    in_order = pairing.options.order and not pairing.is_synthetic

    def same(database: list[Any], mirror: list[Any]) -> bool:
        if len(database) != len(mirror):
            return False
        if in_order:
            return all(map(equal, database, mirror))
        if sorted(map(_encode, database)) == sorted(map(_encode, mirror)) and (trusts is None or trusts(database)):
            return True
        return all(map(equal, database, mirror)) or not unmatched_items(database, mirror, equal)[0]

    def same_rebuilt(database: list[Any], mirror: list[Any]) -> bool:
        """The engine flattens a list, drops its nulls, and keeps each keyword once."""
        ours, theirs = list(_leaves(database)), list(_leaves(mirror))
        return same(ours, theirs) or same(list({_encode(item): item for item in ours}.values()), theirs)

    return same_rebuilt if pairing.is_synthetic else same


def _array_rule(pairing: Pairing) -> Rule:
    element = pairing.column.element or TEXT
    item = _make_rule(replace(pairing, column=element, from_csv=False))
    # In an index, `{a,b}` is one text, and no search for an item finds it.
    may_be_text = pairing.from_csv and not pairing.field.type

    def trusts(value: Any) -> bool:
        return all(map(trusts, value)) if type(value) is list else item.trusts is None or item.trusts(value)

    def same_item(database: Any, mirror: Any) -> bool:
        if type(database) is list and element.kind != "json":
            return type(mirror) is list and same_items(database, mirror)
        return item.equal(database, mirror)

    same_items = _list_rule(same_item, item.trusts and trusts, pairing)

    def same(database: Any, mirror: Any) -> bool:
        if type(mirror) is list:
            return same_items(database, mirror)
        return same_items(database, [mirror]) or (may_be_text and same_items(database, parse_list(mirror)))

    return Rule(same, item.trusts and trusts, narrow=lambda _: item)


class _JsonRule:
    """Compares any JSON at one place. Each mapped member has a rule of its own, and all others share one."""

    def __init__(self, pairing: Pairing) -> None:
        pairing = replace(pairing, from_csv=False)
        field = self._field = pairing.field
        self._is_flattened = pairing.is_synthetic and field.type != "nested"
        self._is_point = field.is_point
        self._narrow = _leaf_rules(pairing)
        self._same_items = _list_rule(self._same, field.keeps, pairing)
        self._members = {name: _json_member(replace(pairing, field=inner)) for name, inner in field.members.items()}
        self.inner = Rule(self._same, field.keeps, pairing, self._member, self._narrow)
        self._unmapped: Rule = _JsonRule(replace(pairing, field=UNMAPPED)).inner if field.type else self.inner
        # A whole column may also be held as text.
        self.outermost = replace(self.inner, equal=self._same_or_as_text)

    def _member(self, name: str) -> Rule:
        return self._members.get(name, self._unmapped)

    def _same_or_as_text(self, database: Any, mirror: Any) -> bool:
        if self._same(database, mirror):
            return True
        is_kept_text = type(mirror) is str and (not self._field.keeps or self._field.keeps(mirror))
        return is_kept_text and self._unmapped.equal(database, parse_json(mirror))

    def _same(self, database: Any, mirror: Any) -> bool:
        kind, their_kind = type(database), type(mirror)
        if self._is_point and self._narrow(database).equal(database, mirror):
            return True
        if kind is dict and their_kind is dict:
            return self._same_members(database, mirror)
        if kind is list and their_kind is list:
            return self._same_items(database, mirror)
        if kind in _NOT_LEAVES or their_kind in _NOT_LEAVES:
            return self._same_in_other_shapes(database, mirror)
        if kind is their_kind and database == mirror and not self._field.keeps:
            return True
        # With no mapping to read them by, the text "1" and the number 1 differ.
        is_alike = (kind is str) == (their_kind is str) and (kind is bool) == (their_kind is bool)
        return (is_alike or bool(self._field.type)) and self._narrow(database).equal(database, mirror)

    def _same_members(self, database: dict[str, Any], mirror: dict[str, Any]) -> bool:
        """As for a column, a null is the same as an absent key."""
        members, unmapped = self._members, self._unmapped
        for name in database if database.keys() == mirror.keys() else database.keys() | mirror.keys():
            if not members.get(name, unmapped).equal(database.get(name), mirror.get(name)):
                return False
        return True

    def _same_in_other_shapes(self, database: Any, mirror: Any) -> bool:
        if _is_empty(database) or _is_empty(mirror):
            return _is_empty(database) and _is_empty(mirror)
        if type(database) is list and type(mirror) is dict and self._is_flattened:
            return self._same_members(_merged(database), mirror)
        if self._field.type and list in (type(database), type(mirror)):
            return self._same_items(*(each if type(each) is list else [each] for each in (database, mirror)))
        return False


def _json_member(pairing: Pairing) -> Rule:
    has_own_rule = pairing.field.is_vector or pairing.field.type == "constant_keyword"
    return _make_rule(pairing) if has_own_rule else _JsonRule(pairing).inner


def _leaf_rules(pairing: Pairing) -> Callable[[Any], Rule]:
    """JSON has no types but text, numbers and booleans, so the field's mapping says what a text stands for."""
    field = pairing.field

    def rule(kind: Kind) -> Rule:
        typed = replace(pairing, column=ColumnType(kind))
        return _with_nulls(_indexed_rule(typed), typed)

    if field.is_point:
        point = rule("point")
        return lambda _: point
    text, number, boolean = rule("text"), rule("decimal"), rule("boolean")
    day, instant = (rule("date"), rule("instant")) if field.is_date else (text, text)

    def narrow(value: Any) -> Rule:
        if type(value) is not str:
            return boolean if type(value) is bool else number
        if field.is_number and is_number(value):
            return number
        if value[4:5] == "-" == value[7:8]:
            return day if len(value) == 10 else instant
        return text

    return narrow


def _merged(objects: list[Any]) -> dict[str, list[Any]]:
    """A list of objects as the engine rebuilds it: one object of lists."""
    merged: dict[str, list[Any]] = {}
    for each in _leaves(objects):
        for name, value in each.items():
            merged.setdefault(name, []).extend(_leaves(value))
    return merged


def _range_rule(pairing: Pairing) -> Rule:
    element, field = pairing.column.element or TEXT, pairing.field
    is_mapped = field.type.endswith("_range")
    ends_field = FieldMapping(field.parameters | {"type": field.type.removesuffix("_range")} if is_mapped else None)
    equal = _make_rule(replace(pairing, column=element, field=ends_field, from_csv=False)).equal
    equal_instants = _make_rule(replace(pairing, column=ColumnType("instant"), field=ends_field)).equal

    def same_end(ours: End, theirs: End, inwards: int) -> bool:
        if ours.value is None or theirs.value is None:
            return ours.value is theirs.value
        if ours.is_included == theirs.is_included:
            return equal(ours.value, theirs.value)
        # An exclusive end equals an inclusive one that lies one step further in.
        step = -inwards if ours.is_included else inwards
        if element.kind in NUMBERS:
            return element.kind == "integer" and equal(int(ours.value) + step, theirs.value)
        moment = parse_datetime(ours.value)
        if element.kind == "date" and equal((moment + timedelta(days=step)).date().isoformat(), theirs.value):
            return True
        next_moment = (moment + timedelta(milliseconds=step)).isoformat()
        return equal_instants(next_moment, theirs.value) and not equal(ours.value, theirs.value)

    def same(database: Any, mirror: Any) -> bool:
        if database == mirror:
            return field.keeps is None or field.keeps(mirror)
        (our_low, our_high), (their_low, their_high) = parse_range(database), parse_range(mirror)
        return same_end(our_low, their_low, 1) and same_end(our_high, their_high, -1)

    return Rule(same, field.keeps)
