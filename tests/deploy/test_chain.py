"""From a poisoned cache to its owner's webhook and back, on real programs throughout."""

import json
import math
import re
import time
from functools import partial
from pathlib import Path

import pytest
import yaml

from pchwatch.model.stores import StoreUse
from tests.deploy.servers import Prometheus, start_alertmanager
from tests.hub.browser import phone, sign_in, text_of
from tests.hub.samples import build, report_of, send
from tests.support import lab
from tests.support.hub import ScriptedAgent
from tests.support.processes import PCHWATCH, free_port, pchwatch, wait_for

ROOT = Path(__file__).parents[2]
OWNER = "Bot Owner <owner@example.org>"
RUNBOOKS = "https://wiki.example.org/runbooks"
PATIENCE = 600
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
pytestmark = pytest.mark.timeout(1200)
PACES = [
    pytest.param(60, id="a minute a second"),
    pytest.param(1, id="as shipped", marks=pytest.mark.long),
]


def hastened(rules, pace, directory):
    """The rules with every duration divided by `pace`, and nothing else changed."""
    text = re.sub(
        r"(?<=[ \[:])(\d+)([smhd])\b",
        lambda match: f"{int(match[1]) * SECONDS[match[2]] * 1000 // pace}ms",
        rules.read_text(),
    )
    (directory / "rules.yaml").write_text(text)
    return rules if pace == 1 else directory / "rules.yaml"


def owners(inbox):
    return {
        "default": inbox.hook("/default"),
        "owners": {"owner@example.org": inbox.hook("/owner"), "other": inbox.hook("/other")},
        "timing": {"group_wait": "1s", "group_interval": "2s"},
    }


def watch(spawn, tree, worker, owner, *flags, token=""):
    """Returns the HOST:PORT of the agent's own metrics."""
    address = f"127.0.0.1:{free_port()}"
    agent = spawn(
        *(PCHWATCH, "watch", tree.out, "--worker", worker, "--owner", owner, "--rescan", "1"),
        *("--metrics", address, "--state-dir", tree.root / "state", *flags),
        env={"PCHWATCH_TOKEN": token},
    )
    wait_for(lambda: "ready as worker" in agent.output, "the agent")
    return address


def pages(inbox):
    """Where each notice about a stale PCH went, and what it said."""
    return [
        (path, body["status"])
        for path, _, body in inbox.posts
        if body["groupLabels"]["alertname"] == "PchwatchStalePch"
    ]


def first_page(inbox):
    wait_for(lambda: pages(inbox), "the page", PATIENCE)
    page = next(b for b in inbox.at("/owner") if b["commonLabels"]["severity"] == "critical")
    (alert,) = page["alerts"]
    return alert


def panel_queries(directory):
    variables = {"$worker": "bot-1", "$bot_owner": ".*", "$__rate_interval": "1m"}
    for path in sorted(directory.glob("grafana/dashboards/*.json")):
        for panel in json.loads(path.read_text())["panels"]:
            for target in panel.get("targets", []):
                query = re.sub(r"\$\w+", lambda match: variables[match[0]], target["expr"])
                yield f"{path.stem}: {panel['title']}", query, target["instant"]


def empty_panels(prometheus, directory):
    empty = []
    for title, query, instant in panel_queries(directory):
        if instant:
            values = prometheus.values(query)
        else:
            span = {"start": time.time() - 60, "end": time.time(), "step": 2}
            series = prometheus.api("query_range", query=query, **span)["result"]
            values = [float(value) for each in series for _, value in each["values"]]
        if not any(map(math.isfinite, values)):
            empty.append(title)
    return empty


