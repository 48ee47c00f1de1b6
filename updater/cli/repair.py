"""repair: shows a plan, applies it by one route, or undoes what --write did."""

import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from itertools import count
from pathlib import Path

import typer

from updater.cases.acceptances import Acceptances
from updater.cases.case import Fault
from updater.cli.main import RepairFlags, TargetFlags
from updater.cli.output import labelled, line, print_result, table
from updater.cli.targets import Outcome, connect, open_target, run_each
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
from updater.status.gaps import has_gaps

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


def repair(flags: RepairFlags) -> None:
    if flags.undo:
        raise typer.Exit(_undo(flags, flags.undo))
    with connect(flags) as (services, progress):
        # A route that a flag names wins over the variables.
        if flags.command is not None or flags.url is not None or flags.write:
            routes = {"repair_command": flags.command or "", "repair_url": flags.url or ""}
            services.settings = services.settings.model_copy(update=routes)
        if problems := list(_problems(flags, services.settings)):
            raise UsageError(*problems)
        options = Options(
            causes=frozenset(flags.causes or ()),
            ids=frozenset(flags.ids or ()),
            apply=flags.apply,
            write=flags.write,
            partial=flags.partial,
            delete=flags.delete or services.settings.repair_delete,
            max_deletes=flags.max_deletes,
            wait_seconds=flags.wait,
        )
        undo_file = writes.UndoFile(flags.undo_file or _new_undo_path())
        if flags.apply and flags.write:
            undo_file.check()
        work = partial(_repair_one, services, progress, options, undo_file)
        raise typer.Exit(run_each(flags, work, services.settings, progress))


def _problems(flags: RepairFlags, settings: Settings) -> Iterator[str]:
    routes = sum(map(bool, (settings.repair_command, settings.repair_url, flags.write)))
    if routes > 1 or (flags.apply and not routes):
        yield "Give exactly one route: --command, --url (or REPAIR_COMMAND, REPAIR_URL), or --write"
    if (flags.partial or flags.undo_file) and not flags.write:
        yield "--partial and --undo-file are only for --write"
    if not flags.wait >= 0:
        yield "--wait is not a number of seconds"
    yield from flag_problems("--command", flags.command, parsers.command)
    yield from flag_problems("--url", flags.url, parsers.exact_http_url)


def _undo(flags: RepairFlags, path: Path) -> int:
    problems = []
    has_target = any(getattr(flags, each.name) != each.default for each in fields(TargetFlags) if not each.kw_only)
    if has_target or flags.causes or flags.ids or flags.command or flags.url or flags.write or flags.undo_file:
        problems.append("--undo takes only its file, which names the documents; leave out the other options")
    with one_off(ENGINE, problems=problems, index="", local=flags.local) as (services, progress):
        counts = writes.undo(services.engine, path, progress)
    result = RepairResult("undone", counts.total(), counts.pop("restored", 0), 0, dict(counts), str(path))
    summary = line("Undone", f"{result.repaired:,} of {result.planned:,} put back")
    print_result(flags.as_json, {"repair": result}, [summary, *_skipped(result)])
    return 1 if "rejected" in counts else 0


def _repair_one(
    services: Services, progress: Progress, options: Options, undo_file: writes.UndoFile, profile: Profile
) -> Outcome:
    if options.write and profile.dataset.format != "none":
        raise UsageError(
            f"{profile.dataset.name} is loaded from an export, and the next load would undo what --write did. "
            "Correct the export, and run `updater load`."
        )
    with open_target(profile, services, progress) as sides, contextlib.ExitStack() as files:
        route: Route | None
        if options.write:
            route = DirectRoute(sides, services.engine, services.settings, undo_file, partial=options.partial)
        else:
            route = application_route(sides, services.settings)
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
    fault = Fault(0, diff.causes[field].id, diff.fault_digest(field))
    return bool(acceptances.accepts(diff.key, field, fault))


def _new_undo_path() -> Path:
    stem = time.strftime("repair-%Y%m%d%H%M%S", time.gmtime())
    paths = (Path(f"{stem}{f'-{number}' * (number > 1)}.jsonl") for number in count(1))
    return next(path for path in paths if not path.exists())


def _skipped(result: RepairResult) -> Iterator[str]:
    return labelled("Skipped", (f"{number:,} {_SKIPS.get(why, why)}" for why, number in result.skipped.items()))
