"""status, unsync, explain and check."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice

import typer

from updater.causes.cause import PRESENCE
from updater.cli import wiring
from updater.cli.causes import no_cases, warn_of_lost_cases
from updater.cli.main import CheckFlags, ExplainFlags, StatusFlags, UnsyncFlags
from updater.cli.output import heading, line, print_json_array, print_lines, print_result, table
from updater.cli.summaries import describe_completion, describe_status
from updater.cli.wiring import DATABASE, ENGINE, EXPORT, REDIS, ROLLS, invocation
from updater.compare.profile import Profile
from updater.compare.rules import UNSYNC_VERDICTS
from updater.errors import UNSYNC_EXIT_CODE, ServiceError, UsageError
from updater.services import Services
from updater.status import records
from updater.status.check import Check, run_checks
from updater.status.notifying import check_channels
from updater.status.plain_text import side_by_side, visible
from updater.status.records import STATES, Explanation, Filter, Unsync
from updater.status.report import Json, notes_of, progress_of, status_of
from updater.status.snapshot import CaseState, SnapshotReader, read_cases
from updater.words import Words, counted

# Of a value in the list. `explain`, JSON and CSV give it whole.
_MAX_VALUE_LENGTH = 80


def status(flags: StatusFlags) -> None:
    with invocation(ENGINE, local=flags.local, quick=True) as (services, _):
        snapshot = SnapshotReader(services).read()
        found = status_of(snapshot)
        print_result(flags.as_json, found, describe_status(found))
        if snapshot.unreadable:
            raise snapshot.unreadable
    if flags.check and found.health != "ok":
        raise typer.Exit(ServiceError.exit_code if found.health == "failing" else UNSYNC_EXIT_CODE)


def unsync(flags: UnsyncFlags) -> None:
    wanted = Filter(flags.field, flags.reason, flags.state, flags.search, flags.cause)
    output_format, limit = "json" if flags.as_json else flags.format, flags.limit
    with invocation(REDIS, ROLLS, local=flags.local, quick=True) as (services, _):
        cases = read_cases(services)
        if problems := list(_filter_problems(wanted, cases, services.profile)):
            raise UsageError(*problems)
        found = records.list_unsync(services, wanted)
        if output_format == "table":
            print_lines(_describe_unsync(services, cases, wanted, found, limit))
            return
        warn_of_lost_cases(cases)
        if output_format == "json":
            print_json_array(islice(found, limit))
        else:
            sys.stdout.writelines(records.unsync_csv(services, islice(found, limit)))


def _filter_problems(wanted: Filter, cases: CaseState, profile: Profile) -> Iterator[str]:
    fields = (*(profile.comparable_fields or records.rolled_fields(cases.roll)), PRESENCE)
    for name, choices in {"reason": UNSYNC_VERDICTS, "state": STATES, "field": fields}.items():
        if (given := getattr(wanted, name)) not in (None, *choices):
            yield f"--{name} is {given!r}; expected one of {', '.join(choices)}"
    if wanted.cause is not None and wanted.cause not in (each.id for each in cases.causes):
        yield f"No open case has the cause {wanted.cause!r}; `updater causes` lists the causes with their ids."


def _describe_unsync(
    services: Services, cases: CaseState, wanted: Filter, found: Iterator[Unsync], limit: int | None
) -> Iterator[str]:
    profile, words = services.profile, services.profile.words
    first = next(found, None)
    with services.explaining_redis():
        # Otherwise the records that merely contain an id would pass for the answer about it.
        if (key := records.exact_key(profile, wanted)) is not None and services.cases.case(key) is None:
            yield f"No case has the id {profile.label(key)}. `updater explain ID` looks up any {words.one}."
    if first:
        entries = chain([first], found)
        yield from unsync_table(islice(entries, limit), words)
        yield from ("", "There are more; raise --limit to see them.") if next(entries, None) else ("",)
    if roll := progress_of(cases):
        if not first:
            yield f"No unsync {words.many}{'' if wanted == Filter() else ' match'}."
        yield from (f"Roll {roll['rollId']} is {_healing(roll)}", *notes_of(cases, words))
    elif not first or cases.has_lost_keys:
        yield no_cases(cases)


def unsync_table(entries: Iterator[Unsync], words: Words) -> Iterator[str]:
    header = (heading(words.one), "Reason", "State", "Since", "Row changed", "Field", "Database", heading(words.mirror))
    return table(header, _table_rows(entries))


def _table_rows(entries: Iterator[Unsync]) -> Iterator[Sequence[str]]:
    for entry in entries:
        database, mirror = entry.database, entry.mirror_values
        for name in entry.unsync_fields or (PRESENCE,):
            # A record that one side lacks is shown by its first value.
            field = name if entry.unsync_fields else next(iter(database or mirror), "")
            state = "accepted" if name in entry.accepted_fields else entry.state
            days = entry.since[name][:10], (entry.updated_at or "-")[:10]
            yield (visible(entry.label), entry.reason, state, *days, field, *_sides(entry, field))
        # A search may have matched only fields that are not listed above.
        if entry.matched_fields and not set(entry.matched_fields) & set(entry.unsync_fields or [field]):
            matched = entry.matched_fields[0]
            yield (visible(entry.label), "(match)", "", "", "", matched, *_sides(entry, matched))


def _sides(entry: Unsync, field: str) -> tuple[str, str]:
    database, mirror = entry.database.get(field), entry.mirror_values.get(field)
    return side_by_side(database, mirror, _MAX_VALUE_LENGTH, one_sided=not entry.unsync_fields)


def _healing(roll: Json) -> str:
    return describe_completion(roll["state"], roll["completion"], roll["trend"], roll["accepted"])


def explain(flags: ExplainFlags) -> None:
    with invocation(ENGINE, REDIS, DATABASE, ROLLS, local=flags.local, quick=True) as (services, _):
        found = records.explain(services, services.profile.parse_key(flags.record_id))
        print_result(flags.as_json, found, _describe_record(found, services.profile))


def _describe_record(found: Explanation, profile: Profile) -> Iterator[str]:
    verdict = f"in neither the database nor {found.index}" if found.verdict == "unknown" else found.verdict
    named = visible(found.label) if found.label == found.record_id else f"{found.label} (id {found.record_id})"
    yield from (f"{named}: {verdict}", *([found.note] if found.note else []), "")
    if found.fields:
        sides = partial(side_by_side, one_sided=not found.unsync_fields)
        rows = [
            (each.field, *sides(each.database, each.mirror_value), _difference(found, each.field))
            for each in found.fields
        ]
        yield from (*table(("Field", "Database", f"{heading(profile.words.mirror)} ({found.index})", ""), rows), "")
    yield from (*_facts(found), *_history(found, profile))


def _difference(found: Explanation, field: str) -> str:
    if field not in found.unsync_fields:
        return ""
    if found.case is None or field not in found.case.since:
        return "differs"
    return f"differs since {found.case.since[field]}" + (", accepted" if field in found.case.accepted_fields else "")


def _facts(found: Explanation) -> Iterator[str]:
    if found.not_compared:
        yield line("Left out", f"{', '.join(found.not_compared)}, which {found.index} does not have")
    if found.updated_at:
        yield line("Row", f"last changed at {found.updated_at}")
    if case := found.case:
        yield line(
            "Case", f"{case.state}; unsync in {counted(case.count, 'roll')}, {case.first_time} to {case.last_time}"
        )
    elif found.verdict in UNSYNC_VERDICTS and not found.note:
        yield line("Case", "none: no roll has seen this yet")
    yield from (line("Cause", f"{visible(cause.summary)} ({cause.id})") for cause in found.causes)
    if found.last_ok:
        yield line("In sync", f"last seen at {found.last_ok}")
    if roll := found.roll:
        yield line(f"Roll {roll['rollId']}", _healing(roll))
    yield from (line("Note", note) for note in found.notes)


def _history(found: Explanation, profile: Profile) -> Iterator[str]:
    for entry in found.history:
        repeats = f" (in {entry['times']} rolls, until {entry['until']})" if entry["times"] > 1 else ""
        yield line("History", f"{entry['timestamp']}  roll {entry['rollId']}  {entry['message']}{repeats}")
        # A single line's values are those in the table above.
        for each in entry["values"] if len(found.history) > 1 else ():
            if (each["database"], each["mirror"]) != (None, None):
                database, mirror = side_by_side(each["database"], each["mirror"], _MAX_VALUE_LENGTH)
                yield line("", f"  {each['field']}: {database} in the database, {mirror} in {profile.words.mirror}")
    if found.history_is_cut:
        yield line("History", "goes further back in the logs")


def check(flags: CheckFlags) -> None:
    reading = wiring.read_environment(local=flags.local)
    with wiring.reporting(reading.settings) as progress:
        dataset = wiring.check_needs(reading, (ENGINE, EXPORT, REDIS, DATABASE))
        checks = [Check("settings", False, problem, UsageError.exit_code) for problem in reading.problems]
        checks = checks or [Check("settings", True, f"valid: {', '.join(sorted(set(reading.variable_of.values())))}")]
        settings = reading.settings if dataset else reading.settings.model_copy(update={EXPORT: ""})
        with wiring.connected(settings, progress, local=flags.local, quick=True) as services:
            checks += [*run_checks(services), *check_channels(settings, flags.notify)]
        print_result(flags.as_json, checks, (f"{_mark(each):<7}{each.name:<15}{each.message}" for each in checks))
        codes = {each.exit_code for each in checks}
        raise typer.Exit(next((code for code in (2, 1, 3) if code in codes), 0))


def _mark(check: Check) -> str:
    return "FAILED" if not check.ok else "warn" if check.warning else "ok"
