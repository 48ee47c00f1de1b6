"""demo: the real job, on generated data and servers of its own."""

import contextlib
import shlex
import socket
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import msgspec

from updater.cli.output import labelled, line, print_json, print_lines, print_table
from updater.cli.reports import print_unsync_table
from updater.cli.summaries import describe_roll, summarise
from updater.cli.wiring import reporting
from updater.demo.sandbox import EXAMPLES, SETTINGS, CheckedRoll, CommandRun, Example, FaultCheck, Sandbox, open_sandbox
from updater.errors import Stopped, UpdaterError, UsageError
from updater.jobs.runner import Report
from updater.jobs.scheduler import Scheduler
from updater.local.server import free_port
from updater.services import Services
from updater.status.records import Filter, list_unsync

_DRIFT = 0.01
_DRIFT_SERVED = 0.02
_MAX_EXAMPLES = 8


class _Step(NamedTuple):
    """One roll of --serve. `scales` multiplies the size of the faults of some kinds."""

    caption: str
    scales: dict[str, float]
    accepts: str | None = None


_STORY = (
    _Step("A few old faults", {"stalled": 0, "same-change": 0, "id-range": 0}),
    _Step("A name changes in the database alone", {"stalled": 0, "id-range": 0}),
    _Step("A batch is lost, and deleted records stay", {"stalled": 0}),
    _Step("Updates stop arriving", {"stalled": 2}),
    _Step("Still no updates", {"stalled": 4}, accepts="truncated"),
    _Step("The backlog shrinks", {"stalled": 3}),
    _Step("The lost batch is sent again, and the deleted records go", {"stalled": 2, "id-range": 0}),
)
# What the monitor finds after the last roll.
_ENDING = {"stalled": 1, "id-range": 0}


def demo(*, size: int | None, as_json: bool, dataset: str) -> None:
    example = EXAMPLES[dataset]
    size = size or example.size
    with reporting(SETTINGS) as progress:
        _introduce(example, size, as_json)
        with open_sandbox(size, progress, example) as sandbox:
            result = sandbox.roll(_DRIFT, {})
            compared = sandbox.compare(example.table, result.planted) if example.table else None
            if compared and not compared.is_right:
                result = replace(result, is_exact=False)
            repaired = sandbox.repair(example.table) if example.table and result.is_exact else []
            progress.end()
            if as_json:
                print_json(_as_json(result, compared, repaired))
            else:
                _describe(sandbox, result, compared, repaired)
            _require_exact(result)
            if not all(run.is_right for run in repaired):
                raise UpdaterError("The repair left differences; this is a bug, please report it.")


def serve(*, size: int, port: int, as_json: bool, dataset: str) -> None:
    from updater.web.server import serving

    example = EXAMPLES[dataset]
    with reporting(SETTINGS) as progress:
        _require_free(port)
        _introduce(example, size, as_json)
        with open_sandbox(size, progress, example) as sandbox:
            for step in _STORY:
                result = _run_step(sandbox, step, quietly=as_json)
            sandbox.heal(_DRIFT_SERVED, _ENDING)
            progress.end()
            settings = sandbox.services.settings.model_copy(update={"http_port": port, "admin_port": free_port()})
            scheduler = Scheduler(sandbox.services)
            scheduler.timetable.after_run(sandbox.services.clock(), succeeded=True)
            # From here on a signal is how it is meant to end, so the exit code is 0.
            with contextlib.suppress(Stopped), scheduler.runner.shipping_logs(), serving(Services(settings), scheduler):
                url, variables = f"http://{settings.http_host}:{port}/", sandbox.variables()
                if as_json:
                    print_json(_as_json(result) | {"url": url, "variables": variables})
                    sys.stdout.flush()
                else:
                    _print_now("", "To run the commands that the page recommends, paste this into another shell:")
                    _print_now(*(f"  export {name}={shlex.quote(value)}" for name, value in variables.items()))
                    _print_now("", f"The status page is at {url}", "Ctrl-C stops it, and deletes the demo's data.")
                scheduler.serve()


