"""Lists the patterns that one pair of differing values fits. Only many pairs together make a pattern a cause.

A clue is a cause's kind, then any particulars after a colon: `escaped`, `truncated:24`, `offset:-3600s`.
"""

import html
import math
import re
import unicodedata
from decimal import Context, Decimal
from functools import lru_cache
from itertools import islice, starmap
from typing import Any, NamedTuple
from urllib.parse import unquote, unquote_plus

from xxhash import xxh3_64, xxh3_64_hexdigest

from updater.clock import DAY, HOUR, MINUTE
from updater.values.equality import UNMAPPED, Rule, unmatched_items
from updater.values.mapping import FieldMapping
from updater.values.parsing import MICROSECONDS, UNREADABLE, parse_money, parse_time, to_microseconds
from updater.values.paths import value_at
from updater.values.showing import common_prefix_length, cut, shown, shown_pair, without_exponent
from updater.values.types import INSTANTS, NUMBERS, ColumnType

# These three name no cause. They show how often chance alone would give the clues that do.
FILLED = "filled"  # The reverse of `empty`.
TYPO = "typo"  # One character is added, dropped, changed or swapped.
COMMON_TYPO = "common-typo"  # A typo that hit a space between words, or dropped the last character.

# A single record proves these two, so they need no statistics.
MAPPING = "mapping"
REORDERED = "reordered"
# Stands between the mirror's value and what the engine made of it.
INDEXED_AS = " (indexed as "

TEXT_FAULTS = ("escaped", "garbled", "case", "spacing")
TIME_UNITS = (1, MINUTE, HOUR, DAY)

# Looking for a fault in a text takes many times its size. So only the part of a long text that differs is examined,
# and if that is long too, only a cut is looked for.
_LONG_TEXT = 20_000
_MAX_EXAMINED = 500_000
_STEP = 1024
_MAX_PLACES = 20
_CODE_PAGES = ("cp1252", "latin-1", "cp1250", "iso8859-2", "cp1251", "cp437", "mac-roman")
_NOT_ASCII = re.compile(r"[^\x00-\x3e\x40-\x7f]+")  # With `?`, which stands in for such characters.
_UNDEFINED = re.compile("[\x80-\x9f\ufffd]")
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0e\ufe0f\ufeff]")
_WITHOUT_DOUBLE_NOISE = Context(prec=14)


class Symptom(NamedTuple):
    """Where two values differ, and how."""

    # The names that lead there through objects, each after a dot. It is empty for the values as a whole.
    path: str
    clues: tuple[str, ...]
    # The values at that place, as they are shown. None stands for null.
    database: str | None
    mirror: str | None


class _Place(NamedTuple):
    path: str
    rule: Rule
    database: Any
    mirror: Any


def examine(rule: Rule, database: Any, mirror: Any) -> Symptom:
    """Takes two whole values that the rule finds unequal. It never raises."""
    kind = type(database)
    if rule.narrow is None and kind is not dict and kind is not list:
        is_common = kind is type(mirror) and (kind is bool or kind is int)
        return (_remembered_symptom if is_common else _symptom)("", rule, database, mirror)
    try:
        first, *others = starmap(_symptom, _innermost(_Place("", rule, database, mirror)))
        shared = tuple(clue for clue in first.clues if all(clue in other.clues for other in others))
        return first if first.clues[0].startswith(MAPPING) else first._replace(clues=shared)
    except UNREADABLE:
        return Symptom("", (), shown(database), shown(mirror))


def dropped_by_engine(rule: Rule, path: str, database: Any, mirror: Any) -> Symptom | None:
    """The symptom of a path in the document's `_ignored`. None for a sub-field, or if the database has no value."""
    field: FieldMapping | None = rule.pairing.field
    for name in path.split(".")[1:]:
        field = field and field.members.get(name)
        database, mirror = value_at(database, name), value_at(mirror, name)
    if field is None or _is_empty(database):
        return None
    return Symptom(path, (f"{MAPPING}:{field.describe()}",), shown(database), _with_indexed(mirror, "nothing"))


def _innermost(place: _Place) -> list[_Place]:
    """The deepest path that holds all that differs, once for each item of a list that differs there.

    No difference may lie outside it, or accepting its cause would hide that one too.
    """
    path, rule, database, mirror = place
    if type(database) is dict and type(mirror) is list and len(mirror) == 1:
        mirror = mirror[0]
    if type(database) is dict and type(mirror) is dict and rule.member:
        members = (
            _Place(f"{path}.{name}", rule.member(name), database.get(name), mirror.get(name))
            for name in database | mirror
        )
        inner = [each for each in members if not each.rule.equal(each.database, each.mirror)]
    elif type(database) is list and type(mirror) is list:
        inner = _differing_items(place)
    elif rule.member and rule.narrow and database is not None and type(database) not in (list, dict):
        return [place._replace(rule=rule.narrow(database))]
    else:
        return [place]
    found = [deepest for each in inner[:_MAX_PLACES] for deepest in _innermost(each)]
    if not found:
        return [place]
    if len(inner) > _MAX_PLACES:
        return found if _is_misindexed(rule, database, mirror) else [place]
    is_one_path = found[0].path != path and all(each.path == found[0].path for each in found)
    return found if is_one_path or all(_is_misindexed(*each[1:]) for each in found) else [place]


