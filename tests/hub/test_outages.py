"""Incidents through outages, lost data, clones and a new tree in each job."""

import json
import shutil
import time

import pytest

from pchwatch.model.limits import MAX_PAST_TREES
from pchwatch.model.state import Incident
from pchwatch.protocol import codec, wire
from pchwatch_hub.rules.agents import GONE_SECONDS
from pchwatch_hub.rules.records import InboxItem
from pchwatch_hub.store import inbox, keys
from tests.hub.samples import PCH, TREE, fresh, stale, state
from tests.hub.test_end_to_end import watch
from tests.support import lab
from tests.support.hub import ScriptedAgent
from tests.support.processes import pchwatch, wait_for


def test_what_is_stale_now_is_open_however_old_its_report(hub):
    agent = hub.agent("w1")
    batch = agent.batch(state(stale()))
    assert agent.post(batch._replace(sent_at=time.time() + 4 * 86400)).status == 200
    hub.settle()
    assert len(hub.incidents("w1")) == len(hub.incident_ids()) == 1


def test_an_id_is_not_given_again_after_redis_has_lost_its_data(hub):
    hub.agent("w1").report(state(stale()))
    old = hub.first_id
    hub.wipe()
    hub.agent("w2").report(state(stale(), worker="w2"))
    assert hub.first_id > old
    assert hub.request("GET", f"{wire.API}/incidents/{old}", hub.admin).status == 404


def test_an_agent_refills_the_hub_with_a_deleted_trees_incident(hub, spawn, make_tree, tmp_path):
    tree = make_tree("g++")
    lab.silent_gcc(tree)
    token = hub.token("w1", "agent")
    agent = watch(spawn, hub, token, "w1", tree.root, tmp_path / "state", "--rescan", 1)
    (before,) = wait_for(lambda: hub.incidents("w1"), "the incident")
    shutil.rmtree(tree.out)
    wait_for(lambda: hub.metric("pchwatch_pchs", verdict="stale") == 0)
    hub.redis.delete(*(set(hub.redis.keys("*")) - {keys.TOKENS.encode()}))
    (after,) = wait_for(lambda: hub.incidents("w1"), "the incident again")
    assert after["opened_at"] == pytest.approx(before["opened_at"], abs=5)
    assert hub.first_incident()["fix"] == f"pchwatch invalidate {tree.out} --pch {before['pch']}"
    assert pchwatch("run", "--", "ninja", cwd=tree.configure().out).returncode == 0
    wait_for(lambda: not hub.incidents("w1"), f"the cure: {agent.output}")


def test_an_incident_of_the_agents_ledger_ends_with_it_and_does_not_come_back(hub):
    agent = hub.agent("w1")
    agent.report(state())
    incident = Incident(1, "b", TREE, PCH, "poisoned-cache", "breaks", "content", time.time() - 9)

    def tell(each):
        reports = tuple(codec.loads(wire.Report, p.body) for p in agent.stream.incidents([each]))
        answer = agent.post(wire.Batch(1, time.time(), *agent.stream.position, reports))
        hub.settle()
        return answer.status, len(hub.incidents("w1"))

    assert tell(incident) == (200, 1)
    assert tell(incident._replace(closed_at=time.time())) == (200, 0)
    assert tell(incident) == (200, 0)
    assert tell(incident._replace(pch="/other", cause='"}\n')) == (400, 0)


def speak(agent, name, *states):
    """As an agent does: the whole state again, if the hub has been listening to another."""
    for _ in range(2):
        receipt = agent.post(agent.batch(*states)._replace(agent=name)).json
        if receipt["resync"]:
            agent.stream.restart()
    agent.hub.settle()


@pytest.fixture
def clones(hub):
    sick = hub.agent("w1")
    speak(sick, "sick", state(stale()))
    return sick, ScriptedAgent(hub, "w1", sick.token, False)


def test_a_clone_cannot_close_the_others_incident_and_the_clash_is_shown(hub, clones):
    sick, healthy = clones
    for _ in range(2):
        speak(healthy, "healthy", state(fresh()))
        assert [each["id"] for each in hub.incidents("w1")] == hub.incident_ids()
        speak(sick, "sick", state(stale()))
    assert hub.metric("pchwatch_name_clash", worker="w1") == 1
    assert "Name clash" in hub.request("GET", "/", hub.admin).body.decode()
    speak(sick, "sick", state(fresh("cured")))
    shown = hub.status_of("w1")
    assert (shown["health"], shown["name_clash"], shown["incidents"]) == ("unknown", True, [])


def test_after_a_reboot_the_new_agent_closes_it_once_the_old_one_stays_away(hub, clones):
    speak(clones[1], "rebooted", state(fresh()))
    assert (len(hub.incidents("w1")), hub.status_of("w1")["name_clash"]) == (1, False)
    old, new = json.loads(hub.redis.hget(keys.LINK + "w1", "agents"))
    old["last"] = new["since"] = time.time() - GONE_SECONDS - 5
    hub.redis.hset(keys.LINK + "w1", "agents", json.dumps([old, new]))
    inbox.post(hub.redis, "w1", InboxItem(time.time()))
    wait_for(lambda: not hub.incidents("w1"), "the incident to close")


def test_released_agents_that_share_a_name_are_shown_as_a_clash(hub):
    first = hub.agent("w1")
    second = ScriptedAgent(hub, "w1", first.token, False)
    for agent in (first, second, first):
        speak(agent, "", state(fresh()))
    assert hub.status_of("w1")["name_clash"]


def test_with_a_new_tree_in_each_job_the_oldest_healthy_ones_go(hub):
    agent = hub.agent("w1")
    for job in range(wire.MAX_TREES + 10):
        if job % 100 == 0:
            hub.redis.delete(keys.RATE + "snapshots:w1")
        seen = state(stale() if job == 0 else fresh(), builder=f"job-{job}", tree=f"/{job}")
        assert agent.post(wire.Snapshot(1, seen), "snapshots").status == 200
    hub.settle()
    shown = hub.status_of("w1")
    kept = {0, *range(job - MAX_PAST_TREES + 2, job + 1)}
    assert {each["builder"] for each in shown["builders"]} == {f"job-{n}" for n in kept}
    assert shown["blind_spots"] == 0


def test_a_run_that_builds_nothing_still_reports_the_trees_below_it(hub, make_tree):
    tree = make_tree("g++")
    lab.silent_gcc(tree)
    env = {"PCHWATCH_TOKEN": hub.token("w1", "agent"), "PCHWATCH_HUB": hub.url}
    assert pchwatch("run", "--worker", "w1", "--", "true", cwd=tree.root, env=env).returncode == 0
    wait_for(lambda: hub.incidents("w1"), "the incident")
