"""The generated files are current, agree with each other, and name only what exists."""

import json
import re
import subprocess
import sys

import jsonschema
import pytest
import yaml

from dashboards.alerts import GROUPS
from dashboards.generate import ROOT, committed_files, files
from pchwatch_hub.alerting.links import Links
from tests.support.processes import PCHWATCH_HUB
from tests.support.tools import grafana_schema

GRAFANA = ROOT / "dashboards/grafana"
ALERTS = [alert for group in GROUPS for alert in group.alerts]


def rules_in(path):
    return [rule for group in yaml.safe_load(path.read_text())["groups"] for rule in group["rules"]]


def test_committed_files_are_current():
    old = [str(path) for path, text in committed_files().items() if path.read_text() != text]
    assert old == [], "run `make dashboards`"


def test_grafana_has_the_same_alerts_as_prometheus():
    managed = rules_in(GRAFANA / "provisioning/alerting/pchwatch.yaml")
    for rule, alert in zip(managed, ALERTS, strict=True):
        rule["annotations"]["description"] += alert.from_a_query  # which Grafana cannot run
    assert rules_in(ROOT / "dashboards/prometheus/rules.yaml") == [
        {
            "alert": rule["title"],
            "expr": rule["data"][0]["model"]["expr"],
            **{key: rule[key] for key in ("for", "labels", "annotations")},
        }
        for rule in managed
    ]
    assert all(re.fullmatch(r"\w{1,40}", rule["uid"]) for rule in managed)  # Grafana's limit


def test_provisioning_leaves_notification_policies_and_contact_points_alone():
    keys = {key for path in GRAFANA.rglob("*.yaml") for key in yaml.safe_load(path.read_text())}
    assert keys == {"apiVersion", "groups", "providers"}


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert.name)
def test_each_alert_has_a_runbook_a_row_in_the_manual_and_a_test(alert):
    runbook = (ROOT / "docs/runbooks.md").read_text().split(f"\n## {alert.name}\n")[1]
    parts = re.findall(r"^\*\*(\w+)\.\*\*", runbook.partition("\n## ")[0], re.MULTILINE)
    assert parts == ["Meaning", "Impact", "Diagnosis", "Mitigation"]
    row = f"| `{alert.name}` | {alert.severity} | {alert.duration} |"
    assert row in (ROOT / "docs/alerts.md").read_text()
    assert f'"{alert.name}"' in (ROOT / "tests/deploy/test_rules.py").read_text()


@pytest.mark.parametrize("name", ["fleet", "worker"])
def test_dashboards_are_whole(name):
    text = (GRAFANA / f"dashboards/pchwatch-{name}.json").read_text()
    board = json.loads(text)
    variables = {variable["name"] for variable in board["templating"]["list"]}
    assert set(re.findall(r"\$\{?([a-z]\w*)", text)) == variables
    assert set(re.findall(r"/d/([\w-]+)", text)) == {"pchwatch-worker"}
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])
    cells = []
    for panel in board["panels"]:
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        cells += [(column, row) for column in range(x, x + w) for row in range(y, y + h)]
        if panel["type"] != "row":
            assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
            assert panel["datasource"]["uid"] == "${datasource}"
    assert len(set(cells)) == len(cells) and max(cells)[0] < 24


def test_a_link_that_would_be_read_as_a_template_is_refused(tmp_path):
    command = [sys.executable, "-m", "dashboards.generate", "--out", tmp_path / "out"]
    done = subprocess.run(
        [*command, "--hub-url", "https://hub/{{ .x }}"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 2 and "--hub-url" in done.stderr
    assert not (tmp_path / "out").exists()


def export(*words, **options):
    return subprocess.run(
        [PCHWATCH_HUB, "export", *words], capture_output=True, text=True, **options
    )


def test_export_writes_what_the_generator_would_and_spares_other_files(tmp_path):
    links = Links("https://[::1]:1/docs/runbooks.md", "https://wiki.example.org/a,b")
    flags = ("--hub-url", links.hub, "--runbook-url", links.runbooks)
    for program in ("prometheus", "grafana"):
        assert export(program, "--out", tmp_path).returncode == 0
        assert export(program, "--out", tmp_path, *flags).returncode == 0
    written = {str(p.relative_to(tmp_path)): p.read_text() for p in tmp_path.rglob("*.*")}
    assert written == files(links)
    assert export("prometheus", *flags).stdout == written["prometheus/rules.yaml"]

    (own := tmp_path / "grafana/provisioning/dashboards/pchwatch.yaml").write_text("mine")
    done = export("grafana", cwd=tmp_path)
    assert (done.returncode, own.read_text()) == (2, "mine") and "did not write it" in done.stderr
    assert links.hub in (tmp_path / "grafana/dashboards/pchwatch-fleet.json").read_text()
    blocked = export("prometheus", "--out", own)
    assert blocked.returncode == 2 and blocked.stderr.count("\n") == 1
    assert export("grafana", "--hub-url", "https://hub/{{ .x }}").returncode == 2


def against_grafanas_schema(board):
    """Every complaint, of the dashboard and of each panel's own options."""
    validator = jsonschema.Draft7Validator(grafana_schema())
    options = [{each["type"]: each["options"]} for each in board["panels"] if "options" in each]
    errors = (e for kinds in ({"dashboard": board}, *options) for e in validator.iter_errors(kinds))
    deepest = (jsonschema.exceptions.best_match([each]) for each in errors)
    return [f"{each.json_path}: {each.message[:200]}" for each in deepest]


@pytest.mark.parametrize("name", ["fleet", "worker"])
def test_dashboards_fit_grafanas_published_schema(name):
    text = (GRAFANA / f"dashboards/pchwatch-{name}.json").read_text()
    assert against_grafanas_schema(json.loads(text)) == []
    for right, wrong in (('"gridPos"', '"gridpos"'), ('"absolute"', '"abs"'), ('"list",', '"a",')):
        assert against_grafanas_schema(json.loads(text.replace(right, wrong)))
