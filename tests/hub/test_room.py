"""Several processes, and what goes first when there is too much to do."""

import argparse
import asyncio
import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pchwatch.hub_client.uplink import Uplink
from pchwatch.protocol import wire
from pchwatch_hub.api.dispatcher import Dispatcher
from pchwatch_hub.api.gatherer import Gatherer
from pchwatch_hub.api.server import MAX_HEAD_BYTES
from pchwatch_hub.api.threads import RedisThreads
from pchwatch_hub.cli import settings as hub_settings
from pchwatch_hub.services.intake import Arrival
from pchwatch_hub.store import keys
from pchwatch_hub.tasks.app import JUDGE, Tasks
from pchwatch_hub.tasks.judging import judge_inboxes
from tests.hub.samples import DIFFERS, fresh, stale, state
from tests.support.hub import link_settings
from tests.support.processes import wait_for

HOLD_REPORTS = """
import os, pathlib, time
from pchwatch_hub.services import intake

def take(*arguments, take=intake.take, held=pathlib.Path(os.environ["HELD"])):
    held.touch()
    while not held.read_text():
        time.sleep(0.05)
    return take(*arguments)

intake.take = take
"""

GATHER_FOR_AN_HOUR = """
from pchwatch_hub.api import dispatcher, gatherer

gatherer._GATHER_SECONDS = dispatcher._ROUTINE_PAUSE_SECONDS = 3600
"""


