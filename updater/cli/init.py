"""init: works out how an application builds its index, and writes a dataset for it."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from updater.cli.main import InitFlags
from updater.cli.output import line, print_result
from updater.cli.wiring import DATABASE, ENGINE, flag_problems, one_off
from updater.database.connection import Advice, Connection
from updater.errors import UsageError
from updater.inference.draft import describe_filter, describe_ids, describe_rows, draft
from updater.inference.steps import Inference
from updater.settings import parsers


def init(flags: InitFlags) -> None:
    index, row_security = flags.index, flags.row_security
    folder = flags.out or Path("datasets", re.sub(r"[^\w-]+", "-", index).strip("-_") or "index")
    problems = list(flag_problems("--index", index, parsers.read_only_index))
    if os.path.lexists(folder):
        problems.append(_taken(folder))
    with one_off(DATABASE, ENGINE, problems=problems, index=index, local=flags.local) as (services, progress):
        settings, advice = services.settings, Advice(failed="Check --table.", hidden="say so with --row-security")
        connection = Connection(settings.database_url, settings.es_timeout_seconds, advice, row_security=row_security)
        with contextlib.closing(connection):
            found = Inference(connection, services.engine, flags.table, index, flags.key or (), progress)
        _write(folder, draft(found, row_security=row_security))
        progress.end()
        result = {"folder": str(folder), "uncheckedFields": list(found.unchecked)}
        print_result(flags.as_json, result, _describe(found, folder))


def _taken(folder: Path) -> str:
    return f"{folder} exists, and is never overwritten. Remove it, or name another folder with --out"


def _write(folder: Path, files: dict[str, str]) -> None:
    try:
        folder.mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except FileExistsError:
        raise UsageError(_taken(folder)) from None
    except OSError as error:
        raise UsageError(f"Cannot write {folder}: {error.strerror}. Name another folder with --out.") from None


def _describe(found: Inference, folder: Path) -> Iterator[str]:
    checked = [*found.key_fields, *(match.path for match in found.matches)]
    yield line("Ids", describe_ids(found))
    if found.filter:
        yield line("Filter", describe_filter(found.filter))
    yield line("Rows", describe_rows(found))
    yield line("Checked", ", ".join(checked) or "only that each record is there")
    yield line("Unchecked", ", ".join(found.unchecked) or "nothing")
    yield from ("", f"Wrote {folder}. Its query.sql gives the evidence for each guess. Read it, then run:")
    yield f"  updater compare {shlex.quote(str(folder))}"
