"""Look-ups and repairs against the mock GKM. Both count time on one clock, which only sleeping moves."""

import logging

import pytest

from tests.monitor.mock_gkm import MockGkm, failing
from tests.support.export_server import endless, reply
from tests.support.world import export_xml, geokrety
from updater.cases.case import Case
from updater.errors import ServiceError
from updater.geokrety.api import ApiUnavailable, GkmApi, RouteGone
from updater.jobs.monitor import send_cases
from updater.progress import Progress


class Time:
    def __init__(self):
        self.pauses = []

    def now(self):
        return sum(self.pauses)

    def sleep(self, seconds):
        self.pauses += [seconds] if seconds else []


@pytest.fixture
def time():
    return Time()


@pytest.fixture
def gkm(time):
    with MockGkm(time.now) as server:
        server.mirror = geokrety(3)
        yield server


@pytest.fixture
def api(gkm, time):
    return GkmApi(gkm.url, 30, time.now, time.sleep)


@pytest.fixture
def repair(api, caplog):
    caplog.set_level(logging.WARNING, "updater")

    def request(ids, asked_at=None):
        cases = [Case(key=str(each), repair_time=(asked_at or {}).get(each, 0)) for each in ids]
        return [int(case.key) for sent in send_cases(api, cases, Progress()) for case in sent]

    return request


def test_unknown_id_is_absent_from_the_answer(api):
    assert {key: each["name"] for key, each in api.documents([2, 99]).items()} == {2: "Mole 2"}
    assert api.documents([99]) == {}


@pytest.mark.parametrize(
    "answer",
    [
        reply(b""),
        reply(b"No parameters."),
        reply(b"<html><body>Maintenance</body></html>"),
        reply(b"<gkxml><errors><error>Try later</error></errors></gkxml>"),
        reply(export_xml(geokrety(3)).encode()[:-30]),
        reply(export_xml(geokrety(3)).encode(), cut_at=60),
        reply(export_xml(["<geokret>No id</geokret>"]).encode()),
        reply(export_xml([]).encode(), status=500),
        reply(b"not gzip", headers={"Content-Encoding": "gzip"}),
        reply(b" " * 17 * 2**20),
    ],
    ids=["empty", "text", "page", "errors", "unfinished", "hung up", "no id", "500", "damaged", "huge"],
)
def test_error_is_never_taken_for_absent_geokrety(api, gkm, answer):
    gkm.fault = failing("/", answer)
    with pytest.raises(ServiceError, match="unset GKM_API_ENDPOINT"):
        api.documents([1, 2, 3])


@pytest.mark.parametrize("answer", [endless(b""), endless(b"HTTP/1.1 200 OK\r\n\r\n", b" ")], ids=["silent", "drips"])
def test_reply_that_never_ends_is_given_up(gkm, answer):
    gkm.fault = failing("/", answer)
    with pytest.raises(ApiUnavailable):
        GkmApi(gkm.url, timeout=0.2).documents([1])


def test_failure_shows_neither_a_password_nor_a_tracking_code(gkm):
    gkm.fault = failing("/", reply(b'<gkxml><geokrety><geokret id="1" nr="SECRET">'))
    with pytest.raises(ServiceError) as failure:
        GkmApi(f"http://ops:hunter2@{gkm.address}", 30).documents([1])
    assert "hunter2" not in str(failure.value)
    assert "SECRET" not in str(failure.value)


@pytest.mark.parametrize("status", [301, 302, 308, 404, 410])
def test_redirect_is_not_followed(api, gkm, status):
    gkm.fault = failing("/gk/", reply(status=status, headers={"Location": f"{gkm.url}/database/1"}))
    with pytest.raises(RouteGone):
        api.require_mirror(1)
    assert gkm.paths == ["/gk/1"]


def test_repairs_never_meet_the_rate_limit_and_use_most_of_it(repair, gkm, time):
    assert repair(range(100)) == gkm.queued == list(range(100))
    assert (gkm.times_limited, time.now()) == (0, 60)


@pytest.mark.parametrize("status", [429, 503])
def test_limit_that_others_used_up_is_waited_out_and_each_repair_is_queued_once(repair, gkm, status):
    gkm.allowance, gkm.limit_status = -1.5, status
    assert repair(range(10)) == gkm.queued == list(range(10))
    assert 2 <= gkm.times_limited <= 3


def test_retry_after_is_heeded_up_to_half_a_minute(api, gkm, time):
    gkm.fault = failing("/", reply(status=429, headers={"Retry-After": 20}), None)
    assert list(api.documents([1])) == [1]
    assert time.pauses == [20]

    gkm.fault = failing("/", reply(status=429, headers={"Retry-After": 3600}))
    with pytest.raises(ApiUnavailable):
        api.documents([1])
    assert time.pauses == [20]


def test_gkm_that_stays_overloaded_gets_four_tries_and_is_then_left_alone(repair, gkm, time, caplog):
    gkm.fault = failing("/dirty", None, reply(status=503))
    assert repair([1, 2, 3]) == [1]
    assert (gkm.paths, time.pauses) == (["/gk/1/dirty", *["/gk/2/dirty"] * 4], [1, 2, 4])
    assert "2 of 3 repairs wait for their next look" in caplog.text


@pytest.mark.parametrize(
    "answer",
    [
        reply(b"Stopped at ., 5/26: [FODC0002] Invalid XML"),
        reply(b"Can't communicate with server."),
        reply(b"<br />\n<b>Warning</b>: no such file"),
        reply(status=500),
    ],
    ids=["query", "connection", "page", "500"],
)
def test_repair_that_gkm_answers_with_an_error_does_not_count_or_hold_up_the_rest(repair, gkm, answer):
    gkm.fault = failing("/gk/1/", answer)
    assert repair([1, 2, 3]) == [2, 3]
    assert len(gkm.paths) == 3


def test_repairs_asked_for_longest_ago_go_first(repair):
    assert repair([1, 2, 3], asked_at={1: 200, 2: 100}) == [3, 2, 1]


def test_gone_route_is_said_once_costs_one_request_a_cycle_and_is_used_when_it_returns(repair, gkm, caplog):
    gkm.retired = True
    assert repair([1, 2]) == repair([1, 2]) == []
    assert (len(gkm.paths), caplog.text.count("no /dirty route")) == (2, 1)

    gkm.retired = False
    assert repair([1, 2]) == [1, 2]
