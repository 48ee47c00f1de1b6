"""Names what is wrong with a JSON export, and where."""

import re

import msgspec

from updater.errors import ExportRefused
from updater.exports.json_boundaries import TooDeep, TooManyValues
from updater.exports.limits import MAX_DEPTH, MAX_RECORD_BYTES, MAX_VALUES, quote_start

EXPECTED = "Expected a JSON array of records, [{...}, {...}], or JSON Lines with one whole record on each line."
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, ArithmeticError, RecursionError, TooDeep, TooManyValues)


def bad_line(error: Exception, line: bytes, line_number: int, count: int) -> ExportRefused:
    place = f"record {count:,} (line {line_number:,})"
    if hides_half_a_character(error, line):
        return half_a_character(place)
    if not line.endswith((b"\n", b"\r")) and ran_out(syntax_error(line)):
        return cut_short(place)
    if not ran_out(error):
        return unreadable(error, place, line)
    if count == 1:
        return ExportRefused(f"The export starts with an object that goes on past line {line_number:,}. {EXPECTED}")
    return ExportRefused(f"The export has invalid JSON in {place}: the line ends inside the record. {EXPECTED}")


def syntax_error(data: bytes) -> Exception | None:
    """Checks without building any value, so it is quick and takes no memory."""
    try:
        # Half a number, such as `-` or `1.`, would pass for a syntax error and not for the end of the data.
        msgspec.json.decode(data.rstrip(b"-+.eE"), type=msgspec.Raw)
    except UNREADABLE as error:
        return error.with_traceback(None)
    return None


# msgspec gives the kind and the place of a syntax error only in its message.
def ran_out(error: Exception | None) -> bool:
    return "truncated" in str(error)


def _lone_surrogate(error: Exception | None) -> bool:
    return "surrogate" in str(error) or "end of hex escape" in str(error)


def hides_half_a_character(error: Exception, record: bytes) -> bool:
    """With fewer than six bytes left for the other half, msgspec calls the input truncated."""
    closed = record.rstrip().endswith(b"}")
    return closed and ran_out(error) and _lone_surrogate(syntax_error(record + b" " * 6))


def error_offset(error: Exception) -> int:
    match = re.search(r"\(byte (\d+)\)", str(error))
    return int(match[1]) if match else 0


def unreadable(error: Exception, place: str, text: bytes) -> ExportRefused:
    if isinstance(error, TooDeep | RecursionError):
        return ExportRefused(f"The export nests more than {MAX_DEPTH} levels deep in {place}. Flatten that record.")
    if isinstance(error, TooManyValues):
        return ExportRefused(
            f"In the export, {place} holds more than {MAX_VALUES:,} values, the limit for one record. "
            "Split or simplify that record."
        )
    if isinstance(error, UnicodeDecodeError) or "UTF-8" in str(error):
        return ExportRefused(f"The export has text that is not UTF-8 in {place}. Save it as UTF-8.")
    if _lone_surrogate(error):
        return half_a_character(place)
    if isinstance(error, ArithmeticError):
        cause = "a number is out of range"
    elif text.startswith((b"NaN", b"Infinity", b"-Infinity"), error_offset(error)):
        cause = "JSON has no NaN or Infinity, so write null"
    elif ran_out(error):
        cause = "a value is missing or incomplete"
    else:
        cause = re.sub(r"^JSON is malformed: | \(byte \d+\)", "", str(error))
    return ExportRefused(
        f"The export has invalid JSON in {place}: {cause}. The record starts with {quote_start(text.lstrip())}. "
        "Correct it where the export is written."
    )


def half_a_character(place: str) -> ExportRefused:
    return ExportRefused(
        f"The export has half of a surrogate pair (\\ud800 to \\udfff) in {place}, as when a text is cut inside an "
        "emoji. Correct it where the export is written."
    )


def cut_short(place: str) -> ExportRefused:
    return ExportRefused(f"The export is cut short in {place}. It may still be being written: try again later.")


def too_large(place: str, text: bytes) -> ExportRefused:
    return ExportRefused(
        f"In the export, {place} takes more than {MAX_RECORD_BYTES // 2**20} MiB, the limit for one record. "
        f"It starts with {quote_start(text)}. {EXPECTED}"
    )
