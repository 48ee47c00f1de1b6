"""`updater repair` through the application: by a command, or by a URL."""

import json
import os
import shlex
import signal
import sys
import threading
from pathlib import Path

import pytest

from tests.repair import indexer
from tests.support.faults import Fault, lose_request, refuse
from tests.support.proxy import Reply
from tests.support.world import wait_for

INDEXER = shlex.join([sys.executable, indexer.__file__])
SECRET = "tok3n-0f-the-h00k"


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    # Where nothing adopts orphans, it stays a zombie.
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and ") Z " in status.read_text()


def test_command_gets_the_batch_on_its_input_and_no_shell_reads_anything(repair, shop, drifted, stored):
    odd = "$(touch made); 'x'"
    shop.put({odd: drifted["gone"]})

    outcome = repair("--apply", "--delete", "--command", f"{INDEXER} > made")

    assert outcome.code == 0, outcome.stderr
    assert outcome.result.items() >= {"planned": 4, "repaired": 4, "stillUnsync": 0, "undoFile": None}.items()
    assert (stored(), Path("made").exists()) == (shop.faithful(), False)
    batch = json.loads(Path("batches.jsonl").read_text())
    records = {record.pop("id"): record for record in batch.pop("records")}
    assert batch == {"index": shop.index}
    assert records == {
        "p002": {"key": {"sku": "p002"}, "action": "index", "fields": ["price"], "routing": None},
        "p003": {"key": {"sku": "p003"}, "action": "index", "fields": [], "routing": None},
        "gone": {"key": {"sku": "gone"}, "action": "delete", "fields": [], "routing": None},
        odd: {"key": {"sku": odd}, "action": "delete", "fields": [], "routing": None},
    }


def test_key_has_its_columns_types_and_is_null_for_a_foreign_id(repair, shop, world, endpoint):
    world.sql(
        "CREATE TABLE products (id integer PRIMARY KEY, name text); INSERT INTO products VALUES (1, 'a'), (2, 'b')"
    )
    shop.create()
    shop.put({"shop.1": {"name": "a"}, "shop.2": {"name": "x"}, "shop.7": {"name": "c"}, "odd": {}}, routing="r")
    endpoint.works = False

    repair("--apply", "--delete", "--url", endpoint.url, "--set", "idFormat=shop.{id}")

    found = {record["id"]: (record["key"], record["routing"]) for record in endpoint.batches[0]["records"]}
    assert found == {"shop.2": ({"id": 2}, "r"), "shop.7": ({"id": 7}, "r"), "odd": (None, "r")}


def test_a_small_batch_goes_first_then_500_at_a_time_and_nothing_is_deleted_unasked(repair, shop, world, endpoint):
    shop.create()
    shop.put({"gone": {"sku": "gone"}, "p001": shop.fill(600)["p001"]})

    outcome = repair("--apply", REPAIR_URL=f"{endpoint.url}/reindex/?token={SECRET}")

    assert [len(batch["records"]) for batch in endpoint.batches] == [10, 500, 89]
    assert {request.path for request in endpoint.requests} == {f"/reindex/?token={SECRET}"}
    assert (outcome.code, outcome.result["repaired"], outcome.result["stillUnsync"]) == (4, 599, 1)
    assert (outcome.result["skipped"], world.document("gone")) == ({"extra": 1}, {"sku": "gone"})


def test_it_stops_when_none_of_the_first_batch_comes_right(repair, shop, endpoint):
    shop.create()
    shop.put({"p001": shop.fill(50)["p001"]})
    endpoint.works = False

    outcome = repair("--apply", "--url", endpoint.url, "--wait", 0.2)

    assert (outcome.code, len(endpoint.sent()), outcome.result["repaired"]) == (4, 10, 0)
    assert (outcome.result["stillUnsync"], outcome.result["skipped"]) == (49, {"notSent": 39})
    assert "first" in outcome.said


def test_application_that_indexes_later_is_waited_for(repair, shop, world, endpoint, drifted):
    def later(request, _forward):
        arguments = (json.loads(request.body), world.database_url, world.es_url)
        threading.Timer(0.5, indexer.index_batch, arguments).start()
        return Reply(202)

    endpoint.hook = later
    outcome = repair("--apply", "--delete", "--url", endpoint.url, "--wait", 60)

    assert (outcome.code, outcome.result["repaired"]) == (0, 3)


@pytest.mark.parametrize("route", ["--write", "--url"])
def test_wrong_where_cannot_empty_the_index(repair, shop, endpoint, stored, route):
    shop.create()
    documents = shop.fill(50)
    documents["p001"]["price"] = 0.25
    shop.put(documents)
    options = ("--apply", "--where", "sku < 'p040'", route, *([endpoint.url] if route == "--url" else []))

    refused = repair(*options, REPAIR_DELETE="true")
    assert (refused.code, refused.result["outcome"], stored()) == (3, "refused", documents)
    assert "--max-deletes 11" in refused.said
    assert repair(*options, "--delete", "--max-deletes", 10).code == 3
    assert repair(*options, "--delete", "--max-deletes", 11).result["outcome"] == "applied"
    # The shop's indexer knows nothing of the WHERE, and keeps the documents.
    assert (len(stored()), len(endpoint.sent())) == ((39, 0) if route == "--write" else (50, 12))


