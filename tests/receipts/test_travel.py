"""Receipts reach a new runner through the cache's remote store. Trouble there only costs proofs."""

import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from pchwatch.receipts import shelf
from tests.support.processes import free_port, wait_for
from tests.support.runner import ways
from tests.support.tools import long, tool


@pytest.fixture
def store(request, tmp_path, spawn):
    if request.param == "redis":
        port = free_port()
        server = spawn(tool("redis-server"), "--port", port, "--bind", "127.0.0.1", "--save", "")
        wait_for(lambda: "Ready to accept" in server.output)
        return f"redis://127.0.0.1:{port}"
    return (
        request.getfixturevalue("http_store")
        if request.param == "http"
        else f"file:{tmp_path}/store"
    )


def sharing(ci, store):
    ci.variables["CCACHE_REMOTE_STORAGE"] = store
    return ci


@pytest.mark.parametrize(
    ("store", "ccache"),
    [
        ("file", "ccache-4.14"),
        ("redis", "ccache"),
        ("http", "ccache"),
        long("file", "ccache"),
        long("redis", "ccache-4.14"),
        long("http", "ccache-4.14"),
    ],
    indirect=["store"],
)
def test_a_new_runner_gets_them_and_no_counter_moves(runner, store, ccache):
    ci = sharing(runner(ccache=ccache), store)
    ci.job()
    ci.lose_the_local_cache()
    assert ways(ci.job()) == (0, 3, 0), ci.log
    counters = ci.counters()
    ci.lose_the_local_cache()
    assert ci.build() == 0 and ci.counters() == counters
    ci.lose_the_local_cache()
    ci.write("first/limit.h", "#define LIMIT 20\n")
    assert ci.job("--audit", "0")["status"] == 0 and ci.output() == "20 2", ci.log
    ci.lose_the_local_cache()
    assert ways(ci.job()) == (0, 3, 0), ci.log


@pytest.mark.parametrize(
    "variables", [{"PCHWATCH_SHARE_RECEIPTS": "false"}, {"CCACHE_READONLY": "1"}]
)
def test_some_jobs_add_nothing_to_the_store(runner, tmp_path, variables):
    ci = sharing(runner(), f"file:{tmp_path}/store")
    assert ci.build() == 0
    before = sorted((tmp_path / "store").rglob("*"))
    assert ways(ci.job(**variables)) == (0, 0, 3)
    assert sorted((tmp_path / "store").rglob("*")) == before
    assert (ci.cache / "pchwatch-receipts").exists() == ("CCACHE_READONLY" not in variables)


def test_many_writers_at_once_all_pass(runner, tmp_path):
    runners = [sharing(runner(name=str(n)), f"file:{tmp_path}/store") for n in range(4)]
    for number, each in enumerate(runners):
        each.variables["CCACHE_DIR"] = str(tmp_path / "shared")
        each.write("stock/limit.h", f"#define LIMIT {number}\n")
    with ThreadPoolExecutor() as pool:
        assert [sum(ways(each)) for each in pool.map(lambda ci: ci.job(), runners)] == [3] * 4
        assert [ways(each) for each in pool.map(lambda ci: ci.job(), runners)] == [(0, 3, 0)] * 4
    assert [each.output() for each in runners] == [f"{n} 2" for n in range(4)]


@pytest.mark.parametrize("trouble", ["down", "silent", "full"])
def test_a_store_in_trouble_fails_no_job(runner, tmp_path, trouble):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        (tmp_path / "a file").touch()
        stores = {
            "down": f"redis://127.0.0.1:{free_port()}",
            "silent": f"http://127.0.0.1:{silent.getsockname()[1]}|operation-timeout=200",
            "full": f"file:{tmp_path}/a file/store".replace(" ", "%20"),
        }
        ci = sharing(runner(), stores[trouble])
        assert (ways(ci.job()), ways(ci.job())) == ((3, 0, 0), (0, 3, 0)), ci.log


def test_a_damaged_shelf_verifies_no_wrong_hit(runner):
    ci = runner()
    ci.job()
    (path,) = (ci.cache / "pchwatch-receipts").iterdir()
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    ci.write("first/limit.h", "#define LIMIT 20\n")
    report = ci.job()
    assert (report["status"], len(report["wrong"]), ci.output()) == (0, 1, "20 2"), ci.log
    assert ways(ci.job()) == (0, 3, 0), ci.log


def test_a_shelf_keeps_its_first_packs_within_its_limits():
    pick = random.Random(0)
    small = [shelf.Stored(pick.randbytes(8), pick.randbytes(99)) for _ in range(200)]
    assert shelf.read(shelf.written(small + small)) == small[: shelf.MAX_BATCHES]
    large = [shelf.Stored(b"", pick.randbytes(6 << 20)) for _ in range(3)]
    assert shelf.read(shelf.written(large + small[:1])) == [*large[:2], small[0]]


@pytest.mark.long
def test_receipts_level_off_and_stay_in_reach_over_two_hundred_jobs(runner):
    ci, sizes = runner(), []
    ci.job()
    for number in range(200):
        ci.write("one.c", f"int one(void) {{ return {number}; }}\n")
        assert ways(ci.job()) == (1, 2, 0), ci.log
        sizes.append(sum(e.stat().st_size for e in (ci.cache / "pchwatch-receipts").iterdir()))
    assert sizes[-1] < 1.02 * sizes[149]
