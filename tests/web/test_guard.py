import base64

import requests

from tests.support.service import in_process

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
