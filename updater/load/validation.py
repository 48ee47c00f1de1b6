"""Decides whether a filled index holds enough of its export, and enough against the last load, to go live."""

from collections.abc import Callable
from fractions import Fraction
from itertools import islice
from typing import IO

from updater.background import batched
from updater.exports.datasets import Dataset
from updater.exports.records import Records, Rejection
from updater.load.hashes import NOT_FOUND, HashIndex, RecordHashes, StoredHashes, hash_raw
from updater.load.indexing import BATCH_SIZE, Content, Tally
from updater.load.result import LoadResult
from updater.search.engine import Json
from updater.words import counted

_UNUSED_SEPARATOR = "\0\1"


def falls_short(count: int, reference: int, threshold: float) -> bool:
    """Exact, so that a count on the threshold passes: in floats, 100 * 0.07 is above 7."""
    return count < reference * Fraction(str(threshold))


def unusable_export(counts: LoadResult, tally: Tally, threshold: float) -> str | None:
    """A reason to refuse that `--accept-drop` does not waive."""
    distinct = tally.read - counts.duplicates
    if tally.read == 0 and counts.left_out:
        who, where = (
            ("ingest pipeline", "that pipeline") if tally.dropped else ("transform", "the dataset's transform.py")
        )
        return (
            f"The {who} left out all {counted(counts.left_out, 'record')}, and an empty index never goes live. "
            f"Check the export and {where}."
        )
    if tally.read == 0:
        return "The export holds no records, and an empty index never goes live. Check the export's URL."
    if counts.count == 0 or falls_short(counts.count, distinct, threshold):
        return (
            f"Only {counts.count} of the export's {counted(distinct, 'record')} could be stored, below "
            f"CHANGE_THRESHOLD ({threshold:g}). Rejected: {tally.describe_rejections()}. "
            "Mend those records or the dataset's mapping."
        )
    return None


def too_few_records(counts: LoadResult, threshold: float, lost_ids: list[str]) -> str | None:
    if not falls_short(counts.count, counts.previous_count, threshold):
        return None
    duplicates = f" The export has {counted(counts.duplicates, 'duplicate')}." if counts.duplicates else ""
    left_out = f" The transform left out {counts.left_out}." if counts.left_out else ""
    return (
        f"The export gives {counted(counts.count, 'record')}, down from {counts.previous_count}, which is below "
        f"CHANGE_THRESHOLD ({threshold:g}).{duplicates}{left_out} "
        f"Among the ids that vanished: {', '.join(each[:60] for each in lost_ids)}. "
        "If the drop is right, accept it with `updater load --accept-drop`."
    )


def repeated_ids(
    content: Content, read_last: Callable[[], StoredHashes | None], id_keys: tuple[str, ...]
) -> str | None:
    """An export that mostly repeats its ids has the wrong key, unless the last one was accepted like that too."""
    tally = content.tally
    if 2 * tally.duplicates <= tally.read or ((last := read_last()) and _count_overruled(last) > len(last.held)):
        return None
    overruled = _count_overruled(content) - tally.refused_by_engine - tally.dropped
    if 2 * overruled <= tally.read:
        return None
    return (
        f"{overruled} of the export's {counted(tally.read, 'record')} give way to a later one with the same "
        f"{' and '.join(map(repr, id_keys))} and different content, which leaves {len(content.held):,}. Check `idKey` "
        "in dataset.json. If only the last record of an id counts, accept that with `updater load --accept-drop`."
    )


def _count_overruled(hashes: Content | StoredHashes) -> int:
    """The records that the index does not hold, not even as an identical copy."""
    return int((HashIndex(hashes.held.document_hashes).find_all(hashes.not_held) == NOT_FOUND).sum())


def id_collision(dataset: Dataset, stream: IO[bytes], mappings: Json) -> str | None:
    """Reads the export again, to find two different keys that join to the same id."""
    records = Records(dataset.replace(id_format=None, id_separator=_UNUSED_SEPARATOR), stream, mappings)
    usable = (record for record in records if not isinstance(record, Rejection))
    # RecordHashes is reused for its small size: the id column holds the key's parts, the raw hash the record's
    # position, and the document hash a hash of the joined id.
    keys = RecordHashes()
    for page in batched(((position, key) for position, key, _ in usable), BATCH_SIZE):
        ids = (dataset.join_id(key.split(_UNUSED_SEPARATOR)) for _, key in page)
        keys.extend([key for _, key in page], (position for position, _ in page), map(hash_raw, ids))
    by_joined_id = HashIndex(keys.document_hashes)
    for row in by_joined_id.repeated:
        last = by_joined_id.find(keys.document_hashes[row])
        if keys.id_hashes[row] != keys.id_hashes[last]:
            first, second = (next(islice(keys.ids(), each, None)).split(_UNUSED_SEPARATOR) for each in (row, last))
            option = "idFormat" if dataset.id_format else "idSeparator"
            return (
                f"Record {keys.raw_hashes[row]} with the key {first} and record {keys.raw_hashes[last]} with the key "
                f"{second} both get the id {dataset.join_id(first)!r}, so one would be lost. In dataset.json, give "
                f"`{option}` a separator that no key holds."
            )
    return None
