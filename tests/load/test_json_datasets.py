"""JSON datasets from the command line, with the search engine alone."""

import gzip
import json
import threading
from collections import Counter

import pytest
import requests


@pytest.fixture
def loader(world):
    world.env |= {"REDIS_URL": "", "DATABASE_URL": "", "GKM_EXPORT_BASIC": "", "ES_SHARDS": "1"}
    world.env |= {"JSON_FILE_URL": str(world.export), "ES_INDEX": "profiles"}
    return world


def profiles(count, **more):
    return [{"_id": "x", "choicesId": number, "name": "Surgery", **more} for number in range(count)]


def test_own_dataset_keeps_its_numbers_and_names_what_its_transform_rejects(loader):
    folder = loader.folder / "datasets" / "products"
    folder.mkdir(parents=True)
    (folder / "dataset.json").write_text('{"idKey": "sku", "type": "product"}')
    (folder / "mapping.json").write_text('{"mappings": {"product": {"dynamic": false}}}')
    (folder / "transform.py").write_text("def transform(record):\n    return record | {'tag': record['name'].upper()}")
    numbers = '"big":123456789012345678901234567890,"exact":0.10000000000000000001'
    lines = f'\ufeff{{"sku":"a/1 ?","name":"żółw",{numbers}}}\r\n\r\n{{"sku":"nameless"}}\r\n'
    loader.export.write_bytes(gzip.compress(lines.encode()))
    loader.env |= {"MAPPINGS_DIR": str(folder.parent), "ES_INDEX": "products"}

    refused, accepted = loader.cli("run"), loader.cli("run", "--json", CHANGE_THRESHOLD=0.5)

    assert refused.code == 3
    assert "record 2 (id 'nameless'): the transform failed: KeyError('name')" in refused.said
    assert (list(accepted.json), accepted.json["load"]["count"], accepted.json["load"]["rejected"]) == (["load"], 1, 1)
    stored = requests.get(f"{loader.es_url}/{loader.alias}/_source/a%2F1%20%3F", timeout=60).text
    assert stored == f'{{"sku":"a/1 ?","name":"żółw",{numbers},"tag":"ŻÓŁW"}}'


def test_debug_level_names_every_rejected_record(loader):
    loader.export.write_text(json.dumps([*profiles(20), *range(12)]))

    assert "and 2 more, which LOG_LEVEL=debug names" in loader.cli("load", CHANGE_THRESHOLD=0.5).said
    said = loader.cli("load", "--dry-run", CHANGE_THRESHOLD=0.5, LOG_LEVEL="debug").said
    assert [position for position in range(1, 33) if f"Rejected record {position}:" in said] == list(range(21, 33))


def test_records_that_break_the_mapping_refuse_even_the_first_load(loader):
    records = profiles(100)
    for record in records[10:15]:
        record["acceptingNewPatients"] = "perhaps"
    loader.export.write_text(json.dumps(records))

    outcome = loader.cli("load")

    assert (outcome.code, loader.live()) == (3, [])
    assert all(words in outcome.said for words in ("Only 95 of", "(id '10')", "acceptingNewPatients"))


def test_mistakes_say_where_and_what_was_expected(loader):
    loader.export.write_text('{"choicesId": 1}\n{"choicesId": 2,}\n')
    invalid = loader.cli("load")
    loader.export.write_text(json.dumps({"data": profiles(2)}))
    envelope = loader.cli("load")
    unknown = loader.cli("load", ES_INDEX="profile")

    assert (invalid.code, envelope.code, unknown.code, loader.cli("reconcile").code) == (3, 3, 2, 2)
    assert "line 2" in invalid.said
    assert "array" in envelope.said
    assert "geokrety, pharmacies, profiles, sexual-health-services" in unknown.said


@pytest.mark.slow
def test_three_loaders_share_one_engine_and_one_set_of_variables(loader):
    datasets = {
        "profiles": ("choicesId", 300),
        "pharmacies": ("identifier", 200),
        "sexual-health-services": ("id", 100),
    }
    suffixes = {name: name.upper().replace("-", "_") for name in datasets}
    for name, (id_key, count) in datasets.items():
        (loader.folder / name).write_text(json.dumps([{id_key: number, "name": name} for number in range(count)]))
        own = {"ES_INDEX": name, "ES_ALIAS": f"{loader.name}-{name}", "JSON_FILE_URL": str(loader.folder / name)}
        loader.env |= {f"{variable}_{suffixes[name]}": value for variable, value in own.items()}

    processes = [loader.spawn("run", ENV_SUFFIX=suffix) for suffix in suffixes.values()]

    assert [process.finish().code for process in processes] == [0, 0, 0]
    for name, (_, count) in datasets.items():
        alias = f"{loader.name}-{name}"
        assert (len(loader.live(alias)), loader.count(alias)) == (1, count)
        assert loader.es("GET", f"/{alias}/_source/0")["name"] == name
    assert len(loader.shipped("load-finished")) == 3


@pytest.mark.slow
def test_reader_sees_no_error_and_no_partial_count_through_twenty_reloads(loader):
    def reload(generation):
        loader.export.write_text(json.dumps(profiles(300, generation=generation)))
        assert loader.ok("load")["load"]["outcome"] == "loaded"

    def read():
        with requests.Session() as http:
            while not done.wait(0.005):
                found = http.get(f"{loader.es_url}/{loader.alias}/_search?size=1", timeout=60).json()
                seen[
                    (found["hits"]["total"]["value"], found["_shards"]["failed"]) if "hits" in found else str(found)
                ] += 1

    seen, done = Counter(), threading.Event()
    reload(0)
    reader = threading.Thread(target=read)
    reader.start()
    try:
        for generation in range(1, 21):
            reload(generation)
    finally:
        done.set()
        reader.join()

    assert list(seen) == [(300, 0)]
    assert seen[300, 0] > 20
    assert (len(loader.indices()), loader.document(0)["generation"]) == (1, 20)
