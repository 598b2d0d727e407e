"""A value that the hub does not know, from a newer agent or from the spool of an earlier one."""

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
from tests.release.session import Installation
from tests.support.processes import wait_for
from tests.support.tools import tool

PROGRAMS = Path(sys.executable).parent

NEWER = {
    "field": fresh("a", differences=(Difference(HEADER, "newer", 1, 2),)),
    "recorded": fresh("b", recorded="newer"),
    "outcome": fresh("c", deep=DeepResult("newer")),
}


@pytest.fixture
def hub(tmp_path):
    tool("redis-server")
    with Installation(PROGRAMS, tmp_path) as started:
        started.start_redis()
        started.start_api()
        started.start_worker()
        yield started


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


def as_dff644b_spooled(body):
    """It wrote a value that every hub knew, and the true one beside it."""
    for key, known in (("field", "hash"), ("recorded", "size"), ("outcome", "inconclusive")):
        beside = f'"{key}":"{known}","newer":{{"{key}":"newer"}}'
        body = body.replace(f'"{key}":"newer"'.encode(), beside.encode())
    return body


@pytest.mark.parametrize("written", [bytes, as_dff644b_spooled])
def test_the_hub_takes_newer_values_and_never_shows_them_as_healthy(hub, written):
    healths = {
        name: send(hub, name, *map(written, as_an_agent_sends(evidence)))["health"]
        for name, evidence in NEWER.items()
    }
    assert healths == {"field": "stale", "recorded": "unknown", "outcome": "unknown"}
    (route,) = hub.incident_routes()
    assert hub.get(route)["mismatches"][0]["field"] == "newer"
    assert "newer" in hub.fetch(f"/{route}")
    assert 'verdict="unknown"} 1' in hub.fetch("/metrics")
