"""One action cures every worker that has a bad cache entry, whenever each can be reached."""

import json
import time

import pytest
import redis

from pchwatch.model.state import CacheStats, RepairResult
from pchwatch.protocol.wire import CommandResult
from pchwatch_hub.store import commands, keys
from scripts.sample_tree import SampleTree
from tests.hub.browser import press, text_of, texts_of, visit
from tests.hub.samples import PCH, SAME, fresh, stale, state
from tests.hub.test_commands import ask, remote
from tests.hub.test_end_to_end import watch
from tests.support.processes import wait_for
from tests.support.sccache import SccacheRunner
from tests.support.tools import long, tool

KEYS = ("a" * 40, "b" * 40)
SHARING = (CacheStats("ccache", "/c", stores=("redis://store",)),)


class Farm:
    """Real agents on real trees, whose caches share a Redis store."""

    def __init__(self, hub, spawn, directory, ccache):
        tool("ninja")
        self.hub, self._spawn, self._tokens = hub, spawn, {}
        store = f"redis://127.0.0.1:{hub.redis_port}/1"
        self.trees = {n: SampleTree(directory / n, store, tool(ccache)) for n in ("w1", "w2", "w3")}

    def start_agent(self, name):
        root = self.trees[name].root
        token = self._tokens[name] = self._tokens.get(name) or self.hub.token(name, "agent")
        flags = ("--allow-remote-invalidate", "--rescan", "0.5")
        agent = watch(self._spawn, self.hub, token, name, root, root / "state", *flags)
        wait_for(lambda: "ready as" in agent.output, "the agent")
        return agent

    def wait_until_known(self, name, is_stale=True):
        def is_known():
            found = self.hub.status_of(name) and self.hub.get(f"workers/{name}")
            return found and found["caches"] and bool(found["incidents"]) == is_stale

        wait_for(is_known, f"what {name} has")

    def outputs(self):
        return [tree.clean_build() for tree in self.trees.values()]


def poisoned(farm):
    assert farm.trees["w1"].clean_build() == "10 1"
    for tree in farm.trees.values():
        tree.set_limit("TOP")
    assert farm.outputs() == ["10 1"] * 3  # each should print 20, and now has a local copy
    return farm


def test_three_workers_that_share_a_store_all_build_right_after_one_press(
    hub, spawn, browser, tmp_path
):
    farm = poisoned(Farm(hub, spawn, tmp_path, "ccache"))
    for name in farm.trees:
        farm.start_agent(name)
    for name in farm.trees:
        farm.wait_until_known(name)
    visit(browser, hub, hub.admin, f"/incidents/{hub.incidents('w1')[0]['id']}")
    assert texts_of(browser, "#holders .title") == ["w2 on w2", "w3 on w3"]
    assert text_of(browser, "#repair button") == "Repair on 3 workers"
    press(browser, "#repair button")
    wait_for(lambda: "has ended" in browser.page_source, "the outcome")
    assert "every cure is proven" in text_of(browser, ".good")
    assert hub.metric("pchwatch_incidents_open") == 0
    assert [tree.build() for tree in farm.trees.values()] == farm.outputs() == ["20 1"] * 3


@pytest.mark.parametrize("ccache", ["ccache", long("ccache-4.9"), long("ccache-4.14")])
def test_so_do_a_worker_with_no_tree_and_one_that_is_offline(hub, spawn, tmp_path, ccache):
    farm = poisoned(Farm(hub, spawn, tmp_path, ccache))
    agents = {name: farm.start_agent(name) for name in farm.trees}
    for name in farm.trees:
        farm.wait_until_known(name)
    agents["w3"].stop()
    hub.settle()
    hub.redis.zadd(keys.HEARD, {"w3": time.time() - 3600})
    for name in ("w2", "w3"):
        farm.trees[name].delete_tree()
    wait_for(lambda: not hub.get("workers/w2")["artefacts"], "the tree to be missed")

    done = remote(hub, "invalidate", "--incident", hub.incidents("w2")[0]["id"], "--wait", "--json")
    plan = json.loads(done.stdout)
    ended = {e["worker"]: [r["outcome"] for r in e["repairs"]] for e in plan["commands"]}
    assert (done.returncode, ended) == (3, {"w1": ["repaired"], "w2": ["unverified"]})
    assert [(e["worker"], e["waits_for"]) for e in plan["skipped"]] == [
        ("w2", "build"),
        ("w3", "agent"),
    ]

    farm.start_agent("w3")  # which now has no tree to learn of its cache from
    wait_for(
        lambda: [e["state"] for e in hub.get(f"plans/{plan['id']}")["commands"]] == ["done"] * 3
    )
    assert farm.outputs() == ["20 1"] * 3
    wait_for(lambda: hub.metric("pchwatch_incidents_open") == 0, "the next builds to prove it")


