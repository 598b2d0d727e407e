"""What the hub refuses, and how it answers without Redis."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from pchwatch.protocol import codec, wire
from pchwatch_hub.store import inbox, keys
from tests.hub.samples import fresh, stale, state
from tests.support.processes import wait_for


def stored(hub):
    """All that Redis holds of workers."""
    bookkeeping = (keys.RATE, keys.OUTCOMES, keys.LEASE, keys.LAST_TASK, keys.CELERY)
    bookkeeping += (keys.LISTENING, keys.TREND_TURN)
    names = [n for n in hub.redis.keys() if not n.decode().startswith(bookkeeping)]  # noqa: SIM118
    return {name: hub.redis.dump(name) for name in names}


def in_report(**fields):
    return lambda batch: batch["reports"][1].update(fields)


def in_evidence(**fields):
    return lambda batch: batch["reports"][1]["trees"][0]["pchs"][0].update(fields)


def trees(count, builder="b"):
    return [{"path": f"/{n}", "builder": builder} for n in range(count)]


DIFFERENCE = {"input": "x" * 4000, "field": "size", "recorded": 1, "actual": 2}
BAD_BATCHES = {
    "empty": (b"", "not JSON"),
    "binary": (b"\xff\x00\xfe" * 9, "not JSON"),
    "nested": (b"[" * 200_000, "nested too deeply"),
    "long-number": (b"9" * 200_000, "not JSON"),
    "list": (b"[]", "the body must be an object"),
    "no-schema": (lambda batch: batch.pop("schema"), "with the key 'schema'"),
    "old-schema": (lambda batch: batch.update(schema=0), "schema must be 1"),
    "newer-schema": (lambda batch: batch.update(schema=2, reports=7), "upgrade the hub"),
    "nan": (in_report(at=float("nan")), "reports.1.at must be a number"),
    "stream": (in_report(stream="\udcff"), "needs a stream"),
    "sequence": (in_report(sequence=0), "sequence from 1"),
    "type": (in_evidence(input_count="5"), "pchs.0.input_count must be an integer"),
    "literal": (in_evidence(recorded="vibes" * 20), "recorded must be one of content"),
    "long-path": (in_evidence(path="x" * 4097), "at most 4096 characters"),
    "wordy": (in_evidence(differences=[DIFFERENCE] * 20), "over the limit of 65536"),
    "result": (in_report(results=[{"command": "\udcff"}]), "the id of its command"),
    "long-label": (in_report(trees=trees(1, "b" * 513)), "over the limit of 512"),
    "many-trees": (in_report(trees=trees(201)), "201 trees are over the limit of 200"),
    "many-reports": (lambda b: b.update(reports=b["reports"] * 101), "over the limit of 200"),
}


@pytest.mark.parametrize(("spoil", "complaint"), BAD_BATCHES.values(), ids=BAD_BATCHES)
def test_a_bad_batch_is_refused_whole_with_its_cause(hub, spoil, complaint):
    agent = hub.agent("w1")
    agent.report(state(fresh()))
    before = stored(hub)
    batch = codec.to_data(agent.batch(state(stale()), state(stale("worse"))))
    if callable(spoil):
        spoil(batch)
    answer = agent.post(json.dumps(batch).encode() if callable(spoil) else spoil)
    assert answer.status == 400 and complaint in answer.json["message"]
    assert stored(hub) == before
    assert hub.metric("pchwatch_hub_reports_total", outcome="invalid") == 1


def test_a_body_at_the_limit_is_taken_and_one_byte_more_is_not(hub):
    agent = hub.agent("w1")
    body = codec.dumps(agent.batch(state(stale()))).ljust(wire.MAX_BODY_BYTES)
    refused = agent.post(body + b" ")
    assert refused.status == 413 and "1048576 bytes" in refused.json["message"]
    chunked = b"%x\r\n%s \r\n0\r\n\r\n" % (len(body) + 1, body)
    assert agent.post(chunked, headers={"Transfer-Encoding": "chunked"}).status == 413
    assert hub.status_of("w1") is None
    assert agent.post(body).status == 200


def test_a_huge_body_is_refused_before_it_is_sent(hub):
    head = f"Host: hub\r\nAuthorization: Bearer {hub.admin}\r\nContent-Length: {10**12}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", hub.port), timeout=30) as connection:
        connection.sendall(f"POST /api/v1/workers/w1/reports HTTP/1.1\r\n{head}".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_strangers_large_body_is_not_waited_for(hub):
    head = "Host: hub\r\nContent-Length: 500000\r\n\r\n"
    with socket.create_connection(("127.0.0.1", hub.port), timeout=30) as connection:
        connection.sendall(f"POST /api/v1/workers/w1/reports HTTP/1.1\r\n{head}".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


def test_keys_of_a_later_version_are_ignored(hub):
    agent = hub.agent("w1")
    batch = codec.to_data(agent.batch(state(), state(stale())))
    in_evidence(novelty=[1, 2])(batch)
    assert agent.post(b"\xef\xbb\xbf" + json.dumps(batch).encode() + b"\r\n").status == 200
    hub.settle()
    assert len(hub.incidents("w1")) == 1


def test_too_frequent_reports_are_refused_and_other_workers_are_not(hub):
    agent = hub.agent("w1")
    assert {agent.post(agent.batch(state(fresh()))).status for _ in range(120)} == {200}
    refused = agent.post(agent.batch(state(stale())))
    assert refused.status == 429 and 0 < int(refused.headers["Retry-After"]) <= 60
    hub.agent("w2").report(state(fresh()))
    assert hub.metric("pchwatch_incidents_open") == 0


@pytest.mark.parametrize(
    "path", ["incidents/x", "incidents/-1", "incidents/" + "9" * 5000, "commands/%ff", "nothing"]
)
def test_what_is_not_there_is_a_404(hub, path):
    assert hub.request("GET", f"/api/v1/{path}", hub.admin).status == 404


def test_unreadable_mail_is_skipped_and_the_agent_resyncs(hub):
    agent = hub.agent("w1")
    agent.report(state(fresh()))
    hub.redis.rpush(keys.INBOX + "w1", b'{"report":7}')
    agent.report(state(stale()))
    assert len(hub.incidents("w1")) == 1
    assert hub.metric("pchwatch_hub_reports_total", outcome="unjudged") == 1
    assert agent.report()["resync"] is True


def test_without_a_celery_worker_the_backlog_is_bounded_and_nothing_is_called_ok(make_hub):
    hub = make_hub().start(worker=False)
    agent = hub.agent("w1")
    statuses = []
    for round_ in range(30):
        batch = agent.batch(state(*(fresh(f"{round_}" * 500, path=f"/{n}") for n in range(200))))
        statuses.append(agent.post(batch._replace(sent_at=batch.sent_at + 60)).status)
    assert statuses == sorted(statuses) and set(statuses) == {200, 429}
    assert agent.post(wire.Snapshot(1, state(fresh())), "snapshots").status == 429
    waiting = hub.redis.lrange(keys.INBOX + "w1", 0, -1)
    assert sum(map(len, waiting)) < inbox.MAX_BACKLOG_BYTES + wire.MAX_BODY_BYTES
    assert hub.metric("pchwatch_queue_depth") == len(waiting)
    assert hub.redis.llen(keys.CELERY + "tasks") == 1
    assert hub.status_of("w1")["health"] == "behind"

    hub.redis.delete(keys.CELERY + "tasks")  # as if a worker had died with it
    hub.start_worker()
    hub.settle()
    assert (hub.metric("pchwatch_queue_depth"), hub.status_of("w1")["health"]) == (0, "ok")


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "down"])
def test_without_redis_every_request_gets_a_503(make_hub, fate):
    hub = make_hub().start(worker=False)
    agent, admin = hub.agent("w1"), hub.admin
    batch = agent.batch(state(stale()))
    hub.processes["redis"].signal(fate)
    with ThreadPoolExecutor(100) as pool:
        answers = list(pool.map(lambda _: agent.post(batch), range(200)))
    assert {(each.status, each.json["error"]) for each in answers} == {(503, "unavailable")}
    paths = ("/healthz", "/readyz", "/metrics", "/", "/api/v1/fleet")
    assert [hub.request("GET", p, admin).status for p in paths] == [200, 503, 503, 503, 503]

    if fate == signal.SIGSTOP:
        hub.processes["redis"].signal(signal.SIGCONT)
    else:
        hub.processes["redis"].kill()
        hub.start_redis()
    wait_for(lambda: agent.post(batch).status == 200, "the API to recover")
    assert "Traceback" not in hub.processes["api"].output


def test_a_full_redis_acknowledges_nothing(make_hub):
    hub = make_hub().start(worker=False)
    agent = hub.agent("w1")
    hub.redis.config_set("maxmemory", 1)
    assert agent.post(agent.batch(state(stale()))).status == 503
    assert not hub.redis.exists(keys.INBOX + "w1")
