"""Runs the commands that the manual shows, and checks the output that it shows."""

import os
import re
import runpy
import shlex
import signal
import subprocess
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

from examples import practice
from tests.support.service import spawned
from updater.local.stack import Stack

ROOT = Path(__file__).parents[2]
WALKTHROUGHS = ROOT / "docs" / "walkthroughs.md"
SHOP = ("Check a table against an index", "Find out why records differ")
BOOKS = ("Load your own export on a schedule", "Recover from a bad export")
# An index's stamp, and a date with or without its time.
_CLOCK = re.compile(r"(?<=_)\d{14}|\d{4}-\d\d-\d\d(T[\d:.]+Z)?")


def sections(page):
    parts = re.split(r"^## (.*)\n", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return dict(zip(["", *parts[1::2]], parts[::2], strict=True))


def steps(text):
    """Each command of the console blocks, with the output under it."""
    blocks = "".join(re.findall(r"^```console\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    return [step.partition("\n")[::2] for step in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]]


def shows(shown, printed):
    """A line of `...` stands for any lines, and `...` at a line's end for the rest of it. Column widths are free."""

    def lines(text):
        return [" ".join(_CLOCK.sub("<time>", line).split()) for line in text.splitlines()]

    def pattern(line):
        if line == "...":
            return r"(.*\n)+"
        return re.escape(line.removesuffix("...")) + (r".*\n" if line.endswith("...") else r"\n")

    return bool(re.fullmatch("".join(map(pattern, lines(shown))), "".join(f"{line}\n" for line in lines(printed))))


class Shell:
    """The practice shell. The world's own alias stands in for the one in the manual, since tests share an engine."""

    def __init__(self, world, alias):
        self._world, self._alias = world, alias
        # The world sets these two, and a reader's shell does not.
        self.variables = {"GKM_EXPORT_BASIC": "", "ES_KEEP_PREVIOUS": ""}
        # No pause and one shard, to be quick.
        self.variables |= {"RECHECK_SECONDS": 0, "ES_SHARDS": 1}
        self._code = 0

    def follow(self, text):
        found = steps(text)
        assert found
        for command, shown in found:
            assert self._code == 0 or command == "echo $?", f"the manual hides exit code {self._code} before {command}"
            printed = self._run(command)
            assert shows(shown, printed), f"$ {command}\n{printed}"
        assert self._code == 0

    def _run(self, command):
        typed = command.replace(f"--index {self._alias}", f"--index {self._world.alias}")
        program, *arguments = shlex.split(typed, comments=True)
        last_code, self._code = self._code, 0
        if command == "echo $?":
            return f"{last_code}\n"
        if program == "export":
            self.variables.update(each.split("=", 1) for each in arguments)
            return ""
        if command == "updater serve":
            return self._serve()
        if program == "updater":
            outcome = self._world.cli(*arguments, **self.variables)
            self._code = outcome.code
            return outcome.stdout.replace(self._world.alias, self._alias)
        return subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=True).stdout

    def _serve(self):
        service = spawned(self._world, **self.variables)
        service.wait_for_run()
        status = service.get("/api/status").json()
        assert (status["health"], service.get("/").status_code) == ("ok", 200)
        outcome = service.process.finish(signal.SIGINT)
        self._code = outcome.code
        return outcome.stdout


def test_every_walkthrough_is_followed_here():
    assert tuple(sections(WALKTHROUGHS)) == ("", *SHOP, *BOOKS)


@pytest.mark.parametrize(
    ("shown", "matches"),
    [
        ("a  1\nb 2\nc_20260101000000\n", True),
        ("a ...\n...\n", True),
        ("...\nb 2\n...\n", True),
        ("a 1\nb 3\n...\n", False),
        ("a 1\nb 2\n", False),
        ("", False),
    ],
)
def test_shown_output_may_differ_only_in_times_spacing_and_marked_gaps(shown, matches):
    assert shows(shown, "a 1\nb 2\nc_20271231235959\n") == matches


def test_shop_is_set_up_compared_and_repaired_as_the_readme_shows(world):
    practice.make_shop(world.folder, world.database_url, world.es_url, world.alias)

    Shell(world, "products").follow((ROOT / "README.md").read_text(encoding="utf-8"))

    assert world.cli("compare", "shop").code == 0


def test_shop_is_compared_and_explained_as_the_walkthroughs_show(world):
    practice.make_shop(world.folder, world.database_url, world.es_url, world.alias)
    shell = Shell(world, "products")

    for title in SHOP:
        shell.follow(sections(WALKTHROUGHS)[title])


@pytest.mark.slow
def test_books_are_loaded_and_recovered_as_the_walkthroughs_show(world):
    practice.write_books(world.folder)
    shell = Shell(world, "books")

    for title in BOOKS:
        shell.follow(sections(WALKTHROUGHS)[title])

    assert world.document("1") == {"id": 1, "title": "Book 1", "price": 4.99}


def test_practice_shell_has_the_command_the_servers_and_the_files_but_none_of_the_readers_settings(
    world, monkeypatch, capfd
):
    stack = nullcontext(Stack(world.es_url, world.redis_url, world.database_url))
    monkeypatch.setattr(practice, "local_stack", mock.create_autospec(practice.local_stack, return_value=stack))
    monkeypatch.setattr(practice, "make_shop", partial(practice.make_shop, index=world.alias))
    monkeypatch.setattr(practice, "PRODUCTS", 100)
    monkeypatch.setenv("ES_ALIAS", "production")
    typed = 'command -v updater; echo "$ES_HOST,$ES_ALIAS"; ls books.csv datasets/products/query.sql; pwd'
    monkeypatch.setattr(subprocess, "run", partial(subprocess.run, input=typed, text=True))

    practice.main()

    program, variables, *files, folder = capfd.readouterr().out.splitlines()[2:]
    assert (Path(program).name, variables) == ("updater", f"{world.es_url},")
    assert files == ["books.csv", "datasets/products/query.sql"]
    assert not Path(folder).exists()


def test_python_example_loads_the_export(world, capsys):
    world.export.write_text('<gkxml><geokrety><geokret id="1" dist="5">Mole</geokret></geokrety></gkxml>')
    example = world.folder / "example.py"
    example.write_text(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1])

    with mock.patch.dict(os.environ, world.env, clear=True):
        runpy.run_path(str(example))

    assert (capsys.readouterr().out, world.count()) == ("1\n", 1)
