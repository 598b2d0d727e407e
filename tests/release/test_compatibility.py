"""What each release stored opens whole, and what it offered is still there."""

import contextlib
import json
import shutil
import sqlite3
import sys
import tomllib
from argparse import Namespace
from pathlib import Path

import pytest

from pchwatch.cli import settings as agent_settings
from pchwatch_hub.cli import settings as hub_settings
from tests.release.session import SECRET, Installation, exercise, samples
from tests.support.processes import wait_for
from tests.support.tools import tool

PROGRAMS = Path(sys.executable).parent
RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/public.json"))
# These depend on when they are read.
TIMELY = {"now", "health", "states", "is_silent", "is_judging"}
ADDRESSES = {"listen", "metrics"}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def installation(tmp_path):
    tool("redis-server")
    with Installation(PROGRAMS, tmp_path) as present:
        yield present


def read(release, name):
    return json.loads((release / f"{name}.json").read_text())


def lost(old, new, where=""):
    """The places at which `new` no longer holds what `old` did. It may hold more."""
    if isinstance(old, dict) and isinstance(new, dict):
        kept = old.keys() - TIMELY
        return [at for key in kept for at in lost(old[key], new.get(key, ...), f"{where}/{key}")]
    if isinstance(old, list) and isinstance(new, list):
        return [f"{where}: {each}" for each in old if all(lost(each, other) for other in new)]
    if SECRET in str(old):  # which alone must go
        return [f"{where}: {new!r} is not masked"] if new is ... or SECRET in str(new) else []
    return [] if old == new else [f"{where}: {old!r} is now {new!r}"]


def without_prose(value):
    if isinstance(value, dict):
        return {
            key: without_prose(each)
            for key, each in value.items()
            if not (key in ("description", "summary", "version") and isinstance(each, str))
        }
    return list(map(without_prose, value)) if isinstance(value, list) else value


def test_flags_json_keys_metrics_and_routes_are_all_still_there(installation):
    for name in ("cmake", "ninja", "ccache", "clang++", "g++"):
        tool(name)
    present, _, _ = exercise(installation)
    assert RELEASES
    for release in RELEASES:
        released = without_prose(read(release, "public"))
        assert lost(released, present) == []
        for name, schema in released["openapi"]["components"]["schemas"].items():
            required = present["openapi"]["components"]["schemas"][name].get("required")
            assert required == schema.get("required"), f"{name} asks for more than it did"


def test_its_ledger_opens_whole_and_stays_whole_when_written(installation, release, tmp_path):
    installation.state.mkdir()
    path = installation.state / "ledger.sqlite3"

    def rows():
        with contextlib.closing(sqlite3.connect(path)) as ledger:
            tables = ledger.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            names = [name for (name,) in tables]
            return {name: ledger.execute(f"SELECT * FROM {name}").fetchall() for name in names}

    with contextlib.closing(sqlite3.connect(path)) as ledger:
        ledger.executescript((release / "ledger.sql").read_text())
    before, shown = rows(), read(release, "shown")["status"]
    assert all(before[name] for name in ("files", "pairs", "pchs", "incidents", "history"))
    shown |= {key: [] for key in shown.keys() & {"pchs", "wrong", "audits"}}  # of absent files
    assert lost(shown, installation.json("status", "--history", 1000)) == []

    (tmp_path / "empty").mkdir()
    assert installation.run("pchwatch", "invalidate", tmp_path / "empty").returncode == 0
    assert lost(shown, installation.json("status", "--history", 1000)) == []
    after = rows()
    for name, old in before.items():
        for row, new in zip(old, after[name], strict=True):
            changed = [was for was, now in zip(row, new, strict=False) if was != now]
            assert all(SECRET in str(each) for each in changed), name
    for words, printed in read(release, "shown").get("misses", {}).items():
        assert lost(printed, installation.json(*words.split())) == []


def test_its_settings_keep_their_values(monkeypatch):
    monkeypatch.delenv("PCHWATCH_STATE_DIR")
    for path in (each / "config.toml" for each in RELEASES[1:]):
        stored = tomllib.loads(path.read_text())
        for module, keys in ((hub_settings, stored.pop("server")), (agent_settings, stored)):
            found = module.resolve(Namespace(config=str(path)))._asdict()
            found |= {key: "{}:{}".format(*found[key]) for key in found.keys() & ADDRESSES}
            assert {key: found[key] for key in keys} == keys


def test_its_redis_data_gives_the_same_answers_and_metrics(installation, release):
    installation.start_redis()
    for line in (release / "redis.jsonl").read_text().splitlines():
        installation.redis.execute_command(*json.loads(line))
    installation.start_api()
    shown = read(release, "shown")
    assert lost(shown["answers"], {r: installation.get(r) for r in shown["answers"]}) == []
    present = samples(installation.fetch("/metrics"))
    assert [each for each in samples(shown["metrics"]) if each not in present] == []


def test_its_spool_is_delivered_and_its_reports_are_judged(installation, release, tmp_path):
    shutil.copytree(release / "spool", installation.state / "spool/v1")
    installation.start_redis()
    installation.start_api()
    installation.start_worker()
    token = installation.run("pchwatch-hub", "token", "add", "w1", "--role", "agent").stdout.strip()
    agent = installation.start_agent(tmp_path / "no-trees", token)
    expected = read(release, "shown")["status"]["incidents"][-1]
    keys = ("builder", "tree", "pch", "cause", "impact", "proven_by")

    def is_delivered():
        found = [installation.get(route)["incident"] for route in installation.incident_routes()]
        return not lost([{key: expected[key] for key in keys}], found)

    wait_for(is_delivered, "the incident")
    wait_for(lambda: not list((installation.state / "spool/v1").iterdir()), "an empty spool")
    assert "dropped" not in agent.output and "skipping" not in agent.output
