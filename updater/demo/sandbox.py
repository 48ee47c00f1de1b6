"""The demo's own servers, database and export, on which real runs are checked against known drift."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from updater.compare.results import RollResult
from updater.demo.data import fill_geokrety
from updater.demo.drift import Fault, Planted, plan_faults
from updater.demo.geokrety import GEOKRETY_FAULTS
from updater.demo.products import EXAMPLES_FOLDER, PRODUCT_FAULTS, fill_products
from updater.errors import UNSYNC_EXIT_CODE, UpdaterError
from updater.jobs.accepting import accept_cause
from updater.jobs.order import Order
from updater.jobs.runner import Report, Runner
from updater.load.options import LoadOptions
from updater.local.stack import local_stack
from updater.logs.stream import stream_name
from updater.progress import Progress
from updater.services import Services
from updater.settings import Settings
from updater.status.records import Filter, Unsync, list_unsync

# The operator's own variables are left out, so the demo can reach none of their servers.
# Only errors go to stderr: a line for each unsync record would bury the result. Those reach the engine all the same.
SETTINGS = Settings.model_validate({"environment": "demo", "log_level": "error", "monitor_limit": 10**9})
# Fewer differences may be too little evidence for a cause, so theirs is not checked.
_MIN_CAUSE_SIZE = 12
# A stray difference can fit a pattern by chance.
_MIN_SHARE_NAMED = 0.9


@dataclass(frozen=True)
class Example:
    """One of the demo's datasets."""

    faults: Sequence[Fault]
    settings: Mapping[str, object]
    size: int
    introduction: str
    # Why its truncated values are accepted.
    acceptance: str
    next_steps: Sequence[str]
    # Set if `updater compare` can check it with no dataset folder.
    table: str = ""


EXAMPLES = {
    "geokrety": Example(
        GEOKRETY_FAULTS,
        settings={},
        size=108_000,
        introduction="The demo invents GeoKrety ({size:,}), plants faults in their export, and runs the real job.",
        acceptance="The mirror's column holds 24 characters until its next migration.",
        next_steps=(
            "To see the status page:       updater demo --serve",
            "To see it on any other table: updater demo --dataset products",
            "To run on your own data, with the same local servers:",
            "  export GKM_EXPORT_BASIC=<the export's URL or path>",
            "  export DATABASE_URL=postgresql://user:password@host/geokrety",
            "  updater run --local && updater causes --local",
        ),
    ),
    "products": Example(
        PRODUCT_FAULTS,
        # Nothing writes to the index during a roll, so a second look needs no pause.
        settings={"es_index": "products", "mappings_dir": EXAMPLES_FOLDER, "recheck_seconds": 0},
        size=20_000,
        introduction="The demo invents a shop's products ({size:,}), and finds and repairs faults in their index.",
        acceptance="The search page shows three tags, so the index needs no more.",
        next_steps=(
            "To see the status page: updater demo --dataset products --serve",
            "To compare your own table and index, which are only read:",
            "  export DATABASE_URL=postgresql://user:password@host/database ES_HOST=https://host:9200",
            "  updater compare --table <table> --index <index>",
            "  updater repair --table <table> --index <index>    # only the plan, until --apply",
            "For scheduled rolls, copy this folder into your MAPPINGS_DIR and edit its two files:",
            f"  {EXAMPLES_FOLDER / 'products'}",
        ),
        table="products",
    ),
}


class FaultCheck(msgspec.Struct):
    """`found` is how many of the fault's differences the roll put under a cause of the right kind."""

    story: str
    kind: str
    field: str
    planted: int
    found: int
    checked: bool


class CommandRun(msgspec.Struct):
    command: str
    output: str
    exact: bool

    def transcript(self) -> list[str]:
        return [f"$ {self.command}", *self.output.splitlines()]


@dataclass
class CheckedRoll:
    report: Report
    roll: RollResult
    planted: Planted
    seconds: float
    # Whether Redis and the shipped logs hold what was planted and nothing else, under the right causes.
    is_exact: bool
    faults: Sequence[FaultCheck]
    # The commands that followed it, by their names in --json.
    runs: dict[str, CommandRun] = field(default_factory=dict)


