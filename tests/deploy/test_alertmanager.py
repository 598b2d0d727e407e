"""`pchwatch-hub alertmanager`: its input, its routes under amtool, and what really gets sent."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from dashboards.alerts import GROUPS
from pchwatch.util.errors import PchwatchError
from pchwatch_hub.alerting import owners as owners_file
from tests.deploy.servers import generate_config, request, start_alertmanager
from tests.support.processes import wait_for
from tests.support.tools import tool

EXAMPLE = (Path(__file__).parents[2] / "dashboards/owners.example.yaml").read_text()
HOOK = {"webhook": {"url": "http://127.0.0.1:9/"}}
PAGER = {"pagerduty": {"key_file": "/key", "url": "http://127.0.0.1:9/"}}
QUICK = {"group_wait": "1s", "group_interval": "1s"}
DEFAULT = "default: {webhook: {url: 'http://127.0.0.1:9/'}}\n"


def amtool(*arguments):
    done = subprocess.run([tool("amtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def alert(name="PchwatchStalePch", severity="critical", annotations=None, **labels):
    labels = {"alertname": name, "service": "pchwatch", "severity": severity, **labels}
    return {"labels": labels, "annotations": annotations or {}}


def test_routes(tmp_path):
    owners = {"a@example.org": {**HOOK, **PAGER}, "Arm Team": HOOK, "pager-only": PAGER}
    generate_config(tmp_path, {"default": {**HOOK, **PAGER}, "owners": owners})
    for bot_owner, severity, receivers in [
        ("a@example.org", "critical", "page pchwatch: a@example.org"),
        ("Any Name <A@Example.org>", "warning", "pchwatch: a@example.org"),
        ("Arm Team <arm@example.org>", "critical", "pchwatch: Arm Team"),
        ("Arm Team, x, B <a@example.org>", "warning", "pchwatch: Arm Team,pchwatch: a@example.org"),
        ("B <b@example.org>; A <a@example.org> (UTC)", "warning", "pchwatch: a@example.org"),
        ("b@example.org a@example.org.", "warning", "pchwatch: a@example.org"),
        ("pager-only", "critical", "page pchwatch: pager-only"),
        ("pager-only", "warning", "pchwatch-default"),
        ("", "critical", "page pchwatch-default"),
        ("", "warning", "pchwatch-default"),
        ("aa@example.org", "warning", "pchwatch-default"),
        ("a@exampleXorg", "warning", "pchwatch-default"),
        ("Arm Team 2 <a@example.org.uk>", "warning", "pchwatch-default"),
    ]:
        labels = ["service=pchwatch", f"severity={severity}", f"bot_owner={json.dumps(bot_owner)}"]
        config = f"--config.file={tmp_path}/alertmanager.yml"
        assert amtool("config", "routes", "test", config, *labels) == receivers, bot_owner


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        ("---\n" + EXAMPLE.replace("\n", "  \n\n")).encode(),
        json.dumps(yaml.safe_load(EXAMPLE), indent=2).encode(),
    ],
    ids=["Notepad", "UTF-16", "spaces", "JSON"],
)
def test_the_example_gives_one_valid_configuration_however_it_is_saved(tmp_path, saved):
    results = []
    for data in (EXAMPLE.encode(), saved):
        assert generate_config(tmp_path, data).returncode == 0
        results.append((tmp_path / "alertmanager.yml").read_text())
    assert results[0] == results[1]
    assert "SUCCESS" in amtool("check-config", tmp_path / "alertmanager.yml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "default: is required"),
        ("- a", "must be a mapping of default"),
        ("default: [", "line 1: not valid YAML"),
        ("default: {pagerduty: {key_file: /k}}", "default: needs email, slack or webhook"),
        ("default: {email: a@example.org}", "smtp: is required"),
        (DEFAULT + "owner: {}", "owner: unknown key; expected owners"),
        (DEFAULT + "owners: {a: }", "owners.a: needs one of"),
        (DEFAULT + "owners: {a: {emial: x}}", "owners.a.emial: unknown key; expected email"),
        (DEFAULT + "owners: {a: {email: nobody}}", "owners.a.email: must be an email address"),
        (DEFAULT + "owners: {a: {email: '{{.}}@b'}}", "owners.a.email: must be"),
        (DEFAULT + "owners: {a: {slack: {url: s3cret}}}", "owners.a.slack.url: unknown key"),
        (DEFAULT + "owners: {a: {slack: {url_file: s3cret}}}", "owners.a.slack.url_file: must be"),
        (DEFAULT + "owners: {a: {pagerduty: {}}}", "owners.a.pagerduty.key_file: is required"),
        (DEFAULT + "owners: {a: {webhook: {url: 'http://u:s3cret@h'}}}", "owners.a.webhook.url:"),
        (DEFAULT + "owners: {a: {}, A: {}}", "owners.A: is given twice"),
        (DEFAULT + "owners: {'': {}}", "owners: line 2: a key must be plain text"),
        (DEFAULT + "timing: {group_wait: 30}", "timing.group_wait: must be a duration"),
        (DEFAULT + "smtp: {host: mail, from: a@b}", "smtp.host: must be HOST:PORT"),
        (DEFAULT + "smtp: {host: 'm:25', from: a@b, username: u}", "smtp: needs both"),
        ("default:\n  slack:\n    url_file: /u\n    channel: #a", "default.slack.channel: must be"),
        ("\x00\x01", "not text"),
        pytest.param("[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * (owners_file.MAX_BYTES + 1), "larger than the limit", id="large"),
    ],
)
def test_a_wrong_owners_file_is_refused_by_its_key(tmp_path, text, message):
    (tmp_path / "owners.yaml").write_text(text)
    with pytest.raises(PchwatchError) as refusal:
        owners_file.read(str(tmp_path / "owners.yaml"))
    assert f"owners.yaml: {message}" in str(refusal.value)
    assert "s3cret" not in str(refusal.value)


def test_no_working_configuration_is_lost(tmp_path):
    output = tmp_path / "alertmanager.yml"
    output.write_text("# written by hand\n")
    done = generate_config(tmp_path, {"default": HOOK})
    assert (done.returncode, output.read_text()) == (2, "# written by hand\n")
    output.write_text("")
    output.chmod(0o640)
    assert generate_config(tmp_path, {"default": HOOK}).returncode == 0
    good = output.read_text()
    done = generate_config(tmp_path, {"defualt": HOOK})
    assert (done.returncode, output.read_text()) == (2, good)
    assert "defualt" in done.stderr and output.stat().st_mode & 0o777 == 0o640


def test_inhibitions_name_only_alerts_that_exist(tmp_path):
    generate_config(tmp_path, {"default": HOOK})
    known = {each.name.removeprefix("Pchwatch") for group in GROUPS for each in group.alerts}
    for rule in yaml.safe_load((tmp_path / "alertmanager.yml").read_text())["inhibit_rules"]:
        for matcher in rule["source_matchers"] + rule["target_matchers"]:
            assert set(matcher.partition("Pchwatch")[2].strip('()"').split("|")) <= known


def test_an_owners_name_stays_text(tmp_path, spawn, inbox):
    names = [
        ".*",
        "no",
        "007",
        'a"b\\',
        "x|y",
        "(C++) [bots]^$",
        "{{ .Status }}",
        "a: #b",
        "Zoë 李",
    ]
    names += ["Doe, J <j@example.org>", "O'Neil"]
    owners = {name: inbox.hook(f"/{n}") for n, name in enumerate(names)}
    config = {"default": inbox.hook("/default"), "owners": owners, "timing": QUICK}
    address = start_alertmanager(spawn, tmp_path, config)
    everyone = [*names, "x"]
    request(
        f"http://{address}/api/v2/alerts",
        [alert(bot_owner=name, worker=str(n)) for n, name in enumerate(everyone)],
    )
    groups = json.loads(request(f"http://{address}/api/v2/alerts"))
    assert [len(each["receivers"]) for each in groups] == [1] * len(everyone)
    wait_for(lambda: len(inbox.posts) == len(everyone), "every notification")
    got = {path: body["commonLabels"]["bot_owner"] for path, _, body in inbox.posts}
    assert got == {"/default": "x"} | {f"/{n}": name for n, name in enumerate(names)}


def test_one_message_on_each_channel_for_a_builders_incidents(tmp_path, spawn, inbox):
    secrets = {"slack": f"{inbox.url}/slack", "key": "routing-key", "token": "hook-token"}
    for name, text in secrets.items():
        (tmp_path / name).write_text(text)
    contacts = {
        "email": ["a@example.org", "On Call <b@example.org>"],
        "slack": {"url_file": f"{tmp_path}/slack", "channel": "#bots"},
        "pagerduty": {"key_file": f"{tmp_path}/key", "url": f"{inbox.url}/pagerduty"},
        "webhook": {"url": f"{inbox.url}/hook", "token_file": f"{tmp_path}/token"},
    }
    smtp = {"host": inbox.smtp, "from": "pchwatch@example.org", "require_tls": False}
    timing = {"group_wait": "3s", "group_interval": "1s"}
    config = {"default": contacts, "smtp": smtp, "timing": timing}
    alerts_url = f"http://{start_alertmanager(spawn, tmp_path, config)}/api/v2/alerts"
    assert "hook-token" not in (tmp_path / "alertmanager.yml").read_text()
    summary = "Stale in <!channel> & {{ .Status }} on bøt"
    texts = {"summary": summary, "description": "Repair it.", "runbook_url": "http://book#a"}
    place = {"worker": "bot", "builder": "x86"}
    incidents = [
        alert(
            annotations={**texts, "incident_url": f"http://hub/incidents/{n}"}, incident=n, **place
        )
        for n in "12"
    ]
    request(alerts_url, [*incidents, alert("PchwatchUnverifiedPch", "warning", **place)])

    wait_for(lambda: len(inbox.posts) >= 3 and inbox.mails, "every channel")
    (mail,), (slack,), (page,) = inbox.mails, inbox.at("/slack"), inbox.at("/pagerduty")
    body = (
        "Repair it.\nIncident: http://hub/incidents/1\nIncident: http://hub/incidents/2\n"
        "Runbook: http://book#a\n"
    )
    assert mail["Subject"] == f"[pchwatch] {summary} (2 alerts)"
    assert [each.addr_spec for each in mail["To"].addresses] == ["a@example.org", "b@example.org"]
    assert mail.get_body(["html"]) is None
    assert mail.get_body().get_content().splitlines() == body.splitlines()
    (attachment,) = slack["attachments"]
    assert attachment["title"].startswith("Stale in &lt;!channel&gt; &amp; {{ .Status }}")
    assert (slack["channel"], attachment["text"]) == ("#bots", body)
    assert "<!channel>" not in json.dumps(slack)
    assert (page["routing_key"], page["payload"]["custom_details"]["message"]) == (
        "routing-key",
        body,
    )
    assert [h["Authorization"] for p, h, _ in inbox.posts if p == "/hook"] == ["Bearer hook-token"]
    inhibited = json.loads(request(f"{alerts_url}?active=false"))
    assert [each["labels"]["alertname"] for each in inhibited] == ["PchwatchUnverifiedPch"]

    request(alerts_url, [alert("PchwatchWatcherBlind", "warning", worker="other")])
    wait_for(lambda: len(inbox.at("/hook")) == len(inbox.at("/slack")) == 2, "the warning")
    request(alerts_url, [{**each, "endsAt": "2000-01-01T00:00:00Z"} for each in incidents])
    wait_for(lambda: len(inbox.at("/pagerduty")) >= 2, "the end")
    assert [each["event_action"] for each in inbox.at("/pagerduty")] == ["trigger", "resolve"]
    resolved = f"[pchwatch] Resolved: {summary}"
    wait_for(lambda: resolved in [mail["Subject"] for mail in inbox.mails], "the last mail")
