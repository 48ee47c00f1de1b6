"""manifest list, dump and restore."""

import tempfile
from pathlib import Path
from typing import get_args

import msgspec

from updater.cli.main import DumpFlags, ListFlags, RestoreFlags
from updater.cli.output import print_json_array, print_result, print_table
from updater.cli.wiring import ENGINE, invocation
from updater.errors import UsageError
from updater.manifest.records import Query, Record, State, read_dump, write_dump
from updater.words import counted


def list_records(flags: ListFlags) -> None:
    file, state = flags.file, flags.state
    with invocation(*([] if file else [ENGINE]), local=flags.local and not file) as (services, _):
        if not f"{flags.data_id}{flags.app}".isprintable():
            raise UsageError("--id or --app holds characters that are not text; copy the value from `manifest list`")
        try:
            query = Query(flags.data_id, flags.app, msgspec.convert(state.upper(), State) if state else None)
        except msgspec.ValidationError:
            raise UsageError(f"--state is {state!r}; expected one of {', '.join(get_args(State))}") from None
        found = filter(query.matches, read_dump(file)) if file else services.manifest.query(query)
        if flags.as_json:
            print_json_array(found)
        else:
            print_table(("Time", "App", "State", "Outcome", "Id"), map(_row, found))


def _row(record: Record) -> tuple[str, ...]:
    roll = f" (roll {record.data['rollId']})" if "rollId" in record.data else ""
    return record.timestamp, record.app, record.state, (record.outcome + roll).strip(), record.id


def dump(flags: DumpFlags) -> None:
    with invocation(ENGINE, local=flags.local) as (services, _):
        count = write_dump(flags.file, services.manifest.query(Query()))
        sentence = f"Wrote {counted(count, 'record', ',')} to {flags.file}"
        print_result(flags.as_json, {"manifest": {"dumped": count}}, [sentence])


def restore(flags: RestoreFlags) -> None:
    with invocation(ENGINE, local=flags.local) as (services, _), tempfile.TemporaryDirectory() as folder:
        # Read through first, so that a bad line restores nothing; into a copy, since a pipe can be read only once.
        copy = Path(folder, "dump.jsonl")
        read = write_dump(copy, read_dump(flags.file))
        added = services.manifest.append(read_dump(copy))
        others = "; the others were there" if added < read else ""
        sentence = f"Restored {added:,} of {counted(read, 'record', ',')}{others}"
        print_result(flags.as_json, {"manifest": {"read": read, "restored": added}}, [sentence])
