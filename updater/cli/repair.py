"""repair: shows a plan, applies it by one route, or undoes what --write did."""

import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import typer

from updater.cases.acceptances import Acceptances
from updater.cases.case import Fault
from updater.cli.output import print_json, print_lines, print_table
from updater.cli.summaries import line
from updater.cli.targets import Session, Targets, open_session, run_each
from updater.cli.wiring import ENGINE, connected, read_environment, reporting
from updater.compare import pipeline
from updater.compare.profile import Profile
from updater.compare.results import CauseCount
from updater.compare.rules import RecordDiff
from updater.errors import UNSYNC_EXIT_CODE, ExportRefused, UsageError
from updater.manifest.history import History
from updater.repair import writes
from updater.repair.direct import DirectRoute
from updater.repair.routes import Route, application_route
from updater.repair.run import Options, Repair, RepairResult
from updater.search.engine import EngineError
from updater.settings import Settings, parsers
from updater.status.health import has_gaps

__all__ = ["Options", "Request", "repair", "undo"]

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


@dataclass(frozen=True)
class Request:
    options: Options
    command: str | None
    url: str | None
    undo_file: Path | None

    def settings(self, given: Settings) -> Settings:
        """A route that a flag names wins over the variables."""
        if self.command is None and self.url is None and not self.options.write:
            return given
        return given.model_copy(update={"repair_command": self.command or "", "repair_url": self.url or ""})

    def problems(self, settings: Settings) -> Iterator[str]:
        routes = sum(map(bool, (settings.repair_command, settings.repair_url, self.options.write)))
        if routes > 1 or (self.options.apply and not routes):
            yield "Give exactly one route: --command, --url (or REPAIR_COMMAND, REPAIR_URL), or --write"
        if (self.options.partial or self.undo_file) and not self.options.write:
            yield "--partial and --undo-file are only for --write"
        if not self.options.wait_seconds >= 0:
            yield "--wait is not a number of seconds"
        for flag, text, check in (
            ("--command", self.command, parsers.command),
            ("--url", self.url, parsers.exact_http_url),
        ):
            try:
                if text is not None:
                    check(text)
            except ValueError as error:
                yield f"{flag} is not valid; {error}"


@dataclass(frozen=True)
class _Report:
    result: RepairResult
    causes: list[CauseCount]
    plan: str
    # Whether the comparison left so much out that `compare` would not call the index right.
    is_unverified: bool

    @property
    def exit_code(self) -> int:
        if self.result.outcome == "refused":
            return ExportRefused.exit_code
        return UNSYNC_EXIT_CODE if self.result.still_unsync or self.is_unverified else 0

    def as_json(self) -> dict[str, Any]:
        return {"repair": self.result, "causes": self.causes}

    def print(self) -> None:
        result = self.result
        print_lines(line("Plan", self.plan or "nothing to repair"))
        if self.causes:
            print_lines("")
            print_table(("Cause", "What is wrong"), [(cause.id, cause.summary) for cause in self.causes])
            print_lines("")
        if result.outcome == "applied":
            print_lines(line("Repaired", f"{result.repaired:,} seen equal, {result.still_unsync:,} still unsync"))
        print_lines(*_skipped(result))
        if result.undo_file:
            print_lines(line("Undo", f"updater repair --undo {result.undo_file}"))
        if result.outcome == "refused":
            print_lines(line("Refused", "Nothing was changed."))
        elif result.outcome == "planned" and result.planned:
            print_lines("Nothing was changed. To repair them, add --apply and one of --command, --url or --write.")


def repair(targets: Targets, request: Request, *, local: bool, as_json: bool) -> None:
    with open_session(targets, local=local) as session:
        settings = request.settings(session.services.settings)
        if problems := list(request.problems(settings)):
            raise UsageError(*problems)
        options = replace(request.options, delete=request.options.delete or settings.repair_delete)
        undo_file = writes.UndoFile(request.undo_file or _new_undo_path())
        if options.apply and options.write:
            undo_file.check()
        code = run_each(session, partial(_repair_one, session, settings, options, undo_file), as_json=as_json)
    raise typer.Exit(code)


def undo(path: Path, *, is_alone: bool, local: bool, as_json: bool) -> None:
    reading = read_environment(local=local)
    with reporting(reading.settings.model_copy(update={"es_index": "", "es_alias": ""})) as progress:
        if not is_alone:
            reading.problems.append(
                "--undo takes only its file, which names the documents; leave out the other options"
            )
        reading.require(ENGINE)
        with connected(reading.valid(), progress, local=local, quick=False) as services:
            counts = writes.undo(services.engine, path, progress)
    result = RepairResult("undone", counts.total(), counts.pop("restored", 0), 0, dict(counts), str(path))
    if as_json:
        print_json({"repair": result})
    else:
        print_lines(line("Undone", f"{result.repaired:,} of {result.planned:,} put back"), *_skipped(result))
    raise typer.Exit(1 if "rejected" in counts else 0)


def _repair_one(
    session: Session, settings: Settings, options: Options, undo_file: writes.UndoFile, folder: Path | None
) -> _Report:
    engine, progress = session.services.engine, session.progress
    if options.write and (dataset := session.targets.profile(folder, settings).dataset).format != "none":
        raise UsageError(
            f"{dataset.name} is loaded from an export, and the next load would undo what --write did. Correct the "
            "export, and run `updater load`."
        )
    with session.sides(folder) as sides, contextlib.ExitStack() as files:
        route: Route | None
        if options.write:
            route = DirectRoute(sides, engine, settings, undo_file, partial=options.partial)
        else:
            route = application_route(sides, settings)
        work = Repair(sides, engine, options, progress, files)
        accepted = _acceptances(session, sides.profile, options) if folder else None
        with pipeline.compare(sides, progress, previous=accepted.causes() if accepted else None) as comparison:
            work.plan(comparison, partial(_is_accepted, accepted) if accepted else None)
        if route and options.apply and work.result.outcome != "refused":
            work.apply(route)
    progress.end()
    result = work.result
    result.undo_file = str(undo_file.path) if undo_file.exists else None
    if result.reason:
        level = logging.WARNING if result.outcome == "planned" else logging.ERROR
        log.log(level, "%s%s", "--apply would be refused: " * (result.outcome == "planned"), result.reason)
    plan = ", ".join(f"{work.verdicts[name]:,} {action}" for name, action in _ACTIONS.items() if work.verdicts[name])
    is_unverified = has_gaps(comparison.result, sides.profile) and not (options.ids or options.causes)
    return _Report(result, work.causes.counts(), plan, is_unverified)


def _acceptances(session: Session, profile: Profile, options: Options) -> Acceptances | None:
    """They are in the manifest, so this needs no Redis."""
    try:
        return Acceptances(History(session.services.manifest, profile.scope), time.time())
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
    for position, (reason, number) in enumerate(result.skipped.items()):
        yield line("" if position else "Skipped", f"{number:,} {_SKIPS.get(reason, reason)}")