def test_pending_repeated_and_unselected_records_are_left(repair, shop, world, endpoint, drifted):
    world.sql("UPDATE products SET price = 0, updated_at = now() WHERE sku = 'p005'")
    Path("twice.sql").write_text("SELECT * FROM products UNION ALL SELECT * FROM products WHERE sku = 'p002'")
    apply = ("--apply", "--url", endpoint.url)

    assert repair(*apply, "--id", "p001").result["planned"] == 0
    assert repair(*apply, "--cause", "no-such-cause").code == 2
    outcome = repair(*apply, "--query", "twice.sql", "--key", "sku", "--lag", 600)

    assert endpoint.sent() == ["p003"]
    assert outcome.result["skipped"] == {"extra": 1, "pending": 1, "repeated": 1}
    assert (repair(*apply, "--id", "p002").code, endpoint.sent()) == (0, ["p003", "p002"])


def test_index_that_could_not_be_judged_does_not_exit_with_0(repair, shop, world, drifted):
    world.sql("UPDATE products SET price = 0, updated_at = now()")
    shop.delete("gone")

    outcome = repair("--lag", 600)

    assert (outcome.code, outcome.result["planned"], outcome.result["skipped"]) == (4, 0, {"pending": 10})


def test_accepted_difference_is_left(repair, shop, world, engine, endpoint, drifted):
    shop.as_dataset(format="none")
    world.ok("reconcile")
    world.ok("accept", "p002", "--reason", "a sale")

    outcome = repair(shop.folder, "--apply", "--delete", "--url", endpoint.url)

    assert (outcome.code, outcome.result["skipped"], sorted(endpoint.sent())) == (0, {"accepted": 1}, ["gone", "p003"])

    engine.hook = Fault(".*updater-manifest", refuse(403))
    assert (repair(shop.folder).code, repair(shop.folder, "--apply", "--write").code) == (4, 2)


def test_accepted_cause_is_left_though_its_range_has_shifted(repair, shop, world, endpoint):
    documents = shop.fill(300)
    shop.create()
    shop.put({key: each for key, each in documents.items() if not "p100" <= key < "p140"})
    shop.as_dataset("SELECT sku, name, price, in_stock FROM products", format="none")
    world.ok("reconcile")
    [cause] = world.ok("causes")
    world.ok("accept", "--cause", cause["id"], "--reason", "withdrawn")
    shop.put({"p100": documents["p100"]})

    outcome = repair(shop.folder, "--apply", "--url", endpoint.url)

    assert (cause["kind"], outcome.result["skipped"], endpoint.sent()) == ("id-range", {"accepted": 39}, [])


def test_several_folders_are_repaired_though_one_fails(shop, world, drifted, stored):
    shop.as_dataset(format="none", index=shop.index)
    broken = shop.folder.with_name("broken")
    broken.mkdir()
    (broken / "dataset.json").write_text((shop.folder / "dataset.json").read_text())
    (broken / "query.sql").write_text("SELECT * FROM nowhere")

    outcome = world.cli("repair", broken, shop.folder, "--apply", "--write", "--delete", "--json", ES_ALIAS="")

    assert (outcome.code, outcome.json["datasets"]["products"]["repair"]["repaired"]) == (1, 3)
    assert stored() == shop.faithful()


@pytest.mark.parametrize(
    ("options", "part"),
    [
        (["--apply"], "exactly one"),
        (["--apply", "--write", "--command", "true"], "exactly one"),
        (["--command", "'open"], "--command"),
        (["--url", f"ftp://{SECRET}"], "--url"),
        (["--partial", "--command", "true"], "--write"),
        (["--undo", "file", "--table", "products"], "--undo"),
        (["--apply", "--write", "--undo-file", "nowhere/undo.jsonl"], "writable"),
    ],
)
def test_bad_usage_is_named(repair, options, part):
    outcome = repair(*options)

    assert (outcome.code, part in outcome.said, SECRET in outcome.stderr) == (2, True, False)


def test_failing_command_is_explained_without_secrets_and_a_second_run_finishes(repair, shop, drifted, stored):
    failing = f"""sh -c 'echo "no luck with $API_TOKEN at $DATABASE_URL" >&2; exit 7' {SECRET}"""

    failed = repair("--apply", REPAIR_COMMAND=failing, API_TOKEN="hunter2")
    absent = repair("--apply", "--command", "./no-such-program")

    assert (failed.code, absent.code, stored()) == (1, 1, drifted)
    assert "exited with 7: no luck with *** at ***." in failed.said
    assert SECRET not in failed.stderr
    assert "No such file" in absent.said
    assert (repair("--apply", "--delete", "--command", INDEXER).code, stored()) == (0, shop.faithful())


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["timeout", "ctrl-c"])
def test_command_that_hangs_is_ended_with_its_children(repair, drifted, ending):
    options, pid = ("--apply", "--command", "sh -c 'sleep 600 & echo $! > pid; wait'"), Path("pid")
    if ending == "timeout":
        outcome = repair(*options, ES_TIMEOUT_SECONDS=2)
        assert (outcome.code, "did not finish" in outcome.said) == (1, True)
    else:
        process = repair(*options, spawn=True)
        wait_for(lambda: pid.exists() and pid.read_text())
        assert process.finish(signal.SIGINT).code == 130

    assert wait_for(lambda: is_gone(int(pid.read_text())))


def test_url_that_is_down_fails_or_redirects_is_explained_without_its_secret(repair, endpoint, drifted):
    url = endpoint.url.replace("//", f"//me:{SECRET}@") + f"/{SECRET}?token={SECRET}"
    faults = {
        "did not answer": lose_request,
        "answered 500": lambda request, _: Reply(500, body=request.path.encode()),
        "No redirect": lambda request, _: Reply(307, {"Location": f"{endpoint.url}/other"}),
    }
    for part, endpoint.hook in faults.items():
        outcome = repair("--apply", REPAIR_URL=url)
        assert (outcome.code, part in outcome.said, SECRET in outcome.stderr) == (1, True, False)

    assert len(endpoint.requests) == 3
