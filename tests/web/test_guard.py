import base64

import pytest
import requests

from tests.support.service import in_process, spawned

TOKEN = "s3cret: with spaces"


def basic(credentials):
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


def test_the_token_guards_every_route_of_the_api_port_and_none_of_the_admin_port(world):
    with in_process(world, API_TOKEN=TOKEN) as service:
        for path in ("/", "/static/x", "/openapi.json", "/api/status", "/api/unsync", "/events/a", "/nothing"):
            reply = service.get(path)
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, 'Basic realm="gkm-updater"')
        page = service.get("/", {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"})
        assert (page.status_code, page.headers["Content-Type"]) == (401, "text/html; charset=utf-8")
        assert ("API_TOKEN" in page.text, "WWW-Authenticate" in page.headers) == (True, True)
        assert "API_TOKEN" in service.get("/").json()["errors"][0]
        assert (service.push(name="view").status_code, world.redis.keys()) == (401, [])
        assert (
            requests.post(f"{service.url}/events", json={"name": "a"}, auth=("", TOKEN), timeout=60).status_code == 201
        )
        assert service.admin("/ping").status_code == service.admin("/metrics").status_code == 200


def test_only_the_whole_token_passes_as_bearer_or_as_basic_password(world):
    with in_process(world, API_TOKEN=TOKEN) as service:

        def status(header):
            return service.get("/openapi.json", {"Authorization": header}).status_code

        for header in (f"Bearer {TOKEN}", f"bearer  {TOKEN}", basic(f"anybody:{TOKEN}"), basic(f":{TOKEN}")):
            assert status(header) == 200, header
        wrong = ["", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Bearer {TOKEN.upper()}", "Bearer é"]
        for header in (*wrong, TOKEN, f"Token {TOKEN}", "Basic a", "Basic é", basic(f"{TOKEN}:"), basic("żółw:ó")):
            assert status(header) == 401, header
        document = service.get("/openapi.json", {"Authorization": f"Bearer {TOKEN}"}).json()
        assert document["security"] == [{"bearer": []}, {"basic": []}]


@pytest.mark.slow
def test_without_a_token_on_every_address_the_jobs_run_and_the_api_port_says_how_to_open_it(drifted):
    service = spawned(drifted, HTTP_HOST="0.0.0.0")
    service.wait_for_run()
    assert (drifted.count(), service.metrics()["gkm_sync_ko_geokrety"]) == (10, 4)
    for path in ("/", "/static/main.js", "/openapi.json", "/api/status", "/api/records/5", "/api/unsync.csv"):
        reply = service.get(path)
        assert (reply.status_code, "WWW-Authenticate" in reply.headers) == (403, False)
        assert "Set API_TOKEN and restart, or API_OPEN=true" in reply.json()["errors"][0]
    page = service.get("/", {"Accept": "text/html"})
    assert (page.status_code, "<h1>This page needs a token</h1>" in page.text) == (403, True)
    assert (service.push(name="view").status_code, drifted.redis.keys("gaia:view:*")) == (403, [])
    assert service.admin("/ping").status_code == service.admin("/healthcheck").status_code == 200
    assert "Set API_TOKEN" in service.process.stderr


def test_without_a_token_loopback_answers_only_under_its_own_names(world, service):
    def status(host):
        return service.get("/openapi.json", {"Host": host}).status_code

    for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:8080", "127.0.1.1", "[::1]:8080"):
        assert status(host) == 200, host
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:8080", "0.0.0.0", "localhost:a"):
        assert status(host) == 403, host
    pushed = requests.post(f"{service.url}/events", json={"name": "a"}, headers={"Host": "other.example"}, timeout=60)
    assert (pushed.status_code, "API_OPEN=true" in pushed.text, world.redis.keys()) == (403, True, [])


def test_api_open_or_the_token_opens_any_address_and_host_but_a_token_is_never_waived(world):
    def status(headers, **variables):
        with in_process(world, HTTP_HOST="0.0.0.0", **variables) as service:
            return service.get("/openapi.json", {"Host": "updater.example", **headers}).status_code

    assert status({}, API_OPEN="true") == 200
    assert status({"Authorization": f"Bearer {TOKEN}"}, API_TOKEN=TOKEN) == 200
    assert status({}, API_OPEN="true", API_TOKEN=TOKEN) == 401
