"""`updater repair --write`, and `--undo`."""

import base64
import errno
import json
import os
import signal
import stat
import threading
import time
from contextlib import closing
from pathlib import Path

import psycopg2
import pytest
import requests

from tests.shipping.compose import ROOT
from tests.shipping.test_users import classify, granted
from tests.support.faults import Fault, Gate, first, json_reply, lose_reply
from tests.support.postgresql import primary_and_replica
from tests.support.shop import PRODUCTS
from tests.support.world import wait_for
from updater.repair import direct

WRITE = ("--apply", "--write", "--delete", "--undo-file", "undo.jsonl")
BULK = "POST /.*/_bulk"


def writes(engine):
    return [request for request in engine.requests if "/_bulk" in request.path]


def test_plan_shows_the_causes_and_changes_nothing(repair, shop, world, engine, drifted):
    planned = repair("--write", "--delete")
    text = world.cli("repair", "--table", "products", "--index", shop.index, RECHECK_SECONDS=0)

    assert (planned.code, text.code, writes(engine), list(world.folder.glob("*.jsonl"))) == (4, 4, [], [])
    counts = {"planned": 3, "repaired": 0, "stillUnsync": 3, "skipped": {}, "undoFile": None}
    assert planned.result.items() >= {"outcome": "planned", **counts}.items()
    assert all(part in text.stdout for part in ("other-price", "--delete", "--apply"))


def test_only_what_differs_is_written_and_undo_puts_back_the_very_bytes(repair, shop, world, drifted, stored):
    url = f"{world.es_url}/{shop.index}"
    raw = '{"price":  99.10, "sku": "p002", "name": "Mug \\u0032", "inStock": true}'
    requests.put(f"{url}/_doc/p002?refresh=true", raw, headers={"Content-Type": "application/json"}, timeout=60)
    before = stored()

    applied = repair(*WRITE)

    assert (applied.code, applied.result["outcome"], applied.result["repaired"]) == (0, "applied", 3)
    assert stored() == shop.faithful()
    assert world.es("GET", f"/{shop.index}/_doc/p002")["_version"] == 2
    assert stat.S_IMODE(Path(applied.result["undoFile"]).stat().st_mode) == 0o600

    undone = repair("--undo", "undo.jsonl")

    assert (undone.code, undone.result["outcome"], undone.result["repaired"]) == (0, "undone", 3)
    assert stored() == before
    assert requests.get(f"{url}/_source/p002", timeout=60).text == raw
    assert world.es("GET", f"/{shop.index}/_doc/gone")["_version"] == 1
    assert repair("--undo", "undo.jsonl").result["skipped"] == {"unchanged": 3}


def test_undo_leaves_what_the_application_wrote_since_and_ignores_a_torn_line(repair, shop, drifted, stored):
    assert repair(*WRITE).code == 0
    theirs = {key: drifted["p001"] | {"sku": key} for key in ("p003", "gone")}
    shop.put(theirs)
    with Path("undo.jsonl").open("a") as file:
        file.write('{"index":"torn","uu')

    undone = repair("--undo", "undo.jsonl")

    assert (undone.code, undone.result["repaired"], undone.result["skipped"]) == (0, 1, {"changed": 2})
    assert stored() == drifted | theirs


def test_undo_puts_back_a_document_whose_routing_changed_just_before_it_was_read(
    repair, shop, drifted, stored, monkeypatch
):
    read_documents = direct.read_documents

    def reroute_and_read(*arguments):
        shop.put({"p002": drifted["p002"]}, routing="elsewhere")
        return read_documents(*arguments)

    monkeypatch.setattr(direct, "read_documents", reroute_and_read)
    assert repair(*WRITE, "--id", "p002").result["repaired"] == 1

    assert repair("--undo", "undo.jsonl").result["repaired"] == 1
    assert stored() == drifted


