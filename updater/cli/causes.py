"""causes and rolls: why records differ, and whether that is getting better."""

import logging
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from updater.causes.cause import PRESENCE
from updater.cli.main import CausesFlags, RollsFlags
from updater.cli.output import heading, print_result, table
from updater.cli.wiring import ENGINE, REDIS, ROLLS, invocation
from updater.compare.results import CauseCount, FinishedRoll
from updater.status.plain_text import side_by_side, visible
from updater.status.report import Json, notes_of, roll_history
from updater.status.snapshot import CaseState, read_cases
from updater.words import Words

log = logging.getLogger(__name__)

_NO_ROLL = "No roll has finished yet; `updater run` does one."
_ROLL_COUNTS = ("analyzed", "sync", "pending", "unsync", "accepted", "healed", "new")
_PLACEHOLDERS = {"-": "*absent*", '""': "*empty*", "NULL": "*NULL*"}
_MAX_EXAMPLE_LENGTH = 200
# A quoted value, or else a word, without the punctuation that ends a clause.
_TERM = re.compile(r'"(?:[^"\\]|\\.)*"(?=[.,:]?(?: |$))|\S*[^\s.,:]')
_PLAIN_TERM = re.compile(r"[A-Za-z][A-Za-z']*(-[a-z]*)?|[0-9][0-9,.:]*")


def causes(flags: CausesFlags) -> None:
    with invocation(REDIS, ROLLS, local=flags.local, quick=True) as (services, _):
        cases, as_json = read_cases(services), flags.as_json or flags.format == "json"
        if as_json:
            warn_of_lost_cases(cases)
        print_result(as_json, cases.causes, _describe(cases, services.profile.words, flags.format))


def _describe(cases: CaseState, words: Words, output_format: str) -> Iterator[str]:
    notes = notes_of(cases, words)
    if not cases.causes or cases.has_lost_keys:
        yield from (no_cases(cases), *notes)
    elif output_format == "markdown":
        yield from markdown_report(words, cases.causes, cases.roll)
        yield from (text for note in notes for text in ("", _prose(note.replace("`", ""))))
    else:
        rows = [
            (each.id, each.since[:10], f"{each.accepted:,}" if each.accepted else "-", visible(each.summary))
            for each in cases.causes
        ]
        yield from (*table(("Id", "Since", "Accepted", "Cause"), rows), "", *notes)
        yield "`updater unsync --cause ID` lists a cause's records, and `updater accept --cause ID` accepts it."


def no_cases(cases: CaseState) -> str:
    """Why there are no cases to show."""
    if cases.has_lost_keys:
        return "The cases were lost from Redis; `updater reconcile --force` finds them again."
    return f"No open cases after roll {cases.roll.result.roll_id}." if cases.roll else _NO_ROLL


def warn_of_lost_cases(cases: CaseState) -> None:
    """As a log line, since JSON and CSV output has no place for it."""
    if cases.has_lost_keys:
        log.warning("%s", no_cases(cases))


def markdown_report(words: Words, found: Sequence[CauseCount], roll: FinishedRoll | None) -> Iterator[str]:
    """All that comes from the data stands in code spans, where no markup, link or mention works."""
    yield f"# Where {_prose(words.mirror)} differs from the database"
    if roll:
        result, ended = roll.result, datetime.fromtimestamp(roll.ended_at, UTC)
        accepted = f", besides {result.accepted:,} with only known and accepted differences" if result.accepted else ""
        when = f"{ended.day} {ended:%B %Y} at {ended:%H:%M} UTC"
        differ = f"{result.unsync:,} {'differs' if result.unsync == 1 else 'differ'}"
        yield from ("", _prose(f"We compared {words.counted(result.analyzed)} on {when}: {differ}{accepted}."))
    # The causes with the most unaccepted cases come first.
    for cause in sorted(found, key=lambda each: each.accepted - each.count):
        yield from ("", f"## {_prose(cause.summary.removesuffix('.'))}", "")
        yield f"First seen on {cause.since[:10]}.{_accepted(cause)} For example:"
        mirror = _prose(heading(words.mirror)).replace("|", "\\|")
        yield from ("", f"| Id | Database | {mirror} |", "|---|---|---|")
        for example in cause.examples:
            one_sided = cause.field == PRESENCE
            shown = side_by_side(example.database, example.mirror, _MAX_EXAMPLE_LENGTH, one_sided=one_sided)
            cells = [_cell(visible(example.label)), *(_PLACEHOLDERS.get(text) or _cell(text) for text in shown)]
            yield f"| {' | '.join(cells)} |"


def _accepted(cause: CauseCount) -> str:
    if cause.accepted == cause.count:
        return " This is known and accepted."
    return f" {cause.accepted:,} of them {'is' if cause.accepted == 1 else 'are'} accepted." if cause.accepted else ""


def rolls(flags: RollsFlags) -> None:
    with invocation(ENGINE, ROLLS, local=flags.local, quick=True) as (services, _):
        found = roll_history(services, flags.limit)
        header = ("Roll", "Ended", *map(str.capitalize, _ROLL_COUNTS), "Trend")
        print_result(flags.as_json, found, table(header, map(_roll_row, found)) if found else [_NO_ROLL])


def _roll_row(roll: Json) -> Sequence[object]:
    # Earlier releases recorded fewer counts.
    counts = (f"{roll[name]:,}" if name in roll else "-" for name in _ROLL_COUNTS)
    trend = "-" if roll.get("previousUnsync") is None else roll["trend"]
    lost = "; Redis was emptied before it, so all count as new" if roll["casesLostBefore"] else ""
    return roll["rollId"], roll["timestamp"][:19] + "Z", *counts, trend + lost


def _prose(sentence: str) -> str:
    """Leaves plain words and numbers as they are, and puts every other term in a code span."""
    return _TERM.sub(lambda term: term[0] if _PLAIN_TERM.fullmatch(term[0]) else _code(term[0]), visible(sentence))


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    # A code span loses one space at each end, and may not start or end with its fence's character.
    padding = " " if text[0] in "` " or text[-1] in "` " else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _cell(value: str) -> str:
    # A table's row is split at its bars before code spans are read. After a backslash, not even an escaped one is safe.
    return _code(value.replace("\\|", "\\ |")).replace("|", "\\|")
