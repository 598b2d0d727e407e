"""What the pages show, in a real browser."""

import shlex
import time

from selenium.webdriver import ActionChains, Keys

from pchwatch.model.details import Advice, Details, Diagnosis, Loss, RecordedBuild
from pchwatch.model.evidence import Difference
from pchwatch.model.state import CacheStats, CacheUse, TreeState
from pchwatch.protocol import wire
from pchwatch_hub.store import keys
from tests.hub.browser import (
    assert_well_made,
    next_page,
    press,
    sign_in,
    text_of,
    texts_of,
    type_in,
    visit,
)
from tests.hub.samples import DIFFERS, HEADER, PCH, TREE, fresh, stale, state


def test_following_a_page_from_a_phone(hub, browser):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()))
    hub.agent("w2").report(state(stale(), owner="team-b"))
    hub.agent("w3").report(state(fresh()))
    browser.get(f"{hub.url}/incidents/{hub.first_id}")
    assert text_of(browser, "h1") == "Sign in" and "w1" not in browser.page_source
    sign_in(browser, "pchw_mistyped")
    assert "unknown or revoked" in text_of(browser, "[role=alert]")
    sign_in(browser, f" {hub.token('phone', 'viewer')} ")

    assert browser.current_url == f"{hub.url}/incidents/{hub.first_id}"
    assert text_of(browser, "#mismatches").split() == [
        *(HEADER, "generated", "recorded", "size", "735201", "actual", "size", "734998")
    ]
    assert f"pchwatch invalidate --hub {hub.url} --incident {hub.first_id} --wait" in text_of(
        browser, "#fix"
    )
    assert f"pchwatch invalidate {TREE} --pch {PCH}" in text_of(browser, "#fix")
    assert "PCHWATCH_TOKEN" in text_of(browser, "#fix")
    lines = """return [...document.querySelectorAll('pre .word')].filter(e => e.innerText[0] == '-')
        .map(e => Math.round(e.offsetHeight / parseFloat(getComputedStyle(e).lineHeight)))"""
    assert browser.execute_script(lines) == [1] * 4  # no option is broken in two
    assert "Opened: the compiler cache served" in text_of(browser, "#timeline")
    assert_well_made(browser)
    press(browser, "#holders a")
    assert text_of(browser, "h1") == "A stale PCH on w2"
    assert "--hub" not in text_of(browser, "#fix")

    agent.report(state(fresh()))
    press(browser, "header a")
    assert texts_of(browser, "#tally a") == ["1 stale", "2 ok"]
    assert texts_of(browser, "#incidents a") == ["w2", "A stale PCH in clang-x86"]
    assert PCH in text_of(browser, "#incidents li") and "team-b" in text_of(
        browser, "#incidents li"
    )
    assert_well_made(browser)
    browser.get(f"{hub.url}/incidents/{hub.first_id}")
    assert text_of(browser, "#state").startswith("closed") and "over" in text_of(browser, "#over")
    assert texts_of(browser, ".open, .breaks, #fix, main form") == []
    assert_well_made(browser)
    browser.get(f"{hub.url}/incidents/99")
    assert "There is no incident 99" in text_of(browser, "main")
    browser.get(hub.url)
    press(browser, "header button")
    assert text_of(browser, "h1") == "Sign in"


def test_an_agents_text_stays_text(hub, browser):
    markup = "\"'><img src=x onerror=alert(1)>"
    tree = f"/{markup}; rm -rf $HOME/" + "long" * 40
    differences = (
        Difference(f"{markup}\udcff\x1b", "hash", markup, None),
        Difference("/touched", "mtime", 1_600_000_000, 2**64),
        Difference("/gone", "missing", None, None),
    )
    evidence = stale(path=f"{tree}/p.pch", differences=differences)._replace(tree=tree)
    hub.agent(markup).report(state(evidence, owner=markup, builder=markup, tree=tree))
    browser.get(hub.url)
    sign_in(browser, hub.token(f"{markup}!", "viewer"))
    assert text_of(browser, "#workers").count(markup) == 3
    assert_well_made(browser)
    press(browser, "#workers a")
    assert text_of(browser, "h1") == markup
    assert_well_made(browser)
    press(browser, "main .muted a")  # its owner
    assert text_of(browser, "h1") == "1 worker" and text_of(browser, "[selected]") == markup
    press(browser, "#incidents li a")
    assert f"{markup}\\udcff\\x1b" in text_of(browser, "#mismatches")
    assert "2020-09-13 12:26:40 UTC" in text_of(browser, "#mismatches")
    assert shlex.split(text_of(browser, "#fix pre"))[2] == tree
    assert_well_made(browser)


def test_an_empty_fleet_and_an_incident_with_no_header_to_name(hub, browser):
    browser.get(hub.url)
    sign_in(browser, hub.admin)
    assert "None has reported yet" in text_of(browser, "main")
    hub.agent("w1").report(state(fresh(deep=DIFFERS)))
    browser.get(f"{hub.url}/incidents/{hub.first_id}")
    assert "a fresh compile" in text_of(browser, "#mismatches")


