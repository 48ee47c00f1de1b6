"""Exports that are small on the wire and huge in memory, read in a process with caps on memory and CPU time."""

import subprocess
import sys

import pytest

from tests.support.reading import dataset, read, refusal
from updater.exports.limits import MAX_VALUES

CAPPED_READER = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (256 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from pathlib import Path
from updater.errors import ExportRefused
from updater.exports.datasets import Dataset
from updater.exports.records import Records
for path in map(Path, sys.argv[1:]):
    inside = "data" if path.stem == "envelope" else None
    dataset = Dataset(idKey="id", format=path.suffix[1:], recordsAt=inside)
    try:
        print(sum(1 for _ in Records(dataset, path.open("rb"))), "records")
    except ExportRefused as error:
        print(error)
"""


@pytest.mark.slow
def test_record_of_millions_of_values_is_refused_within_the_caps(tmp_path):
    numbers = b'{"id":1,"x":[%b0]}' % (b"1.5," * 4_000_000)
    exports = {
        "array.json": (b"[%b]" % numbers, "500,000 values"),
        "lines.json": (numbers, "500,000 values"),
        "envelope.json": (b'{"data":[%b]}' % numbers, "500,000 values"),
        "brackets.json": (b'[{"id":1,"x":[%b0]}]' % (b"[]," * 5_000_000), "500,000 values"),
        "deep.json": (b"[" * 1_000_000, "levels deep"),
        "cells.csv": (b"id,x\n1,%b\n" % (b"ab," * 5_000_000), "line 2 takes more than"),
        "open-quote.csv": (b'id,x\n1,"%b' % (b"ab\n" * 6_000_000), "line 2 takes more than"),
        "endless.csv": (b"id,x\n1,%b" % (b"a" * 20_000_000), "line 2 takes more than"),
    }
    for name, (content, _) in exports.items():
        (tmp_path / name).write_bytes(content)

    command = [sys.executable, "-c", CAPPED_READER, *(tmp_path / name for name in exports)]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    for said, (name, (_, words)) in zip(done.stdout.splitlines(), exports.items(), strict=True):
        assert words in said, name


@pytest.mark.parametrize("form", ["[%s]", "%s"])
def test_record_may_hold_the_limit_of_values_and_commas_in_text_do_not_count(form):
    def holding(count):
        # The record, its id, its text and its array are values too.
        return form % f'{{"id":1,"text":"{"," * 1000}","x":[{"0," * (count - 5)}0]}}'

    described = dataset(types={"x": "long"})
    assert len(read(described, holding(MAX_VALUES))[0]) == 1
    assert "500,000 values" in refusal(described, holding(MAX_VALUES + 2**17))
