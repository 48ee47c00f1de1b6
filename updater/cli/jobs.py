"""run, load, reconcile, monitor and rollback."""

from collections.abc import Callable

import typer

from updater.cli.output import print_json, print_lines
from updater.cli.summaries import summarise
from updater.cli.wiring import DATABASE, ENGINE, EXPORT, REDIS, Needs, invocation
from updater.errors import ExportRefused
from updater.jobs.order import Order
from updater.jobs.runner import Report, Runner
from updater.reconcile.results import RollResult

_UNSYNC_EXIT_CODE = 4


def run(order: Order, *, local: bool, as_json: bool, fail_on_unsync: bool = False) -> None:
    needs = Needs(
        (ENGINE, EXPORT) if order.load else (ENGINE,),
        (REDIS, DATABASE) if order.roll and not order.dry_run else (),
        geokrety_only=not order.load,
    )
    report = _perform(needs, lambda runner, report: runner.run(order, report), local, as_json)
    if report.load and report.load.outcome == "refused":
        raise typer.Exit(ExportRefused.exit_code)
    if fail_on_unsync and isinstance(report.roll, RollResult) and report.roll.unsync:
        raise typer.Exit(_UNSYNC_EXIT_CODE)


def monitor(*, dry_run: bool, local: bool, as_json: bool) -> None:
    needs = Needs((ENGINE, EXPORT, REDIS, DATABASE), geokrety_only=True)
    _perform(needs, lambda runner, report: runner.monitor(report, dry_run=dry_run), local, as_json)


def rollback(*, local: bool, as_json: bool, to: str | None = None) -> None:
    _perform(Needs((ENGINE,)), lambda runner, report: runner.roll_back(report, to), local, as_json)


def _perform(needs: Needs, job: Callable[[Runner, Report], None], local: bool, as_json: bool) -> Report:
    report = Report()
    with invocation(needs, local=local) as call:
        runner = Runner(call.services, call.dataset, call.progress)
        try:
            with runner.shipping_logs():
                job(runner, report)
        finally:
            call.progress.end()
            if as_json and report != Report():
                print_json(report)
            elif not as_json:
                print_lines(*summarise(report))
    return report
