"""The health of a remote store, and a cache that is broken."""

import shutil
import socket

import pytest

from tests.support.agent import Watch
from tests.support.processes import free_port, pchwatch, pchwatch_json
from tests.support.runner import Runner, ways
from tests.support.tools import long


@pytest.fixture
def ailing(request, tmp_path, redis_store, http_store):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reader = ("--user", "default", "on", "nopass", "~*", "+@read", "+@connection")
        yield {
            "no redis": lambda: f"redis://127.0.0.1:{free_port()}",
            "no http": lambda: f"http://127.0.0.1:{free_port()}",
            "silent": lambda: f"http://127.0.0.1:{silent.getsockname()[1]}|operation-timeout=150",
            "password": lambda: redis_store("--requirepass", "other"),
            "small redis": lambda: redis_store("--maxmemory", "100kb"),
            "507": lambda: f"{http_store}/507",
            "reader": lambda: redis_store(*reader),
            "403": lambda: f"{http_store}/403",
            "no directory": lambda: "file:/dev/null/store",
        }[request.param]()


AILMENTS = [
    *(("no redis", "down"), ("silent", "slow"), ("password", "denied"), ("small redis", "full")),
    *(("403", "refusing"), ("no http", "down"), ("507", "full"), ("reader", "refusing")),
    ("no directory", "refusing"),
]


@pytest.mark.parametrize(
    ("ailing", "health", "ccache"),
    [
        row if (at < 5) == (ccache == "ccache") else long(*row)
        for at, each in enumerate(AILMENTS)
        for ccache in ("ccache", "ccache-4.14")
        for row in [(*each, ccache)]
    ],
    indirect=["ailing"],
)
def test_each_ailment_is_told_apart_and_fails_no_job(tmp_path, ailing, health, ccache):
    ci = Runner(tmp_path, ccache=ccache)
    report = ci.job("--summary", tmp_path / "summary", CCACHE_REMOTE_STORAGE=ailing)
    (store,) = report["stores"]
    assert (ways(report), store["health"], store["errors"]) == ((3, 0, 0), health, 3), ci.log
    assert store["timeouts"] == (3 if health == "slow" else 0)
    (cause,) = report["losses"]["causes"]
    assert (cause["id"], cause["fix"]) == ("remote-error", store["fix"])
    assert (
        f"{cause['detail']}: 0 hits" in ci.log
        and "**Store:**" in (tmp_path / "summary").read_text()
    )
    state = ("--state-dir", tmp_path / "state1")
    findings = pchwatch_json("doctor", ci.root, *state)[1]["findings"]
    assert (f"store-{health}", store["fix"]) in [(each["id"], each["fix"]) for each in findings]
    assert store["fix"] in pchwatch("misses", "--week", *state).stdout
    assert ways(ci.job(CCACHE_REMOTE_STORAGE=ailing)) == (0, 3, 0), ci.log


def test_a_store_that_costs_more_than_compiling_is_slow(tmp_path, http_store, spawn):
    ci = Runner(tmp_path)
    for name in "abc":
        ci.write(f"{name}.c", f"int {name};\n")
    ci.write("GNUmakefile", "include Makefile\napp: a.o b.o c.o\n")
    healthy, slow = ({"CCACHE_REMOTE_STORAGE": f"{http_store}/{e}"} for e in ("quick", "slow"))
    assert [each["health"] for each in ci.job(**healthy)["stores"]] == ["ok"]
    ci.lose_the_local_cache()
    ci.job(**slow)
    ci.lose_the_local_cache()
    (store,) = ci.job(**slow)["stores"]
    assert (store["health"], store["hits"], store["errors"]) == ("slow", 6, 0), ci.log
    assert store["seconds"] > 1.8 and "where compiling takes" in ci.log


def test_an_agent_exports_what_was_verified_and_saved_and_what_the_store_did(tmp_path, spawn):
    ci, store = Runner(tmp_path), f"file:{tmp_path}/a store".replace(" ", "%20")
    variables = {"CCACHE_REMOTE_STORAGE": store, "PCHWATCH_STATE_DIR": str(tmp_path / "kept")}
    ci.job(**variables)
    ci.lose_the_local_cache()
    saved = ci.job(**variables)["seconds_saved"]
    agent = Watch(spawn, "--state-dir", tmp_path / "kept", ci.root)
    agent.wait_for_metric("verified_total", 3, by="receipt")
    assert [agent.metric("verified_total", by=each) for each in ("compile", "proof")] == [3, 0]
    assert agent.metric("saved_seconds_total") == pytest.approx(max(0, saved), abs=0.002)
    outcomes = (("read", "hit"), ("read", "miss"), ("write", "stored"), ("write", "error"))
    counted = [
        agent.metric("store_operations_total", store=store, operation=kind, outcome=outcome)
        for kind, outcome in outcomes
    ]
    assert counted == [6, 6, 6, 0]
    assert agent.metric("store_seconds_total", store=store, operation="write") > 0


@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.14"])
@pytest.mark.parametrize(
    "variable", ["CCACHE_DIR", "CCACHE_LOGFILE", long("CCACHE_TEMPDIR"), long("CCACHE_CONFIGPATH")]
)
def test_a_broken_cache_costs_time_and_not_the_build(tmp_path, ccache, variable):
    ci = Runner(tmp_path, ccache=ccache)
    ci.variables[variable] = str(ci.root / ("main.c" if "CONFIG" in variable else "main.c/below"))
    assert ci.build() != 0
    report = ci.job()
    assert (report["status"], report["runs"], ci.output()) == (0, 2, "10 2"), ci.log
    assert "ccache itself has failed the step: " in ci.log and "avoidable" not in ci.log
    assert ci.job("--no-repair")["runs"] == 1
    ci.write("two.c", "int two(void) { return }\n")
    report = ci.job()
    assert (report["status"], report["runs"]) == (2, 2), ci.log


def test_a_compile_error_beside_a_crash_of_the_cache_is_not_retried(tmp_path):
    ci = Runner(tmp_path)
    ci.write("two.c", "int two(void) { return }\n")
    step = '"$0" -k; CCACHE_TEMPDIR=/dev/null/x "$0" -B one.o CFLAGS=-O2 CCACHE_RECACHE=1'
    report = ci.job("--", "sh", "-c", step)
    assert "ccache: error" in ci.log and (report["status"], report["runs"]) == (2, 1), ci.log


@pytest.mark.parametrize(("attribute", "health"), [("", "dropping"), ("|read-only", "ok")])
def test_a_store_is_said_to_drop_only_what_it_held(tmp_path, attribute, health):
    ci = Runner(tmp_path)
    ci.variables["CCACHE_REMOTE_STORAGE"] = f"file:{tmp_path}/store{attribute}"
    kept = {"PCHWATCH_STATE_DIR": str(tmp_path / "kept")}
    ci.job(**kept)
    for each in (*ci.cache.glob("?"), *tmp_path.glob("store")):
        shutil.rmtree(each)
    report = ci.job(**kept)
    assert [each["id"] for each in report["losses"]["causes"]] == ["evicted"], ci.log
    assert [each["health"] for each in report["stores"]] == [health]
