"""compare: tables or datasets against their indices or an export file, once."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import typer

from updater.causes.cause import PRESENCE
from updater.cli.out_file import check_out, writing_out
from updater.cli.output import heading, print_lines, print_table
from updater.cli.summaries import describe_roll, line
from updater.cli.targets import Session, Targets, open_session, run_each
from updater.compare import pipeline
from updater.compare.profile import Profile
from updater.compare.results import CauseCount, CauseTally, RollResult
from updater.compare.rules import Shown
from updater.database.query import is_row_time
from updater.errors import UNSYNC_EXIT_CODE, UsageError
from updater.status.health import has_gaps
from updater.status.plain_text import side_by_side, visible

log = logging.getLogger("updater.roll")

_CAUSES_WITH_EXAMPLES = 8
_MAX_VALUE_LENGTH = 60


class _Line(msgspec.Struct, rename="camel"):
    """One record that differs, as --out has it."""

    record_id: str
    reason: str
    unsync_fields: tuple[str, ...]
    causes: dict[str, str]
    database: Shown
    mirror: Shown
    note: str

    def cells(self, fields: Sequence[str]) -> list[object]:
        values = (side.get(field, "") for field in fields for side in (self.database, self.mirror))
        about = (self.record_id, self.reason, " ".join(self.unsync_fields), " ".join(self.causes.values()))
        return [*about, *values, self.note]


class _Report(NamedTuple):
    result: RollResult
    causes: list[CauseCount]
    unreadable: int
    profile: Profile
    out: Path | None

    @property
    def exit_code(self) -> int:
        result = self.result
        has_bad_records = result.unsync or result.duplicates or self.unreadable
        return UNSYNC_EXIT_CODE if has_bad_records or has_gaps(result, self.profile) else 0

    def as_json(self) -> dict[str, Any]:
        return {"roll": msgspec.to_builtins(self.result) | {"unreadable": self.unreadable}, "causes": self.causes}

    def print(self) -> None:
        words = self.profile.words
        print_lines(*describe_roll(self.result, self.causes, words, one_off=True))
        if self.unreadable:
            print_lines(line("Unreadable", f"{words.counted(self.unreadable)} of the export, not compared"))
        if not self.causes:
            return
        rows = [
            (
                *(visible(example.label), cause.kind, cause.field),
                *side_by_side(example.database, example.mirror, _MAX_VALUE_LENGTH, one_sided=cause.field == PRESENCE),
            )
            for cause in self.causes[:_CAUSES_WITH_EXAMPLES]
            for example in cause.examples
        ]
        print_lines("")
        print_table(("Example", "Cause", "Field", "Database", heading(words.mirror)), rows)
        ending = f"Wrote every difference to {self.out}" if self.out else "--out FILE.csv writes every difference."
        print_lines("", ending)


def compare(targets: Targets, *, out: Path | None, local: bool, as_json: bool) -> None:
    with open_session(targets, local=local) as session:
        check_out(out, targets.export, targets.query)
        if out and len(targets.folders) > 1:
            raise UsageError("--out takes one dataset's differences; compare the folders one at a time.")
        code = run_each(session, lambda folder: _compare_one(session, folder, out), as_json=as_json)
    raise typer.Exit(code)


def _compare_one(session: Session, folder: Path | None, out: Path | None) -> _Report:
    with session.sides(folder) as sides:
        if session.targets.lag_seconds and not any(map(is_row_time, sides.table.query.columns)):
            log.warning("--lag excuses nothing with no column updated_at or created_at; name one so in a --query.")
        tally, now = CauseTally(sides.profile), int(time.time())
        fields = [name for name in sides.rules.fields if name not in sides.rules.not_compared]
        values = (f"{side}.{name}" for name in fields for side in ("database", "mirror"))
        header = ["recordId", "reason", "unsyncFields", "causes", *values, "note"]
        with (
            writing_out(out, _Line, header, lambda found: [found.cells(fields)]) as write,
            pipeline.compare(sides, session.progress) as comparison,
        ):
            for diff in (diff for batch in comparison.differences() for diff in batch):
                ids = {field: cause.id for field, cause in diff.causes.items()}
                write(_Line(diff.key, diff.verdict, diff.fields, ids, diff.database, diff.mirror, diff.note))
                for cause in diff.causes.values():
                    tally.add(cause, diff.key, diff.database, diff.mirror, since=now, accepted=False)
    session.progress.end()
    return _Report(comparison.result, tally.counts(), sides.mirror.fields.unreadable, sides.profile, out)
