"""Reads numbers, booleans and dates as databases and spreadsheets spell them.

Each reader takes a batch of one column's cells, stripped of white space, and the file's decimal mark or date order.
An empty cell stays empty, and one that is not of the type gives UNREADABLE.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from updater.exports.json_records import DECODE_ERRORS, decode_within_limits
from updater.exports.value_kinds import all_dates, plain_numbers

Cells = Sequence[str]
Values = Sequence[object]
UNREADABLE = ...

_TRUE = "true wahr vrai prawda verdadero vero waar verdadeiro sant tosi pravda igaz истина"
_FALSE = "false falsch faux fałsz falso onwaar falskt epätosi nepravda hamis ложь"
_BOOLEANS = dict.fromkeys(f"{_TRUE} t yes y 1 ja oui tak".split(), True)
_BOOLEANS |= dict.fromkeys(f"{_FALSE} f no n 0 nein non nie".split(), False)
_PLAIN_BOOLEANS = {"true", "false", "True", "False", "t", "f", *f"{_TRUE} {_FALSE}".upper().split()}

UNIT = re.compile(
    r"%|[A-Z]{0,2}[$£¥\u20a0-\u20bf]|zł|Kč|kr\b\.?|Ft|USD|EUR|GBP|CHF|PLN|JPY|CNY|CAD|AUD|INR|BRL|SEK|NOK|DKK|CZK|HUF"
)
_SIGN, _SPACE = "[-+\u2212]", "[ \u00a0\u202f]"
_SIGN_PAIRS = {(None, None), ("+", None), ("-", None), ("\u2212", None), ("(", ")"), (None, "-")}
_FULL_WIDTH = {code + 0xFEE0: code for code in b"0123456789.,-%"}
_NUMBERS = {
    mark: re.compile(
        rf"(?P<sign>{_SIGN}|\()?(?P<before>(?:{UNIT.pattern}){_SPACE}?(?P<late_sign>-)?)?(?=[{mark}]?\d)"
        # India groups all but the last three digits in twos.
        rf"(?P<whole>[1-9]\d{{0,2}}(?P<gap>[{group}'\u2019]|{_SPACE})(?:\d{{3}}(?P=gap))*\d{{3}}"
        rf"|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}|\d*)"
        # On a price tag, the dash of `5,-` stands for no cents, and is no minus.
        rf"(?:[{mark}](?:--?|[\u2013\u2014]|(?P<fraction>\d*)))?"
        rf"(?P<exponent>[eE][-+]?\d{{1,3}})?(?(before)|{_SPACE}?(?:{UNIT.pattern})?)(?P<end>[-)])?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
# With no mapping, these are more likely codes than numbers: 007, +33, (5), 12E3, 5., a phone number, an IP address.
_CODE = re.compile(
    r"^(?:[-\u2212(]?[0\uff10]\d|\+|\(?\d+[-)]$|-?\d+[eE]\d|[\d ]+ \d+$|(?:(?:1\d\d|2[0-5]\d|[1-9]\d?)\.){3}\d+$)"
    r"|[.,]$",
    re.MULTILINE,
)
# As numbers, the ids 1.1 and 1.10 would be one record.
_WHOLE_IDS = re.compile(r"(?:-?\d+(?:\.00?)?\n)*+")

_MONTHS = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "stycznia lutego marca kwietnia maja czerwca lipca sierpnia września października listopada grudnia",
)
# Each name and its abbreviations, except "jui", which may be juin or juillet.
_MONTH_NUMBERS = {"mrz": "3"} | {
    name[:length]: str(number)
    for names in _MONTHS
    for number, name in enumerate(names.split(), 1)
    for length in range(4 if name.startswith("jui") else 3, len(name) + 1)
}
_WORD = r"[^\W\d_]{3,12}"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |{_WORD}, )?"
    rf"([0-9]{{1,4}}|{_WORD})(?:[-/ ]|\. ?)([0-9]{{1,2}}|{_WORD})(?:[-/ ]|[.,] ?)([0-9]{{1,4}})\.?"
    r"(?:(?:T|,? +)(\d\d?)[:.](\d\d)(?:[:.](\d\d)([.,]\d{1,9})?)?\s?(?:([ap])\.?\s?m\.?)?"
    r" ?(Z|UTC|GMT|[-+]\d\d(?::?\d\d(?::\d\d)?)?)?)?",
    re.IGNORECASE,
)
# With no mapping, 1.2.10 is more likely a version.
_SURELY_A_DATE = re.compile(
    rf"\d{{4}}([-/.]) ?\d\d?\1|\d\d?/\d\d?/|\d\d\.\d\d\.|\d\d-|\d\d?([-.]) ?\d\d?\2 ?\d{{4}}|.*{_WORD}"
)
_DAY_NUMBER = re.compile(r"[1-9]\d{4}(?:[.,]\d{1,20})?", re.ASCII)
# The engine reads these as they are: a year, a month, an hour, a named zone, and milliseconds since 1970.
_ENGINE_DATE = re.compile(r"\d{4}(-\d\d(-\d\dT(\d\d|[\d:.]+[A-Z][a-z]+/[\w/]+))?)?|-?\d{9,18}|0", re.ASCII)
_ISO_SHAPE = re.compile(r"0000-00-00(?:[T ]00:00:00(?:\.0{1,9})?(?:Z|[-+]00:00)?)?")
_COPY_ZONED_SHAPE = re.compile(r"0000-00-00 00:00:00(?:\.0{1,9})?[-+]00")


class UnclearCentury(str):
    """A date whose year of two digits may be in the past or in the future."""

    __slots__ = ()


def guess_type(cells: Cells, *, is_id: bool) -> str:
    """The likely type of an unmapped column, from cells that are not empty. Reading them may still disprove it."""
    if _PLAIN_BOOLEANS.issuperset(cells):
        return "text" if is_id else "boolean"
    if all_dates(cells, _ISO_SHAPE) or all(_DATE.fullmatch(cell) and _SURELY_A_DATE.match(cell) for cell in cells):
        return "date"
    joined = "\n".join(cells) + "\n"
    return "text" if _CODE.search(joined) or (is_id and not _WHOLE_IDS.fullmatch(joined)) else "number"


def read_numbers(cells: Cells, mark: str) -> Values:
    numbers = plain_numbers(cells, mark)
    return _read_each(cells, lambda cell: _number(cell, mark)) if numbers is None else numbers


def read_whole_numbers(cells: Cells, mark: str) -> Values:
    """Percentages are unreadable here, since the engine would index 5% as 0."""
    numbers = read_numbers(cells, mark)
    if "%" not in "".join(cells):
        return numbers
    return [UNREADABLE if "%" in cell else number for cell, number in zip(cells, numbers, strict=True)]


def read_dates(cells: Cells, order: str) -> Values:
    """Gives ISO 8601, in the form that the engine reads by default."""
    if all_dates(cells, _ISO_SHAPE):
        return [cell.replace(" ", "T") for cell in cells]
    if are_copy_instants(cells):
        return [cell and cell.replace(" ", "T") + ":00" for cell in cells]
    last_short_year = datetime.now(UTC).year % 100 + 10
    return _read_each(cells, lambda cell: _date(cell, order, last_short_year))


def are_copy_instants(cells: Cells) -> bool:
    """Whether they are times with a zone, as PostgreSQL writes them."""
    return all_dates(cells, _COPY_ZONED_SHAPE)


def read_booleans(cells: Cells, _: str) -> Values:
    return _read_each(cells, lambda cell: _BOOLEANS.get(cell.lower(), UNREADABLE))


def read_objects(cells: Cells, _: str) -> Values:
    """COPY writes a json column as its text."""
    return [cell and _object(cell) for cell in cells]


def _read_each(cells: Cells, read: Callable[[str], object]) -> Values:
    values = {cell: cell and (read(cell) if len(cell) <= 1000 else UNREADABLE) for cell in set(cells)}
    return list(map(values.__getitem__, cells))


def _object(cell: str) -> object:
    with suppress(*DECODE_ERRORS):
        return decode_within_limits(cell)
    return UNREADABLE


def _number(cell: str, mark: str) -> object:
    match = _NUMBERS[mark].fullmatch(cell if cell.isascii() else cell.translate(_FULL_WIDTH))
    # Accountants put a negative amount in parentheses, or its minus at the end.
    if not match or (match["sign"], match["end"]) not in _SIGN_PAIRS:
        return UNREADABLE
    is_negative = match["sign"] not in (None, "+") or match["late_sign"] or match["end"]
    whole = ("-" if is_negative else "") + (re.sub(r"\D", "", match["whole"]) or "0")
    fraction, exponent = match["fraction"] or "", int((match["exponent"] or "e0")[1:]) - 2 * ("%" in cell)
    return Decimal(f"{whole}.{fraction}e{exponent}") if fraction or exponent else int(whole)


def _date(cell: str, order: str, last_short_year: int) -> object:
    if _DAY_NUMBER.fullmatch(cell):
        # A spreadsheet writes a date that has lost its format as the days since 30 December 1899.
        moment = datetime.fromisoformat("1899-12-30") + timedelta(seconds=round(float(cell.replace(",", ".")) * 86_400))
        return moment.date().isoformat() if cell.isdigit() else moment.isoformat()
    if len(cell) == len("YYYYMMDD") and cell.isdigit():
        cell = f"{cell[:4]}-{cell[4:6]}-{cell[6:]}"
    if not (match := _DATE.fullmatch(cell)):
        return cell if _ENGINE_DATE.fullmatch(cell) else UNREADABLE
    first, middle, last, *clock = match.groups("")
    if first.isalpha():
        order = "mdy"
    elif len(first) == 4:
        order = "ymd"
    elif middle.isalpha():
        order = "dmy"
    parts = dict(zip(order, (first, middle, last), strict=True))
    year, month, day = parts["y"], _MONTH_NUMBERS.get(parts["m"].lower(), parts["m"]), parts["d"]
    is_unclear = len(year) == 2 and last_short_year < int(year) < 70
    if len(year) == 2:
        year = ("20" if int(year) <= last_short_year else "19") + year
    text = f"{year}-{month:0>2}-{day:0>2}{_iso_time(*clock)}"
    with suppress(ValueError):
        if len(year) == 4 and len(day) <= 2 and datetime.fromisoformat(text):
            return UnclearCentury(text) if is_unclear else text
    return UNREADABLE


def _iso_time(hour: str, minute: str, second: str, fraction: str, half: str, zone: str) -> str:
    if not hour:
        return ""
    hours = int(hour) % 12 + (12 if half.lower() == "p" else 0) if half and int(hour) <= 12 else int(hour)
    if zone:
        zone = "Z" if zone.isalpha() else f"{zone[:3]}:{zone[3:].removeprefix(':') or '00'}"
    return f"T{hours:02}:{minute}:{second or '00'}{fraction.replace(',', '.')}{zone}"
