"""Loads the same records as a JSON array, in an envelope and as CSV. It wants an idle machine."""

import argparse
import csv
import json
import os
import random
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.measuring import Measure, measure, require
from benchmarks.race import Results, seconds
from updater.cli.output import print_table
from updater.local.stack import local_stack
from updater.progress import Progress
from updater.search.engine import Engine
from updater.settings import read_settings

TYPES = {
    "id": "long",
    "name": "text",
    "city": "keyword",
    "zip": "keyword",
    "price": "float",
    "stock": "integer",
    "active": "boolean",
    "updated": "date",
}
_WORDS = ("oak", "lamp", "desk", "żółw", "green", "small", "salt, coarse", '24" screen', "chair", "wool")
_CITIES = ("Paris", "Kraków", "Leeds", "Köln", "Porto")


class Form(NamedTuple):
    file: str
    description: dict[str, str]
    has_mapping: bool
    baseline: str
    """The form that its time is divided by."""


FORMS = {
    "array": Form("array.json", {}, True, "array"),
    "envelope": Form("envelope.json", {"recordsAt": "result.items"}, True, "array"),
    "CSV": Form("rows.csv", {"format": "csv"}, True, "array"),
    "array, no mapping": Form("array.json", {}, False, "array, no mapping"),
    "CSV, no mapping": Form("rows.csv", {"format": "csv"}, False, "array, no mapping"),
}


def records(size: int) -> Iterator[dict[str, object]]:
    """The same on every call. One in ten has no city."""
    chance, start = random.Random(1), datetime(2024, 1, 1, tzinfo=UTC)
    for number in range(1, size + 1):
        record = {
            "id": number,
            "name": " ".join(chance.choices(_WORDS, k=3)),
            "city": chance.choice(_CITIES),
            "zip": f"{chance.randrange(100_000) if number > 1 else 7:05}",
            "price": chance.randrange(1, 500_000) / 100,
            "stock": chance.randrange(1000),
            "active": chance.random() < 0.8,
            "updated": (start + timedelta(seconds=chance.randrange(10**7))).isoformat(),
        }
        if number % 10 == 0:
            del record["city"]
        yield record


def write_exports(folder: Path, size: int) -> None:
    with ExitStack() as files:
        array, envelope, rows = (
            files.enter_context((folder / name).open("w", encoding="utf-8", newline=""))
            for name in ("array.json", "envelope.json", "rows.csv")
        )
        table = csv.DictWriter(rows, list(TYPES))
        table.writeheader()
        envelope.write(f'{{"meta":{{"total":{size}}},"result":{{"items":')
        for at, record in enumerate(records(size)):
            element = ("," if at else "[") + json.dumps(record, ensure_ascii=False, separators=(",", ":"))
            array.write(element)
            envelope.write(element)
            table.writerow(record)
        array.write("]")
        envelope.write(']},"next":null}')


def write_dataset(folder: Path, form: Form) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "dataset.json").write_text(json.dumps({"idKey": "id"} | form.description))
    mappings = {"properties": {name: {"type": kind} for name, kind in TYPES.items()}} if form.has_mapping else {}
    (folder / "mapping.json").write_text(json.dumps({"settings": {"number_of_shards": 1}, "mappings": mappings}))


def load(es_url: str, engine: Engine, folder: Path, form: Form, size: int) -> Measure:
    """A first load, under an alias of its own that is gone afterwards."""
    name = f"bench{secrets.token_hex(4)}"
    write_dataset(folder / "products", form)
    own = {"MAPPINGS_DIR": str(folder), "ES_INDEX": "products", "JSON_FILE_URL": str(folder / form.file)}
    rest = {"ES_HOST": es_url, "ES_ALIAS": name, "ENVIRONMENT": name, "PATH": os.environ["PATH"]}
    try:
        figures, _ = measure([sys.executable, "-m", "updater", "load"], own | rest)
        require(engine.count(name), size, f"the count of {form.file}")
        require(engine.call("GET", f"/{name}/_source/1"), next(records(1)), f"the first document of {form.file}")
    finally:
        engine.call("DELETE", f"/_data_stream/logs-updater-{name}", absent=(404,))
        engine.call("DELETE", f"/_index_template/logs-updater-{name}", absent=(404,))
        for index in engine.call("GET", f"/*{name}*/_alias"):
            engine.call("DELETE", f"/{index}")
    return figures


def race(es_url: str, size: int, repeats: int, warm_ups: int) -> Results:
    results: dict[str, list[Measure]] = {name: [] for name in FORMS}
    with TemporaryDirectory() as folder, closing(Engine(read_settings({"ES_HOST": es_url}).valid())) as engine:
        write_exports(Path(folder), size)
        for _ in range(warm_ups):
            load(es_url, engine, Path(folder), FORMS["array"], size)
        for _ in range(repeats):
            for name, form in FORMS.items():
                results[name].append(load(es_url, engine, Path(folder), form, size))
                print(f"{size:,}: {name}, {results[name][-1].seconds:.2f} s", file=sys.stderr)
    return results


def rows(results: Results) -> Iterator[list[str]]:
    for name, turns in results.items():
        times = sorted(turn.seconds for turn in turns)
        ratio = seconds(turns) / seconds(results[FORMS[name].baseline])
        peak = max(turn.megabytes or 0 for turn in turns)
        yield [name, f"{seconds(turns):.2f}", f"{times[0]:.2f} to {times[-1]:.2f}", f"{ratio:.2f}", f"{peak:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.formats", description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000, metavar="N")
    parser.add_argument("--repeats", type=int, default=3, help="timed turns of each form")
    parser.add_argument("--es-url", help="an engine to use, instead of starting one")
    options = parser.parse_args()
    with ExitStack() as running:
        es_url = (
            options.es_url or running.enter_context(local_stack(Progress(), postgres=False, keep_data=False)).es_url
        )
        results = race(es_url, options.size, options.repeats, warm_ups=1)
    print(f"{options.size:,} records. Each ratio is to the array with, or without, a mapping.")
    print_table(["", "Seconds", "Range", "Ratio", "Peak MB"], list(rows(results)))


if __name__ == "__main__":
    main()
