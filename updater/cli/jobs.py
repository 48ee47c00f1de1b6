"""run, load, reconcile, monitor, rollback and serve."""

import contextlib
import logging
from collections.abc import Iterator

import typer

from updater.cli.main import Flags, LoadFlags, MonitorFlags, ReconcileFlags, RollbackFlags, ServeFlags
from updater.cli.output import print_result
from updater.cli.summaries import summarise
from updater.cli.wiring import DATABASE, ENGINE, EXPORT, LOADS, REDIS, ROLLS, invocation
from updater.compare.profile import no_rolls
from updater.errors import UNSYNC_EXIT_CODE, ExportRefused, Stopped
from updater.jobs.order import Order
from updater.jobs.runner import Report, Runner
from updater.jobs.scheduler import Scheduler
from updater.load.options import LoadOptions
from updater.logs.lines import log_failure
from updater.status.health import health_of
from updater.status.snapshot import SnapshotReader

log = logging.getLogger(__name__)


def run(flags: LoadFlags | ReconcileFlags) -> None:
    """The flags of `run` are both kinds."""
    load = LoadOptions(flags.force, flags.accept_drop, flags.dry_run) if isinstance(flags, LoadFlags) else None
    order = Order(load, isinstance(flags, ReconcileFlags), flags.force, flags.take_over)
    fail_on_unsync = isinstance(flags, ReconcileFlags) and flags.fail_on_unsync
    needs = [ENGINE, EXPORT if order.load else ROLLS]
    needs += [REDIS, DATABASE] if order.roll and not order.dry_run else [LOADS]
    needs += [ROLLS] if fail_on_unsync else []
    with _job(flags, *needs) as (runner, report):
        runner.run(order, report)
        if fail_on_unsync:
            report.health, report.health_detail = health_of(SnapshotReader(runner.services).read())
    if report.load and report.load.outcome == "refused":
        raise typer.Exit(ExportRefused.exit_code)
    if fail_on_unsync and report.health != "ok":
        raise typer.Exit(UNSYNC_EXIT_CODE)


def monitor(flags: MonitorFlags) -> None:
    with _job(flags, ENGINE, EXPORT, REDIS, DATABASE, ROLLS) as (runner, report):
        runner.monitor(report, dry_run=flags.dry_run)


def rollback(flags: RollbackFlags) -> None:
    with _job(flags, ENGINE, LOADS) as (runner, report):
        runner.roll_back(report, flags.to)


def serve(flags: ServeFlags) -> None:
    # Imported here, since FastAPI would slow the other commands down.
    from updater.web.server import serving

    # A signal is how a service is meant to end, so the exit code is 0.
    with invocation(ENGINE, EXPORT, REDIS, DATABASE, local=flags.local) as (services, _), contextlib.suppress(Stopped):
        scheduler = Scheduler(services)
        runner = scheduler.runner
        with runner.shipping_logs(), serving(services, scheduler):
            runner.check_redis()
            try:
                scheduler.serve()
            except Stopped as stop:
                log_failure(log, stop)
                runner.shut_down()


@contextlib.contextmanager
def _job(flags: Flags, *needs: str) -> Iterator[tuple[Runner, Report]]:
    """Prints what the report holds at the end, also after a failure."""
    report = Report()
    with invocation(*needs, local=flags.local) as (services, progress):
        settings = services.settings
        if DATABASE in needs and settings.database_url and not settings.has_rolls:
            log.warning("DATABASE_URL is set, but nothing is compared. %s", no_rolls(settings.es_index))
        runner = Runner(services, services.profile.dataset, progress)
        try:
            with runner.shipping_logs():
                yield runner, report
        finally:
            progress.end()
            if report != Report():
                print_result(flags.as_json, report, summarise(report, services.profile.words))
