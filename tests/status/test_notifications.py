"""NOTIFY_URLS, with Apprise's own plugins talking to servers on loopback."""

import contextlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.proxy import TcpProxy
from tests.support.world import geokrety, wait_for
from updater.jobs.alerting import Alerting
from updater.services import Services
from updater.status import notifying
from updater.status.alerts import ALERT_NAMES, HOLD, Alert
from updater.status.notifying import Message, Notifier, send

ON_HOLD = Alert(HOLD, "warning", "Loads are on hold.")


class Channel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.url = f"json://ops:hunter2@127.0.0.1:{self.server_port}/hunter2"
        self.status, self.received, self.answering = 200, [], threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    @property
    def news(self):
        return [each["title"].partition(" on ")[0] for each in self.received]


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.received.append(message)
        self.server.answering.wait()
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def channel(world):
    with Channel() as server:
        world.env["NOTIFY_URLS"] = server.url
        yield server


@pytest.fixture
def notifier(world):
    """Each call stands for a process of its own, which has no Redis."""
    with contextlib.ExitStack() as running:
        yield lambda: Notifier(running.enter_context(contextlib.closing(Services(world.settings(REDIS_URL="")))))


def tell(notifier, *firing):
    notifier.load_state()
    return notifier.notify(firing, ALERT_NAMES, ())


@pytest.mark.slow
def test_rise_is_told_once_with_its_causes_outlasts_redis_and_ends_when_accepted(world, channel):
    rows = geokrety(30)
    world.set_both(rows)
    world.ok("run")
    world.set_export([replace(each, owner="@everyone") for each in rows[:20]] + rows[20:])
    world.ok("run")
    world.redis.flushdb()
    assert [each["name"] for each in world.ok("status")["alerts"]] == ["GkmDriftRising"]
    world.ok("load")
    world.ok("run")

    (message,) = channel.received
    assert (channel.news, "0 then, 20 now" in message["message"]) == (["GkmDriftRising"], True)
    assert '"@\u200beveryone"' in message["message"]

    world.ok("accept", "--cause", world.ok("causes")[0]["id"], "--reason", "Known")
    assert world.ok("status")["alerts"] == []
    world.ok("run")
    assert channel.news == ["GkmDriftRising", "Resolved: GkmDriftRising"]


@pytest.mark.slow
def test_table_that_is_wrong_from_the_first_roll_is_told_with_no_values_and_again_when_it_doubles(shop, world, channel):
    documents = shop.fill(40)
    shop.as_dataset()

    def run_with_wrong(count):
        shop.export(
            {key: each | {"name": "ola@home"} if key <= f"p{count:03}" else each for key, each in documents.items()}
        )
        world.ok("run")
        return len(channel.received)

    world.sql("UPDATE products SET name = 'ala@home'")
    documents = shop.faithful()
    assert [run_with_wrong(count) for count in (6, 11, 12, 13)] == [1, 1, 2, 2]
    first, second = (each["message"] for each in channel.received)
    assert first.startswith("There has been drift since the first roll: 6 records unsync now.")
    assert "- 6 records: name (same-change)" in first
    assert ("has doubled" in second, "12 records unsync now" in second) == (True, True)

    shop.export({"p001": documents["p001"]})
    assert "p002" in world.cli("run").said
    assert [world.cli("monitor", DATABASE_URL=f"{world.database_url}_home").code for _ in range(3)] == [1] * 3
    assert channel.news[2:] == ["GkmExportRefused", "GkmRunsFailing"]
    assert not [word for word in ("home", "p002") if word in str(channel.received)]


def test_channel_that_was_down_is_told_later_and_the_others_only_once(world, channel, notifier):
    with Channel() as down:
        down.status = 500
        world.env["NOTIFY_URLS"] += f" {down.url}"
        troubles = [*tell(notifier(), ON_HOLD), *tell(notifier(), ON_HOLD), *tell(notifier())]
        down.status = 200
        assert tell(notifier()) == tell(notifier()) == []

    assert channel.news == down.news == [HOLD, f"Resolved: {HOLD}"]
    assert [each.startswith("Channel 2 of NOTIFY_URLS (json) did not") for each in troubles] == [True] * 3
    assert "hunter2" not in str(
        [troubles, world.es("GET", f"/updater-leases/_doc/{world.alias}:{world.name}:notifications")]
    )


def test_processes_that_overlap_send_once_and_old_news_is_dropped(channel, notifier):
    first, second, late = notifier(), notifier(), notifier()
    for each in (first, second, late):
        each.load_state()
    for each in (first, second):
        each.notify([ON_HOLD], ALERT_NAMES, ())
    tell(second)
    late.notify([ON_HOLD], ALERT_NAMES, ())
    tell(first)
    assert channel.news == [HOLD, f"Resolved: {HOLD}"]


def test_channel_that_hangs_is_given_up_on_and_its_late_answer_counts(channel, notifier, monkeypatch):
    monkeypatch.setattr(notifying, "DEADLINE_SECONDS", 0.05)
    channel.answering.clear()
    service = notifier()
    assert [len(tell(service, ON_HOLD)) for _ in range(3)] == [1, 1, 1]
    channel.answering.set()
    wait_for(lambda: not tell(service, ON_HOLD))
    assert channel.news == [HOLD]


def test_service_tells_of_failures_while_the_engine_is_down_and_of_their_end(world, channel):
    with TcpProxy(world.es_url) as engine:
        alerting = Alerting(Services(world.settings(ES_HOST=engine.url)))
        engine.cut()
        for _ in range(4):
            alerting.count_failure("load", OSError("No engine."))
            alerting.update(log_all=False)
        engine.restore()
        alerting.update(log_all=False)
        assert channel.news == ["GkmRunsFailing"]
        alerting.failures.clear()
        alerting.update(log_all=False)
        alerting.close()
    assert channel.news == ["GkmRunsFailing", "Resolved: GkmRunsFailing"]


def test_users_text_mentions_nobody_and_is_no_markup():
    message = Message("Title", "@all <!here> [a](b) *c* <b>")
    with Channel() as server:
        address = f"127.0.0.1:{server.server_port}"
        assert all(send(url, message) for url in (f"json://{address}?format=html", f"mmost://{address}/token"))
    html, markdown = server.received[0]["message"], server.received[1]["text"]
    assert ("@all" in html + markdown, "<" in html) == (False, False)
    assert r"\*c\*" in markdown


def test_check_sends_a_test_only_when_asked_and_names_a_bad_channel_by_its_place(world, channel):
    world.set_both(geokrety(1))
    assert (world.cli("check").code, channel.received) == (0, [])
    outcome = world.cli("check", "--notify", "--json", NOTIFY_URLS=f"{channel.url} nothing://hunter2")
    assert (outcome.code, [each["ok"] for each in outcome.json if each["name"] == "notify"]) == (2, [True, False])
    assert (len(channel.received), "hunter2" in outcome.stdout + outcome.stderr) == (1, False)


def test_channel_whose_url_is_not_text_fails_no_job(world, channel):
    world.set_both(geokrety(1))
    urls = channel.url.replace("hunter2", "caf\udce9")
    assert [world.cli(command, NOTIFY_URLS=urls).code for command in ("run", "check")] == [0, 2]
