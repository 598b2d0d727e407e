"""kill -9 of each part, under load."""

import sys
from pathlib import Path

import pytest

from pchwatch_hub.store import keys
from tests.support.processes import wait_for

WORKERS = ("w1", "w2", "w3")


@pytest.mark.parametrize("victim", ["agent", "api", "worker", "redis"])
def test_no_report_is_lost_and_no_incident_opens_twice(make_hub, spawn, tmp_path, victim):
    hub = make_hub().start()
    tokens = {worker: hub.token(worker, "agent") for worker in WORKERS}

    def start_agent(worker):
        arguments = (hub.url, tokens[worker], worker, tmp_path / worker)
        return spawn(
            sys.executable, "-m", "tests.hub.busy_agent", *arguments, cwd=Path(__file__).parents[2]
        )

    def spooled(worker):
        return (tmp_path / worker / "spooled").read_text().split()

    def wait_for_more_builds():
        so_far = wait_for(lambda: spooled("w2"), "a build")
        wait_for(lambda: len(spooled("w2")) >= min(len(so_far) + 15, 500), "more builds")

    agents = {worker: start_agent(worker) for worker in WORKERS}
    wait_for(lambda: all(map(hub.incidents, WORKERS)), "every agent to report")
    wait_for_more_builds()
    (agents["w1"] if victim == "agent" else hub.processes[victim]).kill()
    wait_for_more_builds()
    if victim == "agent":
        start_agent("w1")
    else:
        getattr(hub, f"start_{victim}")()
    wait_for_more_builds()

    for worker in WORKERS:
        (tmp_path / worker / "enough").touch()
    last_word = "pchwatch_watcher_lost_events_total"
    wait_for(lambda: hub.metric(last_word) == len(WORKERS), "the last reports", timeout=120)
    opened = {worker: [each["pch"] for each in hub.incidents(worker)] for worker in WORKERS}
    for worker in WORKERS:
        assert len(opened[worker]) == len(set(opened[worker]))
        assert set(spooled(worker)) <= set(opened[worker])
    assert len(hub.redis.keys(keys.INCIDENT + "*")) == sum(map(len, opened.values()))
