"""The pages in a real browser."""

import shlex

import pytest

from pchwatch.model.evidence import Difference
from tests.hub.browser import WIDTH, phone, press, sign_in, text_of
from tests.hub.samples import DIFFERS, HEADER, PCH, TREE, fresh, stale, state


@pytest.fixture(scope="module")
def chromium():
    with phone() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    chromium.delete_all_cookies()


def assert_plain_and_whole(browser):
    run = browser.execute_script
    assert run("return document.documentElement.scrollWidth") == WIDTH
    assert run("return performance.getEntriesByType('resource').length") == 0
    assert run("return document.querySelectorAll('script, img').length") == 0
    assert run("return getComputedStyle(document.body).margin") == "0px"  # the style is allowed
    assert [each for each in browser.get_log("browser") if each["source"] != "network"] == []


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
    assert "Opened: the compiler cache served" in text_of(browser, "#timeline")
    assert_plain_and_whole(browser)
    press(browser, "#holders a")
    assert text_of(browser, "h1") == f"Incident {hub.incident_ids()[1]}: a stale PCH on w2"
    assert "--hub" not in text_of(browser, "#fix")

    agent.report(state(fresh()))
    press(browser, "header a")
    assert text_of(browser, "#tally") == "1 stale 2 ok"
    assert text_of(browser, "#incidents a") == f"#{hub.incident_ids()[1]} clang-x86 on w2"
    assert_plain_and_whole(browser)
    browser.get(f"{hub.url}/incidents/{hub.first_id}")
    assert text_of(browser, "#state").startswith("closed")
    browser.get(f"{hub.url}/incidents/99")
    assert "there is no incident 99" in text_of(browser, "main")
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
    assert_plain_and_whole(browser)
    press(browser, "#incidents a")
    assert f"{markup}\\udcff\\x1b" in text_of(browser, "#mismatches")
    assert "2020-09-13 12:26:40 UTC" in text_of(browser, "#mismatches")
    assert shlex.split(text_of(browser, "#fix pre"))[2] == tree
    assert_plain_and_whole(browser)


def test_an_empty_fleet_and_an_incident_with_no_header_to_name(hub, browser):
    browser.get(hub.url)
    sign_in(browser, hub.admin)
    assert "None has reported yet" in text_of(browser, "main")
    hub.agent("w1").report(state(fresh(deep=DIFFERS)))
    browser.get(f"{hub.url}/incidents/{hub.first_id}")
    assert "a fresh compile" in text_of(browser, "#mismatches")
