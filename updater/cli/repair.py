"""repair: shows a plan, applies it by one route, or undoes what --write did."""

import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import typer

from updater.cases.acceptances import Acceptances
from updater.cases.case import Fault
from updater.cli.output import labelled, line, print_result, table
from updater.cli.targets import Outcome, Targets, open_target, run_each
from updater.cli.wiring import ENGINE, flag_problems, one_off
from updater.compare import pipeline
from updater.compare.profile import Profile
from updater.compare.rules import RecordDiff
from updater.errors import UNSYNC_EXIT_CODE, ExportRefused, UsageError
from updater.manifest.history import History
from updater.progress import Progress
from updater.repair import writes
from updater.repair.direct import DirectRoute
from updater.repair.routes import Route, application_route
from updater.repair.run import Options, Repair, RepairResult
from updater.search.engine import EngineError
from updater.services import Services
from updater.settings import Settings, parsers
from updater.status.health import has_gaps

log = logging.getLogger("updater.repair")

_ACTIONS = {"different": "to update", "missing": "to create", "extra": "to delete"}
_SKIPS = {
    "extra": "extra, which --delete would delete",
    "partial": "missing, which --partial never creates",
    "repeated": "with a repeated key",
    "tooLarge": "too large to compare",
    "notFound": "on neither side",
    "changed": "changed meanwhile",
    "conflict": "written or deleted by the application at the same time, or deleted in the last minute",
    "notSent": "not sent",
    "routing": "whose index or routing only the application knows",
    "unwritable": "whose values the index cannot hold",
    "rejected": "rejected by the engine",
    "unchanged": "already as before",
    "indexGone": "whose index is gone or was replaced",
}


def repair(
    targets: Targets,
    options: Options,
    *,
    command: str | None,
    url: str | None,
    undo_path: Path | None,
    local: bool,
    as_json: bool,
) -> None:
    with targets.connect(local) as (services, progress):
        settings = services.settings
        # A route that a flag names wins over the variables.
        if command is not None or url is not None or options.write:
            settings = settings.model_copy(update={"repair_command": command or "", "repair_url": url or ""})
        if problems := [
            *_problems(options, settings, undo_path),
            *flag_problems("--command", command, parsers.command),
            *flag_problems("--url", url, parsers.exact_http_url),
        ]:
            raise UsageError(*problems)
        options = replace(options, delete=options.delete or settings.repair_delete)
        undo_file = writes.UndoFile(undo_path or _new_undo_path())
        if options.apply and options.write:
            undo_file.check()
        work = partial(_repair_one, services, progress, settings, options, undo_file)
        raise typer.Exit(run_each(targets, work, settings, progress, as_json=as_json))


def _problems(options: Options, settings: Settings, undo_path: Path | None) -> Iterator[str]:
    routes = sum(map(bool, (settings.repair_command, settings.repair_url, options.write)))
    if routes > 1 or (options.apply and not routes):
        yield "Give exactly one route: --command, --url (or REPAIR_COMMAND, REPAIR_URL), or --write"
    if (options.partial or undo_path) and not options.write:
        yield "--partial and --undo-file are only for --write"
    if not options.wait_seconds >= 0:
        yield "--wait is not a number of seconds"


def undo(path: Path, *, is_alone: bool, local: bool, as_json: bool) -> None:
    problem = "--undo takes only its file, which names the documents; leave out the other options"
    with one_off(ENGINE, problems=[] if is_alone else [problem], index="", local=local) as (services, progress):
        counts = writes.undo(services.engine, path, progress)
    result = RepairResult("undone", counts.total(), counts.pop("restored", 0), 0, dict(counts), str(path))
    summary = line("Undone", f"{result.repaired:,} of {result.planned:,} put back")
    print_result(as_json, {"repair": result}, [summary, *_skipped(result)])
    raise typer.Exit(1 if "rejected" in counts else 0)


def _repair_one(
    services: Services,
    progress: Progress,
    settings: Settings,
    options: Options,
    undo_file: writes.UndoFile,
    profile: Profile,
) -> Outcome:
    if options.write and profile.dataset.format != "none":
        raise UsageError(
            f"{profile.dataset.name} is loaded from an export, and the next load would undo what --write did. "
            "Correct the export, and run `updater load`."
        )
    with open_target(profile, services, progress) as sides, contextlib.ExitStack() as files:
        route: Route | None
        if options.write:
            route = DirectRoute(sides, services.engine, settings, undo_file, partial=options.partial)
        else:
            route = application_route(sides, settings)
        work = Repair(sides, services.engine, options, progress, files)
        accepted = None if profile.is_one_off else _acceptances(services, profile, options)
        with pipeline.compare(sides, progress, previous=accepted.causes() if accepted else None) as comparison:
            work.plan(comparison, partial(_is_accepted, accepted) if accepted else None)
        if route and options.apply and work.result.outcome != "refused":
            work.apply(route)
    result = work.result
    result.undo_file = str(undo_file.path) if undo_file.exists else None
    if result.reason and result.outcome == "planned":
        log.warning("--apply would be refused: %s", result.reason)
    elif result.reason:
        log.error("%s", result.reason)
    # The comparison may have left so much out that `compare` would not call the index right.
    is_unverified = has_gaps(comparison.result, profile) and not (options.ids or options.causes)
    code = UNSYNC_EXIT_CODE if result.still_unsync or is_unverified else 0
    if result.outcome == "refused":
        code = ExportRefused.exit_code
    return Outcome({"repair": result, "causes": work.causes.counts()}, _describe(work), code)


def _describe(work: Repair) -> Iterator[str]:
    result = work.result
    plan = ", ".join(f"{work.verdicts[name]:,} {action}" for name, action in _ACTIONS.items() if work.verdicts[name])
    yield line("Plan", plan or "nothing to repair")
    if causes := work.causes.counts():
        yield from ("", *table(("Cause", "What is wrong"), [(cause.id, cause.summary) for cause in causes]), "")
    if result.outcome == "applied":
        yield line("Repaired", f"{result.repaired:,} seen equal, {result.still_unsync:,} still unsync")
    yield from _skipped(result)
    if result.undo_file:
        yield line("Undo", f"updater repair --undo {result.undo_file}")
    if result.outcome == "refused":
        yield line("Refused", "Nothing was changed.")
    elif result.outcome == "planned" and result.planned:
        yield "Nothing was changed. To repair them, add --apply and one of --command, --url or --write."


def _acceptances(services: Services, profile: Profile, options: Options) -> Acceptances | None:
    """They are in the manifest, so this needs no Redis."""
    try:
        return Acceptances(History(services.manifest, profile.scope), time.time())
    except EngineError as error:
        if error.status != 403:
            raise
        problem = "This user cannot see which differences are accepted; let it read updater-manifest-*"
        if options.apply:
            raise UsageError(problem) from None
        log.warning("%s", problem)
        return None


def _is_accepted(acceptances: Acceptances, diff: RecordDiff, field: str) -> bool:
    fault = Fault(0, diff.causes[field].id, "".join(diff.digests[field]))
    return bool(acceptances.accepts(diff.key, field, fault))


def _new_undo_path() -> Path:
    stem = time.strftime("repair-%Y%m%d%H%M%S", time.gmtime())
    paths = (Path(f"{stem}{f'-{number}' * (number > 1)}.jsonl") for number in count(1))
    return next(path for path in paths if not path.exists())


def _skipped(result: RepairResult) -> Iterator[str]:
    return labelled("Skipped", (f"{number:,} {_SKIPS.get(why, why)}" for why, number in result.skipped.items()))
