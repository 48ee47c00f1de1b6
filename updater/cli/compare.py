"""compare: tables or datasets against their indices or an export file, once."""

import logging
import time
from collections.abc import Iterator, Sequence
from functools import partial

import msgspec
import typer

from updater.causes.cause import PRESENCE
from updater.cli.main import CompareFlags
from updater.cli.out_file import check_out, writing_out
from updater.cli.output import heading, line, table
from updater.cli.roll_summary import describe_roll
from updater.cli.targets import Outcome, connect, open_target, run_each
from updater.compare import pipeline
from updater.compare.profile import Profile
from updater.compare.results import CauseCount, CauseTally
from updater.compare.rules import Shown
from updater.database.query import is_row_time
from updater.errors import UNSYNC_EXIT_CODE, UsageError
from updater.progress import Progress
from updater.services import Services
from updater.status.gaps import has_gaps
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


def compare(flags: CompareFlags) -> None:
    with connect(flags) as (services, progress):
        check_out(flags.out, flags.export, flags.query)
        if flags.out and len(flags.folders or ()) > 1:
            raise UsageError("--out takes one dataset's differences; compare the folders one at a time.")
        raise typer.Exit(run_each(flags, partial(_compare_one, flags, services, progress), services.settings, progress))


def _compare_one(flags: CompareFlags, services: Services, progress: Progress, profile: Profile) -> Outcome:
    with open_target(profile, services, progress) as sides:
        if flags.lag and not any(map(is_row_time, sides.table.query.columns)):
            log.warning("--lag excuses nothing with no column updated_at or created_at; name one so in a --query.")
        tally, now = CauseTally(profile), int(time.time())
        fields = [name for name in sides.rules.fields if name not in sides.rules.not_compared]
        values = (f"{side}.{name}" for name in fields for side in ("database", "mirror"))
        header = ["recordId", "reason", "unsyncFields", "causes", *values, "note"]
        with (
            writing_out(flags.out, _Line, header, lambda found: [found.cells(fields)]) as write,
            pipeline.compare(sides, progress) as comparison,
        ):
            for diff in (diff for batch in comparison.differences() for diff in batch):
                ids = {field: cause.id for field, cause in diff.causes.items()}
                write(_Line(diff.key, diff.verdict, diff.fields, ids, diff.database, diff.mirror, diff.note))
                for cause in diff.causes.values():
                    tally.add(cause, diff.key, diff.database, diff.mirror, since=now, accepted=False)
    result, causes, unreadable = comparison.result, tally.counts(), sides.mirror.fields.unreadable
    lines = list(describe_roll(result, causes, profile.words, one_off=True))
    if unreadable:
        lines.append(line("Unreadable", f"{profile.words.counted(unreadable)} of the export, not compared"))
    if causes:
        ending = f"Wrote every difference to {flags.out}" if flags.out else "--out FILE.csv writes every difference."
        lines += ["", *_examples(causes, profile), "", ending]
    code = UNSYNC_EXIT_CODE if result.unsync or result.duplicates or unreadable or has_gaps(result, profile) else 0
    return Outcome({"roll": msgspec.to_builtins(result) | {"unreadable": unreadable}, "causes": causes}, lines, code)


def _examples(causes: Sequence[CauseCount], profile: Profile) -> Iterator[str]:
    rows = [
        (
            *(visible(example.label), cause.kind, cause.field),
            *side_by_side(example.database, example.mirror, _MAX_VALUE_LENGTH, one_sided=cause.field == PRESENCE),
        )
        for cause in causes[:_CAUSES_WITH_EXAMPLES]
        for example in cause.examples
    ]
    return table(("Example", "Cause", "Field", "Database", heading(profile.words.mirror)), rows)