def test_the_fleets_filters_live_in_the_url(hub, browser):
    hub.agent("arm-1").report(state(stale(), owner="Ann <ann@example.org>, lab", builder="arm"))
    hub.agent("arm-2").report(state(fresh(), owner="lab", builder="arm"))
    hub.agent("x86-1").report(state(fresh(), owner="laboratory"))

    def shown(query=None):
        if query is not None:
            browser.get(f"{hub.url}/?{query}")
        return texts_of(browser, "#workers .title")

    visit(browser, hub, hub.admin, "/?owner=lab")
    assert shown() == ["arm-1", "arm-2"] and text_of(browser, "h1") == "2 of 3 workers"
    press(browser, "#tally .ok")
    assert browser.current_url == f"{hub.url}/?owner=lab&state=ok" and shown() == ["arm-2"]
    assert texts_of(browser, "#incidents") == []
    assert_well_made(browser)
    assert shown("owner=ANN@example.org") == shown("owner=ann") == shown("q=codegen") == ["arm-1"]
    assert shown("builder=clang-x86") == shown("q=X86+labor") == ["x86-1"]
    assert shown("state=silent") == [] and "No worker matches" in text_of(browser, "#workers")
    press(browser, ".filters a")
    type_in(browser, "[name=q]", "arm")
    type_in(browser, "[name=state]", "stale")
    press(browser, ".filters button")
    assert "q=arm" in browser.current_url and shown() == ["arm-1"]


def test_a_large_fleet_and_its_past_incidents_come_a_page_at_a_time(hub, browser):
    for number in range(60):
        news = (state(stale(f"bad{number}")), state(fresh()))[: 1 + (number > 0)]
        (agent := hub.agent(f"w{number:02}")).post(agent.batch(*news))
        hub.settle()
    hub.redis.delete(keys.INDEX)  # as the first release left it
    visit(browser, hub, hub.admin, "/?q=w")
    assert len(texts_of(browser, "#workers .title")) == 50
    press(browser, "[rel=next]")
    assert "q=w" in browser.current_url and texts_of(browser, "#workers .title")[-1] == "w59"
    assert_well_made(browser)

    press(browser, "header [href='/incidents']")
    seen = texts_of(browser, "#incidents .title")
    assert_well_made(browser)
    press(browser, "[rel=next]")
    seen += texts_of(browser, "#incidents .title")
    assert [each[-3:] for each in seen] == [f"w{n:02}" for n in reversed(range(60))]
    assert texts_of(browser, "[rel=next]") == []
    for query, count in (("state=open", 1), ("worker=w07", 1), ("owner=nobody", 0)):
        browser.get(f"{hub.url}/incidents?{query}")
        assert len(texts_of(browser, "#incidents .title")) == count


def test_a_workers_page(hub, browser):
    agent, now = hub.agent("w1"), time.time()
    cache = CacheStats("ccache", "/c", True, 75, 25, size_bytes=10**9, stores=("redis://store",))
    agent.report(state(stale(path="/old.pch")), state(fresh(path="/old.pch")))
    agent.report(state(stale(), fresh(path="/other.pch"), caches=(cache,)))
    lost = Loss("header-changed", 30, 80.0, True, "/b/version.h")
    builds = (
        RecordedBuild(1, now - 9, "b", 40),
        RecordedBuild(2, now, "b", 10, 30, 0, 80, (lost,)),
    )
    advice = Advice("no-depend-mode", "error", "<b>It is exposed.", "# first\nccache -o 'a b'")
    details = Details(builds, (Diagnosis("b", TREE, now, (advice,)),))
    for _ in range(2):  # as after a restart of the agent
        agent.post(wire.Snapshot(1, state()._replace(trees=()), details), "snapshots")
    hub.settle()

    visit(browser, hub, hub.token("v", "viewer"), "/workers/w1")
    assert texts_of(browser, "#artefacts li > div:not(.row)") == [
        "The compiler cache served a PCH that was built from other inputs.",
        "Sizes match, content unverified.",
    ]
    assert texts_of(browser, "#incidents .badge") == ["breaks", "closed"]
    assert "<b>It is exposed." in text_of(browser, "#findings")
    assert text_of(browser, "#findings pre") == advice.fix
    assert all(each in text_of(browser, "#caches") for each in ("75%", "1.0 GB", "redis://store"))
    newest, _ = texts_of(browser, "#builds li")
    assert "25% hits" in newest
    assert "/b/version.h changed.\nheader-changed · 30 compiles · 80 s avoidable" in newest
    heights = """return [...document.querySelectorAll('svg')].map(plot => [...plot.children].map(
        bar => Math.round(10 * bar.getBBox().height / plot.clientHeight - .2) / 10))"""
    assert browser.execute_script(heights) == [[1, 0.2], [0, 1]]
    assert_well_made(browser)
    browser.get(f"{hub.url}/workers/nobody")
    assert "No worker 'nobody' has reported" in text_of(browser, "main")


