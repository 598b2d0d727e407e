"""What holds for a wrong PCH, module and object alike. Each tree prints 10, and should print 20."""

import re
import shlex

import pytest

from tests.support import objects
from tests.support.checks import fingerprint
from tests.support.gate import hold_build
from tests.support.processes import PCHWATCH, pchwatch, pchwatch_json, wait_for
from tests.support.tools import long

SCENARIOS = {"pch": objects.shadow_pch, "object": objects.shadow, "module": objects.module}


@pytest.fixture(params=["pch", "object", long("module")])
def kind(request):
    return request.param


@pytest.fixture
def tree(make_tree, kind):
    made = make_tree("clang++" if kind != "object" else "g++")
    SCENARIOS[kind](made)
    return made


@pytest.fixture
def cure(kind, tree):
    return ["invalidate", tree.out] if kind == "pch" else ["audit", "--repair", tree.out]


def first_repair(*command):
    status, report = pchwatch_json(*command)
    return status, report["repairs"][0]["outcome"], report["repairs"][0]["message"]


def run(tree, *flags):
    return pchwatch("run", *flags, "--", tree.cmake, "--build", tree.out)


def make_read_only(tree):
    (tree.root / "ccache/ccache.conf").write_text("read_only = true\n")


@pytest.mark.alike
def test_told_not_to_repair_run_fails_and_names_a_fix_that_works(tree):
    done = run(tree, "--no-repair")
    assert (done.returncode, tree.output()) == (1, "10"), done.stderr
    fix = re.search(r"fix: pchwatch (.*)", done.stderr)[1]
    assert pchwatch(*shlex.split(fix)).returncode == 0
    assert tree.configure().build() and tree.output() == "20"


@pytest.mark.alike
def test_a_read_only_cache_is_not_called_cured_but_run_gives_the_right_program(tree, cure):
    make_read_only(tree)
    status, outcome, message = first_repair(*cure)
    assert (status, outcome, pchwatch("status").returncode) == (1, "failed", 1)
    assert message.startswith("the tree is repaired, but") and "read-only" in message
    assert tree.configure().build() and tree.output() == "10"
    done = run(tree.configure())
    assert (done.returncode, tree.output(), "read-only" in done.stderr) == (0, "20", True)


@pytest.mark.alike
def test_nothing_is_cured_during_a_build_but_a_cure_waits_if_asked(kind, tree, cure, spawn):
    build = hold_build(spawn, tree.out)
    before = fingerprint(tree.root)
    done = pchwatch(*cure)
    assert f"make (process {build.popen.pid})" in done.stdout + done.stderr
    assert done.returncode == pchwatch(*cure, "--wait", "--timeout", "0.3").returncode
    assert done.returncode == (1 if kind == "pch" else 3), "no object is accused during a build"
    waiting = spawn(PCHWATCH, *cure, "--wait")
    assert fingerprint(tree.root) == before
    build.kill()
    assert waiting.popen.wait(60) == 0, waiting.output
    assert tree.build() and tree.output() == "20"


@pytest.mark.alike
def test_an_agent_cures_when_the_build_has_ended(tree, watch, spawn):
    build = hold_build(spawn, tree.out)
    agent = watch(tree.out, "--repair", "--rescan", "0.1")
    for _ in range(6):
        before = agent.metric("last_report_timestamp_seconds") or 0
        wait_for(lambda before=before: agent.metric("last_report_timestamp_seconds") > before)
    assert not agent.metric("repairs_total")
    build.kill()
    wait_for(lambda: agent.metric("repairs_total", outcome="repaired"))
    agent.wait_for_metric("incidents_open", 0)
    assert tree.configure().build() and tree.output() == "20"


@pytest.mark.alike
def test_an_agent_backs_off_after_a_cure_that_failed(tree, watch):
    make_read_only(tree)
    agent = watch(tree.out, "--repair", "--rescan", "0.1")
    wait_for(lambda: "again for 60 s" in agent.process.output)
    assert agent.metric("incidents_open")
