"""Finds where JSON values end and how deep they go, without building them."""

import re

from updater.exports.limits import MAX_DEPTH, MAX_VALUES

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%b)*+([\[\]{}])' % _STRING, re.DOTALL)
_NEXT_BRACKET_OR_COMMA = re.compile(rb'(?:[^"\[\]{},]++|%b)*+([\[\]{},])' % _STRING, re.DOTALL)
# A comma or an opening bracket comes before every value but the outermost.
_TOO_MANY_VALUES = re.compile(rb'(?:(?:[^"\[{,]++|%b)*+[\[{,]){%d}+' % (_STRING, MAX_VALUES), re.DOTALL)
_SCALAR = re.compile(rb'%b|[^\s"\[\]{},:]++' % _STRING, re.DOTALL)
_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")
_MAX_GUESSES = 10_000


class TooDeep(Exception):
    """A value nests more than MAX_DEPTH levels."""


class TooManyValues(Exception):
    """A value holds more than MAX_VALUES values."""


def check_value_count(element: bytes) -> None:
    """Raises TooManyValues."""
    if len(element) > MAX_VALUES and _TOO_MANY_VALUES.match(element):
        raise TooManyValues


def check_limits(value: bytes) -> None:
    """Raises TooDeep or TooManyValues."""
    element_end(value, 0)
    check_value_count(value)


def scalar_end(data: bytes) -> int | None:
    """Where the string, number or word at the start ends; None if there is none, or it may go on after `data`."""
    match = _SCALAR.match(data)
    return match.end() if match and match.end() < len(data) else None


def element_end(data: bytes, start: int) -> int | None:
    """Where the comma or bracket after the array element at `start` is; None if `data` ends first.

    Raises TooDeep, or TooManyValues rather than walk through millions of brackets.
    """
    depth = opened = 0
    position = start
    while match := (_NEXT_BRACKET if depth else _NEXT_BRACKET_OR_COMMA).match(data, position):
        position = match.end()
        if match[1] in b"[{":
            depth += 1
            if depth > MAX_DEPTH:
                raise TooDeep
            opened += 1
            if opened > MAX_VALUES:
                raise TooManyValues
        elif depth:
            depth -= 1
        else:
            return position - 1
    return None


def only_brackets(data: bytes) -> bytes:
    return data.translate(None, _ALL_BUT_BRACKETS)


def likely_last_separator(data: bytes, brackets: bytes | None = None) -> int | None:
    """Where the last comma between two top-level objects seems to be. Braces inside strings can mislead it.

    Giving `only_brackets(data)` saves two passes over the data.
    """
    end = len(data)
    depth = (brackets or data).count(b"{") - (brackets or data).count(b"}")
    for _ in range(_MAX_GUESSES):
        comma = data.rfind(b"},", 0, end) + 1
        if not comma:
            break
        depth -= data.count(b"{", comma, end) - data.count(b"}", comma, end)
        if depth == 0:
            return comma
        end = comma
    return None


def looks_shallow(data: bytes) -> bool:
    """Whether the brackets stay within MAX_DEPTH.

    Brackets inside strings count too, so after False the caller must scan the data to know.
    """
    brackets = data.translate(_BRACES_AS_BRACKETS, _ALL_BUT_BRACKETS)
    if b"[" * (MAX_DEPTH + 1) in brackets:
        return False
    # Each pass removes the innermost level.
    for peeled in range(MAX_DEPTH):
        if peeled + brackets.count(b"[") <= MAX_DEPTH:
            return True
        brackets = brackets.replace(b"[]", b"")
    return not brackets
