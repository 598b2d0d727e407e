"""Receipts reach a new runner through the cache's remote store. Trouble there only costs proofs."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from pchwatch.receipts import shelf
from pchwatch.receipts.stores import FOLDER, Stores
from tests.support.runner import ways
from tests.support.tools import long


@pytest.fixture
def store(request, tmp_path, redis_store):
    if request.param == "http":
        return request.getfixturevalue("http_store")
    return redis_store() if request.param == "redis" else f"file:{tmp_path}/store"


def sharing(ci, store):
    ci.variables["CCACHE_REMOTE_STORAGE"] = store
    return ci


@pytest.mark.parametrize(
    ("store", "ccache"),
    [
        long("file", "ccache-4.14"),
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
    report = ci.job()
    assert ways(report) == (0, 3, 0), ci.log
    (use,) = report["stores"]
    assert (use["hits"], use["misses"], use["errors"]) == (3, 0, 0) and use["seconds"] > 0
    assert use["store"].startswith(store[:4])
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


class _Carrier:
    """A store that takes writes, but whose reads fail."""

    has_remote = is_writable = True

    def __init__(self, directory):
        self.directory, self.stored = str(directory), []

    def fetch(self, key, limit):
        return None

    def store(self, key, data):
        self.stored.append(key)


def test_a_shelf_that_could_not_be_fetched_is_not_overwritten(tmp_path):
    carrier, batch = _Carrier(tmp_path), shelf.Stored(b"", b"", b"body")
    Stores(carrier, may_share=True).save("ab", [batch], is_new=True)
    assert (carrier.stored, Stores(carrier, may_share=True).local("ab")) == ([], [batch])


def test_only_the_oldest_shelves_are_dropped_from_a_full_folder(tmp_path):
    (folder := tmp_path / FOLDER).mkdir()
    for name in ("notes", "aa.1"):
        with open(folder / name, "wb") as file:
            file.truncate(300 << 20)
        os.utime(folder / name, (1, 1))
    Stores(_Carrier(tmp_path), may_share=False).save(
        "ab", [shelf.Stored(b"", b"", b"")], is_new=True
    )
    assert sorted(os.listdir(folder)) == ["ab.1", "notes"]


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
    small = [shelf.Stored(pick.randbytes(8), b"four", pick.randbytes(99)) for _ in range(200)]
    assert shelf.read(shelf.written(small + small)) == small[: shelf.MAX_BATCHES]
    large = [shelf.Stored(b"", b"", pick.randbytes(6 << 20)) for _ in range(3)]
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
