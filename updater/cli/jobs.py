"""run, load, reconcile, monitor, rollback and serve."""

import contextlib
import logging
from collections.abc import Callable

import typer

from updater.cli.output import print_json, print_lines
from updater.cli.summaries import summarise
from updater.cli.wiring import DATABASE, ENGINE, EXPORT, REDIS, Needs, invocation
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
    needs = Needs(
        (ENGINE, EXPORT) if order.load else (ENGINE,),
        (REDIS, DATABASE) if order.roll and not order.dry_run else (),
        rolls_only=not order.load or fail_on_unsync,
        loads_only=not order.roll or order.dry_run,
    )

    def job(runner: Runner, report: Report) -> None:
        runner.run(order, report)
        if fail_on_unsync:
            report.health, report.health_detail = health_of(SnapshotReader(runner.services).read())

    report = _perform(needs, job, local, as_json)
    if report.load and report.load.outcome == "refused":
        raise typer.Exit(ExportRefused.exit_code)
    if fail_on_unsync and report.health != "ok":
        raise typer.Exit(UNSYNC_EXIT_CODE)


def monitor(*, dry_run: bool, local: bool, as_json: bool) -> None:
    needs = Needs((ENGINE, EXPORT, REDIS, DATABASE), rolls_only=True)
    _perform(needs, lambda runner, report: runner.monitor(report, dry_run=dry_run), local, as_json)


def rollback(*, local: bool, as_json: bool, to: str | None = None) -> None:
    _perform(Needs((ENGINE,), loads_only=True), lambda runner, report: runner.roll_back(report, to), local, as_json)


def serve(*, local: bool) -> None:
    # Imported here, since FastAPI would slow the other commands down.
    from updater.web.server import serving

    needs = Needs((ENGINE, EXPORT), (REDIS, DATABASE))
    # A signal is how a service is meant to end, so the exit code is 0.
    with invocation(needs, local=local) as (services, _), contextlib.suppress(Stopped):
        scheduler = Scheduler(services)
        runner = scheduler.runner
        with runner.shipping_logs(), serving(services, scheduler):
            runner.check_redis()
            try:
                scheduler.serve()
            except Stopped as stop:
                log_failure(log, stop)
                runner.shut_down()


def _perform(needs: Needs, job: Callable[[Runner, Report], None], local: bool, as_json: bool) -> Report:
    report = Report()
    with invocation(needs, local=local) as (services, progress):
        settings = services.settings
        if DATABASE in needs.for_rolls and settings.database_url and not settings.has_rolls:
            log.warning("DATABASE_URL is set, but nothing is compared. %s", no_rolls(settings.es_index))
        runner = Runner(services, services.profile.dataset, progress)
        try:
            with runner.shipping_logs():
                job(runner, report)
        finally:
            progress.end()
            if as_json and report != Report():
                print_json(report)
            elif not as_json:
                print_lines(*summarise(report, services.profile.words))
    return report
