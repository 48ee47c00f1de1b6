"""Tells what kinds of values a field holds, as far as that matters to its type in the index.

Every function takes many values at once and leaves the loop to C, since each value of an export passes through here.
"""

import math
import re
from array import array
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from enum import Flag, auto
from functools import lru_cache

import msgspec

from updater.exports.json_records import DIGITS_AS_ZEROS, decode
from updater.values.parsing import encode_json


class Kind(Flag):
    OBJECT = auto()
    BOOLEAN = auto()
    WHOLE = auto()
    DECIMAL = auto()
    TEXT = auto()
    BLANK = auto()
    QUOTED_BOOLEAN = auto()
    QUOTED_WHOLE = auto()
    QUOTED_DECIMAL = auto()
    ISO_DATE = auto()
    SLASH_DATE = auto()
    # Text that the engine might take for a date, such as 2024-13.
    LIKE_A_DATE = auto()
    BEYOND_FLOAT = auto()
    BEYOND_LONG = auto()
    BEYOND_DOUBLE = auto()


NO_KIND = Kind(0)
QUOTED_NUMBERS = Kind.QUOTED_WHOLE | Kind.QUOTED_DECIMAL
SURELY_TEXT = Kind.TEXT | Kind.BLANK | Kind.QUOTED_BOOLEAN | QUOTED_NUMBERS
_LONGS = range(-(2**63), 2**63)
_MAX_EXACT_FLOAT = 2**24


# A float keeps any number of six digits.
_SEVEN_DIGITS = b"0" * 7
_ISO_SHAPE = re.compile(r"0000-00-00(?:T00(?::00(?::00(?:[.,]0{1,9})?)?)?(?:Z|[-+]00(?::?00(?::00)?)?)?)?")
_SLASH_SHAPE = re.compile(r"0000/00/00(?: 00:00:00)?")
# The engine also reads a month alone, and a zone by its name.
_MONTH_OR_NAMED_ZONE = re.compile(r"(\d{4}-\d\d)|(.+T[\d:.]+)(?:UTC|GMT|[A-Z][a-z]+/[A-Z][\w/]+)", re.ASCII)
_DATE_STARTS = (b"\n0000-0", b"\n0000/0", b"\n0000T", b"\n-0000-", b"\n+0000")


def _shapes(texts: Sequence[str]) -> bytes:
    """One text a line, with each digit as 0. Many values share a shape, so only a few need checking."""
    return "\n".join(texts).encode().translate(DIGITS_AS_ZEROS)


def all_dates(texts: Sequence[str], shape: re.Pattern[str]) -> bool:
    """Whether each text is empty, or is a day of the calendar and has that shape."""
    if not all(shape.fullmatch(each.decode()) for each in set(_shapes(texts).split(b"\n")) if each):
        return False
    try:
        return all(map(datetime.fromisoformat, filter(None, texts)))
    except ValueError:
        return False


def plain_numbers(texts: Sequence[str], decimal_mark: str) -> list[object] | None:
    """Their values, if each text is empty or spelled as JSON spells a number. Empty texts stay as they are."""
    joined = "\n".join(texts).encode()
    if joined.translate(None, b"0123456789\n-eE+" + decimal_mark.encode()) or joined.count(b"\n") != len(texts) - 1:
        return None
    if "" in texts:
        joined = "\n".join([text or '""' for text in texts]).encode()
    try:
        numbers: list[object] = decode(b"[%b]" % joined.replace(b",", b".").replace(b"\n", b","))
    except (msgspec.DecodeError, ArithmeticError):
        return None
    return numbers


def number_kinds(values: Sequence[object], known: Kind) -> Kind:
    """Adds the kinds of the numbers among these values to those that are known."""
    types = set(map(type, values))
    numbers = values if types <= {int, Decimal} else [value for value in values if isinstance(value, int | Decimal)]
    sizes = size_kinds(encode_json(numbers)[1:-1], known)
    return known | Kind.WHOLE | (Kind.DECIMAL if Decimal in types else NO_KIND) | sizes


