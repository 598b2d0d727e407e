"""The console offers only what works, says only what is known, and helps to find things."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pchwatch.model.details import Details, Diagnosis
from pchwatch.model.state import CacheStats, CacheUse, RepairResult, TreeState
from pchwatch.protocol import codec, wire
from pchwatch.protocol.views import Plan
from pchwatch.protocol.wire import CommandResult
from pchwatch_hub.store import commands, keys, tokens
from tests.hub.browser import assert_well_made, press, sign_in, text_of, texts_of, type_in, visit
from tests.hub.samples import PCH, SAME, TREE, fresh, spoiled, stale, state
from tests.support.processes import wait_for

SHARED = {"caches": (CacheStats("ccache", "/c", stores=("redis://store",)),)}


def repair(hub, token=None, **request):
    return hub.request("POST", "/api/v1/invalidations", token or hub.admin, request)


def test_an_incident_of_many_files_lists_them_and_ends_with_the_last(hub, browser):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(spoiled("/a.o", ["/a.o", "/b.o", "/c.o"]), spoiled("/b.o", ["/b.o", "/c.o"]))
    agent.report(spoiled("/b.o", [], name="an earlier fault of the same file"))
    visit(browser, hub, hub.admin, f"/incidents/{hub.first_id}")
    assert text_of(browser, "h1") == "A fault in 3 files on w1" and len(hub.incidents("w1")) == 1
    assert texts_of(browser, "#files code") == ["/b.o", "/c.o"]
    assert texts_of(browser, "#fix pre")[-1] == f"pchwatch audit {TREE} --repair"
    assert_well_made(browser)
    agent.report(spoiled("/b.o", ["/b.o", "/c.o"]))
    assert repair(hub, worker="w1", pchs=["/c.o"]).json["commands"][0]["pchs"] == ["/b.o"]
    agent.report(spoiled("/c.o", []))
    assert (hub.incidents("w1"), len(hub.incident_ids())) == ([], 1)


def test_no_repair_is_offered_for_a_tree_that_no_agent_watches(hub, browser):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(tree="/watched", **SHARED))
    hub.agent("sharer", accepts_invalidate=True).report(state(**SHARED))
    agent.post(wire.Snapshot(1, state(stale())), "snapshots")
    hub.settle()
    visit(browser, hub, hub.admin, f"/incidents/{hub.first_id}")
    assert texts_of(browser, "#repair") == [] and "--hub" not in text_of(browser, "#fix")
    assert repair(hub, incident=hub.first_id).status == 409
    browser.get(f"{hub.url}/workers/w1")
    assert texts_of(browser, "#repair") == []


def test_an_operator_of_another_affected_worker_gets_no_button(hub, browser):
    for name in ("w1", "w2"):
        hub.agent(name, accepts_invalidate=True).report(state(stale()))
    visit(browser, hub, hub.token("o", "operator", "w2"), f"/incidents/{hub.first_id}")
    assert texts_of(browser, "#repair") == []


def test_a_second_press_joins_the_repair_under_way(hub, browser):
    agent, token = hub.agent("w1", accepts_invalidate=True), hub.admin
    agent.report(state(stale()))
    with ThreadPoolExecutor(4) as pool:
        plans = list(pool.map(lambda _: repair(hub, token, incident=hub.first_id), range(4)))
    (plan,), (order,) = {each.json["id"] for each in plans}, agent.orders()
    visit(browser, hub, token, f"/incidents/{hub.first_id}")
    assert "under way" in text_of(browser, "#under-way")
    press(browser, "#repair button")
    assert browser.current_url.endswith(plan)
    agent.report(CommandResult(order["id"], (RepairResult(PCH, "failed", "no room"),)))
    assert repair(hub, incident=hub.first_id).json["id"] != plan


def test_a_cured_worker_is_not_left_out(hub):
    hub.agent("w1", accepts_invalidate=True).report(state(stale(), **SHARED))
    (other := hub.agent("w2")).report(state(stale(), **SHARED))
    plan = repair(hub, incident=hub.first_id).json
    assert [each["worker"] for each in plan["skipped"]] == ["w2"]
    other.report(state(fresh(deep=SAME), **SHARED))
    assert hub.get(f"plans/{plan['id']}")["skipped"] == []
    assert repair(hub, incident=hub.first_id, dry_run=True).json["skipped"] == []


def test_an_expired_repair_says_so(hub, browser):
    hub.agent("w1", accepts_invalidate=True).report(state(stale()))
    hub.agent("w2", accepts_invalidate=True).report(state(stale("other")), state())
    now, later = repair(hub, worker="w1").json, repair(hub, incident=hub.incident_ids()[1]).json
    commands.expire(hub.redis, time.time() + 86400)
    visit(browser, hub, hub.admin, f"/repairs/{now['id']}")
    assert "expired before it was carried out" in text_of(browser, "#outcome")
    hub.redis.delete(*hub.redis.keys(keys.COMMAND + "*"))
    browser.refresh()
    assert "too old" in text_of(browser, "#outcome")
    old = codec.from_data(Plan, later)._replace(created_at=time.time() - 4 * 86400)
    hub.redis.hset(keys.PLAN + old.id, "asked", codec.dumps(old))
    browser.get(f"{hub.url}/repairs/{old.id}")
    assert "left out" in text_of(browser, "#outcome") and "expired" in text_of(browser, "#commands")


def test_a_finding_goes_with_its_builder(hub):
    agent = hub.agent("w1")
    agent.report(state(fresh()))
    found = [Diagnosis("clang-x86", TREE, time.time()), Diagnosis("long gone", TREE, 0)]
    agent.post(wire.Snapshot(1, state()._replace(trees=()), Details((), found)), "snapshots")
    hub.settle()
    assert [each["builder"] for each in hub.get("workers/w1")["diagnoses"]] == ["clang-x86"]
    agent.report(state(tree="/other", builder="other"))
    assert hub.get("workers/w1")["diagnoses"] == []


def test_a_rate_is_recent_and_says_its_period(hub, browser):
    def counted(misses):
        tree = TreeState(TREE, "b", use=CacheUse("b", {"hit": 950, "miss": misses}))
        return state(caches=(CacheStats("ccache", "/c", True, 950, misses),))._replace(
            trees=(tree,)
        )

    (agent := hub.agent("w1")).report(counted(50))
    visit(browser, hub, hub.admin, "/workers/w1")
    assert "95% hits in the 1000 compiles since it began to count" in text_of(browser, "#caches")
    agent.report(*(counted(50 + 10 * n) for n in range(8)))
    browser.refresh()
    for part in ("#caches", "#artefacts"):
        assert "0% hits in its last 50 compiles, from" in text_of(browser, part)


def test_the_broken_come_first_and_names_sort_naturally(hub, browser):
    trees = [TreeState(f"/{n}", f"b{n}") for n in (10, 9, 8, 7, 6)]
    for number in range(12, 0, -1):
        broken = state(*(stale(f"{number}", path=f"/{n}.pch") for n in range(4)), builder="z")
        hub.agent(f"w{number}").report(broken._replace(trees=(*trees, *broken.trees)))
    hub.agent("a-ok").report(state(fresh()))
    hub.agent("a-down").report(state(fresh(), caches=(CacheStats("ccache", "/c", up=False),)))
    visit(browser, hub, hub.admin)
    assert len(texts_of(browser, "#incidents .title")) == 6
    assert text_of(browser, "#all-incidents") == "All 48 open incidents"
    press(browser, "#unhealthy")
    assert texts_of(browser, "#workers .title") == [*(f"w{n}" for n in range(1, 13)), "a-down"]
    rows = text_of(browser, "#workers li").splitlines()[2:7]
    assert [each.partition(":")[0] for each in rows] == ["z", "b6", "b7", "b8", "b9"]
    assert_well_made(browser)


@pytest.mark.parametrize(
    "path",
    [
        *("/?state=broken", "/?stat=stale", "/incidents?state=stale", "/api/v1/incidents?state=x"),
        *("/pipelines?state=x", "/api/v1/builds?job=x", "/api/v1/builds?before=nan", "/stores?q=x"),
        *("/audit?action=x", "/api/v1/audit?incident=x"),
    ],
)
def test_an_unknown_filter_is_an_error(hub, path):
    assert hub.request("GET", path, hub.admin).status == 400


def test_the_audit_log_has_filters_and_links_to_its_incidents(hub, browser):
    hub.agent("w1", accepts_invalidate=True).report(state(stale()))
    repair(hub, hub.token("alice", "operator", "w1"), incident=hub.first_id)
    for number in range(60):
        hub.token(f"later-{number}", "viewer")
    visit(browser, hub, hub.admin, "/audit")
    type_in(browser, "[name=action]", "invalidate-asked")
    press(browser, ".filters button")
    assert texts_of(browser, "#entries .title") == ["alice"]
    assert_well_made(browser)
    press(browser, "#entries .muted a")
    assert browser.current_url == f"{hub.url}/incidents/{hub.first_id}"
    for query, count in (("actor=alice", 1), (f"incident={hub.first_id}", 1), ("q=LATER-5", 11)):
        assert len(hub.get(f"audit?{query}")["entries"]) == count


def test_signing_in_with_another_token_ends_the_first_session(hub, browser):
    visit(browser, hub, hub.admin)
    first = {"Cookie": f"pchwatch_session={browser.get_cookie('pchwatch_session')['value']}"}
    browser.get(f"{hub.url}/login")
    sign_in(browser, hub.token("v", "viewer"))
    assert hub.request("GET", "/", headers=first).status == 401


def test_no_note_is_lost_or_hidden(hub, browser):
    (agent := hub.agent("w1")).report(state(stale()))
    note, page = "\N{SNOWMAN}" * 990 + " <b>;", f"/incidents/{hub.first_id}"
    visit(browser, hub, hub.token("alice", "admin"), page)
    browser.execute_script("document.querySelector('#note').value = arguments[0]", note)
    tokens.revoke(hub.redis, "alice")
    press(browser, "#acknowledge button")
    sign_in(browser, hub.admin)
    for _ in range(2):  # the second has no note
        press(browser, "#acknowledge button")
    first, second = texts_of(browser, "#acknowledged div")
    assert first.endswith(note) and second.endswith("ago.")
    type_in(browser, "#note", "too late")
    agent.report(state(fresh()))
    press(browser, "#acknowledge button")
    assert text_of(browser, "#draft").endswith("too late")


def test_after_its_own_outage_a_page_comes_back_and_no_agent_is_silent(make_hub, browser):
    hub = make_hub().start()
    for name in ("alive", "dead"):
        hub.agent(name).report(state(fresh()))
    visit(browser, hub, hub.admin)
    hub.processes["redis"].signal(signal.SIGKILL)
    browser.refresh()
    assert "tries again" in text_of(browser, "main")
    hub.processes["redis"].kill()
    hub.start_redis()
    main = "return document.querySelector('h1')?.innerText"
    wait_for(lambda: browser.execute_script(main) == "2 workers", "the page to reload")

    began = time.time() - 3600  # as if that outage had lasted an hour
    with hub.redis.pipeline() as rewritten:
        rewritten.zadd(keys.HEARD, {"alive": began - 20, "dead": began - 600})
        rewritten.delete(keys.LISTENING).hset(keys.LISTENING, "at", began).execute()
    wait_for(lambda: hub.redis.smembers(keys.SILENT) == {b"dead"}, "the periodic task")
    assert [hub.status_of(name)["health"] for name in ("alive", "dead")] == ["behind", "silent"]
    wait_for(lambda: hub.redis.hexists(keys.LISTENING, "outage-end"), "the API to notice")
    hub.redis.hset(keys.LISTENING, "outage-end", time.time() - 301)
    assert hub.status_of("alive")["health"] == "silent"
