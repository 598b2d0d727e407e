"""Builds from throw-away runners: what `run` sends, and what the hub makes of it."""

import json
import re
import time

import pytest

from pchwatch.builds.ci import Job, job_in
from pchwatch.model.details import Details, RecordedBuild
from pchwatch.model.state import CacheUse, TreeState
from pchwatch.model.stores import StoreUse
from pchwatch.protocol import wire
from pchwatch.protocol.builds import LossReport, LostCompiles, WrongFile, fitted, web_address
from pchwatch_hub.rules.pipelines import MAX_BUILDS
from pchwatch_hub.store import keys
from tests.hub.samples import TREE, build, report_of, send, state
from tests.support.objects import Small
from tests.support.processes import PCHWATCH, pchwatch, wait_for

GITHUB = {
    "GITHUB_REPOSITORY": "org/app",
    "GITHUB_JOB": "linux",
    "GITHUB_REF_NAME": "7/merge",
    "GITHUB_HEAD_REF": "fix/x",
    "GITHUB_SHA": "abc",
    "GITHUB_SERVER_URL": "https://ci.example.org",
    "GITHUB_RUN_ID": "9",
}
JOB = Job("org/app", "linux", "fix/x", "abc", "https://ci.example.org/org/app/actions/runs/9")


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        ({}, Job()),
        (GITHUB | {"JOB_NAME": "other"}, JOB),
        (GITHUB | {"GITHUB_HEAD_REF": ""}, JOB._replace(branch="7/merge")),
        (
            {"CI_PROJECT_PATH": "p", "CI_JOB_NAME": "j", "CI_COMMIT_REF_NAME": "b"}
            | {"CI_COMMIT_SHA": "c", "CI_JOB_URL": "u"},
            Job(*"pjbcu"),
        ),
        (
            {"BUILDKITE_PIPELINE_SLUG": "p", "BUILDKITE_LABEL": "j", "BUILDKITE_BRANCH": "b"}
            | {"BUILDKITE_COMMIT": "HEAD", "BUILDKITE_BUILD_URL": "u", "BUILDKITE_JOB_ID": "1"},
            Job("p", "j", "b", "", "u#1"),
        ),
        (
            {"JOB_NAME": "team/app/fix%2Fx", "BRANCH_NAME": "fix/x", "BUILD_URL": "u"}
            | {"GIT_URL": "https://me:secret@git.example.org/org/app.git", "GIT_COMMIT": "c"},
            Job("org/app", "team/app", "fix/x", "c", "u"),
        ),
        (
            {"JOB_NAME": "j", "GIT_BRANCH": "origin/main", "GIT_URL": "git@example.org:org/app"},
            Job("org/app", "j", "main"),
        ),
        ({"JOB_NAME": "j/PR-3", "BRANCH_NAME": "PR-3", "CHANGE_BRANCH": "b"}, Job("j", "j", "b")),
    ],
)
def test_each_ci_names_its_job(variables, job):
    assert job_in(variables) == job


@pytest.mark.parametrize(
    "url",
    [
        *("javascript:alert(1)", " javascript:alert(1)", "java\nscript://h/%0Aalert(1)", "//h/x"),
        *("data:text/html,x", "ftp://h/", "http:///x", "https://[", "http://h/ x", "http://h\\@x/"),
    ],
)
def test_only_a_web_address_becomes_a_link(hub, url):
    assert web_address(url) == ""
    (number,) = send(hub.agent("w1"), build(url=url))
    assert hub.get(f"builds/{number}")["url"] == ""