def test_undo_changes_nothing_from_a_damaged_file_or_in_a_later_index(repair, shop, world, drifted, stored):
    assert repair(*WRITE).code == 0
    Path("damaged.jsonl").write_text(Path("undo.jsonl").read_text() + "a note\n")
    Path("note.txt").write_text("a note")

    assert [repair("--undo", name).code for name in ("damaged.jsonl", "note.txt", "absent.jsonl")] == [2, 2, 2]
    assert stored() == shop.faithful()

    world.es("DELETE", f"/{shop.index}")
    shop.create()
    assert (repair("--undo", "undo.jsonl").result["skipped"], stored()) == ({"indexGone": 3}, {})


def test_former_documents_are_on_disk_before_their_batch_and_a_full_disk_sends_nothing(
    repair, engine, drifted, stored, monkeypatch
):
    real_fsync, synced, seen = os.fsync, [], []

    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    failed = repair(*WRITE)
    assert (failed.code, writes(engine), stored()) == (1, [], drifted)
    assert "No space left" in failed.said

    assert "exists" in repair(*WRITE).said
    monkeypatch.setattr(os, "fsync", lambda file: (real_fsync(file), synced.append(Path("other").read_text())))
    engine.hook = Fault(BULK, first(lambda: seen.append(synced[-1])))
    assert repair("--apply", "--write", "--delete", "--undo-file", "other").code == 0
    assert {json.loads(line)["id"] for line in seen[0].splitlines()} == {"p002", "p003", "gone"}


def test_write_yields_to_a_newer_write_and_revives_nothing(repair, shop, world, engine, drifted, stored):
    def application():
        world.sql("DELETE FROM products WHERE sku = 'p003'; UPDATE products SET price = 7 WHERE sku = 'p002'")
        world.sql("INSERT INTO products VALUES ('gone', 'Back', 1, true)")
        shop.delete("p003")
        shop.put({key: shop.faithful()[key] for key in ("p002", "gone")})

    engine.hook = Fault(BULK, first(application), times=1)
    outcome = repair(*WRITE)

    assert (outcome.code, outcome.result["repaired"], outcome.result["skipped"]) == (0, 0, {"conflict": 3})
    assert stored() == shop.faithful()


def test_record_stays_deleted_though_the_engine_forgot_the_deletion(repair, shop, world, engine, drifted, stored):
    def application():
        world.sql("DELETE FROM products WHERE sku IN ('p002', 'p003')")
        shop.delete("p002")
        shop.delete("p003")
        # The engine's clock ticks five times a second.
        time.sleep(0.5)

    world.es("PUT", f"/{shop.index}/_settings", {"gc_deletes": "0s"})
    engine.hook = Fault(BULK, first(application), times=1)

    assert repair(*WRITE).code == 0
    assert stored() == shop.faithful()


def test_document_that_was_just_deleted_is_created_once_the_engine_allows_it(repair, shop, world, drifted, stored):
    world.es("PUT", f"/{shop.index}/_settings", {"gc_deletes": "1500ms"})
    shop.delete("p004")

    assert repair(*WRITE, "--wait", 30).result["repaired"] == 4
    assert stored() == shop.faithful()


def test_document_that_is_indexed_ahead_of_its_commit_is_not_overwritten(repair, shop, world, engine, drifted, stored):
    with closing(psycopg2.connect(world.database_url)) as connection, connection.cursor() as cursor:
        cursor.execute("UPDATE products SET price = 99 WHERE sku = 'p002'")
        cursor.execute("INSERT INTO products VALUES ('gone', 'Mug 3', 3.5, false)")
        blocked = repair(*WRITE, ES_TIMEOUT_SECONDS=2)
        assert (blocked.code, writes(engine)) == (1, [])
        assert f"process {connection.get_backend_pid()}" in blocked.said

        threading.Timer(1, connection.commit).start()
        assert repair(*WRITE).code == 0

    assert stored() == shop.faithful()
    assert (stored()["p002"]["price"], "gone" in stored()) == (99, True)


