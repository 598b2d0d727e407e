import os
import pty
import re
import signal
import subprocess

import pytest

from tests.support import lab
from tests.support.checks import check
from tests.support.processes import PCHWATCH, free_port, pchwatch, wait_for
from tests.support.tools import long, tool

A, TOP = lab.header(), lab.header(limit="TOP")


def run(tree, *flags, **options):
    """Build under `run`. Returns the result, and how often the build ran."""
    count = tree.root / "runs"
    count.write_text("")
    script = f"echo >>{count}; exec cmake --build ."
    done = pchwatch("run", *flags, "-C", tree.out, "--", "sh", "-c", script, **options)
    return done, len(count.read_text())


@pytest.mark.parametrize("generator", ["Ninja", long("Unix Makefiles")])
@pytest.mark.parametrize(("scenario", "right"), [long(lab.revert, "10"), (lab.silent_gcc, "20")])
def test_a_poisoned_build_ends_green_with_the_right_program(make_tree, generator, scenario, right):
    tree = make_tree(generator=generator)
    scenario(tree)
    done, runs = run(tree.configure())
    assert (done.returncode, runs, tree.output()) == (0, 2, right)
    done, runs = run(tree.configure())
    assert (done.returncode, runs, tree.output()) == (0, 1, right)
    assert re.sub("; the cache saved.*", "", done.stderr) == (
        f"pchwatch: examined 1 PCH in {tree.out}: 1 fresh; recorded 2 compiles (2 hits); "
        "screened 1 object: 1 verified, 0 unverified\n"
        "pchwatch: verified 2 of 2: 2 by receipts\n"
        "pchwatch: cache: 2 hits, 0 misses\n"
    )


@pytest.mark.long
def test_the_llvm_incident_is_named_and_healed(make_tree):
    tool("llvm-tblgen-22")
    tree = make_tree("clang++-22")
    lab.llvm_revert(tree)
    (mismatch,) = check(tree.out)["mismatches"]
    assert mismatch["input"].endswith("/include/llvm/IR/RuntimeLibcalls.inc")
    assert pchwatch("run", "--", "ninja", cwd=tree.out).returncode == 0
    assert tree.build() and "no work to do" in tree.log


@pytest.mark.long
def test_each_build_of_a_silent_revert_is_right_when_all_run_under_it(make_tree):
    tree = make_tree().create()
    for text, right, expected_runs in [(A, "10", 1), (TOP, "20", 1), (A, "10", 2)]:
        tree.write("Calls.td", text)
        tree.edit_source()
        done, runs = run(tree.configure())
        assert (done.returncode, runs, tree.output()) == (0, expected_runs, right)


def test_a_silent_fault_that_came_before_any_receipt_is_found(make_tree):
    tree = make_tree()
    lab.silent_clang(tree)
    assert run(tree)[0].returncode == 0
    assert tree.output() == "10"


def test_a_real_error_runs_once_and_keeps_its_status(make_tree):
    tree = make_tree(generator="Unix Makefiles").create()
    tree.write("main.cpp", "int main() { oops }\n")
    done, runs = run(tree)
    assert (done.returncode, runs) == (2, 1)
    assert "oops" in done.stderr and done.stderr.count("pchwatch: examined") == 1


def test_a_real_error_behind_a_stale_pch_comes_out_after_one_repair(make_tree):
    tree = make_tree()
    lab.revert(tree)
    tree.write("main.cpp", "int main() { return LIMIT oops }\n")
    done, runs = run(tree)
    assert (done.returncode, runs, check(tree.out)["verdict"]) == (1, 2, "fresh")


def test_told_not_to_repair_it_passes_a_harmless_pch(make_tree):
    tree = make_tree("g++")
    lab.healthy(tree)
    assert tree.commit(lab.header(table=2))
    done, _ = run(tree, "--no-repair")
    assert (done.returncode, "harmless" in done.stderr) == (0, True)


