"""Receipts through sccache's stores, the health of those, and a server that cannot work."""

import tempfile
from pathlib import Path

import pytest
import redis

from tests.support.processes import free_port, wait_for
from tests.support.runner import ways
from tests.support.tools import long


def health(report):
    return [(each["health"], each["hits"], each["misses"]) for each in report["stores"]]


@pytest.mark.parametrize(
    ("kind", "version"),
    [
        long("redis", "sccache-0.16"),
        ("webdav", "sccache-0.16"),
        ("s3", "sccache"),
        long("webdav", "sccache"),
        long("s3", "sccache-0.16"),
    ],
)
def test_a_new_runner_gets_the_receipts_and_no_counter_moves(runner, store, kind, version):
    ci = runner(sccache=version)
    ci.variables |= store(kind)
    report = ci.job()
    assert (ways(report), ci.server.counters()) == ((3, 0, 0), (0, 3)), ci.log
    assert health(report) == [("ok", 0, 3)]
    ci.lose_the_local_cache()
    report = ci.job()
    assert (ways(report), ci.server.counters()) == ((0, 3, 0), (3, 0))
    assert health(report) == [("ok", 3, 0)]


def test_credentials_that_only_the_step_has_serve_and_are_kept_nowhere(runner, store):
    ci = runner()
    address = store("redis", "--requirepass", "hunter2")["SCCACHE_REDIS_ENDPOINT"]
    url = address.replace("://", "://:hunter2@")
    (step := ci.top / "step").write_text(f'export SCCACHE_REDIS={url}\nexec "$@"\n')
    for expected in ((3, 0, 0), (0, 3, 0)):
        ci.lose_the_local_cache()
        report = ci.job("--", "sh", step)
        assert (ways(report), report["stores"][0]["store"]) == (expected, address)
        assert "hunter2" not in ci.log
    files = (each for each in ci.top.rglob("*") if each.is_file() and each != step)
    assert not [each for each in files if b"hunter2" in each.read_bytes()]


@pytest.mark.parametrize("version", ["sccache", long("sccache-0.16")])
def test_each_ailment_is_told_apart_and_fails_no_job(runner, store, version):
    ci = runner(sccache=version)
    ci.variables |= store("redis")
    client = redis.Redis.from_url(ci.variables["SCCACHE_REDIS_ENDPOINT"])
    ci.job()
    client.delete(*sorted(client.keys("?/?/?/*"), key=client.strlen)[:-1])  # all but the receipts
    report = ci.job()
    assert (health(report), report["losses"]["causes"][0]["id"]) == (
        [("dropping", 0, 3)],
        "evicted",
    )

    client.flushall()
    ci.lose_the_local_cache()
    client.config_set("maxmemory", 1)
    assert health(ci.job()) == [("full", 0, 3)]

    del ci.variables["SCCACHE_REDIS_ENDPOINT"]
    assert health(ci.job(**store("webdav", "--read-only"))) == [("refusing", 0, 3)]


def test_a_store_that_goes_down_during_the_build(runner, store, spawn):
    ci = runner()
    ci.variables |= store("webdav")
    ci.job()
    ci.keeps_its_server = True
    spawn.started[-1].stop()
    report = ci.job()
    assert (ways(report), health(report)) == ((3, 0, 0), [("down", 0, 0)])
    assert [each["id"] for each in report["losses"]["causes"]] == ["remote-error"]


def test_a_store_that_costs_more_than_compiling_is_slow(runner, http_store):
    ci = runner()
    ci.variables["SCCACHE_WEBDAV_ENDPOINT"] = f"{http_store}/slow"
    assert health(ci.job())[0][0] == "slow", ci.log


@pytest.mark.parametrize(
    "fault",
    [
        "a store that is down",
        long("a store in the command"),
        "the step starts the server",
        "a bad settings file",
        long("a store that never answers"),
    ],
)
def test_a_server_that_cannot_work_costs_time_and_not_the_build(runner, fault):
    ci, step = runner(), ()
    down = {"SCCACHE_WEBDAV_ENDPOINT": f"http://user:hunter2@127.0.0.1:{free_port()}"}
    if fault == "a store in the command":
        ci.ccache = " ".join([*map("=".join, down.items()), ci.ccache])
    elif fault == "a bad settings file":
        ci.write("settings", "[cache\n")
        ci.variables["SCCACHE_CONF"] = str(ci.root / "settings")
    elif fault == "a store that never answers":
        ci.variables["SCCACHE_REDIS_ENDPOINT"] = f"redis://127.0.0.1:{free_port()}"
    else:
        ci.variables |= down
    if fault == "the step starts the server":
        step = ("--", "sh", "-ec", f'{ci.ccache} --start-server; "$@"', "sh")
    with tempfile.TemporaryDirectory() as short:  # the path of a socket has a limit
        report = ci.job(*step, TMPDIR=short)
        assert not list(Path(short).glob("pchwatch-*"))
        wait_for(lambda: short not in Path("/proc/net/unix").read_text(), "its stand-in to end", 15)
    assert (report["status"], report["runs"], ci.output()) == (0, 2, "10 2"), ci.log
    said = "\n".join(each for each in ci.log.splitlines() if each.startswith("pchwatch"))
    assert "sccache itself has failed the step" in said and "again without its store" in said
    assert "hunter2" not in said and report["unverified"] == 0
