"""One timed turn of each contender, with its result checked."""

import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.bed import Bed
from benchmarks.measuring import Measure, measure, require
from updater.local.cache import cache_folder
from updater.search.reading import scroll

ELASTICDUMP = "elasticdump@6.125.1"
_FAST_WRITING = {"refresh_interval": "-1", "number_of_replicas": 0}
_BULK_BATCH_SIZE = 5000


def ours(bed: Bed) -> Measure:
    return _run(bed, {"outcome": "loaded", "mode": "full"}, "--force")


def ours_patched(bed: Bed) -> Measure:
    """The earlier export is loaded first, untimed and in full, so that the patch leaves its gaps all over the index."""
    bed.updater("load", "--force", GKM_EXPORT_BASIC=str(bed.earlier_export))
    bed.settle()
    changes = dict(zip(("added", "changed", "removed"), bed.changes, strict=True))
    return _run(bed, {"outcome": "loaded", "mode": "patched", **changes})


def full_load(bed: Bed) -> Measure:
    figures, result = bed.updater("load", "--force", REDIS_URL="")
    require((result["load"]["outcome"], bed.engine.count(bed.name)), ("loaded", bed.document_count), "our load")
    return figures


def baseline_load(bed: Bed, baseline: Path) -> Measure:
    """`baseline` is the folder of another checkout, or a Python that has another release installed."""
    name = f"{bed.name}-baseline"
    which = {"PYTHONPATH": str(baseline)} if baseline.is_dir() else {"python": str(baseline)}
    figures, result = bed.updater("load", "--force", REDIS_URL="", ES_ALIAS=name, ENVIRONMENT=name, **which)
    require((result["load"]["outcome"], bed.engine.count(name)), ("loaded", bed.document_count), "the baseline's load")
    return figures


def ours_unchanged(bed: Bed) -> Measure:
    return _run(bed, {"outcome": "unchanged"})


def _run(bed: Bed, load: dict[str, object], *flags: str) -> Measure:
    figures, result = bed.updater("run", *flags)
    require({key: result["load"][key] for key in load}, load, "our load")
    require(bed.engine.count(bed.name), bed.document_count, "the count of our index")
    require(result["roll"]["pending"], len(bed.planted.pending), "our pending count")
    logged = _shipped(bed, result["roll"]["rollId"], "unsync")
    found = {line["geokretyId"]: [line["event"]["reason"], line["unsyncFields"]] for line in logged}
    require((len(logged), found), (len(bed.unsync), bed.unsync), "what our roll logged")
    (finished,) = _shipped(bed, result["roll"]["rollId"], "roll-finished")
    return replace(figures, roll_seconds=finished["event"]["duration"] / 1e9)


def _shipped(bed: Bed, roll_id: int, action: str) -> list[Any]:
    query = {"bool": {"filter": [{"term": {"rollId": roll_id}}, {"term": {"event.action": action}}]}}
    pages = scroll(bed.engine, f"logs-updater-{bed.name}", {"query": query, "size": 2000})
    return [hit.source for page in pages for hit in page]


def floor(bed: Bed) -> Measure:
    with bed.documents.open("rb") as documents:
        operations = (b'{"index":{"_id":"%d"}}\n%s' % (json.loads(line)["id"], line) for line in documents)
        bodies = list(iter(lambda: b"".join(islice(operations, _BULK_BATCH_SIZE)), b""))
    with bed.rival_index(**_FAST_WRITING) as index, ThreadPoolExecutor(2) as senders:
        began = time.perf_counter()
        list(senders.map(lambda body: bed.engine.call("POST", f"/{index}/_bulk", body, filter_path="errors"), bodies))
        bed.engine.call("POST", f"/{index}/_refresh")
        return Measure(time.perf_counter() - began)


def textbook(bed: Bed) -> Measure:
    with bed.rival_index() as index:
        script = Path(__file__).with_name("textbook.py")
        figures, stdout = measure([sys.executable, script, index], bed.environment())
    result = json.loads(stdout)
    require({int(each): found for each, found in result["unsync"].items()}, bed.unsync, "what the textbook job found")
    return replace(figures, roll_seconds=result["rollSeconds"])


def install_elasticdump() -> bool:
    """False where Node is not installed."""
    if not shutil.which("npm"):
        return False
    if not _elasticdump().exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(_elasticdump().parents[2])]
        subprocess.run([*install, ELASTICDUMP], check=True)
    return True


def _elasticdump() -> Path:
    return cache_folder() / ELASTICDUMP / "node_modules" / ".bin" / "elasticdump"


def elasticdump(bed: Bed) -> Measure:
    dump = bed.folder / "dump.jsonl"
    if not dump.exists():
        with bed.documents.open("rb") as documents, dump.open("wb") as lines:
            lines.writelines(b'{"_id":"%d","_source":%s}\n' % (json.loads(line)["id"], line[:-1]) for line in documents)
    tuning = [f"--limit={_BULK_BATCH_SIZE}", "--concurrency=2", "--throttleInterval=0", "--noRefresh", "--quiet"]
    with bed.rival_index(**_FAST_WRITING) as index:
        command = [_elasticdump(), f"--input={dump}", f"--output={bed.stack.es_url}/{index}", *tuning]
        figures, _ = measure(command, bed.environment())
        began = time.perf_counter()
        bed.engine.call("POST", f"/{index}/_refresh")
        return replace(figures, seconds=figures.seconds + time.perf_counter() - began)
