"""The page over two real rolls, part of whose drift has healed since."""

import csv
import io
import json
import re
import threading
import time
from contextlib import closing
from dataclasses import replace
from unittest.mock import ANY

import pytest
import requests
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from tests.support.browser import emulate
from tests.support.proxy import DropConnection, HttpProxy, Reply
from tests.support.servers import empty_redis_database, fresh_database, unique_name
from tests.support.service import in_process, unstarted_scheduler
from tests.support.world import Geokret, World, geokrety, wait_for

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>"
LONG_NAME = "W" * 75
DATABASE = [Geokret(1, MARKUP), Geokret(2, LONG_NAME), Geokret(3, "Kret 👍🏻 Żubr"), *geokrety(97, first=4)]
DATABASE[4:6] = Geokret(5, "Jürgen"), Geokret(6, "=Mole 6")


def export(far_behind):
    """1 to 3 have other names, 5 and on a distance that lags, 4 is missing and 200 extra. 90 to 94 get accepted."""
    renamed = [Geokret(1, "<b>old</b>", owner="<i>jan</i>"), Geokret(2, "Short"), Geokret(3, "Kret 👍🏿 Żubr")]
    changes = {number: {"distance": 1} for number in range(5, 5 + far_behind)}
    changes |= {number: {"name": f"Mole\u200b {number}"} for number in range(90, 95)}
    return [*renamed, *(replace(each, **changes.get(each.id, {})) for each in DATABASE[4:]), Geokret(200, "Ghost")]


@pytest.fixture(scope="module")
def drifting(servers, tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        unique_name(servers) as name,
        fresh_database(servers) as database_url,
        empty_redis_database(servers) as redis_url,
        closing(World(servers.es_url, redis_url, database_url, name, tmp_path_factory.mktemp("page"))) as world,
    ):
        patch.chdir(world.folder)
        world.set_database(DATABASE)
        world.set_export(export(10))
        world.ok("run")
        world.ok("accept", *range(90, 95), "--reason", "<b>Known</b>", "--until", "2999-01-15T12:00Z")
        world.set_export(export(40))
        world.ok("run")
        world.sql("UPDATE geokrety.gk_geokrety SET distance = 1 WHERE gkid BETWEEN 35 AND 44")
        world.ok("monitor")
        yield world


@pytest.fixture(scope="module")
def url(drifting):
    with in_process(drifting) as service:
        yield f"{service.url}/"


@pytest.fixture
def opened(page, url):
    page.open(url)
    page.shows("#range", "1–25 of 35")
    return page


@pytest.fixture
def proxy(url):
    with HttpProxy(url) as made:
        yield made