def _run_step(sandbox: Sandbox, step: _Step, quietly: bool) -> CheckedRoll:
    result = sandbox.roll(_DRIFT_SERVED, step.scales)
    roll, reason = result.roll, sandbox.example.acceptance
    change = f"{roll.unsync:,} unsync: {roll.healed:,} healed, {roll.new:,} new"
    lines = [line(f"Roll {roll.roll_id}", f"{change}. {step.caption}.")]
    for cause in result.report.causes:
        if cause.kind == step.accepts:
            sandbox.accept(cause.id, reason)
            lines += [line("Accepted", cause.summary), line("", f"Reason: {reason}")]
    sandbox.progress.end()
    if not quietly:
        _print_now(*lines)
    _require_exact(result)
    return result


def _print_now(*lines: str) -> None:
    """Flushes, since a long wait follows and a pipe would hold the lines back."""
    print_lines(*lines)
    sys.stdout.flush()


def _introduce(example: Example, size: int, as_json: bool) -> None:
    if not as_json:
        _print_now(
            example.introduction.format(size=size),
            "OpenSearch, PostgreSQL and Redis start on loopback; the first time, that downloads about 400 MB.",
            "",
        )


def _require_free(port: int) -> None:
    """Checked first, since the servers are slow to start."""
    try:
        socket.create_server((SETTINGS.http_host, port)).close()
    except OSError:
        raise UsageError(f"Port {port} is in use or not allowed; choose another with --port.") from None


def _require_exact(result: CheckedRoll) -> None:
    if not result.is_exact:
        raise UpdaterError("What the roll found is not what was planted; this is a bug, please report it.")


def _planted_counts(result: CheckedRoll) -> dict[str, int]:
    return {verdict: len(getattr(result.planted, verdict)) for verdict in ("different", "missing", "extra", "pending")}


def _as_json(
    result: CheckedRoll, compared: CommandRun | None = None, repaired: Sequence[CommandRun] = ()
) -> dict[str, object]:
    faults = [
        {"story": each.fault.story, "kind": each.fault.kind, "field": each.fault.field}
        | {"planted": each.planted, "found": each.named, "checked": each.is_checked}
        for each in result.faults
    ]
    checks: dict[str, object] = {"planted": _planted_counts(result), "faults": faults, "exact": result.is_exact}
    runs = [compared, *repaired] if compared else []
    for name, run in zip(("compare", "repair", "compareAfterRepair"), runs, strict=False):
        checks[name] = {"command": run.command, "output": run.output, "exact": run.is_right}
    return {**msgspec.to_builtins(result.report), **checks}


def _describe(
    sandbox: Sandbox, result: CheckedRoll, compared: CommandRun | None, repaired: Sequence[CommandRun]
) -> None:
    profile = sandbox.services.profile
    if compared:
        print_lines("In a temporary folder, with only DATABASE_URL and ES_HOST set:")
        print_lines(f"$ {compared.command}", *compared.output.splitlines(), "")
        print_lines("The same as a scheduled job, which also keeps cases, logs and alerts:")
    print_lines(*summarise(Report(result.report.load), profile.words))
    print_lines(*islice(describe_roll(result.roll, (), profile.words), 2), "")
    planted = _planted_counts(result)
    counts = [(name, f"{count:,}", f"{getattr(result.roll, name):,}") for name, count in planted.items()]
    print_table(("Verdict", "Planted", "Found"), counts)
    if result.faults:
        print_lines("")
        print_table(("Fault", "Cause", "Planted", "Found"), map(_fault_row, result.faults))
    if not result.is_exact:
        return
    if result.roll.unsync:
        seconds = result.seconds
        print_lines("", f"In {seconds:.1f} s the job found exactly the planted drift, id by id, and logged each.")
        if not compared:
            print_lines("")
            print_unsync_table(islice(list_unsync(sandbox.services, Filter()), _MAX_EXAMPLES), profile.words)
        # All of them, where a roll's summary has the top few: `updater causes` needs the servers, which stop now.
        print_lines("", *labelled("Causes", (cause.summary for cause in result.report.causes)))
    else:
        print_lines("", f"So few {profile.words.many} leave no room for drift; try --size 1000.")
    for run in repaired:
        print_lines("", f"$ {run.command}", *run.output.splitlines())
    print_lines("", *sandbox.example.next_steps)


def _fault_row(check: FaultCheck) -> tuple[str, ...]:
    found = f"{check.named:,}" if check.is_checked or check.named == check.planted else "too few to tell"
    return check.fault.story, check.fault.kind, f"{check.planted:,}", found
