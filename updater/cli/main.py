"""The commands and their options. Nothing slow may be imported at the top, so that `--help` is quick."""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from updater import __version__, cli
from updater.jobs.order import Order
from updater.load.options import LoadOptions

_M_ARENA_MAX = -8

app = typer.Typer(
    help="Loads an export into Elasticsearch safely, and proves that it agrees with its database.\n\n"
    "Settings are environment variables, also read from .env; `updater check` tests them. Try `updater demo` first.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
manifest_app = typer.Typer(help="What was processed, by what, when, and how it ended.", no_args_is_help=True)
app.add_typer(manifest_app, name="manifest")
kibana_app = typer.Typer(help="The dashboards, saved searches and data views.", no_args_is_help=True)
app.add_typer(kibana_app, name="kibana")


Format = StrEnum("Format", ["table", "json", "csv"])
CausesFormat = StrEnum("CausesFormat", ["table", "json", "markdown"])
DemoDataset = StrEnum("DemoDataset", ["geokrety", "products"])

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value instead of text.")]
Local = Annotated[
    bool, typer.Option("--local", help="Use the local stack's search engine and Redis, and keep their data.")
]
AcceptDrop = Annotated[
    bool, typer.Option("--accept-drop", help="Waive the threshold and the content guard, this once.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Validate the export, and leave the alias alone.")]
FailOnUnsync = Annotated[bool, typer.Option("--fail-on-unsync", help="Exit with 4 unless the health is then `ok`.")]
TakeOver = Annotated[
    bool, typer.Option("--take-over", help="Take the alias and Redis from another program, dataset or ENVIRONMENT.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"updater {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


# What `compare` and `repair` share.
Folders = Annotated[list[Path] | None, typer.Argument(metavar="FOLDER...", help="Datasets, in place of --table.")]
TableName = Annotated[str | None, typer.Option(metavar="NAME", help="A table or view of DATABASE_URL.")]
QueryFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A SELECT, in place of --table.")]
Where = Annotated[str | None, typer.Option(metavar="SQL", help="Only the rows for which this holds.")]
IndexName = Annotated[str | None, typer.Option(metavar="NAME", help="An index, alias or data stream of ES_HOST.")]
KeyColumns = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="What gives the documents' ids, if not the primary key.")
]
IdSeparator = Annotated[str | None, typer.Option(help="What joins the columns of a key, if not a colon.")]
Ignored = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave this column out. Repeats.")]
SharedColumns = Annotated[
    bool, typer.Option("--shared-columns", help="Leave out, and list, the columns that the index lacks.")
]
Lag = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", min=0, max=10**9, help="A row whose updated_at is this recent is pending."),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any key of dataset.json, by its dotted path.")
]


@app.command()
def init(
    table: Annotated[str, typer.Option(metavar="NAME", help="The table or view whose rows are indexed.")],
    index: Annotated[str, typer.Option(metavar="NAME", help="The application's index, alias or data stream.")],
    key: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="What the ids are made of, if no unique key.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="A new folder, if not datasets/<index>.")] = None,
    row_security: Annotated[
        bool, typer.Option("--row-security", help="Row-level security is meant to hide rows from this account.")
    ] = False,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Work out how an application builds its index, and write a dataset for `compare`."""
    cli.init.init(table, index, key or (), out=out, row_security=row_security, local=local, as_json=as_json)


@app.command()
def compare(
    folders: Folders = None,
    table: TableName = None,
    query: QueryFile = None,
    where: Where = None,
    index: IndexName = None,
    export: Annotated[str | None, typer.Option(metavar="FILE", help="A JSON or CSV export, not an index.")] = None,
    key: KeyColumns = None,
    id_separator: IdSeparator = None,
    ignore: Ignored = None,
    shared_columns: SharedColumns = False,
    lag: Lag = None,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A .csv or .jsonl for every difference.")] = None,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Compare a PostgreSQL table with an index or an export. Exits with 4 on a difference."""
    from updater.cli.targets import Targets

    targets = Targets(
        folders, table, query, where, index, key, id_separator, ignore, shared_columns, lag, overrides, export
    )
    cli.compare.compare(targets, out=out, local=local, as_json=as_json)


@app.command()
def repair(
    folders: Folders = None,
    table: TableName = None,
    query: QueryFile = None,
    where: Where = None,
    index: IndexName = None,
    key: KeyColumns = None,
    id_separator: IdSeparator = None,
    ignore: Ignored = None,
    shared_columns: SharedColumns = False,
    lag: Lag = None,
    overrides: Overrides = None,
    causes: Annotated[list[str] | None, typer.Option("--cause", metavar="ID", help="Only this cause. Repeats.")] = None,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="Only this record. Repeats.")] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Repair them; without it, only show the plan.")] = False,
    command: Annotated[str | None, typer.Option(help="Run this with each batch on its standard input.")] = None,
    url: Annotated[str | None, typer.Option(help="POST each batch here. Put a secret one in REPAIR_URL.")] = None,
    write: Annotated[bool, typer.Option("--write", help="Write the documents directly.")] = False,
    partial: Annotated[bool, typer.Option("--partial", help="Write despite unchecked fields; never create.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete extra documents too.")] = False,
    max_deletes: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Allow this many deletions, not a tenth of the index.")
    ] = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, max=10**6, help="How long records may take to come right.")
    ] = 60,
    undo_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where --write keeps former documents.")
    ] = None,
    undo: Annotated[Path | None, typer.Option(metavar="FILE", help="Put back the documents in this file.")] = None,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Mend the documents that differ from the table, and verify them. Exits with 4 if any is left."""
    from updater.cli.targets import Targets
    from updater.repair.run import Options

    targets = Targets(folders, table, query, where, index, key, id_separator, ignore, shared_columns, lag, overrides)
    if undo:
        is_alone = targets == Targets() and not (causes or ids or command or url or write or undo_file)
        cli.repair.undo(undo, is_alone=is_alone, local=local, as_json=as_json)
        return
    options = Options(
        causes=frozenset(causes or ()),
        ids=frozenset(ids or ()),
        apply=apply,
        write=write,
        partial=partial,
        delete=delete,
        max_deletes=max_deletes,
        wait_seconds=wait,
    )
    cli.repair.repair(targets, options, command=command, url=url, undo_path=undo_file, local=local, as_json=as_json)


@app.command()
def run(
    accept_drop: AcceptDrop = False,
    dry_run: DryRun = False,
    force: Annotated[bool, typer.Option("--force", help="As --force of both load and reconcile.")] = False,
    fail_on_unsync: FailOnUnsync = False,
    take_over: TakeOver = False,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Load the export, then compare it with the database."""
    options = LoadOptions(force, accept_drop, dry_run)
    cli.jobs.run(Order(options, True, force, take_over), fail_on_unsync=fail_on_unsync, local=local, as_json=as_json)