def test_jobs_with_only_the_address_and_a_token_are_each_counted_once(hub, tmp_path):
    tree = Small(tmp_path / "tree").shadowed()
    env = {"PCHWATCH_TOKEN": hub.token("pool", "agent"), **GITHUB}
    flags = ("--commit", "def", "--build-url", "https://me:secret@ci.example.org/1")
    reports = []
    for number, more in enumerate([(), flags]):
        files = ("--report", tmp_path / "report", "--summary", tmp_path / "summary")
        state_dir = ("--state-dir", tmp_path / f"state{number}")
        assert tree.clean().run("--hub", hub.url, *state_dir, *files, *more, env=env)
        (page,) = re.findall(rf"{hub.url}(/builds/\w+)", (tmp_path / "summary").read_text())[-1:]
        assert hub.url + page in tree.log and hub.request("GET", page, hub.admin).status == 200
        reports.insert(0, json.loads((tmp_path / "report").read_text()))
    second, first = builds = hub.get("builds?project=org/app&builder=linux&branch=fix/x")["builds"]
    assert [first[name] for name in (*Job._fields, "worker")] == [*JOB, "pool"]
    assert (second["commit"], second["url"]) == ("def", "https://ci.example.org/1")
    assert first["wrong_count"] == 1 and 0 < first["seconds"] < time.time() - first["started_at"]
    for shown, report in zip(builds, reports, strict=True):
        assert [each["path"] for each in shown["wrong"]] == [e["path"] for e in report.pop("wrong")]
        assert {key: shown[key] for key in report} == report
    hub.settle()
    hits = sum(each["losses"]["hits"] for each in reports)
    assert hub.metric("pchwatch_compiles_total", result="hit", builder="linux") == hits
    assert [each["page"] for each in hub.get("workers/pool")["builds"]] == [e["id"] for e in builds]
    assert hub.get("builds?branch=main")["builds"] == []

    assert tree.run("--hub", hub.url, "--worker", "other", env=env)
    assert "speaks for the worker 'pool'" in tree.log


def test_a_build_that_an_agent_reports_too_is_counted_once(hub, spawn, tmp_path):
    tree, env = Small(tmp_path / "tree"), {"PCHWATCH_TOKEN": hub.token("w1", "agent")}
    link = ("--hub", hub.url, "--worker", "w1", "--state-dir", tmp_path / "shared")
    tree.build()
    spawn(PCHWATCH, "watch", tree.root, *link, "--rescan", 0.5, env=env)
    wait_for(lambda: hub.status_of("w1"), "the agent")
    assert tree.clean().run(*link, env=env)
    (listed,) = hub.get("builds")["builds"]
    wait_for(lambda: hub.metric("pchwatch_compiles_total"), "its totals")
    wait_for(lambda: hub.get("workers/w1")["builds"], "its builds")
    assert hub.metric("pchwatch_compiles_total") == listed["losses"]["compiles"] == 2
    assert len(hub.get("workers/w1")["builds"]) == 1


def test_a_step_with_an_odd_link_or_no_compile_is_still_reported(hub, tmp_path):
    env = {"PCHWATCH_TOKEN": hub.token("pool", "agent")}
    flags = ("--hub", hub.url, "--builder", " a\nb ", "--build-url", "javascript:alert(1)")
    done = pchwatch("run", "-C", tmp_path, *flags, "--", "false", env=env)
    assert done.returncode == 1 and "no http or https address" in done.stderr
    (shown,) = hub.get("builds?builder=a%5Cnb")["builds"]
    assert (shown["url"], shown["status"], shown["project"]) == ("", 1, "")


def test_a_report_that_comes_twice_counts_once_and_takes_no_other_workers_id(hub):
    report = report_of(build())
    ids = send(hub.agent("w1"), report, report) + send(hub.agent("w2"), report)
    assert ids[0] == ids[1] != ids[2] and len(hub.get("builds")["builds"]) == 2
    assert hub.metric("pchwatch_compiles_total", worker="w1") == 100
    assert [each["id"] for each in hub.get("builds?worker=w2")["builds"]] == ids[2:]


def test_a_busy_pipeline_levels_off_and_pushes_out_no_nightly_one(hub):
    agent = hub.agent("pool")
    nightly = send(agent, *(build(builder="nightly", hours_ago=24 * n) for n in (1, 2)))
    busy = send(agent, *(build(branch=f"pr-{n}") for n in range(MAX_BUILDS + 10)))
    assert len(hub.redis.keys(keys.BUILD + "*")) == MAX_BUILDS + 2
    listed, query = [], "builds?project=org/app"
    page = hub.get(query)
    while listed.extend(each["id"] for each in page["builds"]) or page["next"]:
        page = hub.get(f"{query}&before={page['next']}")
    assert listed == busy[10:][::-1] + nightly
    assert [each["page"] for each in hub.get("workers/pool")["builds"]][-2:] == nightly
    assert hub.metric("pchwatch_compiles_total") == 100 * (MAX_BUILDS + 12)
    assert b"pr-" not in hub.request("GET", "/metrics").body


