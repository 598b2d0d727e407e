"""Several builds, runs and repairs on one tree."""

import fcntl
import os
import shutil
import subprocess

import pytest

from pchwatch.system.scratch import scratch_directory
from tests.support import lab
from tests.support.checks import check
from tests.support.gate import Gate
from tests.support.plain import MakeTree
from tests.support.processes import PCHWATCH, pchwatch, wait_for
from tests.support.tools import tool

A, TOP = lab.header(), lab.header(limit="TOP")
_NO_LOCKS = """\
import errno, fcntl
def fail(*_):
    raise OSError(errno.ENOLCK, "No locks available")
fcntl.flock = fcntl.fcntl = fail
"""


@pytest.fixture
def poisoned(make_tree):
    tree = make_tree("g++")
    lab.silent_gcc(tree)
    return tree


def paused_step(spawn, tree, tmp_path, build):
    """A step whose words name no tree. It waits between its build and its test."""
    script, built, go = tmp_path / "step.sh", tmp_path / "built", tmp_path / "go"
    script.write_text(
        f"cd {tree.out}; {build} || exit; touch {built}; until [ -e {go} ]; do sleep 0.02; done\n"
        f"./app >{tmp_path}/tested\n"
    )
    script.chmod(0o755)
    step = spawn(PCHWATCH, "run", "--", script, cwd=tmp_path)
    wait_for(built.exists, "the build")

    def finish():
        go.touch()
        return step.popen.wait(60), (tmp_path / "tested").read_text()

    return finish


def test_what_a_step_built_is_rebuilt_after_an_agents_repair(poisoned, spawn, watch, tmp_path):
    finish = paused_step(spawn, poisoned, tmp_path, "ninja")
    agent = watch(poisoned.out, "--repair", "--state-dir", tmp_path / "other")
    agent.wait_for_metric("repairs_total", 1, outcome="repaired")
    assert finish() == (0, "20")


def test_so_are_objects_that_make_does_not_know_to_depend_on_the_pch(tmp_path):
    tree = MakeTree(tmp_path / "tree")
    tree.write("Makefile", (tree.out / "Makefile").read_text().replace("cpp pch.h", "cpp | pch.h"))
    assert tree.commit(A) and tree.commit(TOP) and tree.output() == "10"
    assert pchwatch("invalidate", tree.out).returncode == 0
    assert tree.build() and tree.output() == "20"


def test_objects_that_the_cache_keeps_are_replaced_once_by_a_later_run(
    make_tree, sccache, tmp_path
):
    tree = sccache.use_in(make_tree("g++"))
    lab.silent_gcc(tree)
    repair = pchwatch("invalidate", tree.out, "--state-dir", tmp_path / "other")
    assert "SCCACHE_RECACHE=1" in repair.stdout
    first, second = (pchwatch("run", "--", "ninja", cwd=tree.out) for _ in range(2))
    assert (first.returncode, "again with SCCACHE_RECACHE" in first.stderr) == (0, True)
    assert (tree.output(), "no work to do" in second.stdout) == ("20", True)
    assert "again" not in second.stderr


def test_an_unproven_repair_closes_no_incident_of_an_agent_with_another_ledger(
    poisoned, watch, tmp_path
):
    agent = watch(poisoned.out, "--deep-budget", 0, "--state-dir", tmp_path / "other")
    agent.wait_for_metric("incidents_open", 1)
    assert pchwatch("invalidate", poisoned.out, env={"CCACHE_READONLY": "1"}).returncode == 1
    agent.wait_for_verdict("fresh")
    assert agent.metric("incidents_open") == 1
    assert pchwatch("invalidate", poisoned.out).returncode == 0
    agent.wait_for_metric("incidents_open", 0)


def test_a_second_run_waits_until_the_first_has_healed_the_tree(make_tree, spawn, tmp_path):
    hold, slow = tmp_path / "hold", tmp_path / "slow"
    slow.write_text(f'#!/bin/sh\nwhile [ -e {hold} ]; do sleep 0.02; done\nexec "$@"\n')
    slow.chmod(0o755)
    tree = make_tree("g++", settings=(f"CCACHE_PREFIX={slow}",))
    lab.silent_gcc(tree)
    hold.touch()
    first = spawn(PCHWATCH, "run", "--", "ninja", cwd=tree.out)
    wait_for(lambda: list(tree.out.rglob("*pchwatch*")), "the repair")
    second = spawn(PCHWATCH, "run", "--", "sh", "-c", "ninja && ./app", cwd=tree.out)
    wait_for(lambda: "waiting: another repair" in second.output)
    hold.unlink()
    assert (first.popen.wait(60), second.popen.wait(60)) == (0, 0)
    assert "no work to do.\n20pchwatch" in second.output