def _differing_items(place: _Place) -> list[_Place]:
    path, rule, database, mirror = place
    if len(database) != len(mirror) or not rule.narrow or rule.unordered.equal(database, mirror):
        return []
    item = rule if rule.member else rule.narrow(database)
    if not rule.pairing.options.order:
        database, mirror = unmatched_items(database, mirror, item.equal)
    pairs = (pair for pair in zip(database, mirror, strict=False) if not item.equal(*pair))
    return [_Place(path, item, *pair) for pair in islice(pairs, _MAX_PLACES + 1)]


def _is_misindexed(rule: Rule, database: Any, mirror: Any) -> bool:
    """Whether `_source` is right, so that the fault is in how the field's mapping read it."""
    field = rule.pairing.field
    # An integer is indexed as it is, unless the field is lenient enough to drop it.
    if field.is_integer and type(mirror) is int and not field.may_drop:
        return False
    # So is a time in text, if the field reads ISO 8601.
    if field.is_date and rule.trusts is None and rule.pairing.is_time and type(mirror) is str and ":" in mirror:
        return False
    may_misread = field.indexed or field.is_date or field.type == "constant_keyword" or type(database) in (list, dict)
    return bool(field.type and may_misread) and rule.unmapped.equal(database, mirror)


def _symptom(path: str, rule: Rule, database: Any, mirror: Any) -> Symptom:
    pairing = rule.pairing
    if _is_misindexed(rule, database, mirror):
        indexed = "one text" if type(database) is list and type(mirror) is str else pairing.field.show_indexed(mirror)
        clue = f"{MAPPING}:{pairing.field.describe()}"
        return Symptom(path, (clue,), None if database is None else shown(database), _with_indexed(mirror, indexed))
    if type(database) in (list, dict) and rule.unordered.equal(database, mirror):
        found: tuple[str, ...] = (REORDERED, _pair_clue(database, mirror))
    else:
        found = clues(database, mirror, pairing.column, pairing.field)
    return Symptom(path, found, *shown_pair(database, mirror))


# Flags and counters have few different pairs of values.
_remembered_symptom = lru_cache(maxsize=4096, typed=True)(_symptom)


def _with_indexed(mirror: Any, indexed: str) -> str:
    return f"{cut(shown(mirror), 200)}{INDEXED_AS}{indexed})".lstrip()


def clues(database: Any, mirror: Any, column: ColumnType, field: FieldMapping = UNMAPPED) -> tuple[str, ...]:
    """The patterns that two whole values fit. It never raises."""
    if type(mirror) is list and len(mirror) == 1 and not isinstance(database, list):
        mirror = mirror[0]
    if _is_empty(database):
        return (_pair_clue(database, mirror), FILLED)
    if _is_empty(mirror):
        return ("empty",)
    pair, kind = _pair_clue(database, mirror), column.kind
    try:
        if kind in NUMBERS:
            return pair, *_number_clues(parse_money(database), parse_money(mirror), column)
        if kind in INSTANTS or kind == "time":
            return pair, *_time_clues(database, mirror, column, field)
        if type(database) is list and type(mirror) is list:
            return pair, *_list_clues(database, mirror)
        if type(database) is str and type(mirror) is str:
            if kind == "padded":
                database, mirror = database.rstrip(" "), mirror.rstrip(" ")
            return pair, *_text_clues(database, mirror)
    except UNREADABLE:
        pass
    return (pair,)


def _pair_clue(database: Any, mirror: Any) -> str:
    """Stored cause ids are made of this digest of `ascii((database, mirror))`."""
    if not (type(database) is type(mirror) is str and len(database) + len(mirror) > _LONG_TEXT):
        return "same-change:" + xxh3_64_hexdigest(f"({database!a}, {mirror!a})".encode())
    # Piece by piece, as the escapes can make a text ten times as long.
    digest = xxh3_64()
    for opening, text in (("(", database), (", ", mirror)):
        # ascii() picks its quotes by the content. The added ending makes it pick the same ones for every piece.
        quote, ending, end = ('"', "'", -2) if "'" in text and '"' not in text else ("'", "'\"", -4)
        digest.update((opening + quote).encode())
        for start in range(0, len(text), _LONG_TEXT):
            digest.update(ascii(text[start : start + _LONG_TEXT] + ending)[1:end].encode())
        digest.update(quote.encode())
    digest.update(b")")
    return "same-change:" + digest.hexdigest()