def test_a_cache_that_is_down_or_never_hits_is_not_ok(hub, browser):
    def counted(hits, misses):
        return state(fresh(), caches=(CacheStats("ccache", "/c", True, hits, misses),))

    hub.agent("down").report(state(fresh(), caches=(CacheStats("ccache", "/c", up=False),)))
    hub.agent("cold").report(counted(1, 9_999))
    hub.agent("collapsed").report(counted(10**6, 0), counted(10**6, 10_000))
    hub.agent("recovered").report(counted(0, 10**6), counted(10_000, 10**6))
    hub.agent("new").report(counted(0, 100))
    hub.agent("reset").report(counted(10**6, 0), counted(900, 300))
    tree = TreeState(TREE, "b", (fresh(),), use=CacheUse("b", {"hit": 2, "miss": 5000}))
    hub.agent("no-agent").post(wire.Snapshot(1, state()._replace(trees=(tree,))), "snapshots")
    hub.settle()
    visit(browser, hub, hub.admin)
    assert texts_of(browser, "#tally a") == ["1 cache down", "3 low hits", "3 ok"]
    assert texts_of(browser, "#workers .warn") == [
        "The cache /c does not answer.",
        "The cache /c has 1 hit in its last 10,000 compiles.",
        "The cache /c has 0 hits in its last 10,000 compiles.",
        "The builder b has 2 hits in its last 5,002 compiles.",
    ]
    assert hub.status_of("down")["health"] == "cache-down"


def test_a_silent_agent_with_an_incident_shows_both(hub, browser):
    hub.agent("w1", accepts_invalidate=True).report(state(stale()))
    hub.redis.zadd(keys.HEARD, {"w1": time.time() - 7200})
    visit(browser, hub, hub.admin)
    assert texts_of(browser, "#tally a") == ["1 stale", "1 silent"]
    press(browser, "#incidents li a")
    assert "last reported 2 hours ago" in text_of(browser, "#silent")
    assert text_of(browser, "#repair button") == "Repair when the agent is back"
    press(browser, "#repair button")
    assert "still to be cured" in text_of(browser, "#outcome")
    assert len(texts_of(browser, "meta[http-equiv=refresh]")) == 1


def test_an_incident_whose_tree_is_gone_offers_what_works(hub, browser):
    hub.agent("w1", accepts_invalidate=True).report(state(stale()), state())
    visit(browser, hub, hub.admin, f"/incidents/{hub.first_id}")
    assert "no longer on the worker" in text_of(browser, "#gone")
    assert text_of(browser, "#repair button") == "Repair at the next build"
    assert texts_of(browser, "#fix pre")[1] == "pchwatch run -- BUILD_COMMAND"
    assert_well_made(browser)


def test_every_page_warns_when_judging_has_stopped(make_hub, browser):
    hub = make_hub().start()
    agent = hub.agent("w1")
    agent.report(state(stale()))
    visit(browser, hub, hub.admin)
    assert texts_of(browser, ".banner") == []
    hub.processes["worker"].kill()
    batch = agent.batch(state(stale("worse")))
    agent.post(batch._replace(sent_at=batch.sent_at + 60))
    hub.redis.set(keys.LAST_TASK, time.time() - 60)
    for path in ("/incidents", f"/incidents/{hub.first_id}", "/workers/w1", "/audit", "/"):
        browser.get(hub.url + path)
        assert "stopped judging" in text_of(browser, "#not-judging")
    assert texts_of(browser, "#tally a") == ["1 stale", "1 behind"]


def test_a_browser_never_gets_json(hub, browser):
    hub.agent("w1").report(state(stale()))
    visit(browser, hub, hub.token("v", "viewer"), "/login")
    expected = {
        "/login": "Sign in",
        "/incidents/": "Incidents",
        f"/incidents/{hub.first_id}/": "A stale PCH on w1",
        **dict.fromkeys(("/nothing", "/logout", "/api/v2", "/?page=x"), "Cannot show this"),
        **dict.fromkeys(
            ("/repairs/0", "/incidents/x", "//elsewhere.invalid/x"), "Cannot show this"
        ),
    }
    for path, title in expected.items():
        browser.get(hub.url + path)
        assert text_of(browser, "h1") == title, path
    assert_well_made(browser)
    assert hub.request("GET", "/nothing").json["error"] == "no-route"
    away = hub.request("GET", "//elsewhere.invalid/", headers={"Accept": "text/html"})
    assert (away.status, away.headers["Location"]) == (404, None)


def test_by_keyboard_alone(hub, browser):
    hub.agent("w1", accepts_invalidate=True).report(state(stale()))

    def tab_to(text):
        for _ in range(30):
            ActionChains(browser).send_keys(Keys.TAB).perform()
            if (focused := browser.switch_to.active_element).text == text:
                return focused.value_of_css_property("outline-style")
        raise AssertionError(f"no Tab reaches {text!r}")

    def enter(text=""):
        with next_page(browser):
            ActionChains(browser).send_keys(text, Keys.ENTER).perform()

    browser.get(hub.url)
    browser.execute_async_script("requestAnimationFrame(arguments[0])")  # which applies autofocus
    enter(hub.admin)
    assert tab_to("Skip to the content") == tab_to("A stale PCH in clang-x86") == "solid"
    enter()
    tab_to("Repair it")
    enter()
    assert "/repairs/" in browser.current_url
