"""The commands, each a class whose fields are its flags. Nothing slow is imported before one runs."""

import atexit
import contextlib
import ctypes
import gc
import inspect
import io
import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar, get_type_hints

from typer import Argument, Exit, Option, Typer

from updater import __version__

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_Flags = TypeVar("_Flags", bound=type)

app = Typer(
    help="Loads an export into Elasticsearch safely, and proves that it agrees with its database.\n\n"
    "Settings are environment variables, also read from .env; `updater check` tests them. Try `updater demo` first.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
manifest_app = Typer(help="What was processed, by what, when, and how it ended.", no_args_is_help=True)
app.add_typer(manifest_app, name="manifest")
kibana_app = Typer(help="The dashboards, saved searches and data views.", no_args_is_help=True)
app.add_typer(kibana_app, name="kibana")

Format = StrEnum("Format", ["table", "json", "csv"])
CausesFormat = StrEnum("CausesFormat", ["table", "json", "markdown"])
DemoDataset = StrEnum("DemoDataset", ["geokrety", "products"])

Json = Annotated[bool, Option("--json", help="Print one JSON value instead of text.")]
Local = Annotated[bool, Option("--local", help="Use the local stack's search engine and Redis, and keep their data.")]
TakeOver = Annotated[
    bool, Option("--take-over", help="Take the alias and Redis from another program, dataset or ENVIRONMENT.")
]


def command(name: str, handler: str, group: Typer = app) -> Callable[[_Flags], _Flags]:
    """The `handler` is a `module:function` of this package. It is imported when it is called, with the flags."""

    def register(flags: _Flags) -> _Flags:
        def run(**values: object) -> None:
            pkgutil.resolve_name(f"updater.cli.{handler}")(flags(**values))

        # Typer reads the options from these two.
        vars(run)["__signature__"] = inspect.signature(dataclass(flags, eq=False, repr=False))
        run.__annotations__ = get_type_hints(flags, include_extras=True)
        group.command(name, help=flags.__doc__)(run)
        return flags

    return register


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"updater {__version__}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@dataclass(kw_only=True)
class Flags:
    """What most commands take. Being keywords puts these last in the help."""

    local: Local = False
    as_json: Json = False


@command("init", "init:init")
class InitFlags(Flags):
    """Work out how an application builds its index, and write a dataset for `compare`."""

    table: Annotated[str, Option(metavar="NAME", help="The table or view whose rows are indexed.")]
    index: Annotated[str, Option(metavar="NAME", help="The application's index, alias or data stream.")]
    key: Annotated[list[str] | None, Option(metavar="COLUMN", help="What ids are made of, if no unique key.")] = None
    out: Annotated[Path | None, Option(metavar="FOLDER", help="A new folder, if not datasets/<index>.")] = None
    row_security: Annotated[
        bool, Option("--row-security", help="Row-level security is meant to hide rows from this account.")
    ] = False


@dataclass
class TargetFlags(Flags):
    """What `compare` and `repair` look at: dataset folders, or a table and an index."""

    folders: Annotated[list[Path] | None, Argument(metavar="FOLDER...", help="Datasets, in place of --table.")] = None
    table: Annotated[str | None, Option(metavar="NAME", help="A table or view of DATABASE_URL.")] = None
    query: Annotated[Path | None, Option(metavar="FILE", help="A SELECT, in place of --table.")] = None
    where: Annotated[str | None, Option(metavar="SQL", help="Only the rows for which this holds.")] = None
    index: Annotated[str | None, Option(metavar="NAME", help="An index, alias or data stream of ES_HOST.")] = None
    # Only `compare` has this flag.
    export: str | None = field(default=None, init=False)
    key: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="What gives the documents' ids, if not the primary key.")
    ] = None
    id_separator: Annotated[str | None, Option(help="What joins the columns of a key, if not a colon.")] = None
    ignore: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave this column out. Repeats.")] = None
    shared_columns: Annotated[
        bool, Option("--shared-columns", help="Leave out, and list, the columns that the index lacks.")
    ] = False
    lag: Annotated[
        float | None,
        Option(metavar="SECONDS", min=0, max=10**9, help="A row whose updated_at is this recent is pending."),
    ] = None
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any key of dataset.json, by its dotted path.")
    ] = None


