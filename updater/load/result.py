"""How a load ended, as commands print it and logs and the manifest keep it."""

from typing import Literal

import msgspec

from updater.manifest.history import LOAD, History

_RECORDS_SEARCHED = 50


class LoadResult(msgspec.Struct, rename="camel"):
    outcome: Literal["loaded", "unchanged", "validated", "skipped", "busy", "refused"]
    index: str | None = None
    count: int = 0
    previous_count: int = 0
    duplicates: int = 0
    rejected: int = 0
    reason: str | msgspec.UnsetType = msgspec.UNSET
    # Against the index that was live; None where that cannot be known.
    added: int | None = None
    changed: int | None = None
    removed: int | None = None
    # None when no index was built.
    mode: Literal["full", "patched"] | None = None
    # Records that the transform skipped on purpose.
    left_out: int = 0


def rejections_of(history: History, index_name: str) -> dict[str, str]:
    """Why the load that built this index rejected records, by id. It kept the first 1,000."""
    # It is the newest load, unless there was a rollback.
    for limit in (1, _RECORDS_SEARCHED):
        for record in history.newest(LOAD, "PROCESSED", limit, whole=True):
            if record.data.get("index") == index_name:
                return dict(record.data.get("rejections", {}))
    return {}