def _is_empty(value: Any) -> bool:
    kind = type(value)
    if kind is str:
        return not value or value.isspace()
    return value is None or ((kind is list or kind is dict) and not value)


def _plain(number: Decimal) -> str:
    return without_exponent(number.normalize())


def _number_clues(database: Decimal, mirror: Decimal, column: ColumnType) -> list[str]:
    gap = mirror - database
    if not gap.is_finite() or abs(mirror.adjusted()) + abs(database.adjusted()) > 60:
        return []
    if gap != gap.to_integral_value():
        mirror = _WITHOUT_DOUBLE_NOISE.plus(mirror)
        sure_digits = 5 if column.kind == "float32" else 12
        gap = round(gap, sure_digits - max(database.adjusted(), mirror.adjusted())) or gap
    written = _plain(mirror)
    digits = written.rstrip("0")
    last_place = written.find(".") + 1 - len(written) if "." in written else len(written) - len(digits)
    last_place = last_place if mirror else gap.adjusted() + 1
    found = list(_gap_clues(str(gap), last_place, not mirror or digits[-1] == "5"))
    if database:
        # The mirror may have rounded the product, so the clue also has the ratio's margin of error.
        ours = float(database)
        ratio = float(written) / ours
        step = max(10.0 ** min(last_place, 0) / abs(ours), abs(ratio) * 1e-6)
        found.append(f"scaled:{ratio:.9g}:{step:.3g}")
    return found


@lru_cache(maxsize=4096)
def _gap_clues(gap_text: str, last_place: int, ends_in_five: bool) -> tuple[str, ...]:
    """The offset, and each rounding that would move a number that far and leave its last digit at `last_place`."""
    gap = Decimal(gap_text)
    found = [f"offset:{_plain(gap)}"]
    for place in range(gap.adjusted(), min(last_place, gap.adjusted() + 3) + 1):
        for unit, clue in _roundings(place, place < last_place or ends_in_five):
            if unit > abs(gap):
                found.append(clue)
    return tuple(found)


@lru_cache(maxsize=256)
def _roundings(place: int, with_five: bool) -> list[tuple[Decimal, str]]:
    units = (Decimal(size).scaleb(place) for size in ((1, 5) if with_five else (1,)))
    return [(unit, f"rounded:{_plain(unit)}") for unit in units]


def factors(clue: str) -> tuple[float, float]:
    """The least and greatest factor that give a `scaled` clue, when the product is rounded or cut."""
    _, ratio_text, step_text = clue.split(":")
    ratio, step = float(ratio_text), float(step_text)
    return (ratio - step * 0.505, ratio + step) if ratio >= 0 else (ratio - step, ratio + step * 0.505)


