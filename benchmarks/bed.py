"""What every contender works on: the same servers, database, export and documents."""

import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from redis import Redis

from benchmarks.measuring import Measure, measure, require
from tests.support.drift import generate
from updater.demo.drift import Planted
from updater.exports.datasets import Dataset, find_dataset
from updater.exports.records import Records, Rejection
from updater.local.stack import Stack
from updater.search.engine import Engine
from updater.settings import read_settings


@dataclass(frozen=True)
class Bed:
    stack: Stack
    engine: Engine
    # The alias and the environment, and the start of every other index's name.
    name: str
    dataset: Dataset
    folder: Path
    planted: Planted

    @property
    def export(self) -> Path:
        return self.folder / "export.xml"

    @property
    def earlier_export(self) -> Path:
        """From which the export has 0.8% of its records changed, 0.1% added and 0.1% removed."""
        return self.folder / "earlier.xml"

    @property
    def changes(self) -> tuple[int, int, int]:
        """How many records were added, changed and removed since the earlier export."""
        thousands = self.document_count // 1000
        return thousands, 8 * thousands, thousands

    @property
    def documents(self) -> Path:
        """JSON Lines: what the updater stores for the export."""
        return self.folder / "documents.jsonl"

    @property
    def document_count(self) -> int:
        return self.planted.size - len(self.planted.missing) + len(self.planted.extra)

    @property
    def unsync(self) -> dict[int, list[object]]:
        """The verdict and the fields that a comparison must find, by id."""
        planted = self.planted
        expected: dict[int, list[object]] = {each: ["missing", []] for each in planted.missing}
        expected |= {each: ["extra", []] for each in planted.extra}
        return expected | {each: ["different", list(fields)] for each, fields in planted.different.items()}

    def environment(self, **variables: str) -> dict[str, str]:
        servers = {"ES_HOST": self.stack.es_url, "REDIS_URL": self.stack.redis_url}
        own = {"ES_ALIAS": self.name, "ENVIRONMENT": self.name, "GKM_EXPORT_BASIC": str(self.export)}
        # However long the benchmark takes, the rows that were planted as just changed stay pending.
        rest = {"DATABASE_URL": str(self.stack.database_url), "GKM_LAG_MINUTES": "1440", "PATH": os.environ["PATH"]}
        return servers | own | rest | variables

    def updater(self, *arguments: str, python: str = sys.executable, **variables: str) -> tuple[Measure, Any]:
        command = [python, "-m", "updater", *arguments, "--json"]
        figures, stdout = measure(command, self.environment(**variables))
        return figures, msgspec.json.decode(stdout)

    @contextmanager
    def rival_index(self, **settings: object) -> Iterator[str]:
        """An index with the updater's mapping, which has to hold every document when the block ends."""
        name = f"{self.name}-rival"
        self.engine.create_index(
            name, {"settings": self.dataset.settings | settings, "mappings": self.dataset.mappings}
        )
        yield name
        require(self.engine.count(name), self.document_count, f"the count of {name}")
        self.engine.call("DELETE", f"/{name}")

    def settle(self) -> None:
        """One contender's merges must not run on the next one's time."""
        while self.engine.call("GET", "/_stats/merge")["_all"]["total"].get("merges", {}).get("current"):
            time.sleep(0.2)


@contextmanager
def made_bed(stack: Stack, size: int) -> Iterator[Bed]:
    """Replaces the database's GeoKrety, and empties the Redis database afterwards."""
    name = f"bench{secrets.token_hex(4)}"
    settings = read_settings({"ES_HOST": stack.es_url}).valid()
    with TemporaryDirectory() as folder, closing(Engine(settings)) as engine:
        planted = generate(str(stack.database_url), Path(folder, "export.xml"), size)
        bed = Bed(stack, engine, name, find_dataset("geokrety", None), Path(folder), planted)
        _write_documents(bed)
        _write_earlier_export(bed)
        try:
            yield bed
        finally:
            for environment in (name, f"{name}-baseline"):
                engine.call("DELETE", f"/_data_stream/logs-updater-{environment}", absent=(404,))
                engine.call("DELETE", f"/_index_template/logs-updater-{environment}", absent=(404,))
            for index in engine.call("GET", f"/*{name}*/_alias"):
                engine.call("DELETE", f"/{index}")
            with Redis.from_url(stack.redis_url) as redis:
                redis.flushdb(asynchronous=True)


def _write_documents(bed: Bed) -> None:
    with bed.export.open("rb") as export, bed.documents.open("wb") as documents:
        for record in Records(bed.dataset, export):
            assert not isinstance(record, Rejection)
            documents.write(msgspec.json.encode(record[2]) + b"\n")


def _write_earlier_export(bed: Bed) -> None:
    end = b"</geokret>"
    *records, tail = bed.export.read_bytes().split(end)
    for start in range(0, len(records) - 999, 1000):
        for at in range(start + 100, start + 900, 100):
            records[at] += b" (earlier)"
        records[start + 950] = b'<geokret id="%d" dist="0">Since deleted' % (10**9 + start)
    bed.earlier_export.write_bytes(end.join([*records, tail]))
