"""A repair that is killed, and builds that meet one."""

import itertools
import os
import signal

import pytest

from tests.support import lab, objects
from tests.support.agent import status
from tests.support.checks import check
from tests.support.gate import Gate
from tests.support.plain import MakeTree
from tests.support.processes import PCHWATCH, pchwatch, wait_for
from tests.support.tools import long

A, TOP = lab.header(), lab.header(limit="TOP")

# Runs a shell command just before the Nth thing that pchwatch does to the world.
_INTERFERE = """\
import os, sys
left, command = int(os.environ.pop("STEP")), os.environ.pop("THEN")
def hook(event, _):
    global left
    if event in ("os.rename", "os.link", "os.remove", "os.utime", "os.mkdir", "subprocess.Popen"):
        left -= 1
        if left == 0:
            print("interfered", flush=True)
            os.system(command)
sys.addaudithook(hook)
"""


def invalidate_meeting(tree, tmp_path, step, command, *flags):
    """False once the repair has fewer steps than that."""
    (tmp_path / "hooks").mkdir(exist_ok=True)
    (tmp_path / "hooks/sitecustomize.py").write_text(_INTERFERE)
    env = {"PYTHONPATH": str(tmp_path / "hooks"), "STEP": str(step), "THEN": command}
    return "interfered" in pchwatch("invalidate", tree.out, *flags, env=env).stdout


def leftovers(tree):
    return list(tree.out.rglob("*pchwatch*"))


def poison(tree, number):
    """With a value that the cache has not seen. Returns what the program should print."""
    tree.write("Calls.td", lab.header(limit=str(number)))
    assert tree.build("clean") and tree.build() and tree.output() == "10"
    return str(number)


_SET_UPS = [("Unix Makefiles", ""), long("Ninja", "-frecord-gcc-switches")]
STRIDES = [9, pytest.param(1, marks=pytest.mark.long)]


@pytest.mark.parametrize("stride", STRIDES)
@pytest.mark.parametrize(("generator", "flags"), _SET_UPS, ids=["drafted", "in place"])
def test_after_a_kill_at_any_step_the_next_command_cures_the_cache(
    make_tree, tmp_path, generator, flags, stride
):
    tree = make_tree("g++", generator, flags=flags)
    lab.healthy(tree)
    pch = tree.pch
    for step in itertools.count(stride, stride):
        right = poison(tree, 100 + step)
        if not invalidate_meeting(tree, tmp_path, step, "kill -9 $PPID"):
            break
        if leftovers(tree) and not pch.exists():
            assert check(tree.out)["verdict"] == "unknown"
        # Neither has the killed one's ledger.
        command = ["run", "--", "cmake", "--build"] if step // stride % 2 else ["invalidate"]
        done = pchwatch(*command, tree.out, env={"PCHWATCH_STATE_DIR": str(tmp_path / str(step))})
        assert (done.returncode, leftovers(tree)) == (0, []), (step, done)
        assert tree.build() and tree.output() == right, step
        assert tree.build("clean") and tree.build() and tree.output() == right, step
    assert step > 20


