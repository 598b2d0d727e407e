"""Silence and expiry. Days pass by giving the tasks' own functions a later time."""

import argparse
import time

from pchwatch.protocol import wire
from pchwatch_hub.cli import settings as hub_settings
from pchwatch_hub.store import inbox, keys
from pchwatch_hub.tasks.judging import judge_inboxes
from pchwatch_hub.tasks.upkeep import tidy
from tests.hub.samples import fresh, stale, state
from tests.support.processes import wait_for

DAY = 86400


def run_tasks(hub, days_ahead):
    settings, now = hub_settings.resolve(argparse.Namespace()), time.time() + days_ahead * DAY
    waiting = tidy(hub.redis, settings, now, sent_at=now)
    while waiting:
        waiting += judge_inboxes(hub.redis, settings, [waiting.pop()], now)


def kinds_of_key(hub):
    return {name.decode().split(":")[2] for name in hub.redis.keys()}  # noqa: SIM118


def test_a_silent_agent_is_noticed_once_by_two_replicas_and_is_not_called_ok(make_hub):
    hub = make_hub(silent_after=3).start()
    hub.start_worker("replica")
    agent = hub.agent("w1")
    agent.report(state(fresh()))
    assert hub.agent("w2").post(wire.Snapshot(1, state(fresh())), "snapshots").status == 200

    def silences():
        entries = hub.get("audit")["entries"]
        return [(e["action"], e["worker"]) for e in entries if e["action"].startswith("agent-")]

    wait_for(silences, "the silence to be noticed")
    hub.settle()
    assert (hub.status_of("w1")["health"], hub.status_of("w2")["health"]) == ("silent", "ok")
    assert hub.metric("pchwatch_last_report_timestamp_seconds", worker="w2") is None
    assert agent.report()["resync"] is True
    agent.stream.restart()
    agent.report(state(fresh()))
    wait_for(lambda: agent.report() and len(silences()) > 1, "the return to be noticed")
    assert silences()[-2:] == [("agent-back", "w1"), ("agent-silent", "w1")]


def test_the_periodic_task_runs_once_an_interval_however_many_replicas(make_hub):
    hub = make_hub().start()
    hub.start_worker("replica")
    sent = []
    with hub.redis.monitor() as monitor:
        while len(sent) < 4:
            seen = monitor.next_command()
            if seen["command"].startswith("LPUSH") and "pchwatch.tidy" in seen["command"]:
                sent.append(seen["time"])
    assert sent[-1] - sent[0] > 2 * 2  # two schedules would send four within two intervals


def test_old_data_expires_down_to_nothing(make_hub):
    hub = make_hub().start(worker=False)
    cleaned, holding = hub.agent("cleaned"), hub.agent("holding")
    cleaned.post(cleaned.batch(state(stale()), state()))
    holding.post(holding.batch(state(stale())))
    hub.agent("run").post(wire.Snapshot(1, state(fresh())), "snapshots")
    run_tasks(hub, 0.01)
    (incident,) = hub.incidents("cleaned")
    run_tasks(hub, 2.9)
    assert hub.metric("pchwatch_incidents_open") == 2
    assert hub.metric("pchwatch_pchs", worker="run") == 1

    hub.redis.zadd(keys.HEARD, {"holding": time.time() + 3 * DAY})
    run_tasks(hub, 3.2)
    assert (len(hub.incidents("cleaned")), len(hub.incidents("holding"))) == (0, 1)
    assert hub.get(f"incidents/{incident['id']}")["expired"] is True
    assert hub.metric("pchwatch_pchs", worker="run") is None

    run_tasks(hub, 40)
    assert hub.get("fleet")["workers"] == []
    lasting = {"tokens", "audit", "outcomes", "last-task", "last-incident", "celery", "rate"}
    assert kinds_of_key(hub) <= {*lasting, "listening"}


def test_two_tasks_for_one_inbox_judge_it_once(make_hub, monkeypatch):
    hub = make_hub().start(worker=False)
    agent, settings = hub.agent("w1"), hub_settings.resolve(argparse.Namespace())
    agent.post(agent.batch(state(stale())))
    consume = inbox.consume

    def overtaken(*arguments):
        monkeypatch.setattr(inbox, "consume", consume)
        judge_inboxes(hub.redis, settings, ["w1"], time.time())
        agent.post(agent.batch(state(stale(), lost_events=5)))
        consume(*arguments)

    monkeypatch.setattr(inbox, "consume", overtaken)
    judge_inboxes(hub.redis, settings, ["w1"], time.time())
    run_tasks(hub, 0.001)
    assert len(hub.redis.keys(keys.INCIDENT + "*")) == len(hub.incidents("w1")) == 1
    assert hub.metric("pchwatch_watcher_lost_events_total") == 5


def test_a_task_that_only_queues_is_not_sent_again(make_hub):
    hub = make_hub().start(worker=False)
    agent, settings = hub.agent("w1"), hub_settings.resolve(argparse.Namespace())
    before = time.time()
    agent.post(agent.batch(state(stale())))
    assert tidy(hub.redis, settings, before + 200, sent_at=before) == []
    assert tidy(hub.redis, settings, before + 200, sent_at=before + 199) == ["w1"]


def test_a_retired_worker_can_be_forgotten(hub):
    agent = hub.agent("w1")
    agent.report(state(stale()))
    assert hub.console("forget", "w1").returncode == 0
    hub.settle()
    assert hub.metric("pchwatch_pchs") is None
    assert not kinds_of_key(hub) & {"worker", "incident", "pch", "holders", "sighted", "link"}
    assert agent.report()["resync"] is True


def test_closed_incidents_are_bounded(hub):
    agent = hub.agent("w1")
    for _ in range(3):
        agent.report(*[state(stale()), state(fresh())] * 100)
    assert len(hub.redis.keys(keys.INCIDENT + "*")) == 200


def test_the_redis_setting_beats_celerys_own_variables(make_hub):
    hub, other = make_hub(), make_hub()
    other.start_redis()
    names = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND")
    hub.env |= {f"CELERY_{name}": other.redis_url for name in names}
    hub.start().agent("w1").report(state(stale()))
    assert hub.incidents("w1") and other.redis.keys() == []
