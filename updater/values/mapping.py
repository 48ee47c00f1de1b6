"""What the engine indexes for a value. Searches see that, and not the document's `_source`."""

import ipaddress
import math
import struct
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

from updater.errors import UsageError
from updater.values.date_formats import DEFAULT_FORMAT, DateFormat
from updater.values.parsing import EPOCH, UNREADABLE, Reading, parse_number, parse_point
from updater.values.showing import shown

Check = Callable[[Any], bool]

_INTEGERS = {
    "byte": range(-(2**7), 2**7),
    "short": range(-(2**15), 2**15),
    "integer": range(-(2**31), 2**31),
    "long": range(-(2**63), 2**63),
    "unsigned_long": range(2**64),
}
# Each with its code in `struct`.
_FLOATS = {"half_float": "<e", "float": "<f", "double": "<d"}
_MICROSECONDS_PER_YEAR = 31_556_952_000_000
_MAX_NANOS_DATE = 2**63 // 1000


class FieldMapping:
    """One field's mapping. A field that is not mapped, or cannot be searched, has no `type`."""

    def __init__(self, mapping: dict[str, Any] | None) -> None:
        mapping = mapping or {}
        is_stored_only = mapping.get("enabled") is False or mapping.get("index") is mapping.get("doc_values") is False
        self.parameters = {} if is_stored_only else mapping
        self.type: str = self.parameters.get("type", "object" if "properties" in self.parameters else "")
        # Without this, the engine refuses a document with a malformed value, so every stored value was indexed.
        self.may_drop = self.parameters.get("ignore_malformed") in (True, "true")
        self._coerces = self.parameters.get("coerce") not in (False, "false")
        self._factor = parse_number(self.parameters.get("scaling_factor", 1))
        self.is_integer = self.type in _INTEGERS
        self.is_number = self.is_integer or self.type in _FLOATS or self.type == "scaled_float"
        self.is_date = self.type in ("date", "date_nanos")
        self.is_point = self.type in ("geo_point", "point", "xy_point")
        self.is_vector = self.type in ("dense_vector", "knn_vector")

    @cached_property
    def members(self) -> dict[str, "FieldMapping"]:
        return {name: FieldMapping(inner) for name, inner in self.parameters.get("properties", {}).items()}

    @cached_property
    def date_format(self) -> DateFormat:
        text = self.parameters.get("format", DEFAULT_FORMAT)
        try:
            return DateFormat(text, self.parameters.get("locale", ""))
        except ValueError as error:
            raise UsageError(f"its date format {text!r} cannot be read, since {error}") from None

    def describe(self) -> str:
        """The type, with the parameter that decides what is indexed."""
        if self.is_date:
            return f"{self.type} with the format {self.parameters.get('format', DEFAULT_FORMAT)}"
        for name in ("ignore_above", "scaling_factor"):
            if name in self.parameters:
                return f"{self.type} with {name} {parse_number(self.parameters[name]).normalize():f}"
        return self.type or "unknown"

    def show_indexed(self, value: Any) -> str:
        """What searches see of a value, for people."""
        if type(value) is list:
            return ", ".join(map(self.show_indexed, value[:3])) + ", …" * (len(value) > 3)
        if self.type == "constant_keyword":
            return shown(self.parameters.get("value"))
        if not self.is_date:
            held = self.indexed(value) if self.indexed else value
            return "nothing" if held is None else shown(held)
        if not (reading := self.read_date(value)):
            return "nothing"
        try:
            moment = EPOCH + timedelta(microseconds=reading[0])
        except OverflowError:
            return f"the year {1970 + reading[0] // _MICROSECONDS_PER_YEAR}"
        return moment.isoformat(timespec="milliseconds").removesuffix("+00:00").removesuffix(".000") + "Z"

    def read_date(self, value: Any) -> Reading | None:
        reading = self.date_format.read(value)
        return None if reading and self.type == "date_nanos" and not 0 <= reading[0] <= _MAX_NANOS_DATE else reading

    def rounded(self, number: Decimal) -> float:
        """At the precision of a field of floats."""
        if self.type == "scaled_float":
            factor = float(self._factor)
            return max(min(math.floor(float(number) * factor + 0.5), 2**63), -(2**63)) / factor
        # The engine reads a half_float as a float first.
        return as_float(as_float(float(number)) if self.type == "half_float" else float(number), _FLOATS[self.type])

    @cached_property
    def indexed(self) -> Callable[[Any], Any] | None:
        """Maps a value to what is indexed: the same object if nothing is lost. None if this field loses nothing."""
        convert: Callable[[Any], Any] | None = None
        if self.is_integer:
            convert = self._as_integer
        elif self.type == "scaled_float":
            convert = self._as_scaled
        elif self.type in ("keyword", "wildcard") and "ignore_above" in self.parameters:
            convert = self._as_keyword
        elif self.may_drop and self.is_date:
            convert = self._as_date
        elif self.may_drop:
            others = {"boolean": _as_boolean, "ip": _as_ip, "geo_point": _as_geo_point}
            convert = self._as_float if self.is_number else others.get(self.type)
        return convert and _or_nothing(convert)

    @cached_property
    def keeps(self) -> Check | None:
        """Tests that nothing of a value is lost, also inside lists and objects. None if this field loses nothing."""
        indexed = self.indexed
        checks = [(name, member.keeps) for name, member in self.members.items() if member.keeps]
        if not (indexed or checks):
            return None

        def keeps(value: Any) -> bool:
            kind = type(value)
            if kind is list:
                return all(map(keeps, value))
            if kind is dict and checks:
                return all(check(value.get(name)) for name, check in checks)
            return value is None or indexed is None or indexed(value) is value

        return keeps

    def _number(self, value: Any) -> Decimal:
        if type(value) is str and not self._coerces:
            raise ValueError("text is not coerced")
        number = parse_number(value)
        if not number.is_finite() or number.adjusted() > 310:
            raise ValueError("not finite")
        return number

    def _as_integer(self, value: Any) -> Any:
        if type(value) is int:
            return value if value in _INTEGERS[self.type] else None
        number = self._number(value)
        whole = int(number)
        if whole not in _INTEGERS[self.type] or (type(value) is str and value != value.strip()):
            return None
        if whole == number:
            return value
        return whole if self._coerces else None

    def _as_float(self, value: Any) -> Any:
        """A float's rounding is no drift, so only a value that is dropped counts."""
        return value if math.isfinite(self.rounded(self._number(value))) else None

    def _as_scaled(self, value: Any) -> Any:
        if type(value) is Decimal or type(value) is int:
            scaled = value * self._factor
            # A double holds every whole number of 15 digits.
            if scaled.adjusted() < 15 and scaled == scaled.to_integral_value() and scaled.is_finite():
                return value
        number = self._number(value)
        held = self.rounded(number)
        return value if math.isclose(held, number, rel_tol=1e-15) else Decimal(repr(held))

    def _as_keyword(self, value: Any) -> Any:
        text, limit = str(value), int(self.parameters["ignore_above"])
        # Java counts a character outside the basic plane twice.
        fits = len(text) * 2 <= limit or (len(text) <= limit and len(text.encode("utf-16-le")) <= limit * 2)
        return value if fits else None

    def _as_date(self, value: Any) -> Any:
        try:
            return value if self.read_date(value) else None
        except UsageError:
            return value  # With a format that cannot be read, only the document's `_ignored` tells.


def as_float(number: float, code: str = "<f") -> float:
    return float(struct.unpack(code, struct.pack(code, number))[0])


def _or_nothing(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def indexed(value: Any) -> Any:
        try:
            return convert(value)
        except UNREADABLE:
            return value if value == "" else None

    return indexed


def _as_boolean(value: Any) -> Any:
    return value if type(value) is bool or value in ("true", "false") else None


def _as_ip(value: Any) -> Any:
    ipaddress.ip_address(str(value))
    return value


def _as_geo_point(value: Any) -> Any:
    if type(value) in (int, float, Decimal):  # One coordinate of a list.
        return value
    longitude, latitude = parse_point(value)
    is_valid = abs(longitude) <= 180 and abs(latitude) <= 90 and not str(value).startswith("(")
    return value if is_valid else None