def test_a_repair_waits_for_a_steps_tests_and_run_for_a_build(poisoned, spawn, tmp_path):
    script = f"ninja; echo built; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    step = spawn(PCHWATCH, "run", "--", "sh", "-c", script, cwd=poisoned.out)
    wait_for(lambda: "built" in step.output)
    assert f"pchwatch run (process {step.popen.pid})" in pchwatch("invalidate", poisoned.out).stdout
    hasty = pchwatch("run", "--timeout", 0.2, "--", "ninja", cwd=poisoned.out)
    assert (hasty.returncode, "cannot repair" in hasty.stderr) == (1, True)
    patient = spawn(PCHWATCH, "run", "--", "ninja", cwd=poisoned.out)
    wait_for(lambda: "waiting" in patient.output)
    (tmp_path / "go").touch()
    assert (step.popen.wait(60), patient.popen.wait(60), poisoned.output()) == (0, 0, "20")


def test_a_step_that_fails_beside_another_run_gets_one_run_alone(make_tree, spawn, tmp_path):
    tree = make_tree()
    lab.healthy(tree)
    busy = tmp_path / "busy"
    script = f"ninja; touch {busy}; while [ -e {busy} ]; do sleep 0.02; done"
    spawn(PCHWATCH, "run", "--", "sh", "-c", script, cwd=tree.out)
    wait_for(busy.exists)
    done = pchwatch("run", "--", "sh", "-c", f"ninja && ! rm {busy}", cwd=tree.out)
    assert (done.returncode, done.stdout.count("no work to do")) == (0, 2)


@pytest.mark.parametrize("program", ["ninja", "make"])
def test_a_build_tool_is_seen_under_any_name(poisoned, spawn, tmp_path, program):
    shutil.copy(tool(program), tmp_path / "builder")
    rules = {
        "ninja": "rule r\n  command = touch $out && sleep 300\nbuild held: r\n",
        "make": "held: ; touch $@ && sleep 300\n",
    }
    (tmp_path / "rules").write_text(rules[program])
    spawn(tmp_path / "builder", "-f", tmp_path / "rules", cwd=poisoned.out)
    wait_for((poisoned.out / "held").exists)
    assert "builder (process" in pchwatch("invalidate", poisoned.out).stdout


def test_a_scripts_compile_is_a_build_but_a_shell_is_not(poisoned, spawn, tmp_path):
    os.mkfifo(tmp_path / "slow.h")
    compiling = [tool("g++"), "-include", tmp_path / "slow.h", "-c", poisoned.src / "main.cpp"]
    build = spawn(*compiling, cwd=poisoned.out)
    spawn("sh", "-c", "sleep 300; : main.cpp", cwd=poisoned.out)
    assert "deferred" in pchwatch("invalidate", poisoned.out).stdout
    build.kill()
    assert pchwatch("invalidate", "--wait", poisoned.out).returncode == 0


def test_its_own_parents_are_no_rivals(poisoned):
    (poisoned.out / "GNUmakefile").write_text(f"all:\n\t{PCHWATCH} run --timeout 0 -- ninja\n")
    done = pchwatch("run", "--", "make", cwd=poisoned.out)
    assert (done.returncode, poisoned.output()) == (0, "20"), done.stderr


def test_a_users_lock_on_the_tree_means_nothing(poisoned, watch):
    descriptor = os.open(poisoned.out, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    watch(poisoned.out, "--deep-budget", 0).wait_for_verdict("stale")
    assert pchwatch("invalidate", poisoned.out).returncode == 0
    os.close(descriptor)


def test_where_locks_fail_one_repair_and_one_agent_still_run(
    make_tree, spawn, watch, tmp_path, monkeypatch
):
    gate = Gate(tmp_path / "gate")
    tree = make_tree("g++", settings=(f"CCACHE_PREFIX={gate.script}",))
    lab.silent_gcc(tree)
    (tmp_path / "sitecustomize.py").write_text(_NO_LOCKS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    watch(tree.out, "--deep-budget", 0).wait_for_verdict("stale")
    assert "another agent" in pchwatch("watch", tree.out, timeout=60).stderr
    gate.set("hang")
    repair = spawn(PCHWATCH, "invalidate", tree.out)
    gate.wait_for_caller()
    assert "another repair is running" in pchwatch("invalidate", tree.out).stdout
    repair.stop()
    gate.set("pass")
    assert pchwatch("invalidate", "--wait", tree.out).returncode == 0


def test_a_process_whose_locks_fail_leaves_anothers_scratch_directory(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(_NO_LOCKS)
    with scratch_directory() as directory:
        done = pchwatch("run", "--", "true", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
        assert (done.returncode, os.path.isdir(directory)) == (0, True)


def test_a_second_run_that_builds_nothing_does_not_pass(poisoned, tmp_path):
    script = f"ninja -C {poisoned.out}\n"
    done = pchwatch("run", "--", "sh", input=script, cwd=tmp_path)
    assert (done.returncode, "did not build" in done.stderr) == (1, True)
    assert poisoned.commit(lab.header(limit="7")) and check(poisoned.out)["verdict"] == "stale"
    (tmp_path / "script").write_text(script)
    with open(tmp_path / "script") as file:
        subprocess.run([PCHWATCH, "run", "--", "sh"], stdin=file, cwd=tmp_path, check=True)
    assert poisoned.output() == "7"
