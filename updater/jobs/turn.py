"""Takes the alias's lease, after checking that this environment owns the alias, and tidies after a dead run."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from redis import RedisError

from updater.errors import LeaseLost
from updater.logs.lines import event
from updater.manifest.history import ROLL
from updater.manifest.journal import Journal
from updater.reconcile.roll import conclude
from updater.reconcile.roll_writer import abandon_running_roll
from updater.search.aliases import Family, read_family, update_meta
from updater.search.lease import Lease
from updater.services import Services

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Turn:
    lease: Lease
    journal: Journal


@contextlib.contextmanager
def take_turn(services: Services, secure_logs: Callable[[], None], *, take_over: bool, dry_run: bool) -> Iterator[Turn]:
    """Raises Busy when another run has it. A dry run adopts and mends nothing."""
    settings, engine = services.settings, services.engine
    engine.wait_until_up()
    if not take_over and services.hooks.is_loaded:
        # Ahead of the lease too, so that another environment never makes the owner's run `busy`.
        read_family(engine, settings.alias).check_owner(settings.environment)
    with Lease(engine, settings.alias, settings.lease_seconds, services.clock) as lease:
        turn = Turn(lease, Journal(services.manifest, settings.alias, services.clock, lease.check))
        if not dry_run:
            _adopt(services, take_over)
            _close_abandoned(services, turn, secure_logs)
        yield turn


def own_family(services: Services) -> Family:
    """An index that another program writes is none of ours, whatever it says of itself."""
    alias = services.settings.alias
    return read_family(services.engine, alias) if services.hooks.is_loaded else Family(alias, ())


def _adopt(services: Services, take_over: bool) -> None:
    settings = services.settings
    family = own_family(services)
    if not take_over:
        family.check_owner(settings.environment)
    if settings.redis_url:
        # A load does without Redis, and a roll asks again.
        with contextlib.suppress(RedisError):
            services.adopt_redis(take_over=take_over)
    for index in family.indices if take_over else ():
        if index.meta.environment and (index in family.own or index in family.serving):
            update_meta(services.engine, index, environment=settings.environment)


def _close_abandoned(services: Services, turn: Turn, secure_logs: Callable[[], None]) -> None:
    claim = turn.journal.open_attempt()
    if claim is None:
        return
    if claim.job == ROLL and services.settings.redis_url:
        with contextlib.suppress(RedisError):
            abandon_running_roll(services.state, services.clock, turn.lease.check)
            finished = services.state.last_roll()
            if finished and finished.result.roll_id == claim.data.get("rollId"):
                conclude(turn.journal, claim, finished, secure_logs, services.state)
                return
    error = f"The {claim.job} that began at {claim.timestamp} was abandoned: its process died or was cut off."
    try:
        turn.journal.end(claim, "FAILED", outcome="abandoned", error=error)
    except LeaseLost:
        # If the lease still holds, the attempt has an ending after all: a late one, or a restored one.
        turn.lease.check()
        return
    tags = {"rollId": claim.data["rollId"]} if "rollId" in claim.data else {}
    log.warning("%s", error, extra=event("run-abandoned", **tags))