def test_with_no_tree_anywhere_the_next_build_is_repaired(hub, spawn, tmp_path):
    farm = poisoned(Farm(hub, spawn, tmp_path, "ccache"))
    tree, _ = farm.trees["w1"], farm.start_agent("w1")
    farm.wait_until_known("w1")
    tree.delete_tree()
    wait_for(lambda: not hub.first_incident()["is_present"], "the tree to be missed")
    done = remote(hub, "invalidate", "--incident", hub.first_id, "--wait")
    assert done.returncode == 3 and done.stdout.split()[:2] == ["later", "w1:"]
    tree.clean_build()
    wait_for(lambda: not hub.incidents("w1"), "the repair")
    assert tree.clean_build() == "20 1"
    assert farm.trees["w2"].clean_build() == "10 1", "it has no agent, and keeps its local copy"


@pytest.mark.long
@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.14"])
def test_a_wrong_object_from_a_store_is_cured_everywhere_too(hub, spawn, tmp_path, ccache):
    farm = Farm(hub, spawn, tmp_path, ccache)
    assert farm.outputs() == ["10 1"] * 3
    for name in ("w1", "w2"):
        farm.trees[name].write("override/base.h", "constexpr int base = 2;\n")
        assert farm.trees[name].clean_build() == "10 1"
    for name in farm.trees:
        farm.start_agent(name)
        farm.wait_until_known(name, is_stale=name != "w3")
    done = remote(hub, "invalidate", "--incident", hub.first_id, "--wait")
    assert [each.split()[:2] for each in sorted(done.stdout.splitlines())] == [
        *(["repaired", "w1:"], ["repaired", "w2:"], ["unverified", "w3:"])
    ]
    farm.trees["w3"].write("override/base.h", "constexpr int base = 2;\n")
    assert farm.outputs() == ["10 2"] * 3


def test_workers_that_share_a_store_through_sccache_are_cured_by_one_order(
    hub, spawn, tmp_path, request
):
    store = f"redis://127.0.0.1:{hub.redis_port}"
    entries = redis.Redis.from_url(f"{store}/2")
    runners = {name: SccacheRunner(tmp_path / name) for name in ("w1", "w2")}
    for ci in runners.values():
        ci.variables |= {"SCCACHE_REDIS_ENDPOINT": store, "SCCACHE_REDIS_DB": "2"}
        ci.keeps_its_server = True
        request.addfinalizer(ci.close)
    first, results = runners["w1"], []
    for limit in (10, 11, 12):
        before = set(entries.keys())
        first.write("stock/limit.h", f"#define LIMIT {limit}\n")
        assert first.build() == 0
        results.append(set(entries.keys()) - before)
    entries.copy(results[1].pop(), results[2].pop(), replace=True)
    for name, ci in runners.items():
        ci.write("stock/limit.h", "#define LIMIT 12\n")
        assert (ci.job("--no-repair")["status"], ci.output()) == (1, "11 2")
        flags = ("--allow-remote-invalidate", "--rescan", "0.5")
        state_dir = ci.top / f"state{ci.jobs}"
        watch(spawn, hub, hub.token(name, "agent"), name, ci.root, state_dir, *flags)
    wait_for(lambda: all(hub.status_of(e) and hub.incidents(e) for e in runners), "the incidents")
    incident = hub.incidents("w1")[0]["id"]
    wait_for(lambda: hub.get(f"incidents/{incident}")["stores"] == [store], "their store")
    done = remote(hub, "invalidate", "--incident", incident, "--wait")
    assert (done.returncode, done.stdout.count("repaired")) == (0, 2), done
    assert [(ci.build(), ci.output()) for ci in runners.values()] == [(0, "12 2")] * 2


