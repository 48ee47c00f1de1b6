"""Collects the kinds of values that each field of an export holds."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from itertools import chain
from operator import attrgetter, itemgetter, or_
from typing import Annotated, Any

import msgspec

from updater.exports.json_cursor import decode
from updater.exports.value_kinds import (
    LAST_EXACT_FLOAT,
    LONGS,
    NO_KIND,
    STRINGS,
    Kind,
    size_kinds,
    text_kinds,
    whole_size_kinds,
)

# Ten times the engine's default limit. Objects that are keyed by ids would otherwise fill the memory.
_MAX_FIELDS = 10_000
_MAX_LEVELS = 20
# The engine guesses from the first batches of a load. Text that comes after so much other text cannot mislead it.
_TEXTS_THAT_SETTLE = 30_000
_MAX_STRUCT_FIELDS, _MAX_STRUCT_LEVELS = 200, 4
# As many as the coordinates of a GeoJSON MultiPolygon have.
_MAX_ARRAY_LEVELS = 4

encode = msgspec.json.Encoder(decimal_format="number").encode


class Field:
    def __init__(self, level: int) -> None:
        self.level = level
        self.kinds = NO_KIND
        self.starts_as_text = False
        self.has_arrays = False
        self.text_count = 0
        self.members: dict[str, Field] = {}
        self.keys: dict[str, Field | None] = {}
        """The members by the keys that the export uses, which may hold dots."""

    @property
    def is_settled_text(self) -> bool:
        return Kind.TEXT in self.kinds and self.text_count >= _TEXTS_THAT_SETTLE


class Survey:
    """Takes a whole batch of one field's values at a time."""

    def __init__(self) -> None:
        self.root = Field(0)
        self.version = 0
        """Grows whenever something is learned."""
        self._field_count = 0

    def field(self, parent: Field, key: str) -> Field | None:
        """The engine reads dots in a key as levels. None for a field that is left to the engine."""
        if key not in parent.keys and self._field_count < _MAX_FIELDS:
            self._field_count += 1
            self.version += 1
            parent.keys[key] = self._new_field(parent, key.rstrip(".").split("."))
        return parent.keys.get(key)

    def _new_field(self, parent: Field, names: list[str]) -> Field | None:
        is_reserved = parent is self.root and names[0] in ("_id", "_source", "_index")
        if is_reserved or not all(map(str.strip, names)) or parent.level + len(names) > _MAX_LEVELS:
            return None
        for name in names:
            parent.kinds |= Kind.OBJECT
            parent = parent.members.setdefault(name, Field(parent.level + 1))
        return parent

    def add(self, field: Field, values: Sequence[Any]) -> None:
        before = field.kinds, field.has_arrays, field.is_settled_text
        if field.kinds in Kind.BLANK:
            field.starts_as_text = isinstance(next((value for value in values if value not in (None, "")), None), str)
        types = set(map(type, values))
        for each in types - {type(None)}:
            same: Sequence[Any] = values if len(types) == 1 else [value for value in values if type(value) is each]
            if each is dict:
                self._add_objects(field, same)
            elif issubclass(each, msgspec.Struct):
                self._add_structs(same)
            elif field is not self.root:  # the load rejects a record that is not an object
                self._add_values(field, same)
        self.version += before != (field.kinds, field.has_arrays, field.is_settled_text)

    def _add_values(self, field: Field, values: Sequence[Any]) -> None:
        """They are all of one type."""
        if isinstance(values[0], list):
            field.has_arrays = True
            self.add(field, list(chain.from_iterable(values)))
        elif isinstance(values[0], str):
            field.kinds |= text_kinds(values, field.kinds)
            field.text_count += len(values)
        elif isinstance(values[0], bool):
            field.kinds |= Kind.BOOLEAN
        elif isinstance(values[0], int):
            field.kinds |= Kind.WHOLE | whole_size_kinds(values)
        else:
            numbers = encode(values)[1:-1]
            field.kinds |= Kind.DECIMAL | size_kinds(numbers, field.kinds)
            # 1.5e1 is sent as 15, which the engine takes for a whole number.
            if numbers.count(b".") < len(values) and any(map(bytes.isdigit, numbers.replace(b"-", b"").split(b","))):
                field.kinds |= Kind.WHOLE

    def _add_objects(self, field: Field, objects: Sequence[dict[str, Any]]) -> None:
        field.kinds |= Kind.OBJECT
        for key, values in _by_key(objects).items():
            if member := self.field(field, key):
                self.add(member, values)

    def _add_structs(self, structs: Sequence[Any]) -> None:
        for attribute, member in structs[0].unsettled:
            self.add(member, list(map(attrgetter(attribute), structs)))


