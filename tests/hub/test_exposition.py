"""The hub writes the text format itself; the library and promtool hold it to account."""

import subprocess
from functools import partial
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from pchwatch.model.state import CacheStats, CacheUse, Incident, TreeState, WorkerState
from pchwatch.protocol.metrics import Exposition, WorkerView, families
from tests.hub.samples import stale, state
from tests.support.tools import tool

ODD = 'a"b\\c\nd\udcff{é},\\'
CACHES = (CacheStats(ODD, ODD, hits=2**40, misses=0), CacheStats("sccache", "s", up=False))


def test_the_text_says_what_the_library_would():
    use = CacheUse(ODD, {"hit": 3, "miss": 1}, {"evicted": 1}, {"evicted": 0.25})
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
        expected = generate_latest(SimpleNamespace(collect=partial(families, shown))).decode()
        parsed = list(text_string_to_metric_families(exposition.text(shown)))
        assert parsed == list(text_string_to_metric_families(expected))
    assert all(family.samples for family in parsed[:18])


def test_promtool_accepts_a_scrape(hub):
    hub.agent("w1").report(state(stale(), builder=ODD, owner=ODD, caches=CACHES))
    text = hub.request("GET", "/metrics").body
    done = subprocess.run([tool("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
