"""One roll, start to end."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec
from redis import RedisError

from updater.clock import Clock, iso
from updater.errors import LeaseLost, ServiceError, Stopped
from updater.load.result import rejections_of
from updater.logs.lines import event, tagged
from updater.manifest.history import ROLL
from updater.manifest.journal import Journal
from updater.manifest.records import Record
from updater.progress import Progress
from updater.reconcile.acceptances import Acceptances
from updater.reconcile.announcements import announce_causes, announce_finished
from updater.reconcile.cases import CaseUpdater
from updater.reconcile.casework import Casework
from updater.reconcile.database import Database
from updater.reconcile.mirror import BaseMirror
from updater.reconcile.results import FinishedRoll, NoRoll, RollResult
from updater.reconcile.roll_writer import RollWriter, abandon_running_roll
from updater.reconcile.state import SyncState
from updater.reconcile.survey import Survey
from updater.search.aliases import Index
from updater.search.engine import Engine
from updater.search.lease import Lease
from updater.settings import Settings
from updater.stopping import tidy_after

log = logging.getLogger(__name__)

# Stands for the export's hash in the manifest when another program writes the index.
NO_EXPORT = "no-export"


@dataclass
class Roll:
    engine: Engine
    lease: Lease
    journal: Journal
    state: SyncState
    settings: Settings
    claim_redis: Callable[[], None]
    # Returns once every log line so far would outlive this process.
    secure_logs: Callable[[], None]
    progress: Progress
    clock: Clock

    def run(self, *, force: bool) -> RollResult | NoRoll:
        started, hooks = self.clock(), self.state.hooks
        live = hooks.live_index(self.engine)
        export_hash = live.meta.export_hash if live else NO_EXPORT
        with contextlib.ExitStack() as opened:
            with self.journal.preparing(ROLL, export_hash):
                self.claim_redis()
                abandon_running_roll(self.state, self.clock, self.lease.check)
                due = self.state.next_roll_due(self.settings.gkm_consistency_roll_min_days)
                if due and started < due and not force:
                    reason = f"The next roll is due at {iso(due)}; `updater reconcile --force` starts one now."
                    return NoRoll("throttled", reason, iso(due))
                database = Database(self.settings, self.settings.es_timeout_seconds)
                opened.callback(database.close)
                database.require_rows()
                mirror = database.hooks.mirror(self.engine, database, live, started)
                opened.callback(mirror.close)
                writer = RollWriter(self.state, self.journal.last_roll_id(), self.clock, self.lease.check)
            with tagged(rollId=writer.roll_id):
                attempt = self.journal.attempt(ROLL, export_hash, rollId=writer.roll_id, index=mirror.index)
                with _abandoning_on_failure(writer):
                    with attempt as claim:
                        result, open_cases = self._compare(database, mirror, live, writer)
                        self.secure_logs()
                    seconds = round(self.clock() - started, 3)
                    finished = FinishedRoll(result, mirror.index, self.clock(), seconds, open_cases)
                    # If the reply is lost, only Redis knows whether the roll ended: the attempt stays open for the
                    # next run, which asks it.
                    writer.finish(finished)
                conclude(self.journal, claim, finished, self.secure_logs, self.state)
        return result

    def _compare(
        self, database: Database, mirror: BaseMirror, live: Index | None, writer: RollWriter
    ) -> tuple[RollResult, int]:
        """Returns the number of open cases too."""
        hooks, now = self.state.hooks, self.clock()
        acceptances = Acceptances(self.journal, now)
        updater = CaseUpdater(mirror.comparison, hooks.mirror_side, acceptances.accepts, int(now))
        casework = Casework(self.state, writer, updater, self.secure_logs)
        rejections = rejections_of(self.journal, live.name) if live else {}
        survey = Survey(database, mirror, writer.roll_id, self.progress, rejections, self.state.cause_rules())
        with contextlib.closing(survey):
            # Against an index that moves, a difference is not true until it has been looked at again.
            with contextlib.nullcontext() if mirror.is_moving else _salvaging_on_failure(survey, casework):
                for verdicts in survey.agreements():
                    casework.record_agreeing(verdicts)
            writer.put_cause_rules(survey.find_causes())
            acceptances.end_outgrown(self.journal, survey.cause_counts)
            casework.settle()
            for batch in survey.differences():
                for (seen, _), case in zip(batch, casework.record_differences(batch), strict=True):
                    survey.count(seen, is_accepted=case.accepted)
        writer.forget_the_gone(survey.matching.in_database)
        # After Redis was lost, a record that is pending has no case yet.
        if self.state.last_roll():
            acceptances.end_unmet(self.journal)
        result, open_cases = survey.result, self.state.counts()["ko"]
        result.new, result.healed, result.unverified = (
            casework.new,
            casework.healed(open_cases),
            dict(casework.unverified),
        )
        self._add_trend(result)
        return result, open_cases

    def _add_trend(self, result: RollResult) -> None:
        """From the manifest, which outlasts Redis. Accepting differences does not make the drift shrink."""
        if previous := self.journal.last(ROLL, "PROCESSED"):
            result.previous_unsync = previous.data.get("unsync", 0)
            change = result.unsync + result.accepted - previous.data.get("unsync", 0) - previous.data.get("accepted", 0)
            result.trend = "growing" if change > 0 else "shrinking" if change < 0 else "steady"


def conclude(
    journal: Journal,
    claim: Record,
    finished: FinishedRoll,
    secure_logs: Callable[[], None],
    state: SyncState | None = None,
) -> None:
    """What follows the roll's end in Redis. If the run dies in between, the next one calls this again."""
    if state:
        announce_causes(finished.result.roll_id, state.causes())
    announce_finished(finished, state.hooks if state else None)
    secure_logs()
    journal.end(
        claim,
        "PROCESSED",
        seconds=finished.seconds,
        openCases=finished.open_cases,
        **msgspec.to_builtins(finished.result),
    )


@contextlib.contextmanager
def _salvaging_on_failure(survey: Survey, casework: Casework) -> Iterator[None]:
    try:
        yield
    except LeaseLost:
        raise
    except (ServiceError, RedisError, Stopped) as error:
        # A process that is stopping has no time to wait for Redis.
        can_store = isinstance(error, ServiceError)
        with contextlib.suppress(ServiceError, RedisError):
            tidy_after(error, lambda: casework.salvage(survey.differences(), can_store=can_store))
        raise


@contextlib.contextmanager
def _abandoning_on_failure(writer: RollWriter) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        log.error("Roll %d did not finish", writer.roll_id, extra=event("roll-failed"))
        # If Redis is what failed, the next run puts the former roll's end back.
        with contextlib.suppress(RedisError, LeaseLost):
            tidy_after(error, writer.abandon)
        raise