def test_values_are_spelt_as_in_the_other_documents(repair, shop, world, stored):
    world.sql("""
        CREATE TABLE products AS SELECT n AS id, n + 0.50 AS price, n + 0.50 AS cost, n > 4 AS sold,
            timestamptz '2024-01-31 10:00:00.123456Z' + n * interval '1 day' AS made_at, date '2024-01-01' + n AS day,
            timestamptz '2024-01-31 10:00:00.5Z' + n * interval '1 day' AS seen_at, int4send(n) AS code,
            nullif(n % 2, 0) AS odd, ARRAY[n + 0.10] AS sizes, json_build_object('n', n, 'none', null) AS details,
            'Oslo' || n AS city, date '2024-03-01' + n AS due
        FROM generate_series(1, 8) n; ALTER TABLE products ADD PRIMARY KEY (id)
    """)
    documents = {
        str(n): {
            "id": str(n),
            "price": f"{n}.50",
            "cost": n + 0.5,
            "sold": int(n > 4),
            "address": {"city": f"Oslo{n}"},
            "madeAt": f"2024-02-0{n}T10:00:00.123Z",
            "day": f"2024-01-0{n + 1}T00:00:00",
            "due": f"0{n + 1}/03/2024",
            "seenAt": 1706695200500 + n * 86_400_000,
            "code": base64.b64encode(n.to_bytes(4)).decode(),
            "sizes": [f"{n}.10"],
            "details": {"n": n},
        }
        | ({"odd": 1} if n % 2 else {})
        for n in range(1, 9)
    }
    shop.create(mappings={"properties": {"due": {"type": "date", "format": "dd/MM/yyyy"}}})
    shop.put({key: each for key, each in documents.items() if key not in "34"} | {"2": documents["1"]})

    outcome = repair(*WRITE, "--set", "compare.city.field=address.city")

    assert outcome.code == 0, outcome.stderr
    assert json.dumps(stored(), sort_keys=True) == json.dumps(documents, sort_keys=True)


def test_default_pipeline_does_not_run_again(repair, shop, world, drifted, stored):
    pipeline = f"/_ingest/pipeline/{shop.index}"
    world.es("PUT", pipeline, {"processors": [{"uppercase": {"field": "name"}}]})
    try:
        world.es("PUT", f"/{shop.index}/_settings", {"final_pipeline": shop.index})
        assert "final_pipeline" in repair(*WRITE).said
        world.es("PUT", f"/{shop.index}/_settings", {"final_pipeline": None, "default_pipeline": shop.index})
        assert (repair(*WRITE).code, stored()) == (0, shop.faithful())
    finally:
        world.es("DELETE", pipeline)


def test_value_or_id_that_the_index_cannot_hold_is_left_and_the_rest_is_repaired(repair, shop, world, drifted, stored):
    world.sql("UPDATE products SET price = 'NaN' WHERE sku = 'p005'")
    world.sql("INSERT INTO products (sku) VALUES (''), (repeat('x', 513))")

    outcome = repair(*WRITE)

    assert (outcome.code, outcome.result["repaired"], outcome.result["stillUnsync"]) == (4, 3, 3)
    assert stored()["p005"] == drifted["p005"]


def test_document_is_not_created_when_its_routing_cannot_be_told(repair, shop, stored):
    shop.create(settings={"number_of_shards": 2})
    documents = shop.fill()
    for key in ("p001", "p002", "p004"):
        shop.put({key: documents[key] | ({"price": 0.25} if key == "p002" else {})}, routing=f"other-{key}")

    outcome = repair(*WRITE, "--id", "p002", "--id", "p003")

    assert (outcome.code, outcome.result["repaired"], outcome.result["skipped"]) == (4, 1, {"routing": 1})
    assert stored() == {key: documents[key] for key in ("p001", "p002", "p004")}


