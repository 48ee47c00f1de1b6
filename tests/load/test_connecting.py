"""TLS, credentials and several hosts, through a proxy on loopback that stands guard before the real engine."""

from base64 import b64encode

import pytest

from tests.support.proxy import DropConnection, HttpProxy, Reply, private_certificate
from tests.support.world import geokrety

PASSWORD = "pä55 ${word}:"
API_KEY = b64encode(b"id:secret").decode()
ACCEPTED = (f"Basic {b64encode(f'loader:{PASSWORD}'.encode()).decode()}", f"ApiKey {API_KEY}")


@pytest.fixture
def guarded(world):
    def guard(request, _forward):
        if request.headers["Authorization"] not in ACCEPTED:
            return Reply(401, {"Content-Type": "application/json"}, b'{"error": "unable to authenticate"}')
        del request.headers["Authorization"]
        return None

    certificate = private_certificate(world.folder)
    world.set_export(geokrety(2))
    with HttpProxy(world.es_url, tls=certificate.context) as proxy:
        proxy.hook = guard
        world.env |= {"ES_HOST": proxy.url, "ES_CA_CERTS": str(certificate.ca_path)}
        yield world


@pytest.mark.slow
def test_password_from_a_file_and_api_key_both_work_over_tls(guarded):
    secret = guarded.folder / "password"
    secret.write_text(PASSWORD + "\n", encoding="utf-8")

    by_password = guarded.cli("load", ES_USERNAME="loader", ES_PASSWORD_FILE=secret, LOG_LEVEL="debug")
    by_key = guarded.cli("load", "--force", ES_API_KEY=API_KEY, LOG_LEVEL="debug")

    assert (by_password.code, by_key.code, len(guarded.shipped("load-finished"))) == (0, 0, 2)
    assert PASSWORD not in by_password.said
    assert API_KEY not in by_key.stderr


def test_wrong_password_and_unknown_authority_name_their_settings(guarded):
    wrong = guarded.cli("load", ES_USERNAME="loader", ES_PASSWORD="hunter2")
    untrusted = guarded.cli("load", ES_API_KEY=API_KEY, ES_CA_CERTS="")

    assert (wrong.code, untrusted.code, guarded.indices()) == (1, 1, [])
    assert "ES_PASSWORD" in wrong.said
    assert "hunter2" not in wrong.stderr
    assert "ES_CA_CERTS" in untrusted.said


def test_dead_host_among_several_is_passed_over(world):
    def drop(*_):
        raise DropConnection

    world.set_export(geokrety(2))
    with HttpProxy(world.es_url) as dead, HttpProxy(world.es_url) as alive:
        dead.hook = drop

        result = world.ok("load", ES_HOST=f"127.0.0.1:{dead.port}, 127.0.0.1", ES_PORT=alive.port)

    assert (result["load"]["count"], bool(dead.requests)) == (2, True)