def _by_key(objects: Sequence[dict[str, Any]]) -> dict[str, list[object]]:
    if len(set(map(len, objects))) == 1:
        with suppress(KeyError):
            return {key: list(map(itemgetter(key), objects)) for key in objects[0]}
    columns = defaultdict(list)
    for each in objects:
        for key, value in each.items():
            columns[key].append(value)
    return columns


class SurveyDecoder:
    """Lets msgspec check records against what the survey knows, which is several times quicker than surveying them.

    A record that fits comes as a Struct, of which only the fields in `unsettled` can still teach anything.
    Any other comes as usual.
    """

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._version = -1
        self.update()

    def update(self) -> None:
        if self._version != self._survey.version:
            self._version = self._survey.version
            expected, _ = _object_type(self._survey.root)
            self._one = msgspec.json.Decoder(expected, float_hook=Decimal).decode
            self._many = msgspec.json.Decoder(list[expected], float_hook=Decimal).decode  # type: ignore[valid-type]

    def one(self, text: bytes) -> Any:
        try:
            return self._one(text)
        except msgspec.ValidationError:
            return decode(text)

    def many(self, text: bytes) -> Any:
        try:
            return self._many(text)
        except msgspec.ValidationError:
            return decode(text)


def _object_type(field: Field) -> tuple[Any, bool]:
    """A type that takes the objects seen so far, and whether its values still need looking at."""
    if len(field.keys) > _MAX_STRUCT_FIELDS or field.level > _MAX_STRUCT_LEVELS:
        return dict, True
    attributes, keys, unsettled = [], {}, []
    for number, (key, member) in enumerate(field.keys.items()):
        # msgspec cannot name a field with a key that JSON has to escape.
        if encode(key)[1:-1] == key.encode():
            expected, is_open = _value_type(member) if member else (msgspec.Raw, False)
            attributes.append((f"field{number}", expected, None))
            keys[f"field{number}"] = key
            if is_open:
                unsettled.append((f"field{number}", member))
    options: dict[str, Any] = {"rename": keys, "namespace": {"unsettled": unsettled}, "gc": False}
    return msgspec.defstruct("Known", attributes, forbid_unknown_fields=True, **options), bool(unsettled)


def _value_type(field: Field) -> tuple[Any, bool]:
    kinds = field.kinds
    # Only the digits show whether a float would round a number, and only the text whether it is a date.
    is_open = Kind.DECIMAL in kinds and Kind.BEYOND_FLOAT not in kinds
    is_open |= bool(kinds & STRINGS) and not field.is_settled_text
    choices: list[Any] = [_whole_type(kinds), None]
    choices += [each for kind, each in ((Kind.BOOLEAN, bool), (Kind.DECIMAL, float), (STRINGS, str)) if kinds & kind]
    if Kind.OBJECT in kinds:
        object_type, has_open_members = _object_type(field)
        choices.append(object_type)
        is_open |= has_open_members
    single = expected = reduce(or_, choices)
    for _ in range(_MAX_ARRAY_LEVELS if field.has_arrays else 0):
        expected = single | list[expected]  # type: ignore[valid-type]
    return expected, is_open


def _whole_type(kinds: Kind) -> Any:
    if Kind.WHOLE not in kinds:
        # No number fits. Without this, `float` would take a whole number unnoticed.
        return Annotated[int, msgspec.Meta(ge=1, le=0)]
    if Kind.BEYOND_LONG in kinds:
        return int
    if Kind.BEYOND_FLOAT in kinds:
        return Annotated[int, msgspec.Meta(ge=LONGS[0], le=LONGS[-1])]
    return Annotated[int, msgspec.Meta(ge=-LAST_EXACT_FLOAT, le=LAST_EXACT_FLOAT)]
