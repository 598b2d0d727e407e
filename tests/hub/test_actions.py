"""Signing in and out, and what each role can do from a page, in a real browser."""

import functools
import http.server
import re
import signal
import threading

import pytest

from pchwatch.model.state import RepairResult
from pchwatch.protocol.wire import CommandResult
from pchwatch_hub.store import keys, tokens
from tests.hub.browser import assert_well_made, press, sign_in, text_of, texts_of, type_in, visit
from tests.hub.samples import PCH, SAME, fresh, stale, state
from tests.support.processes import wait_for
from tests.support.tools import long


def outcome(browser):
    """In one step, since the page reloads itself."""
    return browser.execute_script("return document.querySelector('#outcome')?.innerText ?? ''")


def test_an_operator_repairs_and_acknowledges_and_an_admin_reads_of_it(hub, browser):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()))
    hub.agent("theirs", accepts_invalidate=True).report(state(stale()))
    page = f"/incidents/{hub.first_id}"
    visit(browser, hub, hub.token("alice", "operator", "w1"), page)
    type_in(browser, "#note", "<i>On it.\nAsk Zoë")
    press(browser, "#acknowledge button")
    assert text_of(browser, "#acknowledged").endswith("ago: <i>On it. Ask Zoë")
    assert "theirs is left out" in text_of(browser, "#repair")
    assert_well_made(browser)
    press(browser, "header a")
    assert "acknowledged by alice" in text_of(browser, "#incidents")

    browser.get(hub.url + page)
    press(browser, "#repair button")
    wait_for(lambda: "under way" in outcome(browser), "its progress")
    (order,) = agent.orders()
    cured = CommandResult(order["id"], (RepairResult(PCH, "repaired", "it is right"),))
    agent.report(state(fresh(deep=SAME)), cured)
    wait_for(lambda: "some workers were left out" in outcome(browser), "its outcome")
    assert texts_of(browser, "#commands .badge") == ["repaired", "skipped"]
    assert_well_made(browser)
    press(browser, "h1 a")
    assert "alice acknowledged it: <i>On it." in text_of(browser, "#timeline")
    press(browser, "#timeline a")
    assert "It is right." in text_of(browser, "#commands")

    visit(browser, hub, hub.admin, "/audit")
    assert [each.split(" · ") for each in texts_of(browser, "#entries li > :first-child")[1:4]] == [
        ["alice", action, "w1"]
        for action in ("invalidate-done", "invalidate-asked", "incident-acknowledged")
    ]
    assert_well_made(browser)


@pytest.mark.parametrize(
    ("result", "said"),
    [
        ({"repairs": (RepairResult(PCH, "failed", "no room"),)}, "did not succeed"),
        ({"repairs": (RepairResult(PCH, "unverified", "why"),)}, "not every cure is proven"),
        long({"repairs": (RepairResult(PCH, "repaired", "but it stays open"),)}, "did not succeed"),
        long({"refusal": "not now"}, "did not succeed"),
    ],
)
def test_a_repair_from_a_workers_page_claims_no_more_than_is_proven(hub, browser, result, said):
    agent = hub.agent("w 1?", accepts_invalidate=True)
    agent.report(state(stale()))
    visit(browser, hub, hub.admin, "/workers/w%201%3F")
    press(browser, "#repair button")
    agent.report(CommandResult(agent.orders()[0]["id"], **result))
    browser.refresh()
    assert said in outcome(browser) and texts_of(browser, ".good") == []


def test_each_role_is_offered_only_what_it_may_do(hub, browser):
    hub.agent("w1", accepts_invalidate=True).report(state(stale()))
    everything = {"repair", "acknowledge"}
    for role, reach, offered in (
        ("viewer", (), set()),
        ("operator", ("other",), set()),
        ("operator", ("w1",), everything),
        ("admin", (), everything),
    ):
        token = hub.token(f"{role}{len(offered)}", role, *reach)
        visit(browser, hub, token, f"/incidents/{hub.first_id}")
        assert {name for name in everything if texts_of(browser, f"#{name}")} == offered
        assert ("Audit log" in text_of(browser, "header")) == (role == "admin")
        browser.get(f"{hub.url}/workers/w1")
        assert bool(texts_of(browser, "#repair")) == bool(offered)
        browser.get(f"{hub.url}/audit")
        assert ("needs the role admin" in text_of(browser, "main")) == (role != "admin")
    visit(browser, hub, hub.token("w2", "agent"))
    assert "cannot sign in" in text_of(browser, "[role=alert]")