def is_running(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_every_process_serves_and_all_end_together(make_hub):
    hub = make_hub(processes=2).start()
    agent = hub.agent("w1")
    copies = psutil.Process(hub.processes["api"].popen.pid).children()
    assert len(copies) == 2
    for number, frozen in enumerate(copies, 1):
        frozen.suspend()
        agent.report(state(fresh(), lost_events=number))
        assert hub.metric("pchwatch_watcher_lost_events_total") == number
        frozen.resume()
    copies[0].kill()
    assert hub.processes["api"].popen.wait(60) == 1 and not is_running(copies[1])
    assert "has died" in hub.processes["api"].output

    for ending, status in ((signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)):
        hub.start_api()
        parent = hub.processes["api"].popen
        copies = psutil.Process(parent.pid).children()
        parent.send_signal(ending)
        assert parent.wait(60) == status
        wait_for(lambda c=copies: not any(map(is_running, c)), "its copies to end")
    assert "Traceback" not in hub.processes["api"].output


@pytest.fixture
def overloaded(make_hub):
    """Judging is alive but far behind, as the API sees it."""
    hub = make_hub().start(worker=False)
    hub.redis.set(keys.LAST_TASK, time.time() + 3600)
    hub.redis.zadd(keys.WAITING, {f"other-{n}": time.time() - 60 for n in range(1000)})
    probe = hub.agent("probe")
    wait_for(lambda: probe.post(probe.batch()).status == 429, "the hub to notice")
    return hub


def test_under_overload_bad_news_is_taken_and_the_rest_is_told_to_retry(overloaded):
    hub, agent = overloaded, overloaded.agent("w1")
    refused = agent.post(routine := agent.batch(state(fresh())))
    assert (refused.status, refused.json["error"]) == (429, "overloaded")
    assert int(refused.headers["Retry-After"]) > 0 and not hub.redis.exists(keys.INBOX + "w1")
    news = (state(stale()), state(fresh(deep=DIFFERS)), wire.CommandResult("c1"))
    assert [agent.post(agent.batch(each)).status for each in news] == [200] * 3
    assert agent.post(wire.Snapshot(1, state(fresh())), "snapshots").status == 200
    wait_for(lambda: hub.metric("pchwatch_hub_reports_total", outcome="overloaded") >= 2)

    hub.redis.set(keys.LAST_TASK, 1)  # with no Celery worker at all, Redis holds the reports
    wait_for(lambda: agent.post(routine).status == 200, "the hub to take it")


def test_an_agent_that_was_told_to_wait_sends_bad_news_at_once(overloaded, tmp_path, caplog):
    hub = overloaded
    uplink = Uplink(link_settings(hub.url, hub.token("w1", "agent"), tmp_path / "s"), None)
    uplink._client.call = longer_waits(uplink._client.call)
    uplink.start()
    try:
        uplink.publish(state(fresh()))
        wait_for(lambda: "overloaded" in caplog.text, "the refusal")
        uplink.publish(state(stale()))
        wait_for(lambda: hub.redis.llen(keys.INBOX + "w1") == 2, "both reports")
        uplink.publish(state(fresh("cured")))  # which only the agent knows to be news
        wait_for(lambda: hub.redis.llen(keys.INBOX + "w1") == 3, "the cure")
    finally:
        uplink.stop()


def longer_waits(call):
    """So that a test cannot pass by sitting the wait out."""

    def wrapped(*arguments):
        try:
            return call(*arguments)
        except Exception as error:
            error.retry_after = 300
            raise

    return wrapped


def test_whichever_task_runs_next_judges_the_bad_news(make_hub):
    hub = make_hub().start(worker=False)
    for name, evidence in (("calm", fresh()), ("later", fresh()), ("sick", stale())):
        agent = hub.agent(name)
        agent.post(agent.batch(state(evidence)))
    settings = hub_settings.resolve(argparse.Namespace(redis=hub.redis_url))
    Tasks(hub.redis, settings).app.tasks[JUDGE]("calm")
    assert hub.redis.zrange(keys.WAITING, 0, -1) == [b"later"]
    assert len(hub.incidents("sick")) == 1


def test_one_damaged_record_keeps_no_other_worker_from_being_judged(make_hub, caplog):
    hub = make_hub().start(worker=False)
    for name in "abc":
        agent = hub.agent(name)
        agent.post(agent.batch(state(stale())))
    hub.redis.set(keys.WORKER + "b", "damaged")
    judge_inboxes(hub.redis, hub_settings.resolve(argparse.Namespace()), "abc", time.time())
    assert [len(hub.incidents(name)) for name in "abc"] == [1, 0, 1]
    assert hub.redis.llen(keys.INBOX + "b") == 1 and "reports of 'b'" in caplog.text


def test_requests_that_are_served_together_each_get_their_own_answer(hub):
    agents = [hub.agent(f"w{n}") for n in range(30)]

    def ask(number):
        agent = agents[number]
        if number % 3 == 1:
            agent.token = agents[number - 1].token
        states = [state(fresh(), lost_events=n) for n in range(number + 1)]
        answer = agent.post(b"{" if number % 3 == 2 else agent.batch(*states))
        return answer.status, json.loads(answer.body).get("accepted")

    hub.processes["api"].signal(signal.SIGSTOP)
    with ThreadPoolExecutor(30) as pool:
        answers = pool.map(ask, range(30))
        resume_when_connected(hub, 30)
        expected = [((200, n + 1), (403, None), (400, None))[n % 3] for n in range(30)]
        assert list(answers) == expected


def resume_when_connected(hub, count):
    ours = psutil.Process().net_connections
    wait_for(lambda: sum(each.raddr[1:] == (hub.port,) for each in ours()) == count)
    hub.processes["api"].signal(signal.SIGCONT)


def test_bad_news_does_not_wait_while_routine_reports_gather(make_hub, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(GATHER_FOR_AN_HOUR)
    hub = make_hub()
    hub.env |= {"PYTHONPATH": str(tmp_path)}
    hub.start(worker=False)
    sick, *calm = (hub.agent(f"w{n}") for n in range(11))
    hub.processes["api"].signal(signal.SIGSTOP)
    with ThreadPoolExecutor(10) as pool:
        routine = [pool.submit(each.post, each.batch(state(fresh()))) for each in calm]
        resume_when_connected(hub, 10)
        tasks = wait_for(lambda: hub.redis.llen(keys.CELERY + "tasks"), "the first task")
        assert sick.post(sick.batch(state(stale()))).status == 200
        wait_for(lambda: hub.redis.llen(keys.CELERY + "tasks") > tasks, "its task")
        while not all(each.done() for each in routine):  # one that came late is still gathering
            sick.post(sick.batch(state(stale())))
        assert {each.result().status for each in routine} == {200}


def test_what_run_sends_is_served_ahead_of_a_backlog_of_routine_reports(hub):
    settings = hub_settings.resolve(argparse.Namespace(redis=hub.redis_url))
    arrivals = [Arrival("reports", "w1", None)] * 1000
    arrivals += [Arrival(kind, "w2", None) for kind in ("snapshots", "builds")]

    async def order_of_answers():
        tasks = Dispatcher(Tasks(hub.redis, settings))
        gatherer, kinds = Gatherer(RedisThreads(hub.redis, 1), settings, tasks), []

        async def ask(arrival):
            await gatherer.submit(arrival)
            kinds.append(arrival.kind)

        gatherer.start()
        await asyncio.gather(*map(ask, arrivals))
        return kinds

    assert asyncio.run(order_of_answers())[:2] == ["snapshots", "builds"]


def test_a_scrape_and_a_page_do_not_wait_for_reports_that_are_stuck(make_hub, tmp_path):
    held = tmp_path / "held"
    (tmp_path / "sitecustomize.py").write_text(HOLD_REPORTS)
    hub = make_hub()
    hub.env |= {"PYTHONPATH": str(tmp_path), "HELD": str(held)}
    agent, admin = hub.start(worker=False).agent("w1"), hub.admin
    with ThreadPoolExecutor(8) as pool:
        stuck = [pool.submit(agent.post, agent.batch()) for _ in range(8)]
        wait_for(held.exists, "the reports to be held")
        assert [hub.request("GET", path, admin).status for path in ("/metrics", "/")] == [200, 200]
        assert not any(each.done() for each in stuck)
        held.write_text("go on")
        assert {each.result().status for each in stuck} == {200}


def test_endless_headers_are_refused(hub):
    with socket.create_connection(("127.0.0.1", hub.port), timeout=30) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX: " + b"x" * MAX_HEAD_BYTES)
        assert b"over the limit" in connection.recv(1000)
    assert hub.request("GET", "/healthz", headers={"X": "x" * 30_000}).status == 200


def test_what_does_not_fit_into_one_task_is_left_whole_for_the_next(make_hub, monkeypatch):
    hub, settings = make_hub().start(worker=False), hub_settings.resolve(argparse.Namespace())
    for name in "abc":
        agent = hub.agent(name)
        agent.post(agent.batch(state(stale())))
    monkeypatch.setattr("pchwatch_hub.store.judging._BYTES_AT_ONCE", 1)
    waiting = list("abc")
    for left in ("bc", "c", ""):
        waiting = judge_inboxes(hub.redis, settings, waiting, time.time())
        assert waiting == list(left)
    assert [len(hub.incidents(name)) for name in "abc"] == [1, 1, 1]