@pytest.mark.parametrize("stride", STRIDES)
@pytest.mark.parametrize(
    ("cxx", "generator"),
    [("g++", "Unix Makefiles"), long("clang++", "Ninja")],
    ids=["gcc", "clang"],
)
def test_a_build_at_any_step_of_a_repair_passes_and_nothing_stale_outlasts_both(
    make_tree, tmp_path, cxx, generator, stride
):
    tree = make_tree(cxx, generator)
    lab.healthy(tree)
    for step in itertools.count(stride // 2 + 1, stride):
        right = poison(tree, 100 + step) if cxx == "g++" else "10"
        tree.edit_source()
        build = f"cmake --build {tree.out} >{tmp_path}/log 2>&1 && touch {tmp_path}/{step}.passed"
        if not invalidate_meeting(tree, tmp_path, step, build, "--all", "--wait"):
            break
        assert (tmp_path / f"{step}.passed").exists(), (tmp_path / "log").read_text()
        assert (check(tree.out)["verdict"], leftovers(tree)) == ("fresh", []), step
        assert tree.build() and tree.output() == right, step
    assert step > 20


@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.14"])
@pytest.mark.parametrize("flags", ["-g -gsplit-dwarf", "--coverage", "-frecord-gcc-switches"])
@pytest.mark.alike
def test_the_builds_own_entry_is_cured_where_the_outputs_path_matters(make_tree, ccache, flags):
    tree = make_tree("g++", ccache=ccache, flags=flags)
    tree.options = ("-DCMAKE_EXE_LINKER_FLAGS=--coverage",)
    lab.silent_gcc(tree)
    planned = pchwatch("invalidate", "--dry-run", tree.out).stdout
    assert ("pchwatch-drafts" in planned) == ("split" in flags and ccache == "ccache-4.14")
    assert pchwatch("invalidate", tree.out).returncode == 0
    assert not leftovers(tree)
    assert tree.commit(TOP) and tree.output() == "20"


def test_ninja_does_not_make_the_repaired_pch_again_but_still_knows_its_inputs(make_tree):
    tree = make_tree("g++")
    lab.silent_gcc(tree)
    assert pchwatch("invalidate", tree.out).returncode == 0
    assert tree.build() and "cmake_pch" not in tree.log and "warning" not in tree.log
    tree.inc.touch()
    assert tree.build() and "cmake_pch" in tree.log


def test_the_depfile_names_the_pch_and_not_its_draft_even_from_the_cache(tmp_path):
    tree = MakeTree(tmp_path / "tree")
    assert tree.commit(A) and tree.commit(TOP) and tree.output() == "10"
    assert pchwatch("invalidate", tree.out).returncode == 0
    assert (tree.out / "pch.d").read_text().startswith("pch.h.gch:")
    assert tree.commit(TOP) and tree.output() == "20"
    assert (tree.out / "pch.d").read_text().startswith("pch.h.gch:")


def killed_while_compiling(tree, gate, spawn):
    gate.set("hang")
    repair = spawn(PCHWATCH, "invalidate", tree.out)
    compiler = gate.wait_for_caller()
    os.kill(repair.popen.pid, signal.SIGKILL)
    wait_for(lambda: not gate.is_alive(compiler), "the compiler to end with the repair")
    gate.set("pass")
    assert leftovers(tree)


@pytest.mark.parametrize("repairs", [False, True])
def test_an_agent_clears_up_after_a_killed_repair(make_tree, spawn, watch, tmp_path, repairs):
    gate = Gate(tmp_path / "gate")
    tree = make_tree("g++", settings=(f"CCACHE_PREFIX={gate.script}",))
    lab.silent_gcc(tree)
    killed_while_compiling(tree, gate, spawn)
    agent = watch(tree.out, "--deep-budget", 0, *["--repair"] * repairs)
    agent.wait_for_verdict("fresh" if repairs else "stale")
    wait_for(lambda: not leftovers(tree))
    assert len(status()["incidents"]) == (not repairs)


def test_a_pch_that_only_its_hidden_name_shows_is_found(spawn, tmp_path, monkeypatch):
    gate = Gate(tmp_path / "gate")
    monkeypatch.setenv("CCACHE_PREFIX", str(gate.script))
    tree = MakeTree(tmp_path / "tree", pch="pch.h.gch/c++")
    tree.write("Makefile", (tree.out / "Makefile").read_text().replace("-fpch-preprocess", ""))
    assert tree.commit(A) and tree.commit(TOP)
    killed_while_compiling(tree, gate, spawn)
    assert "cut short" in check(tree.out)["reason"]
    pchwatch("invalidate", tree.out)
    assert (check(tree.out)["verdict"], leftovers(tree)) == ("fresh", [])


def test_a_killed_runs_log_is_removed_though_its_build_goes_on(spawn, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    (scratch / "pchwatch-of-a-user").mkdir()
    script = "sleep 300 & echo $$ $!; wait"
    step = spawn(PCHWATCH, "run", "--", "sh", "-c", script, cwd=scratch)
    shell, build = map(int, wait_for(lambda: step.output.split()))
    os.kill(step.popen.pid, signal.SIGKILL)
    wait_for(lambda: not Gate.is_alive(shell), "the command to end with run")
    wait_for(lambda: [each.name for each in scratch.iterdir()] == ["pchwatch-of-a-user"])
    assert Gate.is_alive(build)
    os.kill(build, signal.SIGKILL)


def test_sigterm_during_runs_repair_ends_it_as_sigterm(make_tree, spawn, tmp_path):
    gate = Gate(tmp_path / "gate")
    tree = make_tree("g++", settings=(f"CCACHE_PREFIX={gate.script}",))
    lab.silent_gcc(tree)
    gate.set("hang")
    step = spawn(PCHWATCH, "run", "--", "ninja", cwd=tree.out)
    gate.wait_for_caller()
    assert leftovers(tree)
    step.popen.terminate()
    assert step.popen.wait(60) == -signal.SIGTERM
    assert (check(tree.out)["verdict"], leftovers(tree)) == ("stale", [])


def test_an_agent_that_is_stopped_during_an_audit_leaves_no_scratch_directory(
    make_tree, spawn, tmp_path
):
    (scratch := tmp_path / "scratch").mkdir()
    gate, tree = Gate(tmp_path / "gate"), make_tree("g++")
    (compiler := tmp_path / "g++").write_text(f'#!/bin/sh\nexec {gate.script} {tree.cxx} "$@"\n')
    compiler.chmod(0o755)
    tree.cxx = str(compiler)
    objects.healthy(tree)
    gate.set("hang")
    agent = spawn(PCHWATCH, "watch", tree.out, env={"TMPDIR": str(scratch)})
    gate.wait_for_caller()
    assert list(scratch.iterdir())
    agent.popen.terminate()
    assert (agent.popen.wait(60), list(scratch.iterdir())) == (0, [])
