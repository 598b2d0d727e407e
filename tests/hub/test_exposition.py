"""The hub writes the text format itself; the library and promtool hold it to account."""

import subprocess

from prometheus_client.parser import text_string_to_metric_families

from pchwatch.model.state import CacheStats, CacheUse, Incident, TreeState, WorkerState
from pchwatch.model.stores import StoreUse
from pchwatch.protocol.metrics import WorkerView, families_of
from pchwatch.util.text import printable
from pchwatch_hub.services.exposition import Exposition
from tests.hub.samples import stale, state
from tests.support.tools import tool

ODD = 'a"b\\c\nd\udcff{é},\\'
CACHES = (CacheStats(ODD, ODD, hits=2**40, misses=0), CacheStats("sccache", "s", up=False))


def test_the_library_reads_back_what_was_written():
    use = CacheUse(
        ODD, {"hit": 3, "miss": 1}, {"evicted": 1}, {"evicted": 0.25}, {"receipt": 3}, 9.5
    )
    use = use._replace(stores=(StoreUse(ODD, operations={"read hit": 6}, waits={"read": 0.5}),))
    trees = (
        TreeState("/1", ODD, (), {"failed": 2}, 3, use=use),
        TreeState("/2", ODD, (), {"failed": 1}),
    )
    incident = Incident(7, "gone", "/3", "/3/p", "mtime", "breaks", "size", 1.5e9 + 0.25, 2)
    busy = WorkerState(ODD, ODD, trees, CACHES, 1, 2, {"same": 4}, 1e-7, 5, 0.5)
    views = [
        WorkerView(busy, {ODD: {"stale": 2}}, [incident], 1.7e9),
        WorkerView(WorkerState("no-agent", ""), {}, [incident], None),
    ]
    later = [WorkerView(busy._replace(lost_events=9, trees=trees[1:]), {}, [], 1.8e9)]
    exposition = Exposition()
    for shown in (views, later, views):  # it keeps lines from one scrape to the next
        assert exposition.text(shown) == Exposition().text(shown)
    parsed = list(text_string_to_metric_families(exposition.text(views)))
    assert all(family.samples for family in parsed[:22])
    samples = [each for family in parsed for each in family.samples]
    assert samples == [each for family in families_of(views) for each in family.samples]

    def value(name, **labels):
        labels |= {"worker": printable(ODD), "bot_owner": printable(ODD)}
        (found,) = (e for e in samples if (e.name, e.labels) == (f"pchwatch_{name}", labels))
        return found.value

    odd = printable(ODD)
    assert value("repairs_total", builder=odd, outcome="failed") == 3
    assert value("miss_seconds_total", builder=odd, cause="evicted") == 0.25
    assert value("store_seconds_total", builder=odd, store=odd, operation="read") == 0.5
    assert value("cache_hits_total", kind=odd, cache=odd) == 2**40
    assert value("deep_check_cpu_seconds_total") == 1e-7
    assert (value("detection_seconds_count"), value("detection_seconds_sum")) == (5, 0.5)


def test_promtool_accepts_a_scrape(hub):
    hub.agent("w1").report(state(stale(), builder=ODD, owner=ODD, caches=CACHES))
    text = hub.request("GET", "/metrics").body
    done = subprocess.run([tool("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
