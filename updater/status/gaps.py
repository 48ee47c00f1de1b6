"""What one comparison left unjudged, and what stands out in it. `compare` imports this, so it needs no snapshot."""

from collections.abc import Iterator, Sequence

import msgspec

from updater.compare.profile import Profile
from updater.compare.results import CauseCount, RollResult
from updater.words import Words, counted

# A roll proves too little when more than this share of its rows, and more than this many, were pending.
_MAX_PENDING_SHARE, _MAX_PENDING = 0.1, 100
_MAX_CAUSES = 5


def has_no_verdicts(roll: RollResult) -> bool:
    """Every row was pending, or there was nothing on either side."""
    return not (roll.sync or roll.unsync or roll.accepted)


def has_gaps(result: RollResult, profile: Profile) -> bool:
    """Whether too much was left unjudged to call the mirror right. --shared-columns leaves fields out on purpose."""
    if profile.shared_columns:
        result = msgspec.structs.replace(result, not_compared=())
    return any(gaps(result, profile.words))


def gaps(result: RollResult, words: Words, name: str = "The comparison") -> Iterator[tuple[str, str, str]]:
    """What a roll could not compare, each as a headline, a cause and a remedy."""
    wait = "Wait for the next roll, or lower LAG_MINUTES."
    if has_no_verdicts(result) and result.pending:
        yield "Nothing could be compared yet", f"{name} found that every row had changed too recently to judge.", wait
    elif has_no_verdicts(result) and not (result.too_large or result.null_keys):
        cause = f"{name} found no {words.many} on either side."
        yield "Nothing was compared", cause, "Check DATABASE_URL, the query and ES_ALIAS."
    elif result.pending > max(_MAX_PENDING, _MAX_PENDING_SHARE * result.analyzed):
        cause = f"{name} found that {result.pending:,} of {result.analyzed:,} rows had changed too recently to judge."
        yield f"{result.pending:,} rows could not be compared yet", cause, wait
    if left_out := result.not_compared:
        cause = f"{name} left out {', '.join(left_out)}, which {words.mirror} does not give."
        remedy = "Have that given again, or take it out of the compared fields."
        yield f"{counted(len(left_out), 'field')} could not be compared", cause, remedy
    if result.too_large:
        cause = f"{name} met {words.counted(result.too_large)} over the size limit, which the log names."
        remedy = "Make them smaller, or leave the large column or those rows out of the query."
        verb = "is" if result.too_large == 1 else "are"
        yield f"{words.counted(result.too_large)} {verb} too large to compare", cause, remedy
    if result.null_keys:
        headline = f"{counted(result.null_keys, 'row', ',')} could not be compared"
        yield headline, f"{name} met NULL keys.", "Give those rows a key, or leave them out of the query."


def roll_notes(result: RollResult, words: Words) -> list[str]:
    """What a comparison did not check, and what else a reader of its counts should know."""
    notes = list(result.notes)
    if result.too_large:
        notes.append(f"Too large to compare: {words.counted(result.too_large)}.")
    if result.unchecked_fields:
        notes.append(f"Not checked, since no column matches: {', '.join(result.unchecked_fields)}.")
    return notes


def top_causes(causes: Sequence[CauseCount]) -> list[CauseCount]:
    """Ordered by their unaccepted cases, so that known drift does not hide new drift."""
    return sorted(causes, key=lambda cause: cause.accepted - cause.count)[:_MAX_CAUSES]