@command("compare", "compare:compare")
class CompareFlags(TargetFlags):
    """Compare a PostgreSQL table with an index or an export. Exits with 4 on a difference."""

    export: Annotated[str | None, Option(metavar="FILE", help="A JSON or CSV export, not an index.")] = None
    out: Annotated[Path | None, Option(metavar="FILE", help="A .csv or .jsonl for every difference.")] = None


@command("repair", "repair:repair")
class RepairFlags(TargetFlags):
    """Mend the documents that differ from the table, and verify them. Exits with 4 if any is left."""

    causes: Annotated[list[str] | None, Option("--cause", metavar="ID", help="Only this cause. Repeats.")] = None
    ids: Annotated[list[str] | None, Option("--id", metavar="ID", help="Only this record. Repeats.")] = None
    apply: Annotated[bool, Option("--apply", help="Repair them; without it, only show the plan.")] = False
    command: Annotated[str | None, Option(help="Run this with each batch on its standard input.")] = None
    url: Annotated[str | None, Option(help="POST each batch here. Put a secret one in REPAIR_URL.")] = None
    write: Annotated[bool, Option("--write", help="Write the documents directly.")] = False
    partial: Annotated[bool, Option("--partial", help="Write despite unchecked fields; never create.")] = False
    delete: Annotated[bool, Option("--delete", help="Delete extra documents too.")] = False
    max_deletes: Annotated[
        int | None, Option(metavar="N", min=0, help="Allow this many deletions, not a tenth of the index.")
    ] = None
    wait: Annotated[
        float, Option(metavar="SECONDS", min=0, max=10**6, help="How long records may take to come right.")
    ] = 60
    undo_file: Annotated[Path | None, Option(metavar="FILE", help="Where --write keeps former documents.")] = None
    undo: Annotated[Path | None, Option(metavar="FILE", help="Put back the documents in this file.")] = None


@command("load", "jobs:run")
class LoadFlags(Flags):
    """Fetch, index and validate the export; swap the alias."""

    accept_drop: Annotated[
        bool, Option("--accept-drop", help="Waive the threshold and the content guard, this once.")
    ] = False
    dry_run: Annotated[bool, Option("--dry-run", help="Validate the export, and leave the alias alone.")] = False
    force: Annotated[bool, Option("--force", help="Load an unchanged export; end a rollback's hold.")] = False
    take_over: TakeOver = False


@command("reconcile", "jobs:run")
class ReconcileFlags(Flags):
    """Compare the database with the live index: one roll."""

    force: Annotated[bool, Option("--force", help="Ignore the least days between rolls.")] = False
    fail_on_unsync: Annotated[bool, Option("--fail-on-unsync", help="Exit with 4 unless the health is then `ok`.")] = (
        False
    )
    take_over: TakeOver = False


@command("run", "jobs:run")
class RunFlags(ReconcileFlags, LoadFlags):
    """Load the export, then compare it with the database."""

    force: Annotated[bool, Option("--force", help="As --force of both load and reconcile.")] = False


@command("monitor", "jobs:monitor")
class MonitorFlags(Flags):
    """Look again at the unsync records: one cycle."""

    dry_run: Annotated[bool, Option("--dry-run", help="Look, but change and request nothing.")] = False


@command("serve", "jobs:serve")
class ServeFlags:
    """Run on a schedule, monitor, and answer HTTP."""

    local: Local = False


@command("status", "reports:status")
class StatusFlags(Flags):
    """Show the health, the live index, the last load and roll, and alerts."""

    check: Annotated[
        bool, Option("--check", help="Exit with 0 for `ok`, 4 for `drift` or `unverified`, and 1 for `failing`.")
    ] = False


@command("unsync", "reports:unsync")
class UnsyncFlags(Flags):
    """List today's unsync records."""

    field: Annotated[str | None, Option(help="Only this field; `presence` means missing and extra.")] = None
    cause: Annotated[str | None, Option(metavar="ID", help="Only this cause, from `updater causes`.")] = None
    reason: Annotated[str | None, Option(help="Only different, missing or extra.")] = None
    state: Annotated[str | None, Option(help="Only open, repair-requested, stuck, accepted or unaccepted.")] = None
    search: Annotated[
        str | None,
        Option(help="An id, which then comes first, or part of an id or a value, whatever its case and accents."),
    ] = None
    limit: Annotated[int | None, Option(min=0, max=10**9, help="At most this many.")] = None
    format: Annotated[Format, Option(help="How to print them.")] = Format.table


