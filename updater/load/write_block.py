"""The write block that the engine wants on an index while it is cloned."""

import contextlib
import logging
from collections.abc import Iterator
from functools import partial

from updater.errors import ServiceError
from updater.search.aliases import Family, Index
from updater.search.engine import Engine, EngineError
from updater.stopping import tidy_after

log = logging.getLogger(__name__)

BLOCK = "index.blocks.write"
# A block carries no name, so ours is set and lifted in one request with a harmless value that nobody else would
# choose. No crash can then separate the two. The setting's default is 60s.
MARK, _MARK_VALUE = "index.gc_deletes", "60007ms"
UNBLOCKED = {BLOCK: None, MARK: None}


@contextlib.contextmanager
def write_blocked(engine: Engine, index: Index) -> Iterator[None]:
    """An operator's own block serves as it is, and stays."""
    if index.settings.get(MARK, _MARK_VALUE) != _MARK_VALUE:
        raise ServiceError(f"{index.name} sets {MARK}, which marks the write block that cloning needs.")
    if index.settings.get(BLOCK) == "true" and MARK not in index.settings:
        yield
        return
    cause: BaseException | None = None
    may_be_set = True
    try:
        try:
            reply = engine.call("PUT", f"/{index.name}/_settings", {BLOCK: True, MARK: _MARK_VALUE})
        except EngineError as error:
            may_be_set = error.status not in (400, 401, 403, 404)
            raise
        if not reply.get("acknowledged"):
            raise ServiceError(f"Not every node confirmed the write block on {index.name} in time.")
        yield
    except BaseException as error:
        cause = error
        raise
    finally:
        if may_be_set:
            tidy_after(cause, partial(_lift, engine, index.name))


def lift_left_blocks(engine: Engine, family: Family) -> None:
    """Lifts the blocks of runs that died while they cloned. Call it under the lease."""
    for index in family.own:
        if index.settings.get(MARK) == _MARK_VALUE and _lift(engine, index.name):
            log.warning("Lifted the write block that an interrupted load left on %s", index.name)


def _lift(engine: Engine, index: str) -> bool:
    try:
        engine.call("PUT", f"/{index}/_settings", UNBLOCKED, absent=(404,))
    except EngineError as error:
        log.warning("%s may still be blocked for writes; the next run lifts that. %s", index, error)
        return False
    return True
