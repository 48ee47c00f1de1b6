"""The log event that ends a load."""

import logging

import msgspec

from updater.load.result import LoadResult
from updater.logs.lines import event
from updater.words import counted

log = logging.getLogger("updater.load")


def announce_load(result: LoadResult, dataset: str, seconds: float) -> None:
    fields = {"dataset": dataset, "load": msgspec.to_builtins(result), "event": {"duration": int(seconds * 1e9)}}
    if result.outcome == "refused":
        kept = f" {result.index} is kept for inspection until the next load." if result.index else ""
        message = f"The export was refused, and the alias is unchanged. {result.reason}{kept}"
        log.error("%s", message, extra=event("load-refused", **fields))
    elif result.outcome == "skipped":
        log.warning("The load was skipped: %s", result.reason, extra=event("load-finished", **fields))
    else:
        message = (
            f"The export is {result.outcome}: {counted(result.count, 'record')} in {result.index}{_changes(result)}"
        )
        log.info("%s", message, extra=event("load-finished", **fields))


def _changes(result: LoadResult) -> str:
    counts = {"added": result.added, "changed": result.changed, "removed": result.removed}
    known = ", ".join(f"{count} {name}" for name, count in counts.items() if count is not None)
    return f" ({result.mode}: {known})" if result.mode and known else ""
