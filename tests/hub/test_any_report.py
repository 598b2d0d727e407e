"""Whatever the API acknowledges can be judged, scraped and shown."""

import html
import random
import re
from collections.abc import Mapping
from types import NoneType
from typing import Literal, get_args, get_origin, get_type_hints

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pchwatch.protocol import codec, wire
from pchwatch.protocol.builds import BuildReport
from pchwatch_hub.store import keys
from tests.support.tools import long

AWKWARD = {
    str: ["", "a", "/a", "/a/b", "\udcff", "\ud800\0\n", '"\\', "é" * 300],
    int: [0, 1, -1, 2**64],
    float: [0.0, -1e19, 1e19, 1e-300, 1.7e9],
    bool: [False, True],
    NoneType: [None],
}


def anything(kind, rng, awkward=AWKWARD):
    arguments = get_args(kind)
    if kind in awkward:
        return rng.choice(awkward[kind])
    if codec.is_union(kind):
        return anything(rng.choice(arguments), rng, awkward)
    if get_origin(kind) is Literal:
        return rng.choice(arguments)
    if get_origin(kind) is tuple:
        return tuple(anything(arguments[0], rng, awkward) for _ in range(rng.randrange(4)))
    if get_origin(kind) is Mapping:
        return {rng.choice(["failed", "same", "\udcff"]): anything(arguments[1], rng, awkward)}
    hints = get_type_hints(kind).items()
    chosen = [(n, hint) for n, hint in hints if n not in kind._field_defaults or rng.random() < 0.7]
    return kind(**{name: anything(hint, rng, awkward) for name, hint in chosen})


@pytest.mark.parametrize("seed", [0, long(1), long(2)])
def test_random_reports(hub, seed):
    rng = random.Random(seed)
    agents = [hub.agent(name) for name in ("w1", "w2", "w3")]
    accepted = 0
    for sequence in range(1, 301):
        report = anything(wire.Report, rng)._replace(stream="s", sequence=sequence, results=())
        report = report._replace(vitals=report.vitals and report.vitals._replace(trees=()))
        words = {"cause": "mtime", "impact": rng.choice(["breaks", "newer"])}
        incidents = tuple(each._replace(**words) for each in report.incidents if each.tree)
        report = report._replace(incidents=incidents)
        assert codec.loads(wire.Report, codec.dumps(report)) == report
        answer = agents[sequence % len(agents)].post(
            wire.Batch(1, report.at, "s", sequence, (report,))
        )
        assert answer.status == 200 or answer.json["message"] == "a tree needs a path"
        accepted += answer.status == 200
    hub.settle()
    assert hub.metric("pchwatch_hub_reports_total", outcome="accepted") == accepted > 200

    scraped = text_string_to_metric_families(hub.request("GET", "/metrics").body.decode())
    series = [(s.name, *sorted(s.labels.items())) for family in scraped for s in family.samples]
    assert len(series) == len(set(series))
    incidents = [name.decode().rpartition(":")[2] for name in hub.redis.keys(keys.INCIDENT + "*")]
    assert incidents
    pages = [f"{prefix}/incidents/{number}" for number in incidents for prefix in ("", wire.API)]
    pages += [f"{prefix}/workers/{each.worker}" for each in agents for prefix in ("", wire.API)]
    for page in ("/", "/stores", "/incidents", f"{wire.API}/fleet", *pages):
        assert hub.request("GET", page, hub.admin).status == 200


def test_random_builds(hub):
    rng, agent, pages = random.Random(0), hub.agent("w1"), {"/", "/stores", "/workers/w1"}
    figures = AWKWARD | {int: [0, 1, 10**10], float: [0.0, 1e-300, 1.7e9, 1e10]}
    for number in range(200):
        report = anything(BuildReport, rng, figures)._replace(schema=1)
        build = report.build._replace(id=str(number), project=rng.choice(["", "\udcff"]))
        sent_at = build.started_at + rng.choice([0, 20 * 86400])  # an older pipeline would expire
        answer = agent.post(report._replace(build=build, sent_at=sent_at), "builds")
        assert answer.status in (200, 400)
        pages |= {f"/builds/{answer.json['id']}"} if answer.status == 200 else set()
    hub.settle()
    listing = hub.request("GET", "/pipelines", hub.admin).body.decode()
    pipelines = set(
        map(html.unescape, re.findall(r'href="(/pipelines\?[^"]*builder[^"]*)', listing))
    )
    assert len(pages) > 50 and len(pipelines) > 5
    for page in ("/metrics", *pages, *pipelines):
        assert hub.request("GET", page, hub.admin).status == 200, page
