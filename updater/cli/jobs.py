"""run, load, reconcile, monitor, rollback and serve."""

import contextlib
import logging
from collections.abc import Iterator

import typer

from updater.cli.output import print_json, print_lines
from updater.cli.summaries import summarise
from updater.cli.wiring import DATABASE, ENGINE, EXPORT, LOADS, REDIS, ROLLS, invocation
from updater.compare.profile import no_rolls
from updater.errors import UNSYNC_EXIT_CODE, ExportRefused, Stopped
from updater.jobs.order import Order
from updater.jobs.runner import Report, Runner
from updater.jobs.scheduler import Scheduler
from updater.logs.lines import log_failure
from updater.status.health import health_of
from updater.status.snapshot import SnapshotReader

log = logging.getLogger(__name__)


def run(order: Order, *, local: bool, as_json: bool, fail_on_unsync: bool = False) -> None:
    needs = [ENGINE, EXPORT if order.load else ROLLS]
    needs += [REDIS, DATABASE] if order.roll and not order.dry_run else [LOADS]
    needs += [ROLLS] if fail_on_unsync else []
    with _job(*needs, local=local, as_json=as_json) as (runner, report):
        runner.run(order, report)
        if fail_on_unsync:
            report.health, report.health_detail = health_of(SnapshotReader(runner.services).read())
    if report.load and report.load.outcome == "refused":
        raise typer.Exit(ExportRefused.exit_code)
    if fail_on_unsync and report.health != "ok":
        raise typer.Exit(UNSYNC_EXIT_CODE)


def monitor(*, dry_run: bool, local: bool, as_json: bool) -> None:
    with _job(ENGINE, EXPORT, REDIS, DATABASE, ROLLS, local=local, as_json=as_json) as (runner, report):
        runner.monitor(report, dry_run=dry_run)


def rollback(*, local: bool, as_json: bool, to: str | None) -> None:
    with _job(ENGINE, LOADS, local=local, as_json=as_json) as (runner, report):
        runner.roll_back(report, to)


def serve(*, local: bool) -> None:
    # Imported here, since FastAPI would slow the other commands down.
    from updater.web.server import serving

    # A signal is how a service is meant to end, so the exit code is 0.
    with invocation(ENGINE, EXPORT, REDIS, DATABASE, local=local) as (services, _), contextlib.suppress(Stopped):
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
def _job(*needs: str, local: bool, as_json: bool) -> Iterator[tuple[Runner, Report]]:
    """Prints what the report holds at the end, also after a failure."""
    report = Report()
    with invocation(*needs, local=local) as (services, progress):
        settings = services.settings
        if DATABASE in needs and settings.database_url and not settings.has_rolls:
            log.warning("DATABASE_URL is set, but nothing is compared. %s", no_rolls(settings.es_index))
        runner = Runner(services, services.profile.dataset, progress)
        try:
            with runner.shipping_logs():
                yield runner, report
        finally:
            progress.end()
            if as_json and report != Report():
                print_json(report)
            elif not as_json:
                print_lines(*summarise(report, services.profile.words))