def test_unchecked_fields_stop_it_and_partial_keeps_them_and_never_creates(repair, shop, drifted, stored):
    documents = {key: each | {"slug": key} for key, each in drifted.items()}
    shop.put(documents)

    refused = repair(*WRITE)
    assert (refused.code, stored()) == (2, documents)
    assert all(part in refused.said for part in ("slug", "--partial", "--command"))

    partial = repair(*WRITE, "--partial")
    assert (partial.code, partial.result["repaired"], partial.result["skipped"]) == (4, 2, {"partial": 1})
    assert stored() == {key: each | {"slug": key} for key, each in shop.faithful().items() if key != "p003"}


def test_field_that_differs_in_most_records_is_refused_unless_its_cause_is_named(repair, shop, stored):
    shop.create()
    faithful = shop.fill(40)
    documents = {key: each | {"name": each["name"].upper()} for key, each in faithful.items()}
    documents["p002"]["price"] = 99
    shop.put(documents)

    refused = repair(*WRITE)
    assert (refused.code, refused.result["outcome"], stored()) == (3, "refused", documents)

    assert repair("--apply", "--write", "--cause", "other-price").code == 0
    assert stored()["p002"] == faithful["p002"] | {"name": "MUG 2"}

    [cause] = [each["id"] for each in refused.json["causes"] if each["field"] == "name"]
    assert cause in refused.said
    assert (repair(*WRITE, "--cause", cause).code, stored()) == (0, faithful)


def test_partial_source_data_stream_stale_view_and_loaded_dataset_are_refused(repair, shop, world, engine):
    documents = shop.fill()
    shop.create(mappings={"_source": {"excludes": ["secret"]}})
    shop.put(documents)
    stream, template = f"{shop.index}_stream", f"/_index_template/{shop.index}"
    world.es("PUT", template, {"index_patterns": [stream], "data_stream": {}})
    try:
        world.es("PUT", f"/{stream}/_create/p001?refresh=true", documents["p001"] | {"@timestamp": 0})
        said = {"data stream": repair(*WRITE, "--partial", "--index", stream), "_source": repair(*WRITE)}
    finally:
        world.es("DELETE", f"/_data_stream/{stream}")
        world.es("DELETE", template)
    world.sql("CREATE MATERIALIZED VIEW copy AS SELECT * FROM products")
    said["materialized view"] = repair(*WRITE, "--table", "copy", "--key", "sku")
    shop.as_dataset(format="json")
    said["updater load"] = repair(shop.folder, *WRITE)

    assert {part: (each.code, part in each.said) for part, each in said.items()} == dict.fromkeys(said, (2, True))
    assert writes(engine) == []


@pytest.mark.slow
def test_replica_is_refused(repair, shop, drifted, stored):
    with primary_and_replica() as (primary, replica), closing(psycopg2.connect(primary)) as connection:
        with connection, connection.cursor() as cursor:
            cursor.execute(PRODUCTS, [10])
        # The table takes a moment to reach the replica.
        refused = wait_for(lambda: "no table" not in (found := repair(*WRITE, DATABASE_URL=replica)).said and found)

    assert (refused.code, "primary" in refused.said, stored()) == (2, True, drifted)


def test_alias_that_moves_stops_it_and_a_second_run_finishes(repair, shop, world, engine, stored):
    old, new = f"{shop.index}_old", f"{shop.index}_new"
    faithful = shop.fill(40)
    documents = {key: each | ({"price": 0.25} if key < "p016" else {}) for key, each in faithful.items()}
    for index in (old, new):
        shop.create(index, aliases={shop.index: {}} if index == old else {})
        shop.put(documents, index)

    def move(request, forward):
        forward()
        actions = [{"remove": {"index": old, "alias": shop.index}}, {"add": {"index": new, "alias": shop.index}}]
        world.es("POST", "/_aliases", {"actions": actions})

    engine.hook = Fault(BULK, move, times=1)
    stopped = repair(*WRITE)

    assert (stopped.code, "moved" in stopped.said, stored(new)) == (1, True, documents)
    assert (repair("--undo", "undo.jsonl").code, stored(old)) == (0, documents)
    assert (repair("--apply", "--write").code, stored(new)) == (0, faithful)


