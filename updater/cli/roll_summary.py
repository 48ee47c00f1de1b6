"""One comparison's result in words. It is apart from the other summaries, so that `compare` imports no job."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from updater.cli.output import labelled, line
from updater.compare.results import CauseCount, RollResult
from updater.status.gaps import gaps, roll_notes, top_causes
from updater.words import Words, counted


def describe_roll(
    roll: RollResult, causes: Sequence[CauseCount], words: Words, *, one_off: bool = False
) -> Iterator[str]:
    """A comparison that is `one_off` has no number, and no roll before it."""
    name = "Compared" if one_off else f"Roll {roll.roll_id}"
    yield from describe_counts(roll, name, words)
    if not one_off and (roll.previous_unsync is not None or roll.new or roll.healed):
        yield line("Change", f"{roll.unsync:,} unsync: {roll.healed:,} healed, {roll.new:,} new; {_trend(roll)}")
    for headline, cause, _ in gaps(roll, words, "The comparison" if one_off else name):
        yield line("Unverified", f"{headline}. {cause}")
    yield from (line("Note", note) for note in roll_notes(msgspec.structs.replace(roll, too_large=0), words))
    yield from describe_causes(causes)


def describe_counts(roll: RollResult, name: str, words: Words) -> Iterator[str]:
    totals = f"{roll.analyzed:,} analyzed: {roll.sync:,} sync, {roll.pending:,} pending, {roll.unsync:,} unsync"
    yield line(name, totals + (f", {roll.accepted:,} accepted" if roll.accepted else ""))
    if roll.unsync:
        fields, mirror = _by_field(roll.fields), words.mirror
        different = f"{roll.different:,} different" + (f" ({fields})" if fields else "")
        yield line("Unsync", f"{different}, {roll.missing:,} missing from {mirror}, {roll.extra:,} extra in {mirror}")
    if roll.duplicates:
        yield line("Keys", f"the query gives {counted(roll.duplicates, 'key', ',')} more than once")
    if unverified := _by_field(roll.unverified):
        yield line("Unverified", f"open cases whose wrong field could not be compared: {unverified}")


def describe_causes(causes: Sequence[CauseCount]) -> Iterator[str]:
    """The top few, and how many more there are."""
    shown = top_causes(causes)
    yield from labelled("Causes", map(_with_accepted, shown))
    if more := len(causes) - len(shown):
        yield line("", f"and {counted(more, 'more cause', ',')}")


def _with_accepted(cause: CauseCount) -> str:
    share = "all" if cause.accepted == cause.count else f"{cause.accepted:,}"
    return cause.summary + (f" ({share} accepted)" if cause.accepted else "")


def _trend(roll: RollResult) -> str:
    if roll.previous_unsync is None:
        return "this is the first roll"
    return f"drift is {roll.trend} (the roll before found {roll.previous_unsync:,})"


def _by_field(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{field} {count:,}" for field, count in counts.items() if count)