@app.command()
def load(
    accept_drop: AcceptDrop = False,
    dry_run: DryRun = False,
    force: Annotated[bool, typer.Option("--force", help="Load an unchanged export; end a rollback's hold.")] = False,
    take_over: TakeOver = False,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Fetch, index and validate the export; swap the alias."""
    options = LoadOptions(force, accept_drop, dry_run)
    cli.jobs.run(Order(options, roll=False, take_over=take_over), local=local, as_json=as_json)


@app.command()
def reconcile(
    force: Annotated[bool, typer.Option("--force", help="Ignore the least days between rolls.")] = False,
    fail_on_unsync: FailOnUnsync = False,
    take_over: TakeOver = False,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Compare the database with the live index: one roll."""
    cli.jobs.run(Order(None, True, force, take_over), fail_on_unsync=fail_on_unsync, local=local, as_json=as_json)


@app.command()
def monitor(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Look, but change and request nothing.")] = False,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Look again at the unsync records: one cycle."""
    cli.jobs.monitor(dry_run=dry_run, local=local, as_json=as_json)


@app.command()
def serve(local: Local = False) -> None:
    """Run on a schedule, monitor, and answer HTTP."""
    cli.jobs.serve(local=local)


@app.command()
def status(
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 0 for `ok`, 4 for `drift` or `unverified`, and 1 for `failing`.")
    ] = False,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Show the health, the live index, the last load and roll, and alerts."""
    cli.reports.status(local=local, as_json=as_json, check=check)


@app.command()
def unsync(
    field: Annotated[str | None, typer.Option(help="Only this field; `presence` means missing and extra.")] = None,
    output_format: Annotated[Format, typer.Option("--format", help="How to print them.")] = Format.table,
    local: Local = False,
    as_json: Json = False,
    cause: Annotated[str | None, typer.Option(metavar="ID", help="Only this cause, from `updater causes`.")] = None,
    reason: Annotated[str | None, typer.Option(help="Only different, missing or extra.")] = None,
    state: Annotated[
        str | None, typer.Option(help="Only open, repair-requested, stuck, accepted or unaccepted.")
    ] = None,
    search: Annotated[
        str | None,
        typer.Option(help="An id, which then comes first, or part of an id or a value, whatever its case and accents."),
    ] = None,
    limit: Annotated[int | None, typer.Option(min=0, max=10**9, help="At most this many.")] = None,
) -> None:
    """List today's unsync records."""
    from updater.status.records import Filter

    wanted = Filter(field, reason, state, search, cause)
    cli.reports.unsync(wanted, limit=limit, output_format=Format.json if as_json else output_format, local=local)


@app.command()
def causes(
    output_format: Annotated[
        CausesFormat, typer.Option("--format", help="Markdown is a report to paste into an issue.")
    ] = CausesFormat.table,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Say why records differ, largest cause first."""
    cli.causes.causes(output_format=CausesFormat.json if as_json else output_format, local=local)


@app.command()
def rolls(
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The latest this many.")] = 30,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """List the rolls with their counts, oldest first."""
    cli.causes.rolls(limit=limit, local=local, as_json=as_json)


@app.command()
def accept(
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID...", help="The records.")] = None,
    cause: Annotated[str | None, typer.Option(metavar="ID", help="A cause, from `updater causes`.")] = None,
    reason: Annotated[str | None, typer.Option(help="Why it is accepted.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="The last day on which it holds.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take back these records, causes or acceptances.")] = False,
    show_list: Annotated[bool, typer.Option("--list", help="List what is accepted.")] = False,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Accept known differences: they are counted apart, and raise no alert."""
    cli.accept.accept(ids or (), cause, reason, until, undo=undo, show_list=show_list, local=local, as_json=as_json)


@app.command()
def explain(
    record_id: Annotated[str, typer.Argument(metavar="ID", help="The record's id. For a GeoKret, also its code.")],
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Show one record: the database beside the index, and its history."""
    cli.reports.explain(record_id, local=local, as_json=as_json)


@app.command()
def diff(
    old: Annotated[str | None, typer.Argument(help="An index of the alias.")] = None,
    new: Annotated[str | None, typer.Argument(help="Another one.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write every change to this .csv or .jsonl file.")] = None,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Show what changed between two loads, or what a refused export would change."""
    cli.diff.diff(old=old, new=new, out=out, local=local, as_json=as_json)


@app.command()
def rollback(
    local: Local = False,
    as_json: Json = False,
    to: Annotated[str | None, typer.Option(metavar="INDEX", help="This kept index, not the previous one.")] = None,
) -> None:
    """Point the alias at the previous index, and hold it there."""
    cli.jobs.rollback(local=local, as_json=as_json, to=to)


@app.command()
def check(
    local: Local = False,
    as_json: Json = False,
    notify: Annotated[bool, typer.Option("--notify", help="Send a test to NOTIFY_URLS.")] = False,
) -> None:
    """Test each setting and connection."""
    cli.reports.check(local=local, as_json=as_json, notify=notify)


@app.command()
def demo(
    size: Annotated[
        int | None,
        typer.Option(min=1, max=5_000_000, help="Records to make: 108000, 20000 for products, 10000 with --serve."),
    ] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Do several rolls, and leave the status page up.")] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port of --serve.")] = 8080,
    as_json: Json = False,
    dataset: Annotated[
        DemoDataset, typer.Option(help="An export that is loaded, or a shop's table and the index that it writes.")
    ] = DemoDataset.geokrety,
) -> None:
    """Run the whole job on generated data and local servers."""
    if serve:
        cli.demo.serve(size=size or 10_000, port=port, as_json=as_json, dataset=dataset)
    else:
        cli.demo.demo(size=size, as_json=as_json, dataset=dataset)


@manifest_app.command("list")
def manifest_list(
    data_id: Annotated[str | None, typer.Option("--id", help="Only this data: <alias>:<hash>.")] = None,
    app: Annotated[str | None, typer.Option(help="Only this app, with or without its version.")] = None,
    state: Annotated[str | None, typer.Option(help="NEW, PROCESSING, PROCESSED, FAILED or SKIPPED.")] = None,
    file: Annotated[Path | None, typer.Option(help="Read this dump, with no server.")] = None,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """List records, oldest first."""
    cli.manifest.list_records(data_id=data_id, app=app, state=state, file=file, local=local, as_json=as_json)


@manifest_app.command("dump")
def manifest_dump(file: Path, local: Local = False, as_json: Json = False) -> None:
    """Write every record to a JSON Lines file."""
    cli.manifest.dump(file=file, local=local, as_json=as_json)


@manifest_app.command("restore")
def manifest_restore(file: Path, local: Local = False, as_json: Json = False) -> None:
    """Append a dump's records; those already there are left."""
    cli.manifest.restore(file=file, local=local, as_json=as_json)


@kibana_app.command("install")
def kibana_install(as_json: Json = False) -> None:
    """Import them into KIBANA_URL, replacing earlier ones."""
    cli.kibana.install(as_json=as_json)


@kibana_app.command("export")
def kibana_export() -> None:
    """Print them as an .ndjson file, to import by hand."""
    cli.kibana.export()


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # No matrix is ever multiplied, so numpy needs no thread and buffer for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A run makes millions of short-lived objects and almost no cycles, so frequent collections find nothing.
    gc.set_threshold(100_000)
    # Nor need Python search every imported module for cycles as it exits.
    atexit.register(gc.freeze)
    # A thread that feeds a server needs the interpreter only briefly, and the server idles while it waits for that.
    sys.setswitchinterval(0.001)
    # With one heap for all threads, the C library reuses what any of them has freed. Not every library has the option.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    app(prog_name="updater")
