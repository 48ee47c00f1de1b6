"""`updater kibana install`, against a stand-in that answers as Kibana's documentation says."""

import base64
import email
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest
from typer.testing import CliRunner

from tests.support.kibana_queries import shipped_objects
from tests.support.world import Outcome
from updater.cli.main import app

OBJECTS = shipped_objects()


def status(level, code=200):
    return code, {"status": {"overall": {"level": level}}}


class Kibana(ThreadingHTTPServer):
    """`statuses` and `imports` are replies to give first; after them it is ready, and stores what it is sent."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.statuses, self.imports, self.requests = [], [], []
        self.stored, self.new_ids = {}, {}

    def answer(self, request, body):
        self.requests.append(request)
        if request.path.endswith("/api/status"):
            return self.statuses.pop(0) if self.statuses else status("available")
        if "/api/spaces/space/" in request.path:
            return (200, {"id": "ops"}) if request.path.endswith("/ops") else (404, {"message": "Not Found"})
        return self.imports.pop(0) if self.imports else self._store(request, body)

    def _store(self, request, body):
        form = email.message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + body)
        (part,) = form.get_payload()
        is_file = part.get_param("name", header="content-disposition") == "file"
        if not (request.headers["kbn-xsrf"] and is_file and part.get_filename().endswith(".ndjson")):
            return 400, {"message": "Bad Request"}
        sent = {each["id"]: each for each in map(json.loads, part.get_payload(decode=True).splitlines())}
        if sent.keys() & self.stored.keys() and "overwrite=true" not in request.path:
            return 200, {"success": False, "successCount": 0}
        self.stored |= sent
        results = [
            {"id": name} | ({"destinationId": self.new_ids[name]} if name in self.new_ids else {}) for name in sent
        ]
        return 200, {"success": True, "successCount": len(sent), "successResults": results}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        code, reply = self.server.answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
        self.send_response(code)
        if code == 302:
            self.send_header("Location", reply)
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def kibana(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Kibana() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def install(url, *options, **variables):
    with mock.patch.dict(os.environ, {"KIBANA_URL": url, **variables}, clear=True):
        result = CliRunner().invoke(app, ["kibana", "install", *options], catch_exceptions=False)
    assert "stack_trace" not in result.stderr
    return Outcome(result.exit_code, result.stdout, result.stderr)


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def test_install_imports_every_object_and_can_be_repeated(kibana):
    first, second = install(kibana.url), install(kibana.url, "--json")
    assert kibana.stored == OBJECTS
    assert f"Rolls: {kibana.url}/app/dashboards#/view/updater-rolls" in first.stdout
    assert second.json == {
        "outcome": "installed",
        "objects": len(OBJECTS),
        "dashboards": {
            "Rolls": f"{kibana.url}/app/dashboards#/view/updater-rolls",
            "Unsync GeoKrety": f"{kibana.url}/app/dashboards#/view/updater-unsync-geokrety",
        },
    }


def test_installing_another_dataset_leaves_the_first_ones_objects(kibana):
    install(kibana.url)
    second = install(kibana.url, "--json", ES_INDEX="pharmacies")
    assert second.json["dashboards"] == {
        "[pharmacies] Loads": f"{kibana.url}/app/dashboards#/view/updater-loading_pharmacies"
    }
    assert {name: kibana.stored[name] for name in OBJECTS} == OBJECTS


def test_it_waits_for_a_kibana_that_is_starting_and_says_so_once(kibana):
    kibana.statuses = [(503, "Kibana server is not ready yet"), (200, "<html>"), status("unavailable")]
    kibana.imports = [(503, {"message": "License is not available."})]
    outcome = install(kibana.url)
    assert (outcome.code, kibana.stored) == (0, OBJECTS)
    assert outcome.said.count("Waiting up to 180 s for Kibana") == 1


def test_a_degraded_kibana_still_takes_the_objects(kibana):
    kibana.statuses = [status("degraded")] * 100
    assert install(kibana.url).code == 0


def test_a_kibana_that_never_comes_is_named_without_its_password(kibana):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        outcome = install(f"http://ola:hunter2@{address}", ES_TIMEOUT_SECONDS="0.2")
    assert outcome.code == 1
    assert f"Kibana at http://{address} was not ready within 0.2 s" in outcome.said
    assert "hunter2" not in outcome.stderr


def test_a_space_behind_a_base_path_gets_the_objects_and_the_links_follow_new_ids(kibana):
    kibana.new_ids = {"updater-rolls": "5f3a"}
    outcome = install(f"{kibana.url}/kb/", "--json", KIBANA_SPACE="ops")
    assert [request.path for request in kibana.requests] == [
        "/kb/api/status",
        "/kb/api/spaces/space/ops",
        "/kb/s/ops/api/saved_objects/_import?overwrite=true",
    ]
    assert outcome.json["dashboards"]["Rolls"] == f"{kibana.url}/kb/s/ops/app/dashboards#/view/5f3a"


def test_nothing_is_imported_into_a_space_that_does_not_exist(kibana):
    outcome = install(kibana.url, KIBANA_SPACE="opz")
    assert (outcome.code, kibana.stored) == (2, {})
    assert "no space with the id 'opz'" in outcome.said


@pytest.mark.parametrize(
    ("in_url", "variables", "header"),
    [
        ("", {}, None),
        ("", {"ES_USERNAME": "elastic", "ES_PASSWORD": "żółw:1"}, basic("elastic:żółw:1")),
        ("", {"ES_USERNAME": "a", "ES_PASSWORD": "caf\udce9"}, "Basic YTpjYWbp"),
        ("", {"ES_API_KEY": "a2V5"}, "ApiKey a2V5"),
        ("", {"ES_HOST": "http://elastic:p%40ss@engine.invalid"}, basic("elastic:p@ss")),
        ("ola:p%2Fw@", {"ES_API_KEY": "a2V5"}, basic("ola:p/w")),
    ],
)
def test_the_login_is_the_urls_or_else_the_engines(kibana, in_url, variables, header):
    outcome = install(kibana.url.replace("//", f"//{in_url}"), **variables)
    assert {request.headers["Authorization"] for request in kibana.requests} == {header}
    assert "@" not in outcome.stdout


MISSING = {"id": "updater-rolls", "type": "dashboard", "error": {"type": "missing_references"}}


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((200, {"success": False, "successCount": len(OBJECTS), "errors": [MISSING]}), "rolls: missing_references"),
        ((200, {"success": True, "successCount": 3}), f"it took 3 of {len(OBJECTS)}"),
        ((200, "<html>Log in</html>"), "did not answer the import as Kibana does"),
        ((401, {"message": "Unauthorized"}), "HTTP 401: Unauthorized. Kibana is asked as the user in KIBANA_URL"),
        ((403, {"message": "Unable to bulk_create"}), "must be allowed to manage saved objects"),
        ((422, {"message": "belongs to a more recent version"}), "more recent version. Check that it is 8.13 or later"),
        ((500, "oops"), "answered HTTP 500."),
    ],
)
def test_an_import_that_failed_is_a_failure_with_its_cause(kibana, reply, said):
    kibana.imports = [reply]
    outcome = install(kibana.url, "--json")
    assert (outcome.code, outcome.stdout) == (1, "")
    assert said in outcome.said


@pytest.mark.parametrize(
    ("reply", "code", "said"),
    [((404, "Not Found"), 1, "any base path"), ((302, "/login?next=%2F"), 2, "redirects to /login;")],
)
def test_a_wrong_address_is_refused_at_once(kibana, reply, code, said):
    kibana.statuses = [reply]
    outcome = install(kibana.url)
    assert (outcome.code, len(kibana.requests)) == (code, 1)
    assert said in outcome.said


def test_https_to_a_kibana_without_it_is_explained(kibana):
    assert "Check that it speaks https" in install(kibana.url.replace("http", "https")).said


def test_without_its_url_it_says_what_to_set(kibana):
    outcome = install("")
    assert (outcome.code, outcome.said) == (2, "KIBANA_URL is not set; set it to Kibana's URL")
