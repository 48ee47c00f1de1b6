import json
import signal
import socket
import threading

import pytest

from tests.support.proxy import HttpProxy, TcpProxy
from tests.support.service import Service, spawned
from tests.support.world import wait_for
from updater.background import in_background
from updater.clock import from_iso
from updater.services import Services
from updater.web.server import serving


@pytest.mark.slow
def test_the_routes_answer_during_a_roll_and_show_its_result_after_it(drifted):
    rolling, release = threading.Event(), threading.Event()

    def hold_the_roll(request, _forward):
        if (
            drifted.redis.get("rollEndDate") == "-1"
            and request.path.startswith(f"/{drifted.alias}_")
            and not rolling.is_set()
        ):
            rolling.set()
            release.wait(120)

    with HttpProxy(drifted.es_url) as proxy:
        proxy.hook = hold_the_roll
        service = spawned(drifted, ES_HOST=proxy.url)
        wait_for(rolling.is_set)
        wait_for(lambda: service.admin("/healthcheck").ok)
        assert service.admin("/healthcheck").json().keys() == {"elasticsearch", "redis", "postgresql", "scheduler"}
        assert service.push(name="view", timestamp=0).status_code == 201
        assert service.counts("view", 0, 0, "day") == [(0, 1)]
        assert service.get("/api/status").json()["running"]
        assert service.get("/api/geokrety/3").json()["verdict"] == "missing"
        assert service.get("/").ok
        assert service.get("/api/unsync").ok
        assert "gkm_sync_ko_geokrety" in service.metrics()
        assert drifted.redis.get("rollEndDate") == "-1"
        release.set()
        service.wait_for_run()
        status = service.get("/api/status").json()
        assert status["lastRoll"]["unsync"] == 4
        assert status["nextRun"].endswith("T07:00:00Z")
        assert service.metrics()["gkm_next_run_timestamp_seconds"] == from_iso(status["nextRun"])


@pytest.mark.slow
def test_sigterm_stops_it_cleanly_with_requests_that_hang_and_frees_the_ports(drifted):
    with TcpProxy(drifted.redis_url) as proxy:
        service = spawned(drifted, REDIS_URL=proxy.url)
        service.wait_for_run()
        pushing = threading.Event()
        proxy.hang()
        proxy.on_client_data = lambda _data: pushing.set()
        in_background(lambda: service.push(name="view"))
        wait_for(pushing.is_set)
        with socket.create_connection(("127.0.0.1", service.admin_port)):
            outcome = service.process.finish(signal.SIGTERM)
    assert outcome.code == 0
    assert "Stopping on request (SIGTERM)" in outcome.said
    assert [line for line in outcome.logs if line["log"]["level"] == "error"] == []
    with serving(Services(drifted.settings(**service.ports)), None):
        assert service.admin("/ping").text == "pong"


@pytest.mark.parametrize("variable", ["HTTP_PORT", "ADMIN_PORT"])
def test_a_port_in_use_is_named_and_nothing_runs(drifted, variable):
    ports = Service().ports
    with socket.create_server(("127.0.0.1", ports[variable])):
        outcome = drifted.cli("serve", **ports)
    assert outcome.code == 2
    assert f"Port {ports[variable]} of 127.0.0.1 is in use; stop what holds it, or change {variable}." in outcome.said
    assert drifted.indices() == []


def test_one_port_for_both_and_a_bad_host_are_refused(drifted):
    ports = Service().ports
    outcome = drifted.cli("serve", **ports | {"ADMIN_PORT": ports["HTTP_PORT"]})
    assert (outcome.code, "HTTP_PORT and ADMIN_PORT are both" in outcome.said) == (2, True)
    outcome = drifted.cli("serve", **ports, HTTP_HOST="http://127.0.0.1:80")
    assert (outcome.code, "check HTTP_HOST" in outcome.said) == (2, True)


def test_a_json_dataset_is_served_without_redis_or_postgresql(world):
    dataset = world.folder / "datasets" / "places"
    dataset.mkdir(parents=True)
    (dataset / "dataset.json").write_text('{"idKey": "id"}')
    (dataset / "mapping.json").write_text('{"mappings": {"properties": {"id": {"type": "long"}}}}')
    world.export.write_text(json.dumps([{"id": 1}, {"id": 2}]))
    service = spawned(world, ES_INDEX="places", MAPPINGS_DIR=dataset.parent, REDIS_URL="", DATABASE_URL="")
    service.wait_for_run()
    wait_for(lambda: service.admin("/healthcheck").ok)
    assert service.admin("/healthcheck").json().keys() == {"elasticsearch", "scheduler"}
    assert service.get("/api/status").json()["live"]["count"] == service.metrics()["gkm_index_documents"] == 2
    assert "gkm_sync_ok_geokrety" not in service.metrics()
    assert service.get("/api/rolls").json() == []
    for reply in service.push(name="view"), service.get("/events/view", start=0, end=0, resolution="min"):
        assert (reply.status_code, reply.json()) == (501, {"errors": ["Event counters need Redis; set REDIS_URL."]})
    for reply in service.get("/api/unsync"), service.get("/api/geokrety/1"):
        assert (reply.status_code, "Only the geokrety dataset" in reply.text) == (404, True)
    assert service.process.finish(signal.SIGINT).code == 0