def test_it_leads_with_health_the_change_and_the_causes(opened, drifting, url):
    assert opened.health() == ("Drift", "35 GeoKrety are unsync, and drift is growing")
    assert opened.texts(".change") == ["▲ Growing since roll 1: from 20 to 35 unsync (10 healed, 30 new, 5 accepted)."]
    assert "10 have healed since." in opened.shows("#headline p", "Roll 2 compared 100 GeoKrety and found 45 unsync")
    unaccepted = [each["summary"] for each in drifting.ok("causes") if each["accepted"] < each["count"]]
    assert opened.texts("#causes a > :first-child") == unaccepted
    assert opened.facts() == {
        "Live index": "100 records",
        "Last load": "Loaded",
        "Last roll": "Roll 2",
        "Next run": "Not scheduled",
    }
    assert "in full\n0 added, 30 changed, 0 removed" in opened.shows("#facts", drifting.live()[0])
    assert dict(opened.each(".meter", "[...node.querySelectorAll('span')].map((each) => each.innerText)")) == {
        "Name": "0% of 3, 5 accepted",
        "Owner": "0% of 1",
        "Distance": "25% of 40",
        "Missing or extra": "0% of 2",
    }
    fetched = opened.browser.execute_script("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert len(fetched) > 3
    assert [each for each in fetched if not each.startswith(url)] == []
    assert opened.complaints() == []

    emulate(opened.browser, 390, 844)
    assert opened.is_in_sight("#causes a")


@pytest.mark.parametrize("screen", [(1366, 650), (360, 560)], ids=["laptop", "phone"])
def test_health_the_trend_and_the_next_run_are_on_the_first_screen(page, drifting, screen):
    emulate(page.browser, *screen)
    with unstarted_scheduler(drifting) as scheduler, in_process(drifting, scheduler) as service:
        scheduler.timetable.next_run = time.time() + 5 * 3600
        page.open(service.url)
        assert page.shows(".next", "Next run in 5 hours")
        bottoms = page.each("#headline :is(h2, .change, .next)", "node.getBoundingClientRect().bottom")
    assert (len(bottoms), max(bottoms) < screen[1]) == (3, True)


def test_the_accepted_stand_apart_with_their_reason_and_invisible_characters_show(opened):
    assert "<b>Known</b> Until 15 Jan 2999" in opened.shows("#accepted", "5 GeoKrety: GK005A, GK005B")
    opened.find("#selection a").click()
    opened.shows("#range", "1–5 of 5")
    assert opened.rows("#cases")[0] == ["GK005A", "Different Accepted", "Name", "Mole 90", "MoleU+200B 90", ANY]
    opened.find("#cases a").click()
    assert "MoleU+200B 90" in opened.shows("dialog", "Accepted: <b>Known</b>")


@pytest.mark.slow
def test_a_cause_opens_its_records_which_can_be_downloaded_and_back_leaves_it(opened):
    opened.find("#causes a").click()
    opened.shows("#range", "1–25 of 30")
    assert opened.shows("#selection", "30 GeoKrety have distance")
    assert opened.is_in_sight("#cases a")

    file = requests.get(opened.find("#download").get_attribute("href"), timeout=60)
    rows = list(csv.DictReader(io.StringIO(file.content.decode("utf-8-sig"))))
    assert [row["geokretyId"] for row in rows] == list(map(str, range(5, 35)))
    assert [row["database.name"] for row in rows[:2]] == ["Jürgen", "'=Mole 6"]

    opened.browser.back()
    assert opened.shows("#range", "1–25 of 35")


def test_a_record_has_its_own_address_which_a_reload_keeps_and_back_and_close_leave(opened, url):
    opened.find("[data-geokret='5']").click()
    opened.shows("dialog", "GK0005")
    assert opened.browser.current_url == opened.find("[data-geokret='5']").get_attribute("href") == f"{url}?record=5"
    opened.browser.back()
    wait_for(lambda: not opened.texts("dialog"))

    emulate(opened.browser, 390, 400)
    opened.open(f"{url}?record=GK0001")
    opened.shows("dialog", "History")
    opened.browser.execute_script("document.querySelector('dialog').scrollTop = 10000")
    assert (opened.is_in_sight("#close"), opened.is_in_sight("#explanation p")) == (True, False)
    opened.find("#close").click()
    wait_for(lambda: opened.browser.current_url == url)


def test_the_chart_draws_each_roll_to_scale_and_has_its_numbers_as_a_table(opened):
    first, second = opened.each(".bar.different", "node.getBoundingClientRect().height")
    assert first / second == pytest.approx(18 / 43, rel=0.02)
    assert opened.shows(".legend", "43 different")
    ActionChains(opened.browser).move_to_element(opened.find(".column")).perform()
    assert opened.shows(".legend", "18 different")
    opened.find("#chart + details summary").click()
    assert opened.rows("#rolls") == [
        ["2", ANY, "100", "45", "43", "1", "1", "0", "5", "0", "30", ANY],
        ["1", ANY, "100", "20", "18", "1", "1", "0", "0", "0", "20", ANY],
    ]


def test_one_bad_roll_does_not_flatten_the_others(page, proxy):
    def more_rolls(request, forward):
        if not request.path.startswith("/api/rolls"):
            return None
        roll = json.loads(forward(request).body)[-1] | {"missing": 0, "extra": 0}
        counts = enumerate((20, 40, 90_000, 30, 40), 1)
        rolls = [roll | {"rollId": number, "unsync": count, "different": count} for number, count in counts]
        return Reply(200, body=json.dumps(rolls).encode())

    proxy.hook = more_rolls
    page.open(f"{proxy.url}/")
    heights = page.each(".bar.different", "node.getBoundingClientRect().height")
    assert (heights[1] / heights[0], heights[2] / heights[0]) == pytest.approx((2, 3), rel=0.05)
    assert page.each(".cut", "getComputedStyle(node, '::before').content") == ['"90K"']


def test_both_values_stand_side_by_side_and_markup_in_them_stays_text(opened):
    assert opened.rows("#cases")[:6] == [
        ["GK0001", "Different", "Name", MARKUP, "<b>old</b>", ANY],
        ["Owner", "ola", "<i>jan</i>", ANY],
        ["GK0002", "Different", "Name", LONG_NAME, "Short", ANY],
        ["GK0003", "Different", "Name", "Kret 👍🏻 Żubr", "Kret 👍🏿 Żubr", ANY],
        ["GK0004", "Missing", "Name", "Mole 4", "not in GKM", ANY],
        ["GK0005", "Different", "Distance", "5", "1", ANY],
    ]
    assert opened.each("#cases bdi *", "[node.localName, node.textContent]") == [["mark", "👍🏻"], ["mark", "👍🏿"]]


def test_pages_hold_each_geokret_once_and_the_focus_stays_in_sight(opened):
    emulate(opened.browser, 390, 844)
    first = opened.codes()
    opened.find("#next").send_keys(Keys.ENTER)
    opened.shows("#range", "26–35 of 35")
    assert len(set(first + opened.codes())) == 35
    assert opened.each("nav button", "[node.ariaDisabled, node === document.activeElement]") == [
        ["false", False],
        ["true", True],
    ]
    assert (opened.is_in_sight("#next"), opened.is_in_sight("#cases a")) == (True, True)
    opened.find("#previous").click()
    opened.shows("#range", "1–25 of 35")
    assert opened.codes() == first


def test_filters_narrow_the_list_and_survive_a_reload(opened):
    Select(opened.find("[name=field]")).select_by_visible_text("Name")
    opened.shows("#range", "of 3")
    opened.find("[name=q]").send_keys("żubr")
    opened.shows("#range", "1–1 of 1")
    opened.open(opened.browser.current_url)
    opened.shows("#range", "1–1 of 1")
    assert (opened.codes(), opened.is_in_sight("#cases a")) == (["GK0003"], True)
    assert opened.each("[name=q], [name=field]", "node.value") == ["żubr", "name"]


@pytest.mark.parametrize(("query", "shown"), [("page=99", "26–35 of 35"), ("page=x&reason=nonsense", "1–25 of 35")])
def test_an_address_that_was_sent_on_opens_the_nearest_view(page, url, query, shown):
    page.open(f"{url}?{query}")
    assert page.shows("#range", shown)


def test_an_exact_id_comes_first_in_sync_or_not_and_accents_do_not_matter(opened):
    def search(text):
        opened.find("[name=q]").send_keys(Keys.CONTROL, "a", Keys.NULL, text, Keys.ENTER)

    search("Jurgen")
    opened.shows("#range", "1–1 of 1")
    assert opened.codes() == ["GK0005"]
    search("12")
    opened.shows("#exact", "GK000C Different")
    wait_for(lambda: opened.codes() == ["GK000C", "GK0012"])
    search("99")
    opened.shows("#exact", "GK0063 In sync")
    opened.find("#exact a").click()
    assert opened.shows("dialog", "In sync").startswith("GK0063 id 99")
    opened.find("#close").click()
    wait_for(lambda: "record" not in opened.browser.current_url)
    opened.find(".empty [type=reset]").send_keys(Keys.ENTER)
    assert opened.shows("#range", "1–25 of 35")
    assert opened.is_in_sight("[name=q]:focus")


def test_a_search_shows_the_value_that_matched(opened, drifting):
    opened.find("[name=q]").send_keys("jurgen")
    opened.shows("#range", "1–1 of 1")
    assert opened.rows("#cases") == [
        ["GK0005", "Different", "Distance", "5", "1", ANY],
        ["Name Match", "Jürgen", "Jürgen", ""],
    ]
    opened.find("[name=q]").send_keys(Keys.CONTROL, "a", Keys.NULL, "ola", Keys.ENTER)
    opened.shows("#range", "1–25 of")
    assert len([row for row in opened.rows("#cases") if "Owner Match" in row]) == 25
    assert re.search(r"GK0005 .* name +Jürgen +Jürgen", drifting.cli("unsync", "--search", "jurgen").stdout)


def test_among_very_many_cases_it_says_that_a_search_waits_for_enter(opened, proxy):
    def many_cases(request, forward):
        if not request.path.startswith("/api/status"):
            return None
        status = json.loads(forward(request).body)
        status["counts"]["ko"] = 20_001
        return Reply(200, body=json.dumps(status).encode())

    assert opened.texts("#search-hint") == []
    proxy.hook = many_cases
    opened.open(f"{proxy.url}/")
    assert opened.shows("#search-hint", "Press Enter to search. It reads all 20,001 cases")
    opened.find("[name=q]").send_keys("jurgen", Keys.ENTER)
    assert opened.shows("#range", "1–1 of 1")


def test_the_keyboard_opens_a_geokrets_history_and_comes_back_to_its_row_despite_a_refresh(opened):
    opened.find("[data-geokret='1']").send_keys(Keys.ENTER)
    opened.shows("dialog", "History")
    assert opened.rows("dialog") == [
        [ANY, MARKUP, "<b>old</b>"],
        [ANY, "ola", "<i>jan</i>"],
        ["Distance", "5", "5"],
    ]
    assert opened.each("dialog th time", "node.closest('th').firstChild.data") == ["Name", "Owner"]
    (change,) = opened.texts("dialog ol li")
    assert "roll 1; the same in 2 rolls" in change
    assert "Owner: ola in the database, <i>jan</i> in GKM" in change
    opened.browser.execute_script("document.getElementById('range').replaceChildren()")
    opened.refresh()
    opened.shows("#range", "of 35")
    ActionChains(opened.browser).send_keys(Keys.ESCAPE).perform()
    assert opened.browser.switch_to.active_element.text == "GK0001"


def test_on_a_narrow_screen_nothing_sticks_out_values_are_side_by_side_and_targets_fit_a_finger(opened):
    opened.shows("#accepted", "Known")
    for width in (900, 768, 320):
        emulate(opened.browser, width, 700)
        assert max(opened.each("body *", "node.getBoundingClientRect().right")) <= width
        database, gkm = opened.each("#cases .side", "node.getBoundingClientRect().toJSON()")[4:6]
        assert (database["top"], database["right"] <= gkm["left"]) == (gkm["top"], True)
    boxes = opened.each("a, button, input, select, summary", "node.getBoundingClientRect().toJSON()")
    assert min(min(box["width"], box["height"]) for box in boxes) >= 44


def luminance(colour):
    """Of `rgb(0, 128, 255)`, or of a mixed colour's `color(srgb 0 0.5 1)`."""
    channels = [float(each) / (255 if colour.startswith("rgb") else 1) for each in re.findall(r"[\d.]+", colour)]
    linear = [each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_it_follows_the_readers_scheme_with_the_contrast_that_wcag_asks(opened):
    ground = """(function ground(at) {
        const colour = getComputedStyle(at).backgroundColor;
        return colour.startsWith("rgba") ? ground(at.parentElement) : colour;
    })(node)"""
    for scheme in ("light", "dark"):
        emulate(opened.browser, scheme=scheme)
        for tone in ("fine", "drifting", "unverified", "critical", "idle"):
            opened.each("#headline, #headline h2", f"node.className = '{tone}'")
            pairs = opened.each("main :not(i, .bar, .share, progress)", f"[getComputedStyle(node).color, {ground}]")
            for pair in {tuple(map(luminance, each)) for each in pairs}:
                assert (max(pair) + 0.05) / (min(pair) + 0.05) >= 4.5, (scheme, tone)
                assert (pair[0] > pair[1]) == (scheme == "dark")


def test_every_control_has_a_name_for_a_screen_reader(opened):
    nodes = opened.browser.execute_cdp_cmd("Accessibility.getFullAXTree", {})["nodes"]
    roles = {"button", "combobox", "searchbox", "progressbar", "image", "region", "navigation"}
    named = [
        (each["role"]["value"], each["name"]["value"]) for each in nodes if each.get("role", {}).get("value") in roles
    ]
    assert {role for role, _ in named} == roles
    assert [role for role, name in named if not name] == []


def test_it_works_with_a_token_and_behind_a_path_prefix(page, drifting):
    def under_prefix(request, forward):
        is_ours = request.path.startswith("/ops/gkm/")
        return forward(replace(request, path=request.path.removeprefix("/ops/gkm"))) if is_ours else Reply(404)

    with in_process(drifting, API_TOKEN="s3cret") as guarded, HttpProxy(guarded.url) as proxy:
        proxy.hook = under_prefix
        page.open(proxy.url.replace("//", "//anyone:s3cret@") + "/ops/gkm/")
        page.shows("#range", "of 35")
        page.find("#next").click()
        page.shows("#range", "26–35")
        page.find("#cases [data-geokret]").click()
        assert page.shows("dialog", "History")
        assert [each.path for each in proxy.requests if not each.path.startswith("/ops/gkm/")] == []


def hang_up(_request, _forward):
    raise DropConnection


def test_an_outage_keeps_the_last_figures_but_not_their_health_until_it_ends(page, proxy):
    page.open(f"{proxy.url}/")
    page.shows("#range", "of 35")
    for fault, said in [
        (hang_up, "The updater does not answer"),
        (lambda *_: Reply(502, body=b"<h1>Bad Gateway</h1>"), "A proxy answered in the updater's place (HTTP 502)"),
        (lambda *_: Reply(401), "give API_TOKEN as the password"),
    ]:
        proxy.hook = fault
        page.refresh()
        assert "it was: 35 GeoKrety are unsync" in page.shows("#headline", said)
        assert page.health() == ("Unknown", "The status is unknown")
        assert page.shows("#trouble", "may be out of date")
        assert page.shows("#range", "of 35")
    proxy.hook = None
    page.refresh()
    wait_for(lambda: not page.texts("#trouble p"))
    assert page.health()[0] == "Drift"

    # As after the computer has slept: the old health goes before any answer comes.
    wake = "const now = Date.now() + 3.6e6; Date.now = () => now; document.dispatchEvent(new Event('visibilitychange'))"
    assert page.browser.execute_script(f"{wake}; return document.title").startswith("Unknown")


def test_a_slow_answer_to_an_earlier_search_does_not_replace_the_later_one(page, proxy):
    asked, released = threading.Event(), threading.Event()

    def delay(request, _forward):
        if "api/unsync?reason=extra" in request.path:
            asked.set()
            released.wait(30)

    proxy.hook = delay
    page.open(f"{proxy.url}/?reason=extra")
    assert asked.wait(30)
    Select(page.find("[name=reason]")).select_by_visible_text("Missing")
    page.shows("#cases", "GK0004")
    released.set()
    finished = "return performance.getEntriesByType('resource').some((each) => each.name.includes('reason=extra'))"
    wait_for(lambda: page.browser.execute_script(finished))
    page.browser.execute_async_script("setTimeout(arguments[0], 100)")
    assert page.codes() == ["GK0004"]