def test_lost_reply_and_a_refusing_engine_lose_nothing(repair, shop, engine, drifted, stored):
    refusal = {"index": {"status": 403, "error": {"type": "security_exception", "reason": "by the test"}}}
    engine.hook = Fault(BULK, lambda request, forward: json_reply({"errors": True, "items": [refusal] * 3}))
    denied = repair("--apply", "--write", "--delete")
    assert (denied.code, "repair-role.json" in denied.said, stored()) == (1, True, drifted)

    engine.hook = Fault(BULK, lose_reply, times=1)
    assert (repair(*WRITE).code, stored()) == (0, shop.faithful())
    assert (repair("--undo", "undo.jsonl").result["repaired"], stored()) == (3, drifted)


def test_ctrl_c_names_the_undo_file(repair, engine, drifted, stored):
    gate = Gate(applied=True)
    engine.hook = Fault(BULK, gate, times=1)
    process = repair(*WRITE, spawn=True)
    gate.wait_for(process)
    stopped = process.finish(signal.SIGINT)
    gate.open()

    assert (stopped.code, "--undo undo.jsonl" in stopped.said) == (130, True)
    assert (repair("--undo", "undo.jsonl").code, stored()) == (0, drifted)


def test_shipped_role_allows_each_request(repair, shop, world, engine, drifted):
    role = json.loads((ROOT / "deploy/elasticsearch/repair-role.json").read_text().replace("products", shop.index))
    shop.as_dataset(format="none")

    assert (repair(shop.folder, *WRITE).code, repair("--undo", "undo.jsonl").code) == (0, 0)

    for request in engine.requests:
        _, needed, indices = classify(request)
        for held in [granted(role, index) for index in indices] or [set(role["cluster"])]:
            assert needed is None or needed & held, f"{request.method} {request.path}"
    assert granted(role, shop.index) == {"read", "view_index_metadata", "index", "delete"}


def test_object_that_differs_in_most_records_is_refused_too(repair, shop, world):
    world.sql("CREATE TABLE products AS SELECT n AS id, json_build_object('n', n) AS size FROM generate_series(1, 4) n")
    shop.create()
    shop.put({str(n): {"size": {"n": 0}} for n in range(1, 5)})

    assert repair(*WRITE, "--key", "id").code == 3


def test_missing_records_do_not_hide_that_a_field_differs_in_every_document(repair, shop, stored):
    shop.create()
    documents = {key: each | {"name": each["name"].upper()} for key, each in list(shop.fill(40).items())[:15]}
    shop.put(documents)

    assert (repair(*WRITE).code, stored()) == (3, documents)


@pytest.mark.parametrize("route", [("--write",), ("--command", "true")])
def test_empty_index_is_refused(repair, shop, stored, route):
    shop.create()
    shop.fill()

    refused = repair("--apply", *route)

    assert (refused.code, stored()) == (3, {})
    assert "is empty" in refused.said


def test_values_that_lie_in_a_list_of_objects_are_not_written_in_another_shape(repair, shop, stored):
    shop.create()
    documents = {key: {"tags": [{"name": key}, {"name": "mug"}]} for key in shop.fill() if key != "p003"}
    shop.put(documents)
    Path("tags.sql").write_text("""SELECT sku, ARRAY[sku, 'mug'] AS "tags.name" FROM products""")

    outcome = repair(*WRITE, "--query", "tags.sql", "--key", "sku")

    assert (outcome.code, outcome.result["skipped"], stored()) == (4, {"unwritable": 1}, documents)