def test_an_action_that_is_too_late_says_why_on_its_page(hub, browser):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()))
    visit(browser, hub, hub.token("alice", "admin"), page := f"/incidents/{hub.first_id}")
    tokens.revoke(hub.redis, "alice")
    press(browser, "#repair button")
    assert text_of(browser, "h1") == "Sign in" and agent.orders() == []
    sign_in(browser, hub.admin)
    agent.report(state(fresh()))
    press(browser, "#repair button")
    assert browser.current_url == hub.url + page and "is closed" in text_of(browser, "[role=alert]")
    browser.refresh()
    assert texts_of(browser, "[role=alert]") == []


def test_another_site_cannot_have_a_browser_act(hub, browser, tmp_path):
    """It is on another port of the same host, so the browser does send the cookie."""
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()))
    page = f"/incidents/{hub.first_id}"
    visit(browser, hub, hub.admin, page)
    key = re.search(r'name="key" value="(\w+)"', browser.page_source)[1]
    fields = {"key": key, "token": hub.token("other", "viewer")}
    inputs = "".join(f"<input name={name} value={value}>" for name, value in fields.items())
    targets = (f"{page}/repair", f"{page}/acknowledge", "/workers/w1/repair", "/logout", "/login")
    forms = (
        f"<form method=post action={hub.url}{t}>{inputs}<button>Go</button></form>" for t in targets
    )
    (tmp_path / "index.html").write_text("".join(forms))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        for number in range(len(targets)):
            browser.get(f"http://127.0.0.1:{site.server_port}/")
            press(browser, f"form:nth-of-type({number + 1}) button")
            assert "another site" in text_of(browser, "[role=alert]")
        site.shutdown()
    assert "admin (admin)" in text_of(browser, "header")

    cookie = {"Cookie": f"pchwatch_session={browser.get_cookie('pchwatch_session')['value']}"}

    def post(body, **headers):
        return hub.request("POST", targets[0], body=body.encode(), headers=cookie | headers).status

    assert [post(""), post("key=é"), post(f"key={key}", Origin="null")] == [403] * 3
    assert agent.orders() == [] and hub.first_incident()["acknowledgement"] is None
    assert post(f"key={key}", Origin=hub.url) == 303 and len(agent.orders()) == 1


def test_back_after_signing_in_sends_no_form_again(hub, browser):
    visit(browser, hub, "mistyped", "/incidents?state=open")
    assert "unknown or revoked" in text_of(browser, "[role=alert]")
    assert_well_made(browser)
    sign_in(browser, hub.admin)
    assert browser.current_url == f"{hub.url}/incidents?state=open"
    for title in ("Sign in", "Incidents"):
        browser.back()
        browser.refresh()
        assert text_of(browser, "h1") == title and texts_of(browser, "[role=alert]") == []
    assert len(hub.redis.keys(keys.SESSION + "*")) == 1


def test_signing_out_while_redis_is_down_holds(make_hub, browser):
    hub = make_hub().start(worker=False)
    visit(browser, hub, hub.admin)
    assert hub.redis.keys(keys.SESSION + "*")
    hub.processes["redis"].signal(signal.SIGKILL)
    browser.refresh()
    assert "cannot use Redis" in text_of(browser, "main")
    press(browser, "header button")
    assert text_of(browser, "h1") == "Sign in" and browser.get_cookies() == []
    hub.processes["redis"].kill()
    hub.start_redis()
    wait_for(lambda: not hub.redis.keys(keys.SESSION + "*"), "the session to end")


def test_an_acknowledgement_by_the_api_changes_no_metric_and_has_limits(hub):
    agent = hub.agent("w1")
    agent.report(state(stale()))

    def acknowledge(note):
        route = f"/api/v1/incidents/{hub.first_id}/acknowledgement"
        return hub.request("POST", route, hub.admin, {"note": note})

    assert "at most 1000" in acknowledge("x" * 1001).json["message"]
    assert acknowledge("mine").json["by"] == "admin"
    assert hub.get("incidents")["incidents"][0]["acknowledgement"]["note"] == "mine"
    assert hub.metric("pchwatch_incidents_open") == 1
    agent.report(state(fresh()))
    assert acknowledge("late").status == 409