def test_a_pipeline_that_is_no_longer_built_is_forgotten_whole(hub):
    store = StoreUse("redis://old", 1, 0, {"read hit": 1})
    send(hub.agent("pool"), report_of(build(builder="old", hours_ago=24 * 31), store), build())
    hub.redis.delete(keys.LEASE + "forget-trends")
    wait_for(lambda: len(hub.get("builds")["builds"]) == 1, "it to go")
    assert [hub.redis.hlen(each) for each in (keys.HISTORIES, keys.STORES)] == [1, 0]
    assert len(hub.redis.keys(keys.PREFIX + "build*")) == 2


def test_one_ledgers_builds_replace_only_its_own(hub):
    agent = hub.agent("w1")

    def listed(*builds):
        details = Details(tuple(RecordedBuild(number, at, "b") for number, at in builds))
        agent.post(wire.Snapshot(1, state(), details), "snapshots")
        hub.settle()
        return [each["at"] for each in hub.get("workers/w1")["builds"]]

    listed((1, 20))
    assert listed((1, 10)) == [20, 10], "the job that began first has ended last"
    assert listed((1, 10), (2, 30), (3, 31)) == [31, 30, 20, 10]
    assert listed((1, 10), (4, 29)) == [29, 20, 10], "its ledger has joined two"


def test_only_a_lasting_fall_of_a_lasting_name_has_a_series(hub):
    agent, fall = hub.agent("pool", owner="team"), "pchwatch_pipeline_fall_timestamp_seconds"
    send(agent, build(builder="job-4711"), build(), build(), build(10), build(10))
    assert (hub.metric(fall), hub.metric("pchwatch_pipeline_hit_ratio")) == (None, 0.55)
    send(agent, build(10))
    assert hub.metric(fall, project="org/app", builder="linux", worker="pool", bot_owner="team")
    send(agent, build(), build())
    assert hub.metric(fall) is None


def test_an_agents_totals_show_its_store_too(hub):
    def totals(hits, errors):
        store = StoreUse("redis://s", operations={"read hit": hits, "read error": errors})
        use = CacheUse("b", {"hit": hits, "miss": errors}, stores=(store,))
        return state()._replace(trees=(TreeState(TREE, "b", use=use),))

    agent = hub.agent("w1")
    for each in (totals(1000, 0), totals(1010, 30)):
        agent.report(each)
    page = hub.request("GET", "/stores", hub.admin).body.decode()
    assert "failing" in page and "30 errors in 40 operations" in page


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        ({"builder": " "}, "needs a builder"),
        ({"branch": "x" * 513}, "characters in a name"),
        ({"verified": -1}, "from 0 to"),
        ({"seconds_saved": 1e18}, "from 0 to"),
        ({"losses": LossReport(1, 2)}, "more hits than compiles"),
        ({"wrong": (WrongFile("x" * 4000),) * 20}, "bytes of a build"),
    ],
)
def test_a_build_past_the_limits_is_refused_with_the_cause(hub, wrong, complaint):
    answer = hub.agent("w1").post(report_of(build(**wrong))._replace(use=CacheUse()), "builds")
    assert answer.status == 400 and complaint in answer.json["message"]
    assert hub.get("builds")["builds"] == []


def test_the_largest_build_is_cut_to_fit_and_keeps_its_avoidable_cause(hub):
    text = "\N{SNOWMAN}" * 5000
    causes = [LostCompiles("header-changed", 1, 99 - n, n == 50, text, text) for n in range(60)]
    huge = build(branch=text, wrong=(WrongFile(text),) * 500, wrong_count=500)
    huge = huge._replace(losses=huge.losses._replace(causes=tuple(causes)))
    (number,) = send(hub.agent("w1"), report_of(fitted(huge)))
    shown = hub.get(f"builds/{number}")
    assert shown["wrong_count"] == 500 and any(e["avoidable"] for e in shown["losses"]["causes"])