def whole_size_kinds(numbers: Sequence[int]) -> Kind:
    """Which of the engine's types are too small for these whole numbers."""
    least, greatest = min(numbers), max(numbers)
    if least not in _LONGS or greatest not in _LONGS:
        return Kind.BEYOND_LONG | Kind.BEYOND_FLOAT
    return Kind.BEYOND_FLOAT if max(greatest, -least) > _MAX_EXACT_FLOAT else NO_KIND


def size_kinds(numbers: bytes, known: Kind) -> Kind:
    """Which of the engine's types are too small for these JSON numbers, given with commas between them."""
    shapes = numbers.translate(DIGITS_AS_ZEROS, b".")
    has_exponent = b"e" in shapes or b"E" in shapes
    if not has_exponent and _SEVEN_DIGITS not in shapes:
        return NO_KIND
    if not has_exponent and b"." not in numbers:
        return whole_size_kinds(decode(b"[%b]" % numbers))
    spellings = numbers.split(b",")
    wholes = [int(each) for each in spellings if each.lstrip(b"-").isdigit()]
    kinds = whole_size_kinds(wholes) if wholes else NO_KIND
    if any(map(math.isinf, map(float, spellings))):
        return kinds | Kind.BEYOND_DOUBLE | Kind.BEYOND_FLOAT
    if Kind.BEYOND_FLOAT in known | kinds:
        return kinds
    suspects = spellings if has_exponent else [each for each in spellings if len(each) > len(_SEVEN_DIGITS)]
    return kinds if all(map(_fits_a_float, suspects)) else kinds | Kind.BEYOND_FLOAT


@lru_cache(maxsize=4096)
def _fits_a_float(spelling: bytes) -> bool:
    """Whether the nearest 32-bit float gives the number back, to as many digits as it was written with."""
    digits = len(spelling.lower().partition(b"e")[0].replace(b".", b"").strip(b"-0"))
    [nearest] = array("f", [float(spelling)])
    return Decimal(f"{nearest:.{digits}g}") == Decimal(spelling.decode())


def text_kinds(texts: Sequence[str], known: Kind) -> Kind:
    if Kind.TEXT in known:
        # The field is text whatever comes. What remains to learn is whether the engine could guess otherwise.
        return NO_KIND if Kind.LIKE_A_DATE in known else _like_a_date(texts)
    kinds = Kind.BLANK if "" in texts else NO_KIND
    if not (texts := list(filter(None, texts))):
        return kinds
    if all_dates(texts, _ISO_SHAPE):
        return kinds | Kind.ISO_DATE
    if plain_numbers(texts, ".") is not None:
        numbers = ",".join(texts).encode()
        is_whole = not numbers.translate(None, b"0123456789,-")
        return kinds | (Kind.QUOTED_WHOLE if is_whole else Kind.QUOTED_DECIMAL) | size_kinds(numbers, known)
    if all(map(_SLASH_SHAPE.fullmatch, set(_shapes(texts).decode().split("\n")))) and all_dates(
        [text.replace("/", "-").replace(" ", "T") for text in texts], _ISO_SHAPE
    ):
        return kinds | Kind.SLASH_DATE
    if len(distinct := list(dict.fromkeys(texts))) == 1:
        return kinds | _rare_kind(distinct[0])
    # The texts are of several kinds, and halving soon finds plain text if there is any.
    kinds |= text_kinds(distinct[: len(distinct) // 2], known)
    return kinds | text_kinds(distinct[len(distinct) // 2 :], known | kinds)


def _rare_kind(text: str) -> Kind:
    if text in ("true", "false"):
        return Kind.QUOTED_BOOLEAN
    if (match := _MONTH_OR_NAMED_ZONE.fullmatch(text)) and all_dates([match[2] or f"{match[1]}-01"], _ISO_SHAPE):
        return Kind.ISO_DATE
    return Kind.TEXT | _like_a_date([text])


def _like_a_date(texts: Sequence[str]) -> Kind:
    shapes = b"\n" + _shapes(texts)
    could_be = b"0000" in shapes and any(start in shapes for start in _DATE_STARTS)
    return Kind.LIKE_A_DATE if could_be else NO_KIND
