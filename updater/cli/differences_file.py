"""The file that `compare --out` writes: a line for each record that differs."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from updater.cli.output import print_csv
from updater.compare.causes import Cause
from updater.compare.verdicts import Observation
from updater.errors import UsageError

Write = Callable[[Observation, Mapping[str, Cause]], object]


@contextlib.contextmanager
def writing_differences(out: Path | None, fields: Sequence[str]) -> Iterator[Write]:
    """Written aside, so that a failure leaves an earlier file whole."""
    if out is None:
        yield lambda seen, causes: None
        return
    if out.suffix.lower() not in (".csv", ".jsonl"):
        raise UsageError(f"--out is {str(out)!r}; expected a name that ends in .csv or .jsonl")
    try:
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".updater-") as folder:
            lines, table = Path(folder, "differences.jsonl"), Path(folder, "differences.csv")
            with lines.open("wb") as file:
                yield lambda seen, causes: file.write(msgspec.json.encode(_line(seen, causes)) + b"\n")
            if out.suffix.lower() == ".csv":
                _convert(lines, table, fields)
            (table if table.exists() else lines).replace(out)
    except OSError as error:
        raise UsageError(f"{out} cannot be written ({error.strerror}); choose another path") from None


def _line(seen: Observation, causes: Mapping[str, Cause]) -> dict[str, Any]:
    return {
        "recordId": seen.key,
        "reason": seen.verdict,
        "unsyncFields": seen.fields,
        "causes": {measure: cause.id for measure, cause in causes.items()},
        "database": seen.database,
        "mirror": seen.mirror,
        "note": seen.note,
    }


def _convert(lines: Path, table: Path, fields: Sequence[str]) -> None:
    values = [(side, field) for field in fields for side in ("database", "mirror")]
    header = ["recordId", "reason", "unsyncFields", "causes", *(f"{side}.{field}" for side, field in values), "note"]
    with lines.open("rb") as source, table.open("w", encoding="utf-8", newline="") as text:
        rows = (
            [
                *(line["recordId"], line["reason"], " ".join(line["unsyncFields"]), " ".join(line["causes"].values())),
                *(line[side].get(field, "") for side, field in values),
                line["note"],
            ]
            for line in map(msgspec.json.decode, source)
        )
        with contextlib.redirect_stdout(text):
            print_csv(header, rows)
