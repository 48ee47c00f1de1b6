import contextlib
import os
import pty
import subprocess
import sys

import pytest

from tests.support.world import Geokret, geokrety


def test_terminal_gets_progress_and_readable_lines_instead_of_json(world):
    world.set_database(geokrety(3))
    world.set_export(geokrety(2))
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "updater", "run"]

    with subprocess.Popen(command, env=world.env | {"TERM": "xterm"}, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        # Linux reports the end of a terminal's output as an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)

    assert process.returncode == 0
    assert all(words in shown for words in (b"Indexing", b"Comparing", b"3 analyzed: 2 sync, 0 pending, 1 unsync"))
    assert b"@timestamp" not in shown


def test_help_imports_no_client_library():
    script = "import sys, updater.cli.main; print(*sys.modules)"

    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()

    assert not {"elasticsearch", "fastapi", "lxml", "psycopg2", "pydantic", "redis", "requests"} & set(imported)


def test_compare_imports_no_job_no_load_and_no_server_that_it_does_not_use():
    script = "import sys, updater.cli.compare; print(*sys.modules)"

    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()

    assert not {"fastapi", "lxml", "redis", "updater.cases", "updater.jobs", "updater.load"} & set(imported)


@pytest.mark.slow
def test_names_are_written_as_utf_8_in_any_locale(world):
    world.set_database([Geokret(1, "Żółw")])
    world.set_export([Geokret(1, "Крот")])
    ascii_only = {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}

    logs = world.spawn("run", **ascii_only).finish().logs
    listed = world.spawn("unsync", **ascii_only).finish()

    assert [line["gkm"]["name"] for line in logs if "gkm" in line] == ["Крот"]
    assert (listed.code, "Żółw" in listed.stdout) == (0, True)


def test_usage_error_about_a_wide_table_is_short_and_starts_with_the_nearest_names(shop, world):
    columns = "".join(f"{number} AS warehouse_zone_{number}, " for number in range(100))
    world.sql(f"CREATE TABLE wide AS SELECT 1 AS id, {columns}'Mug' AS name, 2 AS prices")
    shop.put({"1": {"name": "Mug", "price": 2}})

    lacking = shop.compare("--table", "wide", "--key", "id")
    unknown = shop.compare("--table", "wide", "--key", "qqq")

    assert "no field for the columns prices (nearest: price); warehouse_zone_0;" in lacking.said
    assert "and 96 more" in lacking.said
    assert [(each.code, len(each.said) < 500) for each in (lacking, unknown)] == [(2, True)] * 2
