"""causes and rolls: why records differ, and whether that is getting better."""

import re
from collections.abc import Iterator, Sequence

from updater.cli.output import print_json, print_lines, print_table, printable
from updater.cli.wiring import ENGINE, REDIS, Needs, invocation
from updater.clock import iso
from updater.reconcile.results import CauseCount, FinishedRoll
from updater.reports.status import recent_rolls
from updater.reports.unsync import list_causes
from updater.services import Services

NO_ROLL = "No roll has finished yet; `updater run` does one."
_ROLL_COUNTS = ("analyzed", "sync", "pending", "unsync", "accepted", "healed", "new")


def causes(*, output_format: str, local: bool) -> None:
    with invocation(Needs((REDIS,), rolls_only=True), local=local, quick=True) as call:
        services = call.services
        found = list_causes(services)
        with services.explaining_redis():
            roll = services.state.last_roll()
        if output_format == "json":
            print_json(found)
        elif not found:
            print_lines(f"No open cases after roll {roll.result.roll_id}." if roll else NO_ROLL)
        elif output_format == "markdown":
            print_lines(*markdown_report(services, found, roll))
        else:
            rows = [
                (each.id, each.since[:10], f"{each.accepted:,}" if each.accepted else "-", each.summary)
                for each in found
            ]
            print_table(("Id", "Since", "Accepted", "Cause"), rows)
            print_lines(
                "", "`updater unsync --cause ID` lists a cause's records, and `updater accept --cause ID` accepts it."
            )


def markdown_report(services: Services, found: Sequence[CauseCount], roll: FinishedRoll | None) -> Iterator[str]:
    """All that comes from the data stands in code spans, where no markup, link or mention works."""
    words, mirror = services.hooks.words, _code_if_needed(services.hooks.words.mirror)
    yield f"# Where {mirror} differs from the database"
    if roll:
        result = roll.result
        accepted = f", and {result.accepted:,} more are accepted" if result.accepted else ""
        compared = f"{result.analyzed:,} {_code_if_needed(words.many)}"
        yield from ("", f"Compared {compared} on {iso(roll.ended_at)}: {result.unsync:,} differ{accepted}.")
    for number, cause in enumerate(found, 1):
        accepted = f" {cause.accepted:,} of them are accepted." if cause.accepted else ""
        yield from ("", f"## {number}. {cause.kind.capitalize()}: {_code(cause.field)}", "", _code(cause.summary), "")
        yield f"First seen on {cause.since[:10]}.{accepted} For example:"
        yield from ("", f"| Id | Database | {mirror[0].upper()}{mirror[1:]} |", "|---|---|---|")
        for example in cause.examples:
            cells = (_cell(each) for each in (example.label, example.database, example.mirror))
            yield f"| {' | '.join(cells)} |"


def rolls(*, limit: int, local: bool, as_json: bool) -> None:
    with invocation(Needs((ENGINE,), rolls_only=True), local=local, quick=True) as call:
        found = recent_rolls(call.services, limit)
        if as_json:
            print_json(found)
        elif found:
            # Earlier releases recorded fewer counts.
            rows = [
                (
                    roll["rollId"],
                    roll["timestamp"][:19] + "Z",
                    *(f"{roll[n]:,}" if n in roll else "-" for n in _ROLL_COUNTS),
                )
                for roll in found
            ]
            print_table(("Roll", "Ended", *map(str.capitalize, _ROLL_COUNTS)), rows)
        else:
            print_lines(NO_ROLL)


def _code(text: str) -> str:
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    # A code span loses one space at each end, and may not start or end with its fence's character.
    padding = " " if text[0] in "` " or text[-1] in "` " else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _code_if_needed(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z0-9' ]+", text) else _code(text)


def _cell(value: str | None) -> str:
    if not value:
        return "*absent*" if value is None else "*empty*"
    # A table's row is split at its bars before code spans are read. After a backslash, not even an escaped one is safe.
    return _code(value.replace("\\|", "\\ |")).replace("|", "\\|")
