"""demo: the real job, on generated data and servers of its own."""

import contextlib
import shlex
import socket
import sys
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from updater.cli.main import DemoFlags
from updater.cli.output import labelled, line, print_lines, print_result, table
from updater.cli.reports import unsync_table
from updater.cli.roll_summary import describe_counts
from updater.cli.summaries import summarise
from updater.cli.wiring import reporting
from updater.demo.sandbox import EXAMPLES, SETTINGS, CheckedRoll, FaultCheck, Sandbox, open_sandbox
from updater.errors import Stopped, UpdaterError, UsageError
from updater.jobs.runner import Report
from updater.jobs.scheduler import Scheduler
from updater.local.server import free_port
from updater.services import Services
from updater.status.records import Filter, list_unsync

_DRIFT = 0.01
_DRIFT_SERVED = 0.02
_SIZE_SERVED = 10_000
_MAX_EXAMPLES = 8
_VERDICTS = ("different", "missing", "extra", "pending")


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


def demo(flags: DemoFlags) -> None:
    example = EXAMPLES[flags.dataset]
    size = flags.size or (_SIZE_SERVED if flags.serve else example.size)
    with reporting(SETTINGS) as progress:
        if flags.serve:
            _require_free(flags.port)
        servers = "OpenSearch, PostgreSQL and Redis start on loopback; the first time, that downloads about 400 MB."
        _narrate(flags, example.introduction.format(size=size), servers, "")
        with open_sandbox(size, progress, example) as sandbox:
            if flags.serve:
                _serve(sandbox, flags, _play_story(sandbox, flags))
            else:
                _roll_once(sandbox, flags)


def _roll_once(sandbox: Sandbox, flags: DemoFlags) -> None:
    result = sandbox.roll(_DRIFT, {})
    if sandbox.example.table:
        sandbox.compare_and_repair(result)
    sandbox.progress.end()
    print_result(flags.as_json, _as_json(result), _describe(sandbox, result))
    _require_exact(result)
    if not all(run.exact for run in result.runs.values()):
        raise UpdaterError("The repair left differences; this is a bug, please report it.")


def _play_story(sandbox: Sandbox, flags: DemoFlags) -> CheckedRoll:
    """Returns the last roll."""
    for step in _STORY:
        result = sandbox.roll(_DRIFT_SERVED, step.scales)
        roll, reason = result.roll, sandbox.example.acceptance
        change = f"{roll.unsync:,} unsync: {roll.healed:,} healed, {roll.new:,} new"
        lines = [line(f"Roll {roll.roll_id}", f"{change}. {step.caption}.")]
        for cause in result.report.causes:
            if cause.kind == step.accepts:
                sandbox.accept(cause.id, reason)
                lines += labelled("Accepted", [cause.summary, f"Reason: {reason}"])
        sandbox.progress.end()
        _narrate(flags, *lines)
        _require_exact(result)
    sandbox.heal(_DRIFT_SERVED, _ENDING)
    sandbox.progress.end()
    return result


def _serve(sandbox: Sandbox, flags: DemoFlags, result: CheckedRoll) -> None:
    from updater.web.server import serving

    settings = sandbox.services.settings.model_copy(update={"http_port": flags.port, "admin_port": free_port()})
    url, variables = f"http://{settings.http_host}:{flags.port}/", sandbox.variables()
    lines = [
        *("", "To run the commands that the page recommends, paste this into another shell:"),
        *(f"  export {name}={shlex.quote(value)}" for name, value in variables.items()),
        *("", f"The status page is at {url}", "Ctrl-C stops it, and deletes the demo's data."),
    ]
    scheduler = Scheduler(sandbox.services)
    scheduler.timetable.after_run(sandbox.services.clock(), succeeded=True)
    # From here on a signal is how it is meant to end, so the exit code is 0.
    with contextlib.suppress(Stopped), scheduler.runner.shipping_logs(), serving(Services(settings), scheduler):
        print_result(flags.as_json, _as_json(result) | {"url": url, "variables": variables}, lines)
        sys.stdout.flush()
        scheduler.serve()


def _narrate(flags: DemoFlags, *lines: str) -> None:
    """Flushes, since a long wait follows and a pipe would hold the lines back."""
    if not flags.as_json:
        print_lines(lines)
        sys.stdout.flush()


def _require_free(port: int) -> None:
    """Checked first, since the servers are slow to start."""
    try:
        socket.create_server((SETTINGS.http_host, port)).close()
    except OSError:
        raise UsageError(f"Port {port} is in use or not allowed; choose another with --port.") from None


def _require_exact(result: CheckedRoll) -> None:
    if not result.is_exact:
        raise UpdaterError("What the roll found is not what was planted; this is a bug, please report it.")


def _as_json(result: CheckedRoll) -> dict[str, object]:
    planted = {verdict: len(getattr(result.planted, verdict)) for verdict in _VERDICTS}
    checks = {"planted": planted, "faults": result.faults, "exact": result.is_exact}
    return {**msgspec.to_builtins(result.report), **checks, **result.runs}


def _describe(sandbox: Sandbox, result: CheckedRoll) -> Iterator[str]:
    words, roll, runs = sandbox.services.profile.words, result.roll, list(result.runs.values())
    if runs:
        yield "In a temporary folder, with only DATABASE_URL and ES_HOST set:"
        yield from (*runs[0].transcript(), "", "The same as a scheduled job, which also keeps cases, logs and alerts:")
    yield from (*summarise(Report(result.report.load), words), *describe_counts(roll, f"Roll {roll.roll_id}", words))
    counts = [(name, f"{len(getattr(result.planted, name)):,}", f"{getattr(roll, name):,}") for name in _VERDICTS]
    yield from ("", *table(("Verdict", "Planted", "Found"), counts))
    if result.faults:
        yield from ("", *table(("Fault", "Cause", "Planted", "Found"), map(_fault_row, result.faults)))
    if not result.is_exact:
        return
    if roll.unsync:
        yield ""
        yield f"In {result.seconds:.1f} s the job found exactly the planted drift, id by id, and logged each."
        if not runs:
            yield from ("", *unsync_table(islice(list_unsync(sandbox.services, Filter()), _MAX_EXAMPLES), words))
        # All of them, where a roll's summary has the top few: `updater causes` needs the servers, which stop now.
        yield from ("", *labelled("Causes", (cause.summary for cause in result.report.causes)))
    else:
        yield from ("", f"So few {words.many} leave no room for drift; try --size 1000.")
    for run in runs[1:]:
        yield from ("", *run.transcript())
    yield from ("", *sandbox.example.next_steps)


def _fault_row(check: FaultCheck) -> tuple[str, ...]:
    found = f"{check.found:,}" if check.checked or check.found == check.planted else "too few to tell"
    return check.story, check.kind, f"{check.planted:,}", found
