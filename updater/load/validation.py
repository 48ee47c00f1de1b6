"""Decides whether a filled index may go live."""

from collections.abc import Callable
from fractions import Fraction

from updater.load.result import LoadResult
from updater.load.tally import Tally
from updater.words import counted


def falls_short(count: int, reference: int, threshold: float) -> bool:
    """Equal passes, so this is exact: in floats, 100 * 0.07 is above 7."""
    return count < reference * Fraction(str(threshold))


def refusal(
    counts: LoadResult, tally: Tally, threshold: float, accept_drop: bool, lost_ids: Callable[[], list[str]]
) -> str | None:
    """The reason to refuse, or None."""
    distinct = tally.read - counts.duplicates
    if tally.read == 0 and counts.left_out:
        return (
            f"The transform left out all {counted(counts.left_out, 'record')}, and an empty index never goes live. "
            "Check the export and the dataset's transform.py."
        )
    if tally.read == 0:
        return "The export holds no records, and an empty index never goes live. Check the export's URL."
    if counts.count == 0 or falls_short(counts.count, distinct, threshold):
        return (
            f"Only {counts.count} of the export's {counted(distinct, 'record')} could be stored, below "
            f"CHANGE_THRESHOLD ({threshold:g}). Rejected: {tally.describe_rejections()}. "
            "Mend those records or the dataset's mapping."
        )
    if not accept_drop and falls_short(counts.count, counts.previous_count, threshold):
        duplicates = f" The export has {counted(counts.duplicates, 'duplicate')}." if counts.duplicates else ""
        left_out = f" The transform left out {counts.left_out}." if counts.left_out else ""
        return (
            f"The export gives {counted(counts.count, 'record')}, down from {counts.previous_count}, which is below "
            f"CHANGE_THRESHOLD ({threshold:g}).{duplicates}{left_out} "
            f"Among the ids that vanished: {', '.join(lost_ids())}. "
            "If the drop is right, accept it with `updater load --accept-drop`."
        )
    return None
