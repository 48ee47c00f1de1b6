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


@pytest.mark.slow
def test_names_are_written_as_utf_8_in_any_locale(world):
    world.set_database([Geokret(1, "Żółw")])
    world.set_export([Geokret(1, "Крот")])
    ascii_only = {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}

    logs = world.spawn("run", **ascii_only).finish().logs
    listed = world.spawn("unsync", **ascii_only).finish()

    assert [line["gkm"]["name"] for line in logs if "gkm" in line] == ["Крот"]
    assert (listed.code, "Żółw" in listed.stdout) == (0, True)