@pytest.mark.parametrize("pace", PACES)
def test_a_poisoned_cache_pages_its_owner_once_until_it_is_repaired(
    make_tree, spawn, hub, inbox, tmp_path, pace
):
    site = tmp_path / "site"
    links = ["--hub-url", hub.url, "--runbook-url", RUNBOOKS]
    for program in ("prometheus", "grafana"):
        assert hub.console("export", program, "--out", site, *links).returncode == 0
    tree, neighbour = make_tree(name="x86"), make_tree(name="arm")
    lab.healthy(tree)
    lab.healthy(neighbour)
    linked = ("--hub", hub.url, "--allow-remote-invalidate")
    agent = watch(spawn, tree, "bot-1", OWNER, *linked, token=hub.token("bot-1", "agent"))
    watch(spawn, neighbour, "bot-2", "other", *linked, token=hub.token("bot-2", "agent"))
    alertmanager = start_alertmanager(spawn, tmp_path, owners(inbox))
    rules = hastened(site / "prometheus/rules.yaml", pace, tmp_path)
    # The agent is scraped beside the hub, which must double nothing.
    targets = [f"127.0.0.1:{hub.port}", agent]
    prometheus = Prometheus(spawn, tmp_path, rules, targets, alertmanager)
    assert prometheus.query("ALERTS{alertname='PchwatchStalePch'}") == []

    state = ("--state-dir", tree.root / "state")
    for misses in (1, 2):  # a counter has to be seen before its increase can be
        tree.edit_source()
        assert pchwatch("run", *state, "--", "ninja", "-C", tree.out).returncode == 0
        counted = f"min(pchwatch_compiles_total{{result='miss'}}) == {misses}"
        wait_for(partial(prometheus.query, counted), "the recorded build", 120)
    pool, store = (
        ScriptedAgent(hub, "bot-1", hub.admin, False),
        StoreUse("redis://s", 1, 0, {"read hit": 1}, {"read": 0.1}),
    )
    for number, hits in enumerate((100, 100, 10, 10, 10), 1):
        send(pool, report_of(build(hits), store))
        counted = f"sum(pchwatch_store_operations_total) == {number}"
        wait_for(partial(prometheus.query, counted), "the reported build", 120)

    # The second half of lab.revert, now that everything is watching.
    assert tree.commit(lab.header(table=12345))
    assert not tree.commit(lab.header()) and "has been modified" in tree.log
    alert = first_page(inbox)
    assert alert["annotations"]["summary"] == "Stale precompiled header in x86 on bot-1"
    assert alert["annotations"]["runbook_url"] == f"{RUNBOOKS}#pchwatchstalepch"
    with phone() as browser:
        browser.get(alert["annotations"]["incident_url"])
        sign_in(browser, hub.token("paged", "viewer"))
        assert text_of(browser, "h1") == "A stale PCH on bot-1"
        assert text_of(browser, "#state").split()[::4] == ["open", alert["labels"]["incident"]]
        assert str(tree.pch) in text_of(browser, "main")

    try:
        wait_for(lambda: not empty_panels(prometheus, site), "every panel", 120)
    except AssertionError:
        pytest.fail(f"empty panels: {empty_panels(prometheus, site)}")
    for title, query, _ in panel_queries(site):
        if title.endswith(("Open incidents", "Stale PCHs")):
            assert prometheus.values(query) == [1], title
    grafana = yaml.safe_load((site / "grafana/provisioning/alerting/pchwatch.yaml").read_text())
    rules = [rule for group in grafana["groups"] for rule in group["rules"]]
    queries = {rule["title"]: rule["data"][0]["model"]["expr"] for rule in rules}
    wait_for(lambda: prometheus.query(queries["PchwatchStalePch"]), "Grafana's query", 120)
    firing = {name for name, query in queries.items() if prometheus.query(query)}
    assert firing - {"PchwatchPipelineHitRateFell"} == {"PchwatchStalePch"}

    # Neither a clean builder's empty tree nor a restart of the hub ends the page.
    tree.configure()
    wait_for(lambda: hub.metric("pchwatch_pchs", worker="bot-1") == 0, "the empty tree")
    hub.processes["api"].kill()
    wait_for(lambda: prometheus.query("ALERTS{alertname='PchwatchHubDown'}"), "the outage", 120)
    hub.start_api()
    assert not tree.build()
    wait_for(lambda: hub.metric("pchwatch_pchs", verdict="stale") == 1, "the stale PCH", 120)
    assert pages(inbox) == [("/owner", "firing")]

    remote = ("--hub", hub.url, "--worker", "bot-1", "--wait")
    done = pchwatch("invalidate", *remote, env={"PCHWATCH_TOKEN": hub.admin})
    assert done.returncode == 0, done.stdout + done.stderr
    wait_for(lambda: len(pages(inbox)) > 1, "the resolved notice", PATIENCE)
    assert pages(inbox) == [("/owner", "firing"), ("/owner", "resolved")]
    assert inbox.at("/other") == []
    assert tree.configure().build() and tree.output() == "10"
    groups = prometheus.api("rules")["groups"]
    assert [r["name"] for g in groups for r in g["rules"] if r["health"] == "err"] == []


@pytest.mark.long
@pytest.mark.parametrize("pace", PACES)
def test_the_shipped_rules_fire_against_a_lone_agent(make_tree, spawn, inbox, tmp_path, pace):
    tree = make_tree(name="x86")
    lab.revert(tree)
    agent = watch(spawn, tree, "bot-1", OWNER)
    alertmanager = start_alertmanager(spawn, tmp_path, owners(inbox))
    rules = hastened(ROOT / "dashboards/prometheus/rules.yaml", pace, tmp_path)
    Prometheus(spawn, tmp_path, rules, [agent], alertmanager)

    annotations = first_page(inbox)["annotations"]
    assert "pchwatch status" in annotations["description"] and not annotations.get("incident_url")
    done = pchwatch("invalidate", tree.out, "--state-dir", tree.root / "state")
    assert done.returncode == 0, done.stdout + done.stderr
    wait_for(lambda: len(pages(inbox)) > 1, "the resolved notice", PATIENCE)
    assert pages(inbox) == [("/owner", "firing"), ("/owner", "resolved")]
    assert inbox.at("/default") == inbox.at("/other") == []