@command("causes", "causes:causes")
class CausesFlags(Flags):
    """Say why records differ, largest cause first."""

    format: Annotated[CausesFormat, Option(help="Markdown is a report to paste into an issue.")] = CausesFormat.table


@command("rolls", "causes:rolls")
class RollsFlags(Flags):
    """List the rolls with their counts, oldest first."""

    limit: Annotated[int, Option(min=1, max=10_000, help="The latest this many.")] = 30


@command("accept", "accept:accept")
class AcceptFlags(Flags):
    """Accept known differences: they are counted apart, and raise no alert."""

    ids: Annotated[list[str] | None, Argument(metavar="ID...", help="The records.")] = None
    cause: Annotated[str | None, Option(metavar="ID", help="A cause, from `updater causes`.")] = None
    reason: Annotated[str, Option(help="Why it is accepted.", show_default=False)] = ""
    until: Annotated[str | None, Option(metavar="DATE", help="The last day on which it holds.")] = None
    undo: Annotated[bool, Option("--undo", help="Take back these records, causes or acceptances.")] = False
    show_list: Annotated[bool, Option("--list", help="List what is accepted.")] = False


@command("explain", "reports:explain")
class ExplainFlags(Flags):
    """Show one record: the database beside the index, and its history."""

    record_id: Annotated[str, Argument(metavar="ID", help="The record's id. For a GeoKret, also its code.")]


@command("diff", "diff:diff")
class DiffFlags(Flags):
    """Show what changed between two loads, or what a refused export would change."""

    old: Annotated[str | None, Argument(help="An index of the alias.")] = None
    new: Annotated[str | None, Argument(help="Another one.")] = None
    out: Annotated[Path | None, Option(help="Write every change to this .csv or .jsonl file.")] = None


@command("rollback", "jobs:rollback")
class RollbackFlags(Flags):
    """Point the alias at the previous index, and hold it there."""

    to: Annotated[str | None, Option(metavar="INDEX", help="This kept index, not the previous one.")] = None


@command("check", "reports:check")
class CheckFlags(Flags):
    """Test each setting and connection."""

    notify: Annotated[bool, Option("--notify", help="Send a test to NOTIFY_URLS.")] = False


@command("demo", "demo:demo")
class DemoFlags:
    """Run the whole job on generated data and local servers."""

    dataset: Annotated[
        DemoDataset, Option(help="An export that is loaded, or a shop's table and the index that it writes.")
    ] = DemoDataset.geokrety
    size: Annotated[
        int | None,
        Option(min=1, max=5_000_000, help="Records to make: 108000, 20000 for products, 10000 with --serve."),
    ] = None
    serve: Annotated[bool, Option("--serve", help="Do several rolls, and leave the status page up.")] = False
    port: Annotated[int, Option(min=1, max=65535, help="The port of --serve.")] = 8080
    as_json: Json = False


@command("list", "manifest:list_records", manifest_app)
class ListFlags(Flags):
    """List records, oldest first."""

    data_id: Annotated[str | None, Option("--id", help="Only this data: <alias>:<hash>.")] = None
    app: Annotated[str | None, Option(help="Only this app, with or without its version.")] = None
    state: Annotated[str | None, Option(help="NEW, PROCESSING, PROCESSED, FAILED or SKIPPED.")] = None
    file: Annotated[Path | None, Option(help="Read this dump, with no server.")] = None


@command("dump", "manifest:dump", manifest_app)
class DumpFlags(Flags):
    """Write every record to a JSON Lines file."""

    file: Path


@command("restore", "manifest:restore", manifest_app)
class RestoreFlags(DumpFlags):
    """Append a dump's records; those already there are left."""


@command("install", "kibana:install", kibana_app)
class InstallFlags:
    """Import them into KIBANA_URL, replacing earlier ones."""

    as_json: Json = False


@command("export", "kibana:export", kibana_app)
class ExportFlags:
    """Print them as an .ndjson file, to import by hand."""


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
    # Not every C library has these options.
    with contextlib.suppress(AttributeError):
        set_option = ctypes.CDLL(None).mallopt
        # With one heap for all threads, it reuses what any of them has freed.
        set_option(_M_ARENA_MAX, 1)
        # A page of records stays in that heap. An array with an entry for every record goes back to the system.
        set_option(_M_MMAP_THRESHOLD, 4 * 2**20)
        set_option(_M_TRIM_THRESHOLD, 8 * 2**20)
    app(prog_name="updater")