@dataclass
class Sandbox:
    services: Services
    size: int
    progress: Progress
    example: Example
    export: Path
    generation: int = 0

    def roll(self, drift: float, scales: Mapping[str, float]) -> CheckedRoll:
        """Plants the next drift, then runs the job. `scales` multiplies the size of the faults of some kinds."""
        planted = self._plant(drift, scales)
        report, started = Report(), time.monotonic()
        with self._runner() as runner:
            runner.run(Order(LoadOptions(), roll=True), report)
        seconds = time.monotonic() - started
        if not isinstance(roll := report.roll, RollResult):
            raise UpdaterError("The demo's job did not get as far as a roll; see the messages above.")
        cases = {each.record_id: each for each in list_unsync(self.services, Filter()) if each.roll_id == roll.roll_id}
        faults = _check_faults(planted, cases, report)
        has_causes = all(each.found >= each.planted * _MIN_SHARE_NAMED for each in faults if each.checked)
        return CheckedRoll(report, roll, planted, seconds, self._found_all(planted, cases, roll) and has_causes, faults)

    def heal(self, drift: float, scales: Mapping[str, float]) -> None:
        """The mirror mends part of the last roll's drift, and the monitor sees that."""
        self._plant(drift, scales)
        with self._runner() as runner:
            runner.monitor(Report())

    def accept(self, cause_id: str, reason: str) -> None:
        with self._runner() as runner:
            runner.when_free(lambda job: accept_cause(job, cause_id, reason, None))

    def compare_and_repair(self, result: CheckedRoll) -> None:
        """Adds the commands to `result`. Only drift that both the roll and `compare` found exactly is repaired."""
        out = self.export.with_name("differences.jsonl")
        compared = result.runs["compare"] = self._command("compare", "--out", out.name)
        lines = map(json.loads, out.read_bytes().splitlines())
        found = {line["recordId"]: (line["reason"], tuple(line["unsyncFields"])) for line in lines}
        compared.exact = found == result.planted.verdicts()
        result.is_exact &= compared.exact
        if result.is_exact:
            result.runs["repair"] = self._command("repair", "--apply", "--write", "--delete")
            result.runs["compareAfterRepair"] = self._command("compare")

    @contextlib.contextmanager
    def _runner(self) -> Iterator[Runner]:
        runner = Runner(self.services, self.services.profile.dataset, self.progress)
        with runner.shipping_logs():
            yield runner

    def _command(self, name: str, *options: str) -> CommandRun:
        """Runs it as a user would, in a process that has none of the operator's settings."""
        settings = self.services.settings
        arguments = [name, "--table", self.example.table, "--index", settings.alias, *options]
        variables = {"DATABASE_URL": settings.database_url, "ES_HOST": settings.es_host[0]}
        variables |= {key: value for key, value in os.environ.items() if key.startswith("PYTHON")}
        self.progress.begin(f"Running updater {name}")
        command = [sys.executable, "-m", "updater", *arguments]
        done = subprocess.run(command, env=variables, cwd=self.export.parent, capture_output=True, encoding="utf-8")
        if done.returncode not in (0, UNSYNC_EXIT_CODE):
            raise UpdaterError(f"The demo's `updater {name}` failed: {done.stderr.strip()}")
        return CommandRun(" ".join(["updater", *arguments]), done.stdout, done.returncode == 0)

    def variables(self) -> dict[str, str]:
        """What a command in another shell needs to work on the demo's servers."""
        settings = self.services.settings
        names = ("redis_url", "database_url", "environment", "es_index", "monitor_limit", *self.example.settings)
        found = {"ES_HOST": settings.es_host[0], "ES_ALIAS": settings.alias}
        found |= {name.upper(): str(getattr(settings, name)) for name in names}
        return found if self.example.table else found | {"GKM_EXPORT_BASIC": settings.export_source}

    def _plant(self, drift: float, scales: Mapping[str, float]) -> Planted:
        faults = [replace(fault, share=fault.share * scales.get(fault.kind, 1)) for fault in self.example.faults]
        settings, planted = self.services.settings, plan_faults(faults, self.size, drift, self.generation)
        if self.example.table:
            fill_products(settings.database_url, settings.es_host[0], settings.alias, planted, self.progress)
        else:
            fill_geokrety(settings.database_url, self.export, planted, self.progress)
        self.generation += 1
        return planted

    def _found_all(self, planted: Planted, cases: Mapping[str, Unsync], roll: RollResult) -> bool:
        found = {record_id: (case.reason, case.unsync_fields) for record_id, case in cases.items()}
        of_roll = [{"terms": {"event.action": ["unsync", "accepted"]}}, {"term": {"rollId": roll.roll_id}}]
        stream = stream_name(self.services.settings.environment)
        logged = self.services.engine.call("POST", f"/{stream}/_count", {"query": {"bool": {"filter": of_roll}}})
        return found == planted.verdicts() and logged["count"] == len(found) and roll.pending == len(planted.pending)


def _check_faults(planted: Planted, cases: Mapping[str, Unsync], report: Report) -> list[FaultCheck]:
    kinds = {cause.id: cause.kind for cause in report.causes}
    checks = []
    for fault, ids in planted.faults.items():
        if fault.verdict != "pending" and ids:
            causes = (cases[each].causes.get(fault.field, "") for each in map(str, ids) if each in cases)
            found = sum(kinds.get(cause) == fault.kind for cause in causes)
            is_checked = len(ids) >= _MIN_CAUSE_SIZE
            checks.append(FaultCheck(fault.story, fault.kind, fault.field, len(ids), found, is_checked))
    return sorted(checks, key=lambda check: -check.planted)


@contextlib.contextmanager
def open_sandbox(size: int, progress: Progress, example: Example) -> Iterator[Sandbox]:
    with local_stack(progress, postgres=True, keep_data=False) as stack, tempfile.TemporaryDirectory() as folder:
        servers = {"es_host": (stack.es_url,), "redis_url": stack.redis_url, "database_url": stack.database_url}
        settings = SETTINGS.model_copy(update={**servers, "export_source": f"{folder}/export.xml", **example.settings})
        with contextlib.closing(Services(settings)) as services:
            yield Sandbox(services, size, progress, example, Path(settings.export_source))
