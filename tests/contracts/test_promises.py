"""What `run` promises with every cache in the registry, on runners that keep only the cache."""

import pytest

from pchwatch.caches.registry import CACHES
from tests.support.runner import Runner, blamed, ways
from tests.support.sccache import SccacheRunner

RUNNERS = {"ccache": Runner, "sccache": SccacheRunner}
STORES = {"ccache": "CCACHE_REMOTE_STORAGE", "sccache": "SCCACHE_REDIS_ENDPOINT"}
DELETING = ("--", "sh", "-ec", '"$@"; rm *.o', "sh")


@pytest.fixture(params=CACHES)
def name(request):
    return request.param


@pytest.fixture
def ci(name, tmp_path):
    made = RUNNERS[name](tmp_path)
    yield made
    made.close()


def causes(report):
    return [(each["id"], each["count"]) for each in report["losses"]["causes"]]


def test_hits_are_verified_misses_explained_and_a_cure_lasts(ci):
    report = ci.job()
    assert (ways(report), causes(report)) == ((3, 0, 0), [("first-seen", 3)])
    ci.write("stock/limit.h", "#define LIMIT 11\n")
    report = ci.job()
    assert (ways(report), causes(report)) == ((1, 2, 0), [("header-changed", 1)])
    ci.write("first/limit.h", "#define LIMIT 20\n")
    assert (ci.build(), ci.output()) == (0, "11 2")
    report = ci.job(*DELETING)
    assert (blamed(report), report["runs"]) == ([("shadowed-header", "limit.h")], 1)
    assert (ci.output(), "pchwatch: repaired" in ci.log) == ("20 2", True)
    assert (ci.build(), ci.output()) == (0, "20 2")


def test_receipts_and_causes_come_through_a_remote_store(ci, name, redis_store):
    ci.variables[STORES[name]] = store = redis_store()
    ci.job()
    ci.lose_the_local_cache()
    ci.write("two.c", "int two(void) { return 3; }\n")
    report = ci.job()
    assert (ways(report), causes(report)) == ((1, 2, 0), [("source-changed", 1)])
    used = [(e["store"], e["health"], e["hits"], e["misses"]) for e in report["stores"]]
    assert used == [(store, "ok", 2, 1)]


def test_a_refusal_names_its_option(ci):
    ci.flags = "-save-temps"
    report = ci.job()
    assert (ways(report), causes(report)) == ((3, 0, 0), [("uncacheable", 3)])
    assert "-save-temps" in report["losses"]["causes"][0]["fix"]


def test_a_cache_that_fails_costs_one_more_run_and_a_compile_error_none(ci):
    ci.cache.write_text("")
    report = ci.job()
    assert (report["status"], report["runs"], ci.output()) == (0, 2, "10 2"), ci.log
    ci.cache.unlink()
    for text in ("int two(void) { return; +\n", '#include "absent.h"\n'):
        ci.write("two.c", text)
        report = ci.job()
        assert (report["status"], report["runs"]) == (2, 1)
        assert report["losses"]["notes"] == ["the counts leave out 1 failed compile"]
