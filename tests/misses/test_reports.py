"""How lost hits are asked for and shown: `misses`, `run`, its summary, and the agent's metrics."""

import shutil
import sqlite3

import pytest
from markdown_it import MarkdownIt

from tests.support.agent import Watch
from tests.support.misses import ALL, PARTS, counts, misses, only
from tests.support.objects import Small
from tests.support.processes import PCHWATCH, pchwatch, pchwatch_json, wait_for
from tests.support.tools import long


def test_an_earlier_build_of_a_tree_that_is_gone(project):
    tree = project()
    first = tree.build()["build"]
    tree.edit("include/common.h")
    second = tree.build()["build"]
    tree.edit("main.cpp")
    tree.build()
    gone = tree.out
    tree.move("elsewhere")
    tree.build()
    for each in (gone, tree.root / "src", tree.root / "elsewhere", tree.cache):
        shutil.rmtree(each)
    only(misses(), "path-changed", ALL, True)
    only(misses(gone), "source-changed", 1, False)
    only(misses("--build", second), "header-changed", PARTS, False)
    report = misses("--against", first)
    assert counts(report) == [("header-changed", PARTS, False), ("source-changed", 1, False)]
    assert report["against"] == first
    listed = pchwatch_json("misses", gone, "--list")[1]["builds"]
    assert [(each["build"], each["hits"]) for each in listed] == [(1, 0), (2, 1), (3, PARTS)]
    said = pchwatch("misses", "--build", second).stdout
    assert f"{gone}: 1 hit, {PARTS} misses." in said and "src/include/common.h changed" in said


def test_the_week(project):
    tree = project()
    tree.build()
    for job in ("job-1", "job-2"):
        tree.move(job)
        tree.edit("include/common.h")
        tree.build()
    week = misses("--week")
    assert (week["builds"], week["compiles"]) == (3, 3 * ALL)
    assert ("path-changed", 2, True) in counts(week)
    (header,), (cache,) = week["headers"], week["caches"]
    assert (header["path"], header["count"]) == ("src/include/common.h", 2 * PARTS)
    held = sum(each.stat().st_blocks * 512 for each in tree.cache.glob("?/?/*[RM]"))
    assert (cache["used_bytes"], cache["large_enough"]) == (held, True)
    said = pchwatch("misses", "--week").stdout
    assert f"src/include/common.h: {2 * PARTS} compiles" in said and "is large enough" in said


def test_no_recorded_build(project, tmp_path):
    for flags in ((), ("--week",), ("--list",), ("--build", "1")):
        assert pchwatch_json("misses", *flags)[0] == 3
    project().build()
    done = pchwatch("misses", tmp_path.parent / "other")
    assert done.returncode == 3 and "pchwatch run" in done.stdout


def test_bad_arguments(project):
    project().build()
    for words in (
        "--build 7",
        "--build ²",
        f"--against {10**30}",
        "--against 1",
        "--week --against 1",
    ):
        done = pchwatch("misses", *words.split())
        assert done.returncode == 2 and words.split()[0] in done.stderr, done


@pytest.mark.parametrize(
    "damage",
    ["shared SET packed = x'00'", "entries SET entry = '[1]'", long("entries SET inputs = 'text'")],
)
@pytest.mark.alike
def test_a_damaged_ledger_fails_no_build(project, tmp_path, damage):
    tree, state = project(), ("--state-dir", tmp_path / "kept")
    tree.configure()
    assert (
        pchwatch("run", *state, "--", "ninja", "-C", tree.out, env=tree.environment).returncode == 0
    )
    with sqlite3.connect(tmp_path / "kept/ledger.sqlite3") as ledger:
        ledger.execute(f"UPDATE {damage}")
    tree.edit("include/common.h")
    done = pchwatch("run", *state, "--", "ninja", "-C", tree.out, env=tree.environment)
    assert done.returncode == 0 and "ledger" in done.stderr and "not explained" not in done.stderr


def test_run_ends_with_one_line_and_appends_a_summary(project, tmp_path):
    tree, summary = project(), tmp_path / "summary.md"
    summary.write_text("# Before")
    for number in (1, 2):
        tree.flags(f'"-frandom-seed={number}" "-I/<b>`@you`|*{number}*"')
        tree.build("--summary", summary)
    last = tree.said.splitlines()[-1]
    assert last == f"pchwatch: cache: 0 hits, {ALL} misses"
    page = MarkdownIt("commonmark").render(summary.read_text())
    assert page.startswith("<h1>Before</h1>") and page.count("<h3>pchwatch</h3>") == 2
    assert "-I/&lt;b&gt;`@you`|*2* is new; " in page
    assert "<b>" not in page and "<em>" not in page
    tree.flags('-frandom-seed=3 "-I/<b>`@you`|*2*"')
    tree.build("--summary", tmp_path / "no/such.md")
    assert "costliest avoidable cause: -frandom-seed=3 was 2" in tree.said
    assert "no summary was written" in tree.said


def test_the_summary_has_the_verdicts_and_repairs(tmp_path):
    tree = Small(tmp_path / "tree").shadowed()
    assert tree.run("--summary", tmp_path / "summary.md")
    text = (tmp_path / "summary.md").read_text()
    assert all(each in text for each in ("passed", "shadowed-header", "repaired", "again"))


def test_the_agent_exports_runs_causes_and_the_cache_of_a_tree_with_no_pch(project, spawn):
    tree = project()
    agent = Watch(spawn, tree.root, "--deep-budget", 0, "--rescan", 0.2, "--builder", "b")
    tree.build("--builder", "b")
    tree.move("job-2")
    tree.edit("include/common.h")
    tree.build("--builder", "b")
    agent.wait_for_metric("misses_total", PARTS, cause="header-changed")
    assert agent.metric("compiles_total", result="miss") == 2 * ALL
    assert agent.metric("miss_seconds_total", cause="path-changed") > 0
    agent.wait_for_metric("cache_misses_total", 2 * ALL, cache=str(tree.cache))


def test_the_agent_explains_a_logged_build_and_counts_none_twice(project, spawn, monkeypatch):
    tree = project()
    monkeypatch.setenv("CCACHE_LOGFILE", str(tree.root / "ccache.log"))
    options = (tree.root, "--deep-budget", 0, "--rescan", 0.3)
    agent = Watch(spawn, *options)
    tree.configure()
    tree.shell(["ninja", "-C", tree.out])
    agent.wait_for_metric("misses_total", ALL, cause="first-seen")
    tree.edit("include/common.h")
    # The agent has made its own account of these compiles before the step ends.
    waiting = "until $0 misses --week | grep -q header-changed; do sleep 0.1; done"
    step = ["sh", "-c", f"ninja -C {tree.out} && {waiting}", PCHWATCH]
    assert pchwatch("run", "--", *step, env=tree.environment).returncode == 0
    only(misses(), "header-changed", PARTS, False)
    agent.process.stop()
    agent = Watch(spawn, *options)  # which reads the log again
    tree.edit("main.cpp")
    tree.shell(["ninja", "-C", tree.out])
    wait_for(lambda: agent.metric("misses_total", cause="source-changed"), "the last build")
    assert agent.metric("compiles_total") == misses("--week")["compiles"] == ALL + PARTS + 1
