"""diff: what changed between two loads, or what a refused export would change."""

from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from updater.cli.main import DiffFlags
from updater.cli.out_file import check_out, writing_out
from updater.cli.output import print_result, table
from updater.cli.wiring import ENGINE, LOADS, invocation
from updater.load.difference import Change, Difference, choose_indices, read_changes, summarise
from updater.manifest.history import History
from updater.search.aliases import AliasState, Index, read_alias
from updater.status.plain_text import excerpts

_CSV_COLUMNS = ("recordId", "change", "field", "old", "new")
_MAX_SHOWN_LENGTH = 60
_MAX_FIELDS = 30


def diff(flags: DiffFlags) -> None:
    with invocation(ENGINE, LOADS, local=flags.local) as (services, _):
        check_out(flags.out, services.settings.export_source)
        alias = services.settings.alias
        state = read_alias(services.engine, alias)
        pair = choose_indices(state, History(services.manifest, alias), flags.old, flags.new)

        def report(changes: Iterator[Change]) -> Difference:
            with writing_out(flags.out, Change, _CSV_COLUMNS, _csv_rows) as write:
                return summarise(*pair, map(write, changes))

        found = read_changes(services.engine, *pair, report)
        title = f"From {_describe(state, pair[0])} to {_describe(state, pair[1])}"
        ending = ["", f"Wrote every change to {flags.out}"] if flags.out else []
        print_result(flags.as_json, found, chain([title], _describe_difference(found), ending))


def _describe(state: AliasState, index: Index) -> str:
    if index in state.serving:
        return f"{index.name} (live)"
    if index.meta.was_live:
        return f"{index.name} ({'rolled back' if index.meta.rolled_back else 'previous'})"
    return f"{index.name} ({'refused' if index.meta.refused else 'never live'})"


def _describe_difference(found: Difference) -> Iterator[str]:
    yield f"{found.added:,} added, {found.changed:,} changed, {found.removed:,} removed"
    if fields := list(found.fields)[:_MAX_FIELDS]:
        yield from ("", *table(("Field", "Changed"), ((field, f"{found.fields[field]:,}") for field in fields)))
    if len(found.fields) > len(fields):
        yield f"and {len(found.fields) - len(fields):,} more, which --json lists"
    if found.removed_ids:
        more = f", and {found.removed_ids_not_shown:,} more, which --out writes" if found.removed_ids_not_shown else ""
        yield from ("", f"Removed ids: {', '.join(map(_shorten, found.removed_ids))}{more}")
    if found.examples:
        yield from ("", *table(("Example", "Change", "Field", "Old", "New"), _example_rows(found.examples, fields)))


def _example_rows(examples: Iterable[Change], fields: list[str]) -> Iterator[list[str]]:
    for change in examples:
        about = [_shorten(change.record_id), change.change]
        if change.change != "changed":
            yield [*about, "", *(_shorten(_as_json(side)) if side else "-" for side in (change.old, change.new))]
            continue
        for field in filter(fields.__contains__, change.fields):
            # As JSON, so that "5" differs from 5, and empty text from no value.
            old, new = (_as_json(side[field]) if field in side else "-" for side in (change.old, change.new))
            yield [*about, field, *excerpts(old, new, _MAX_SHOWN_LENGTH)]


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _shorten(text: str) -> str:
    return excerpts(text, text, _MAX_SHOWN_LENGTH)[0]


def _csv_rows(change: Change) -> Iterator[list[object]]:
    """A row for each changed field, and one for a record that was added or removed whole."""
    about = [change.record_id, change.change]
    if change.change == "changed":
        for field in change.fields:
            yield [*about, field, *(_cell(side.get(field, "")) for side in (change.old, change.new))]
    else:
        yield [*about, "", *(_as_json(side) if side else "" for side in (change.old, change.new))]


def _cell(value: object) -> object:
    return value if type(value) in (str, int, float) else _as_json(value)
