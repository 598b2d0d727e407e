"""A real hub on loopback: Redis, the API and a Celery worker, each its own process.

from tests.support.hub import hub  # the fixture; or Hub(directory).start() for other settings

def test_something(hub):
    hub.agent("worker-1").report(state)  # a WorkerState; returns once the hub has judged it
    assert hub.metric("pchwatch_pchs", worker="worker-1", verdict="stale") == 1
"""

import argparse
import contextlib
import http.client
import json
import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pytest
import redis

from pchwatch.cli import settings as agent_settings
from pchwatch.hub_client.changes import Stream
from pchwatch.protocol import codec, wire
from pchwatch_hub.rules.records import Token
from pchwatch_hub.store import keys, tokens
from tests.support.processes import PCHWATCH_HUB, Process, free_port, metric, wait_for
from tests.support.tools import tool


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Hub:
    """`settings` are the hub's own, such as silent_after=2; they are passed as PCHWATCH_*."""

    def __init__(self, directory, redis_options=(), **settings):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.redis_port, self.port = free_port(), free_port()
        self.redis_url = f"redis://127.0.0.1:{self.redis_port}/0"
        self.url = f"http://127.0.0.1:{self.port}"
        self.metrics_url = f"{self.url}/metrics"
        password = settings.get("redis_password")
        self.redis = redis.Redis.from_url(self.redis_url, password=password, protocol=2)
        self.redis_options = [*redis_options, *(["--requirepass", password] if password else [])]
        settings = {"redis": self.redis_url, "config": "/dev/null", **settings}
        self.env = {f"PCHWATCH_{name.upper()}": str(value) for name, value in settings.items()}
        self.processes = {}
        self._admin = None

    def start(self, worker=True):
        self.start_redis()
        if worker:
            self.start_worker(wait=False)
        self.start_api()
        if worker:
            wait_for(lambda: self.redis.exists(keys.LAST_TASK), "the Celery worker")
        return self

    def start_redis(self):
        self._spawn(
            "redis",
            *(tool("redis-server"), "--bind", "127.0.0.1", "--port", self.redis_port),
            *("--dir", self.directory, "--save", "", "--appendonly", "yes"),
            *("--appendfsync", "always", *self.redis_options),
        )
        wait_for(self._redis_answers, "Redis")

    def start_api(self, name="api", port=None):
        port = port or self.port
        self._spawn(name, PCHWATCH_HUB, "serve", "--listen", f"127.0.0.1:{port}")
        wait_for(lambda: self.request("GET", "/readyz", port=port).status == 200, "the API")

    def start_worker(self, name="worker", wait=True):
        process = self._spawn(name, PCHWATCH_HUB, "worker")
        if wait:
            starts = process.output.count("judging reports")
            wait_for(lambda: process.output.count("judging reports") > starts, "the Celery worker")

    def stop(self):
        for name, process in self.processes.items():
            process.kill()
            print(f"--- hub {name}\n{process.output[-3000:]}")
        self.redis.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def wipe(self):
        """Lose all data, tokens included."""
        self.redis.flushall()
        self._admin = None

    def console(self, *words, **env):
        """Run a `pchwatch-hub` command to its end."""
        env = {**os.environ, **self.env, **env}
        done = subprocess.run([PCHWATCH_HUB, *words], capture_output=True, text=True, env=env)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def token(self, name, role, *workers, owner=None):
        workers = workers or ((name,) if role == "agent" else ())
        return tokens.add(self.redis, Token(name, role, time.time(), workers, owner))

    @property
    def admin(self):
        self._admin = self._admin or self.token("admin", "admin")
        return self._admin

    def agent(self, worker, accepts_invalidate=False, owner=None):
        token = self.token(worker, "agent", owner=owner)
        return ScriptedAgent(self, worker, token, accepts_invalidate)

    def request(self, method, path, token=None, body=None, headers=None, port=None):
        if not isinstance(body, bytes | None):
            body = codec.dumps(body)
        headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
        connection = http.client.HTTPConnection("127.0.0.1", port or self.port, timeout=60)
        with contextlib.closing(connection):
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, route):
        """A JSON route under /api/v1, read as an admin."""
        answer = self.request("GET", f"{wire.API}/{route}", self.admin)
        assert answer.status == 200, answer.body
        return answer.json

    def status_of(self, worker):
        return next((w for w in self.get("fleet")["workers"] if w["worker"] == worker), None)

    def incidents(self, worker):
        """The worker's open incidents."""
        return (self.status_of(worker) or {}).get("incidents", [])

    def incident_ids(self):
        return incident_ids(self.redis)

    @property
    def first_id(self):
        return self.incident_ids()[0]

    def first_incident(self):
        return self.get(f"incidents/{self.first_id}")

    def metric(self, name, **labels):
        return metric(self.metrics_url, name, **labels)

    def settle(self):
        """Wait until every acknowledged report has been judged."""
        queues = (keys.WAITING, keys.TREND_QUEUE)
        wait_for(lambda: not self.redis.exists(*queues), "the reports to be judged")

    def _spawn(self, name, *command):
        self.processes[name] = Process(command, self.directory / f"{name}.log", self.env)
        return self.processes[name]

    def _redis_answers(self):
        with contextlib.suppress(redis.RedisError):
            return self.redis.ping()


class ScriptedAgent:
    """Speaks the agent's protocol step by step, with no threads and no spool."""

    def __init__(self, hub, worker, token, accepts_invalidate):
        self.hub, self.worker, self.token = hub, worker, token
        self.stream = Stream(accepts_invalidate)
        self.position = ("", 0)

    def batch(self, *news):
        """The reports that these states, or command results, make."""
        packed = []
        for each in news:
            is_result = isinstance(each, wire.CommandResult)
            packed += [self.stream.result(each)] if is_result else self.stream.changes(each)
        reports = tuple(codec.loads(wire.Report, each.body) for each in packed)
        if reports:
            self.position = (reports[-1].stream, reports[-1].sequence)
        return wire.Batch(wire.SCHEMA, time.time(), *self.position, reports)

    def post(self, body, leaf="reports", **options):
        route = wire.worker_route(self.worker, leaf)
        return self.hub.request("POST", route, self.token, body, **options)

    def report(self, *news):
        """Send one batch, wait until it is judged, and return the receipt."""
        answer = self.post(self.batch(*news))
        assert answer.status == 200, answer.body
        self.hub.settle()
        return answer.json

    def orders(self, wait=0, taken=(), **options):
        poll = wire.Poll(wire.SCHEMA, tuple(taken), wait)
        return self.post(poll, "orders", **options).json["orders"]


def incident_ids(client):
    """Open and closed, oldest first."""
    return sorted(
        int(os.fsdecode(name).rpartition(":")[2]) for name in client.keys(keys.INCIDENT + "*")
    )


def link_settings(url, token, directory, **more):
    """What `pchwatch watch --hub URL` would resolve."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "token").write_text(token + "\n")
    given = {"hub": url, "token_file": directory / "token", "state_dir": directory, **more}
    return agent_settings.resolve(argparse.Namespace(**given))


def self_signed(directory, kind="ed25519"):
    """A certificate for 127.0.0.1, and its key."""
    cert, key = directory / "cert.pem", directory / "key.pem"
    making = [tool("openssl"), "req", "-x509", "-newkey", kind, "-nodes", "-subj", "/CN=hub"]
    making += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run(making, check=True, capture_output=True)
    return cert, key


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "hub") as running:
        yield running.start()
