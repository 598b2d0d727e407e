"""A fleet is not upgraded all at once: this agent and this hub each meet the other of its age."""

import json
import sys
import time
from pathlib import Path

import pytest

from pchwatch.hub_client.changes import Stream
from pchwatch.model.evidence import DeepResult, Difference
from pchwatch.model.state import RepairResult
from pchwatch.protocol import wire
from tests.hub.samples import HEADER, PCH, fresh, state
from tests.release.session import Installation, poisoned_tree
from tests.support import first_release
from tests.support.processes import wait_for
from tests.support.tools import tool

PROGRAMS = Path(sys.executable).parent

NEWER = {
    "field": fresh("a", differences=(Difference(HEADER, "newer", 1, 2),)),
    "recorded": fresh("b", recorded="newer"),
    "outcome": fresh("c", deep=DeepResult("newer")),
}


@pytest.fixture
def released_programs(tmp_path):
    tool("git")
    if not first_release.install(tmp_path / "release"):
        pytest.skip(f"this checkout's history lacks {first_release.COMMIT}")
    return tmp_path / "release"


@pytest.fixture
def start_hub(tmp_path):
    started = []

    def start(programs):
        tool("redis-server")
        started.append(hub := Installation(programs, tmp_path / "hub"))
        hub.start_redis()
        hub.start_api()
        hub.start_worker()
        return hub

    yield start
    for hub in started:
        hub.__exit__()


def send(hub, worker, *bodies):
    """Returns the worker's status, once these reports are judged."""
    reports = [json.loads(body) for body in bodies]
    position = {key: reports[-1][key] for key in ("stream", "sequence")}
    batch = {"schema": 1, "sent_at": time.time(), **position, "reports": reports}
    receipt = hub.fetch(wire.worker_route(worker, "reports"), json.dumps(batch).encode())
    assert json.loads(receipt)["accepted"] == len(reports)
    wait_for(lambda: hub.get("fleet")["queue_depth"] == 0, "the reports to be judged")
    return next(each for each in hub.get("fleet")["workers"] if each["worker"] == worker)


def as_an_agent_sends(evidence):
    stream = Stream(accepts_invalidate=False)
    result = wire.CommandResult("c1", (RepairResult(PCH, "newer", "why"),))
    return [each.body for each in (*stream.changes(state(evidence)), stream.result(result))]


@pytest.mark.parametrize("with_stand_ins", [True, False])
def test_this_hub_takes_newer_values_and_never_shows_them_as_healthy(start_hub, with_stand_ins):
    hub = start_hub(PROGRAMS)
    healths = {}
    for name, evidence in NEWER.items():
        bodies = as_an_agent_sends(evidence)
        if not with_stand_ins:
            bodies = [wire.codec.dumps(wire.codec.loads(wire.Report, each)) for each in bodies]
            assert b'"newer":' not in b"".join(bodies)
        healths[name] = send(hub, name, *bodies)["health"]
    assert healths == {"field": "stale", "recorded": "unknown", "outcome": "unknown"}
    (route,) = hub.incident_routes()
    assert hub.get(route)["mismatches"][0]["field"] == "newer"
    assert "newer" in hub.fetch(f"/{route}")
    assert 'verdict="unknown"} 1' in hub.fetch("/metrics")


def test_the_released_hub_takes_newer_values_by_their_stand_ins(start_hub, released_programs):
    hub = start_hub(released_programs)
    healths = {name: send(hub, name, *as_an_agent_sends(e))["health"] for name, e in NEWER.items()}
    assert healths == {"field": "stale", "recorded": "ok", "outcome": "unknown"}


@pytest.mark.parametrize("older", ["hub", "agent"])
def test_an_incident_opens_and_is_repaired(start_hub, released_programs, tmp_path, older):
    for name in ("cmake", "ninja", "ccache", "g++"):
        tool(name)
    hub = start_hub(released_programs if older == "hub" else PROGRAMS)
    token = hub.run("pchwatch-hub", "token", "add", "w1", "--role", "agent").stdout.strip()
    tree = poisoned_tree(tmp_path / "tree", "g++")
    hub.programs = PROGRAMS if older == "hub" else released_programs
    hub.start_agent(tree.out, token)
    (incident,) = wait_for(hub.open_incidents, "the incident")
    assert incident["cause"] == "poisoned-cache"
    hub.fetch("/api/v1/invalidations", b'{"worker": "w1"}')
    wait_for(lambda: not hub.open_incidents(), "its end")
    assert tree.build() and tree.output() == "20"
