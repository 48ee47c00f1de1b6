"""Shows values to people: short, and with the part that differs in view."""

import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import zip_longest
from typing import Any

from updater.values.parsing import parse_number

MAX_SHOWN = 256
# How much of what two texts share is shown before their first difference.
_LEAD_IN = 64
_CHUNK = 4096
_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def shown(value: Any) -> str:
    """The value as text, cut to MAX_SHOWN characters. Stored digests are made of it, so it must never change."""
    text = value if type(value) is str else _text(value)
    return text if len(text) <= MAX_SHOWN else cut(text)


def shown_pair(database: Any, mirror: Any) -> tuple[str | None, str | None]:
    """Two differing values, so that the difference can be seen. None stands for NULL, or an absent field."""
    if database is None or mirror is None:
        return (None if database is None else shown(database)), (None if mirror is None else shown(mirror))
    ours, theirs = _text(database), _text(mirror)
    if len(ours) <= MAX_SHOWN and len(theirs) <= MAX_SHOWN:
        return ours, theirs
    path, database, mirror = _innermost_difference(database, mirror)
    if not path:
        return _around_difference(ours, theirs, MAX_SHOWN)
    label = cut(path, _LEAD_IN) + ": "
    ours, theirs = ("null" if value is None else _text(value) for value in (database, mirror))
    ours, theirs = _around_difference(ours, theirs, MAX_SHOWN - len(label))
    return label + ours, label + theirs


def common_prefix_length(one: str, other: str) -> int:
    """Compares a chunk at a time, which is quick and copies little however long the texts are."""
    at, end, step = 0, min(len(one), len(other)), _CHUNK
    while step:
        while at + step <= end and one[at : at + step] == other[at : at + step]:
            at += step
        step //= 8
    return at


def cut(text: str, limit: int = MAX_SHOWN) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def without_exponent(number: Decimal) -> str:
    text = str(number)  # Several times quicker than `format`, and nearly always the same.
    return format(number, "f") if "E" in text else text


def _around_difference(ours: str, theirs: str, width: int) -> tuple[str, str]:
    at = common_prefix_length(ours, theirs)
    if at < width - _LEAD_IN or max(len(ours), len(theirs)) <= width:
        return cut(ours, width), cut(theirs, width)
    start = at - _LEAD_IN
    return cut("…" + ours[start : start + width], width), cut("…" + theirs[start : start + width], width)


def _innermost_difference(database: Any, mirror: Any) -> tuple[str, Any, Any]:
    """Follows the first difference down through objects and lists. Returns its path, and both values there."""
    path = ""
    while True:
        steps: Iterable[tuple[str, Any, Any]] = ()
        if type(database) is dict and type(mirror) is dict:
            steps = ((f".{key}", database.get(key), mirror.get(key)) for key in database | mirror)
        elif type(database) is list and type(mirror) is list:
            steps = ((f"[{at}]", ours, theirs) for at, (ours, theirs) in enumerate(zip_longest(database, mirror)))
        step = next((step for step in steps if step[1] != step[2]), None)
        if step is None:
            return path.removeprefix("."), database, mirror
        path, database, mirror = path + step[0], step[1], step[2]


def _text(value: Any) -> str:
    """Text stays whole. Anything else is written as JSON, until that is too long to show."""
    kind = type(value)
    if kind is str or (kind is int and -(10**18) < value < 10**18):
        return str(value)
    if value is None:
        return ""
    if kind is bool:
        return "true" if value else "false"
    if kind is Decimal and abs(value.adjusted()) < 40:
        return without_exponent(value)
    text = ""
    for piece in _json_pieces(value):
        text += piece
        if len(text) > MAX_SHOWN:
            break
    return text


def _json_pieces(value: Any) -> Iterator[str]:
    """Yields compact JSON bit by bit, so that a huge value costs no more than what is shown of it."""
    if isinstance(value, dict):
        yield "{"
        for position, (key, item) in enumerate(value.items()):
            yield "," * bool(position) + _as_json(key) + ":"
            yield from _json_pieces(item)
        yield "}"
    elif isinstance(value, list):
        yield "["
        for position, item in enumerate(value):
            yield "," * bool(position)
            yield from _json_pieces(item)
        yield "]"
    elif type(value) in (int, float, Decimal):
        number = parse_number(value)
        yield format(number, "f" if abs(number.adjusted()) < 40 else "g")
    else:
        yield _as_json(value[: MAX_SHOWN + 1] if type(value) is str else value)
