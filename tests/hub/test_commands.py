"""`pchwatch invalidate --hub` and `status --hub` against a real hub and scripted agents."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from pchwatch.model.state import RepairResult, TreeState
from pchwatch.protocol.views import Invalidation
from pchwatch.protocol.wire import CommandResult
from pchwatch_hub.store import commands, keys
from tests.hub.samples import PCH, SAME, TREE, fresh, stale, state
from tests.support.processes import free_port, pchwatch, wait_for


def remote(hub, command, *words, token=None):
    return pchwatch(command, "--hub", hub.url, *words, env={"PCHWATCH_TOKEN": token or hub.admin})


def ask(hub, token=None, **fields):
    return hub.request("POST", "/api/v1/invalidations", token or hub.admin, Invalidation(**fields))


def repairs(outcome):
    return {"repairs": (RepairResult(PCH, outcome, "because"),)}


@pytest.mark.parametrize(
    ("after", "result", "status", "said"),
    [
        ([fresh(deep=SAME)], repairs("repaired"), 0, f"repaired   w1: {PCH}: because"),
        ([fresh()], repairs("unverified"), 3, "unverified"),
        ([fresh(deep=SAME)], repairs("newer"), 3, "newer"),
        ([stale()], repairs("failed"), 1, "failed"),
        ([stale()], repairs("deferred"), 1, "deferred"),
        ([stale()], {"refusal": "no"}, 1, "refused"),
        ([], {}, 1, " stays open"),
        ([stale()], repairs("repaired"), 1, " stays open"),
    ],
)
def test_wait_exits_0_only_when_the_incident_is_over(hub, after, result, status, said):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()))
    operator = hub.token("alice", "operator", "w1")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(remote, hub, "invalidate", "--worker", "w1", "--wait", token=operator)
        (order,) = agent.orders(wait=50)
        assert hub.get(f"commands/{order['id']}")["state"] == "delivered"
        agent.report(state(*after), CommandResult(order["id"], **result))
        done = asking.result()
    assert done.returncode == status and said in done.stdout
    assert agent.orders() == []
    trail = [e for e in hub.get("audit")["entries"] if e["command"] == order["id"]]
    assert [(e["actor"], e["worker"]) for e in trail] == [("alice", "w1")] * 2
    assert trail[0]["action"] == (
        "invalidate-refused" if "refusal" in result else "invalidate-done"
    )
    timeline = [event["text"] for event in hub.first_incident()["timeline"]]
    assert "alice asked for a repair" in timeline and "that alice asked for" in timeline[-1]


def test_a_command_is_offered_until_it_has_a_result(hub):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()))
    done = remote(
        hub, "invalidate", "--worker", "w1", "--all", "--wait", "--timeout", "0.2", "--json"
    )
    (command,) = json.loads(done.stdout)["commands"]
    assert (done.returncode, command["state"]) == (3, "queued") and "no result" in done.stderr
    for _ in range(2):
        assert [(o["id"], o["everything"]) for o in agent.orders()] == [(command["id"], True)]
    assert agent.orders(taken=[command["id"]]) == []


def test_a_command_expires_and_the_audit_log_says_why(hub):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()))
    fetched = ask(hub, worker="w1").json["commands"][0]
    agent.orders()
    unfetched = ask(hub, worker="w1", everything=True).json["commands"][0]

    def states():
        return [hub.get(f"commands/{each['id']}")["state"] for each in (fetched, unfetched)]

    commands.expire(hub.redis, unfetched["expires_at"] + 1)
    assert states() == ["delivered", "expired"]
    commands.expire(hub.redis, unfetched["expires_at"] + 3601)
    assert states() == ["expired", "expired"] and agent.orders() == []
    assert [e["detail"] for e in hub.get("audit")["entries"][:2]] == [
        "the agent never gave a result",
        "the agent never fetched it",
    ]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--worker w1 --pch /etc/passwd", "watches no PCH '/etc/passwd'"),
        ("--worker w1 --builder other", "watches no tree of a builder 'other'"),
        ("--worker nobody", "no worker 'nobody' has reported"),
        ("--worker \udcff", "no worker"),
        ("--worker locked", "--allow-remote-invalidate"),
        ("--builder other", "no worker has reported a builder"),
        ("--incident 99", "there is no incident 99"),
        ("--incident 1 --worker w1", "give it alone"),
        (f"--worker w1 --all --pch {PCH}", "not both"),
        ("--all", "give --worker, --builder or --incident"),
    ],
)
def test_a_command_can_name_only_what_a_willing_agent_watches(hub, words, complaint):
    hub.agent("w1", accepts_invalidate=True).report(state(stale()))
    hub.agent("locked").report(state(fresh()))
    done = remote(hub, "invalidate", *words.split())
    assert done.returncode == 2 and complaint in done.stderr
    assert not hub.redis.exists(keys.DEADLINES)


def test_a_misspelt_key_does_not_widen_an_invalidation(hub):
    hub.agent("w1", accepts_invalidate=True).report(state(stale()))
    body = b'{"worker": "w1", "dryrun": true}'
    answer = hub.request("POST", "/api/v1/invalidations", hub.admin, body)
    assert answer.status == 400 and "dryrun" in answer.json["message"]


def test_a_builder_means_its_trees_and_a_dry_run_stores_nothing(hub):
    trees = (TreeState("/a1", "a"), TreeState("/a2", "a"), TreeState("/b", "b"))
    for worker in ("w1", "w2"):
        hub.agent(worker, accepts_invalidate=True).report(state()._replace(trees=trees))
    done = remote(hub, "invalidate", "--builder", "a", "--dry-run", "--wait", "--json")
    planned = [(c["worker"], c["tree"], c["state"]) for c in json.loads(done.stdout)["commands"]]
    assert planned == [(w, tree, "planned") for w in ("w1", "w2") for tree in ("/a1", "/a2")]
    assert done.returncode == 0 and not hub.redis.exists(keys.DEADLINES)


def test_an_incident_reaches_every_holder_that_the_operator_may_and_names_the_rest(hub):
    agents = {name: hub.agent(name, name != "locked") for name in ("w1", "w2", "theirs", "locked")}
    for agent in agents.values():
        agent.report(state(stale()))
    operator = hub.token("alice", "operator", "w1", "w2", "locked")
    done = remote(hub, "invalidate", "--incident", hub.first_id, token=operator)
    assert done.returncode == 3
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [
        *(["queued", "w1:"], ["queued", "w2:"], ["skipped", "locked:"], ["skipped", "theirs:"])
    ]
    orders = {name: [(o["tree"], o["pchs"]) for o in a.orders()] for name, a in agents.items()}
    assert orders == {"w1": [(TREE, [PCH])], "w2": [(TREE, [PCH])], "theirs": [], "locked": []}


def test_status_shows_the_fleet_worst_first(hub):
    assert remote(hub, "status").stdout == "no worker has reported\n"
    hub.agent("calm").report(state(fresh()))
    assert remote(hub, "status").returncode == 0
    hub.agent("dark").report(state(fresh(error="unreadable")))
    assert remote(hub, "status").returncode == 3
    hub.agent("sick").report(state(stale(), owner="\x1b[2J"))
    done = remote(hub, "status")
    assert done.returncode == 1 and "\x1b" not in done.stdout
    assert f"poisoned-cache, impact breaks: {hub.url}/incidents/{hub.first_id}" in done.stdout
    assert done.stdout.endswith("3 workers: 1 stale, 1 unknown, 1 ok\n")
    shown = json.loads(remote(hub, "status", "--json").stdout)
    assert (shown["schema"], [w["worker"] for w in shown["workers"]]) == (
        1,
        ["sick", "dark", "calm"],
    )


def test_a_command_stored_by_one_replica_ends_a_poll_at_another_and_so_does_a_stop(make_hub):
    hub = make_hub().start()
    hub.start_api("replica", port=(port := free_port()))
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()))

    def poll_begun(count):
        return wait_for(lambda: hub.redis.get(keys.RATE + "orders:w1") == count, "the poll")

    with ThreadPoolExecutor() as pool:
        polling = pool.submit(agent.orders, wait=50, port=port)
        poll_begun(b"1")
        command = ask(hub, worker="w1").json["commands"][0]["id"]
        assert [order["id"] for order in polling.result()] == [command]
        polling = pool.submit(agent.orders, wait=50, taken=[command], port=port)
        poll_begun(b"2")
        assert hub.processes["replica"].stop() == 0
        assert polling.result() == []
    assert "Traceback" not in hub.processes["replica"].output


def test_a_poll_outlasts_a_replicas_subscribing_and_counts_as_one_request(make_hub):
    """A replica subscribes as it starts, and again whenever it has lost its connection."""
    hub = make_hub().start()
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()))

    def subscribers():
        return {each["id"] for each in hub.redis.client_list("pubsub")}

    with ThreadPoolExecutor() as pool:
        polling = pool.submit(agent.orders, wait=50)
        wait_for(lambda: hub.redis.get(keys.RATE + "orders:w1"), "the poll")
        first = wait_for(subscribers, "the subscription")
        hub.redis.client_kill_filter(_type="pubsub")
        wait_for(lambda: subscribers() - first, "a new subscription")
        command = ask(hub, worker="w1").json["commands"][0]["id"]
        assert [order["id"] for order in polling.result()] == [command]
    assert hub.redis.get(keys.RATE + "orders:w1") == b"1"