def test_the_tree_is_found_from_the_commands_own_flag(make_tree, tmp_path):
    tree = make_tree()
    lab.revert(tree)
    (tmp_path / "elsewhere").mkdir()
    assert (
        pchwatch("run", "--", "ninja", "-C", tree.out, cwd=tmp_path / "elsewhere").returncode == 0
    )


def test_no_fault_of_its_own_fails_a_good_build(make_tree, tmp_path):
    tree = make_tree()
    lab.healthy(tree)
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/ledger.sqlite3").write_bytes(b"garbage" * 100)
    (tmp_path / "bad/xxhash.py").write_text("raise RuntimeError('a broken install')")
    faults = {
        "corrupt": {"PCHWATCH_STATE_DIR": str(tmp_path / "bad")},
        "cannot use the ledger": {"PCHWATCH_STATE_DIR": "/dev/null/state"},
        "must be a number": {"PCHWATCH_RESCAN": "soon"},
        "not reported": {"PCHWATCH_HUB": f"http://127.0.0.1:{free_port()}", "PCHWATCH_TOKEN": "t"},
        "a broken install": {"PYTHONPATH": str(tmp_path / "bad")},
    }
    for words, env in faults.items():
        done, runs = run(tree, env=env)
        assert (done.returncode, runs, words in done.stderr) == (0, 1, True), done.stderr


def test_streams_and_status_are_the_commands_own(tmp_path):
    script = "cat; printf '\\377\\r' >&2; exit 42"
    done = subprocess.run(
        [PCHWATCH, "run", "--", "sh", "-c", script],
        input=b"\0in",
        capture_output=True,
        cwd=tmp_path,
    )
    assert (done.returncode, done.stdout) == (42, b"\0in")
    assert done.stderr.startswith(b"\xff\rpchwatch: examined nothing")
    assert (
        pchwatch("run", "--", "sh", "-c", "kill -SEGV $$", cwd=tmp_path).returncode
        == -signal.SIGSEGV
    )
    assert pchwatch("run", "--", "sh", "-c", "yes | head -1", cwd=tmp_path).stderr.count("\n") == 1
    assert pchwatch("run", "--", "no-such-program").returncode == 127
    assert pchwatch("run").returncode == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.alike
def test_a_signal_reaches_the_build_and_nothing_is_repaired_after_it(make_tree, spawn, number):
    tree = make_tree("g++")
    lab.silent_gcc(tree)
    script = "trap 'exit 7' TERM HUP; echo started; while :; do sleep 0.05; done"
    step = spawn(PCHWATCH, "run", "-C", tree.out, "--", "sh", "-c", script)
    wait_for(lambda: "started" in step.output)
    step.popen.send_signal(number)
    assert step.popen.wait(30) == 7
    assert check(tree.out)["verdict"] == "stale"


def on_a_terminal(*args, **variables):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    subprocess.run([PCHWATCH, *args], stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    try:
        return os.read(ours, 1 << 16).decode()
    finally:
        os.close(ours)


def test_a_terminal_gets_progress_and_colour_unless_no_color_is_set(make_tree):
    tree = make_tree()
    lab.healthy(tree)
    shown = on_a_terminal("check", "--deep", tree.out)
    assert "[1/1] compiling afresh" in shown and "\033[1;32mfresh" in shown
    assert "\033[1;" not in on_a_terminal("check", tree.out, NO_COLOR="1")
    piped = pchwatch("check", "--deep", tree.out)
    assert "\033" not in piped.stdout and piped.stderr == ""


def test_bash_completes_commands_and_flags():
    def complete(*words):
        script = pchwatch("completion", "bash").stdout
        script += f"\nCOMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}"
        script += '\n_shtab_pchwatch; echo "${COMPREPLY[@]}"'
        return subprocess.check_output([tool("bash"), "-c", script], text=True).split()

    assert complete("pchwatch", "inv") == ["invalidate"]
    assert complete("pchwatch", "check", "--de") == ["--deep"]