def _time_clues(database: Any, mirror: Any, column: ColumnType, field: FieldMapping) -> list[str]:
    ours = parse_time(database, "time")[0] if column.kind == "time" else to_microseconds(database)
    has_own_format = field.is_date and not field.date_format.is_iso
    theirs, precision = (has_own_format and field.read_date(mirror)) or parse_time(mirror, column.kind, ours)
    gap = (theirs - ours) / MICROSECONDS
    found = []
    if theirs % MICROSECONDS == 0:
        found = [f"rounded:{unit}s" for unit in TIME_UNITS if abs(gap) < unit and theirs % (unit * MICROSECONDS) == 0]
    # The mirror may have dropped the fraction of a second as well.
    seconds = round(gap / MINUTE) * MINUTE
    if abs(gap - seconds) >= 1:
        seconds = math.ceil(gap) if precision == MICROSECONDS else round(gap)
    if column.kind == "time":
        seconds = (seconds + DAY // 2) % DAY - DAY // 2
    return [*found, f"offset:{seconds}s"] if seconds else found


def _list_clues(database: list[Any], mirror: list[Any]) -> list[str]:
    if len(database) != len(mirror):
        return [f"truncated:{len(mirror)}i"] if database[: len(mirror)] == mirror else []
    by_item = [
        _text_clues(ours, theirs) if type(ours) is type(theirs) is str else []
        for ours, theirs in zip(database, mirror, strict=True)
        if ours != theirs
    ]
    return [clue for clue in (*TEXT_FAULTS, TYPO, COMMON_TYPO) if by_item and all(clue in found for found in by_item)]


def _text_clues(database: str, mirror: str) -> list[str]:
    found = _cuts(database, mirror)
    if len(database) + len(mirror) > _LONG_TEXT:
        database, mirror = _differing_parts(database, mirror)
        if len(database) + len(mirror) > _MAX_EXAMINED:
            return found
    is_garbled = not database.isascii() and _is_garbled(database, mirror)
    both = database + mirror
    if both.isascii() and both.isprintable():
        our_text, their_text = database, mirror
        is_respaced = database.replace(" ", "") == mirror.replace(" ", "")
        is_recased = database.lower() == mirror.lower()
    else:
        database, mirror = unicodedata.normalize("NFC", database), unicodedata.normalize("NFC", mirror)
        our_text, their_text = _INVISIBLE.sub("", database), _INVISIBLE.sub("", mirror)
        is_respaced = "".join(our_text.split()) == "".join(their_text.split())
        is_recased = database.casefold() == mirror.casefold() or database.upper() == mirror.upper()
    is_common = bool(found) or (is_respaced and our_text.split() != their_text.split())
    if _is_escaped(database, mirror):
        found.append("escaped")
    if is_garbled:
        found.append("garbled")
    if is_recased:
        found.append("case")
    if is_respaced:
        found.append("spacing")
    if _is_one_edit(database, mirror):
        found += [TYPO, COMMON_TYPO] if is_common else [TYPO]
    return found


def _differing_parts(database: str, mirror: str) -> tuple[str, str]:
    """Drops the start and the end that both share. A margin stays, so that no escape is cut in two."""
    start = max(common_prefix_length(database, mirror) - 32, 0)
    shared_end, room = 0, min(len(database), len(mirror)) - start - 64
    while shared_end + _STEP <= room:
        chunk = slice(-shared_end - _STEP, -shared_end or None)
        if database[chunk] != mirror[chunk]:
            break
        shared_end += _STEP
    end = -max(shared_end - 32, 0) or None
    return database[start:end], mirror[start:end]


def _is_escaped(database: str, mirror: str) -> bool:
    if "&" not in mirror and "%" not in mirror and "+" not in mirror:
        return False
    return any(
        database in (once := unescape(mirror), unescape(once)) for unescape in (html.unescape, unquote, unquote_plus)
    )


def _is_garbled(database: str, mirror: str) -> bool:
    if _NOT_ASCII.sub("?", database) != _NOT_ASCII.sub("?", mirror):
        return False
    lost = mirror.count("?") + mirror.count("\ufffd") - database.count("?")
    if lost > 0 and set(mirror) <= {*database, "?", "\ufffd"}:
        return True
    # Decoders disagree on what to do with the bytes that a code page leaves undefined.
    wanted = _UNDEFINED.sub("", mirror)
    for page in _CODE_PAGES:
        once = database.encode().decode(page, "replace")
        twice = once.encode().decode(page, "replace")
        as_western = database.encode(page, "replace").decode("latin-1")
        if mirror == as_western or wanted in (_UNDEFINED.sub("", once), _UNDEFINED.sub("", twice)):
            return True
    return False


def _cuts(database: str, mirror: str) -> list[str]:
    """The limits, in characters and in bytes, at which the database's text would be cut to the mirror's."""
    kept = mirror if database.startswith(mirror) else mirror.removesuffix("...").removesuffix("…").rstrip("\ufffd")
    if not kept or len(kept) >= len(database) or not database.startswith(kept):
        return []
    rest = database[len(kept) : len(kept) + 4]
    trimmed = min(len(rest) - len(rest.lstrip()), len(rest) - 1, 2)
    ellipsis = mirror[len(kept) :].strip("\ufffd")
    length, size = len(kept) + len(ellipsis), len(kept.encode()) + len(ellipsis.encode())
    # A limit in bytes may fall inside the next character.
    spare = trimmed + len(rest[trimmed].encode())
    return list(_cut_clues(range(length, length + trimmed + 1), range(size, size + spare)))


@lru_cache(maxsize=1024)
def _cut_clues(lengths: range, sizes: range) -> tuple[str, ...]:
    return *(f"truncated:{length}" for length in lengths), *(f"truncated:{size}b" for size in sizes)


def _is_one_edit(one: str, other: str) -> bool:
    short, long = (one, other) if len(one) <= len(other) else (other, one)
    if len(long) - len(short) > 1:
        return False
    # One edit leaves one half as it was.
    half = (len(short) - 1) // 2
    if half > 0 and short[:half] != long[:half] and short[-half:] != long[-half:]:
        return False
    at = next((place for place, letter in enumerate(short) if letter != long[place]), len(short))
    if len(short) < len(long):
        return short[at:] == long[at + 1 :]
    is_swap = short[at : at + 2] == long[at : at + 2][::-1]
    return short[at + 1 + is_swap :] == long[at + 1 + is_swap :]