def repaired(order, shared_keys=KEYS, outcome="repaired"):
    return CommandResult(order["id"], (RepairResult(PCH, outcome, "", shared_keys),))


def test_the_incident_lists_who_shares_the_store_and_only_the_willing_lose_their_copy(hub):
    agents = {name: hub.agent(name, name != "locked") for name in ("w1", "peer", "locked", "apart")}
    for name, agent in agents.items():
        evidence = stale() if name == "w1" else fresh()
        agent.report(state(evidence, caches=() if name == "apart" else SHARING))
    detail = hub.first_incident()
    assert [each["worker"] for each in detail["sharers"]] == ["locked", "peer"]
    assert detail["stores"] == ["redis://store"]
    plan = ask(hub, incident=hub.first_id).json
    assert [(e["worker"], e["waits_for"]) for e in plan["skipped"]] == [
        ("peer", "store"),
        ("locked", None),
    ]
    hub.settle()
    assert agents["peer"].orders() == []  # it would only fetch the bad entry again

    agents["w1"].report(
        state(fresh(deep=SAME), caches=SHARING), repaired(agents["w1"].orders()[0], KEYS * 100)
    )
    (order,) = agents["peer"].orders()
    assert (order["kind"], order["keys"]) == ("drop-copies", list(KEYS))
    assert [agents[name].orders() for name in ("w1", "locked", "apart")] == [[]] * 3
    assert not hub.get(f"plans/{plan['id']}")["is_settled"]
    agents["peer"].report(CommandResult(order["id"]))
    after = hub.get(f"plans/{plan['id']}")
    assert after["is_settled"] and [each["worker"] for each in after["skipped"]] == ["locked"]
    assert agents["peer"].orders() == []


def test_a_standing_cure_takes_each_bad_file_once_and_nothing_else(hub):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()), state())
    assert ask(hub, incident=hub.first_id).json["commands"] == []
    elsewhere = "/job-2/p.pch"

    def orders_after(evidence):
        agent.report(state(evidence, tree="/job-2"))
        return [each for each in agent.orders() if each["kind"] == "invalidate"]

    assert orders_after(stale("another fault", path=elsewhere)) == []
    assert orders_after(fresh("bad", "its own inputs", path=elsewhere)) == []
    (order,) = orders_after(stale(path=elsewhere, written_at=1))
    assert (order["tree"], order["pchs"]) == ("/job-2", [elsewhere])
    commands.expire(hub.redis, time.time() + 86400)  # as while its agent is away
    (order,) = orders_after(stale(path=elsewhere, written_at=1, input_count=1))
    agent.report(repaired(order, (), "failed"))
    assert agent.orders() == []
    assert len(orders_after(stale(path=elsewhere, written_at=2))) == 1


def test_a_command_for_a_silent_worker_says_so(hub):
    hub.agent("w1", accepts_invalidate=True).report(state(stale()))
    hub.redis.zadd(keys.HEARD, {"w1": time.time() - 3600})
    assert "the agent of w1 is silent" in remote(hub, "invalidate", "--worker", "w1").stderr
    assert "also silent" in remote(hub, "status").stdout


def test_a_worker_that_is_forgotten_meanwhile_keeps_nobody_waiting(hub):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale(), caches=SHARING))
    hub.agent("peer", accepts_invalidate=True).report(state(fresh(), caches=SHARING))
    plan = ask(hub, incident=hub.first_id).json
    hub.console("forget", "peer")
    hub.settle()
    agent.report(repaired(agent.orders()[0]))
    assert hub.get(f"plans/{plan['id']}")["is_settled"] and hub.status_of("peer") is None
