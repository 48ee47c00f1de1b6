"""What `compare` and `repair` are asked to look at: dataset folders, or a table and an index that flags describe."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from updater.cli.main import TargetFlags
from updater.cli.output import line, print_json, print_lines, print_result
from updater.cli.wiring import DATABASE, ENGINE, flag_problems, one_off
from updater.compare.profile import Profile, no_rolls
from updater.compare.sides import Sides, open_sides
from updater.database.connection import Advice
from updater.database.query import read_sql
from updater.errors import UpdaterError, UsageError
from updater.exports.datasets import read_dataset
from updater.logs.lines import log_failure
from updater.progress import Progress
from updater.services import Services, profile_for
from updater.settings import Settings, parsers

log = logging.getLogger("updater.roll")

_FLAG_ADVICE = Advice(
    denied="Grant this user SELECT on it, or leave columns out with --ignore.",
    failed="Check --table, --query and --where.",
    hidden='say so with --set rowSecurity=true, as "rowSecurity": true does in a dataset.json',
)


class Outcome(NamedTuple):
    """Of one target."""

    json: dict[str, Any]
    lines: Iterable[str]
    exit_code: int


def connect(flags: TargetFlags) -> contextlib.AbstractContextManager[tuple[Services, Progress]]:
    needs = [DATABASE] if flags.export else [DATABASE, ENGINE]
    return one_off(*needs, problems=_problems(flags), index=flags.index or "", local=flags.local)


def _problems(flags: TargetFlags) -> Iterator[str]:
    if sum(map(bool, (flags.folders, flags.table, flags.query))) != 1:
        yield "Give either --table NAME or --query FILE, or else dataset folders"
    if flags.index and flags.export:
        yield "Give either --index NAME or --export FILE"
    if flags.lag is not None and not flags.lag >= 0:
        yield "--lag is not a number of seconds"
    yield from flag_problems("--index", flags.index or None, parsers.read_only_index)
    yield from flag_problems("--export", flags.export, parsers.export_source)


def _profile(flags: TargetFlags, folder: Path | None, settings: Settings) -> Profile:
    """Flags win over the dataset's files."""
    dataset = read_dataset(folder, flags.overrides or ())
    index = flags.index or (settings.es_alias if folder else "") or dataset.index or (dataset.name if folder else "")
    if not (index or flags.export):
        raise UsageError("Give either --index NAME or --export FILE")
    profile = profile_for(settings.model_copy(update={"es_index": dataset.name, "es_alias": index}), dataset)
    source = profile.source
    if folder and not source.select:
        raise UsageError(no_rolls(dataset.name))
    if flags.query:
        source = replace(source, select=read_sql(flags.query, "--query"))
    if flags.key or not source.keys:
        source = replace(source, keys=source.keys if source.id_texts else flags.key or (), keys_option="--key")
    if flags.ignore:
        source = replace(source, ignored=[*source.ignored, *flags.ignore], ignored_option="--ignore")
    # Unlike a scheduled roll, this has no lag by default: only --lag or an explicit LAG_MINUTES gives one.
    has_lag = folder and "gkm_lag_minutes" in settings.model_fields_set
    source = replace(
        source,
        table=flags.table or "",
        where=" AND ".join(f"(\n{each}\n)" for each in (source.where, flags.where) if each),
        separator=source.separator if flags.id_separator is None else flags.id_separator,
        lag_seconds=source.lag_seconds if flags.lag is None and has_lag else flags.lag or 0,
        advice=source.advice if folder else _FLAG_ADVICE,
    )
    return replace(
        profile,
        source=source,
        words=replace(profile.words, mirror="the export") if flags.export else profile.words,
        is_loaded=profile.is_loaded and not (flags.index or flags.export),
        export=flags.export or "",
        is_one_off=folder is None,
        shared_columns=flags.shared_columns,
    )


@contextlib.contextmanager
def open_target(profile: Profile, services: Services, progress: Progress) -> Iterator[Sides]:
    with open_sides(profile, services.settings, None if profile.export else services.engine, progress) as sides:
        yield replace(sides, needs_common_id=True)


def run_each(flags: TargetFlags, work: Callable[[Profile], Outcome], settings: Settings, progress: Progress) -> int:
    """Prints each target's outcome, and returns the exit code. A folder that fails does not stop the others."""

    def outcome_of(folder: Path | None) -> Outcome:
        try:
            return work(_profile(flags, folder, settings))
        finally:
            progress.end()

    folders = flags.folders or ()
    if len(folders) <= 1:
        outcome = outcome_of(folders[0] if folders else None)
        print_result(flags.as_json, outcome.json, outcome.lines)
        return outcome.exit_code
    names = [folder.resolve().name for folder in folders]
    datasets: dict[str, Any] = {}
    for folder, short in zip(folders, names, strict=True):
        name = short if names.count(short) == 1 else str(folder)
        try:
            outcome = outcome_of(folder)
        except UpdaterError as error:
            log_failure(log, error)
            outcome = Outcome({"errors": str(error).split("\n")}, [line("Failed", str(error))], error.exit_code)
        datasets[name] = outcome.json | {"exitCode": outcome.exit_code}
        if not flags.as_json:
            print_lines([line("Dataset", name), *outcome.lines, ""])
    if flags.as_json:
        print_json({"datasets": datasets})
    # A failure's exit code goes before a difference's.
    return min({each["exitCode"] for each in datasets.values()} - {0}, default=0)
