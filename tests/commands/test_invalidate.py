import os
import shutil
import signal
import subprocess

import pytest

from scripts.sample_tree import SampleTree
from tests.support import lab
from tests.support.checks import check, fingerprint
from tests.support.gate import Gate, hold_build
from tests.support.processes import PCHWATCH, pchwatch, pchwatch_json, wait_for
from tests.support.tools import long, tool
from tests.support.users import give_to_nobody

A, LONGER, TOP = lab.header(), lab.header(table=12345), lab.header(limit="TOP")
RIGHT = {A: "10", LONGER: "10", TOP: "20"}


def invalidate(*args, **options):
    status, output = pchwatch_json("invalidate", *args, **options)
    (row,) = output["repairs"]
    return status, row["outcome"], row["message"]


def leftovers(tree):
    return list(tree.out.rglob("*pchwatch*"))


@pytest.mark.parametrize(
    ("ccache", "generator"),
    [("ccache", "Ninja"), long("ccache", "Unix Makefiles"), ("ccache-4.14", "Ninja")],
)
@pytest.mark.parametrize(
    ("scenario", "flags", "present", "other"),
    [
        long(lab.revert, [], A, LONGER),
        (lab.silent_clang, ["--all"], A, TOP),
        (lab.silent_gcc, [], TOP, A),
    ],
    ids=["revert", "silent-clang", "silent-gcc"],
)
def test_the_cure_lasts_through_four_clean_builds(
    make_tree, ccache, generator, scenario, flags, present, other
):
    tree = make_tree(generator=generator, ccache=ccache)
    scenario(tree)
    entries = {
        path
        for path in (tree.root / "ccache").rglob("*")
        if len(path.name) > 20 and path.is_file() and path.parent.name != "tmp"
    }
    assert invalidate(tree.out, *flags)[:2] == (0, "repaired")
    assert entries and all(path.exists() for path in entries)
    assert (check(tree.out)["verdict"], check(tree.out)["evidence"]) == ("fresh", "content")
    assert not leftovers(tree)
    assert tree.build() and tree.output() == RIGHT[present]
    for text in (other, present, other, present):
        assert tree.commit(text) and tree.output() == RIGHT[text]


def test_a_pch_with_no_cache_behind_it_is_just_rebuilt(make_tree):
    tree = make_tree()
    lab.old_mtime(tree)
    homeless = {"PCHWATCH_STATE_DIR": "/dev/null/state"}
    assert invalidate(tree.out, env=homeless) == (
        0,
        "repaired",
        "rebuilt; its command uses no cache",
    )
    assert tree.build()


def test_a_healthy_tree_and_a_dry_run_are_left_alone(make_tree, tmp_path):
    tree = make_tree()
    lab.healthy(tree)
    before = fingerprint(tree.root)
    status, outcome, message = invalidate(tree.out)
    assert (status, outcome, "--deep" in message) == (3, "skipped", True)
    assert pchwatch("invalidate", "--deep", tree.out).stdout == f"nothing is stale in {tree.out}\n"
    assert fingerprint(tree.root) == before
    lab.revert(tree)
    before = fingerprint(tmp_path)
    done = pchwatch("invalidate", "--dry-run", tree.out)
    assert done.returncode == 1
    assert "CCACHE_RECACHE=1 CCACHE_DEPEND=1" in done.stdout
    assert fingerprint(tmp_path) == before
    done = pchwatch("invalidate", tree.out, "--pch", tree.inc)
    assert (done.returncode, done.stderr) == (
        2,
        f"pchwatch: {tree.inc} is not a PCH of {tree.out}\n",
    )


@pytest.fixture
def cache_in_environment(make_tree, monkeypatch, tmp_path):
    """A poisoned tree whose commands do not say which cache they use."""

    class Unnamed(lab.Tree):
        def configure(self):
            super().configure()
            launcher = f"env;CCACHE_SLOPPINESS={lab.SLOPPINESS};{self.ccache}"
            command = ["cmake", f"-DCMAKE_CXX_COMPILER_LAUNCHER={launcher}", self.out]
            subprocess.run(command, check=True, capture_output=True)
            return self

    tree = Unnamed(tmp_path / "tree", tool("clang++"), tool("ccache"))
    lab.revert(tree)
    return tree


def test_a_cache_that_serves_the_bad_pch_is_the_builds(cache_in_environment):
    tree = cache_in_environment
    assert invalidate(tree.out)[:2] == (0, "repaired")
    assert tree.commit(A)


def test_another_cache_mends_the_tree_and_says_no_more(cache_in_environment, tmp_path):
    tree = cache_in_environment
    status, outcome, message = invalidate(tree.out, env={"CCACHE_DIR": str(tmp_path / "other")})
    assert (status, outcome) == (3, "unverified")
    assert message.startswith("the tree is repaired, but the cache is unverified")
    assert tree.build()
    assert not tree.commit(A), "the build's cache really is still poisoned"


@pytest.mark.parametrize(
    ("ccache", "read_only"), [("ccache", "|read-only"), ("ccache-4.14", " read-only")]
)
@pytest.mark.alike
def test_a_remote_store_is_cured_too_unless_it_is_read_only(make_tree, tmp_path, ccache, read_only):
    tree = make_tree(ccache=ccache)
    settings = tree.root / "ccache/ccache.conf"
    settings.parent.mkdir(parents=True)
    remote = f"remote_storage = file://{tmp_path}/remote"
    settings.write_text(remote)
    lab.revert(tree)

    def builds_on_another_worker():
        subprocess.run([tree.ccache, "-d", settings.parent, "-C"], check=True, capture_output=True)
        return tree.commit(A)

    settings.write_text(remote + read_only)
    status, outcome, message = invalidate(tree.out)
    assert (status, outcome, "remote store" in message) == (3, "unverified", True)
    settings.write_text(remote)
    assert not builds_on_another_worker()
    assert invalidate(tree.out)[:2] == (0, "repaired")
    assert builds_on_another_worker()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a tree away")
def test_it_runs_as_the_trees_owner_or_not_at_all(make_tree):
    tree = make_tree()
    lab.revert(tree)
    give_to_nobody(tree.root)
    before = fingerprint(tree.root)
    done = pchwatch("invalidate", tree.out)
    assert (done.returncode, "belongs to nobody" in done.stderr) == (2, True)
    assert fingerprint(tree.root) == before


@pytest.fixture(params=["Ninja", "Unix Makefiles"])
def gated(make_tree, tmp_path, request):
    """A poisoned tree whose compiler can be made to fail or hang."""
    gate = Gate(tmp_path / "gate")
    tree = make_tree("g++", request.param, settings=(f"CCACHE_PREFIX={gate.script}",))
    lab.silent_gcc(tree)
    old = tree.pch.read_bytes(), tree.pch.stat().st_mtime_ns

    def is_as_before():
        same = (tree.pch.read_bytes(), tree.pch.stat().st_mtime_ns) == old
        return same and not leftovers(tree) and check(tree.out)["verdict"] == "stale"

    return tree, gate, is_as_before


@pytest.mark.alike
def test_a_failed_or_interrupted_repair_leaves_the_tree_as_it_was(gated, spawn):
    tree, gate, is_as_before = gated
    gate.set("fail")
    status, outcome, message = invalidate(tree.out)
    assert (status, outcome, "told to fail" in message) == (1, "failed", True)
    assert is_as_before()
    for number in (signal.SIGINT, signal.SIGTERM):
        gate.set("hang")
        repair = spawn(PCHWATCH, "invalidate", tree.out)
        compiler = gate.wait_for_caller()
        repair.signal(number)
        assert repair.popen.wait(60) == 130
        assert is_as_before() and not gate.is_alive(compiler)


@pytest.mark.long
def test_a_build_that_starts_during_a_repair_wins(gated, spawn):
    tree, gate, is_as_before = gated
    gate.set("hang")
    repair = spawn(PCHWATCH, "invalidate", tree.out)
    compiler = gate.wait_for_caller()
    assert "another repair is running" in invalidate(tree.out)[2]
    build = hold_build(spawn, tree.out)
    assert repair.popen.wait(60) == 1
    assert "stopped: " in repair.output and f"is running in {tree.out}" in repair.output
    assert build.popen.poll() is None and not gate.is_alive(compiler)
    assert is_as_before()


@pytest.mark.long
def test_after_a_killed_repair_the_next_one_finds_the_old_pch_and_cures_it(gated, spawn):
    tree, gate, _ = gated
    gate.set("hang")
    repair = spawn(PCHWATCH, "invalidate", tree.out)
    compiler = gate.wait_for_caller()
    repair.kill()
    wait_for(lambda: not gate.is_alive(compiler))
    assert leftovers(tree)
    gate.set("pass")
    assert invalidate(tree.out)[:2] == (0, "repaired")
    assert not leftovers(tree)
    assert tree.build() and tree.output() == "20"


# Before each look at the store alone, another worker's repair puts its own PCH there.
RIVAL = """\
#!/bin/sh
if [ "$CCACHE_REMOTE_ONLY" ] && [ "$CCACHE_READONLY" ]; then
    env -u CCACHE_READONLY CCACHE_LOGFILE= CCACHE_RECACHE=1 CCACHE_DEPEND=1 {ccache} "$@"
fi
exec {ccache} "$@"
"""


def test_a_right_pch_that_another_worker_has_stored_meanwhile_is_a_cure_too(tmp_path):
    """Two compiles never give the same .gch."""
    (launcher := tmp_path / "ccache").write_text(RIVAL.format(ccache=tool("ccache")))
    launcher.chmod(0o755)
    tree = SampleTree(tmp_path / "tree", f"file:{tmp_path}/store", str(launcher))
    tree.clean_build()
    tree.set_limit("TOP")
    assert tree.clean_build() == "10 1"
    status, report = pchwatch_json("invalidate", tree.out)
    assert (status, report["repairs"][0]["outcome"]) == (0, "repaired"), report
    shutil.rmtree(tree.cache)
    assert tree.clean_build() == "20 1"
