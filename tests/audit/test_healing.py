"""`run` and `watch` screen each build, and heal what a compile confirms."""

import pytest

from tests.support import objects
from tests.support.objects import audit
from tests.support.processes import PCHWATCH, pchwatch, wait_for
from tests.support.tools import long


@pytest.mark.parametrize(
    ("scenario", "cxx", "generator", "flags"),
    [
        ("shadow", "clang++", "Ninja", ()),
        long("shadow", "g++", "Unix Makefiles", ()),
        long("has_include", "g++", "Ninja", ()),
        long("has_include", "clang++", "Unix Makefiles", ()),
        ("module", "clang++", "Ninja", ()),
        long("wrapper", "g++", "Ninja", ()),
        long("wrapper", "clang++", "Unix Makefiles", ("--audit", "600")),
    ],
)
@pytest.mark.alike
def test_run_heals_a_clean_build(make_tree, scenario, cxx, generator, flags):
    tree = make_tree(cxx, generator)
    getattr(objects, scenario)(tree)
    done = pchwatch("run", *flags, "--", tree.cmake, "--build", tree.configure().out)
    assert (done.returncode, tree.output()) == (0, "20"), done.stderr
    assert done.stderr.count("running the build again") == 1 and "1 wrong" in done.stderr
    assert tree.configure().build() and tree.output() == "20"
    assert pchwatch("status").returncode == 0


@pytest.mark.parametrize("launcher", [None, ""])
@pytest.mark.alike
def test_run_heals_a_build_that_had_nothing_to_do(small, launcher):
    tree = small(launcher=launcher)
    assert tree.run() and "2 verified" in tree.log
    tree.write("override/limit.h", "#define LIMIT 20\n")
    assert tree.run() and tree.output() == "20", tree.log
    assert tree.run() and "no work to do" in tree.log and "wrong" not in tree.log
    tree.write("override/limit.h", "#define LIMIT 30\n")
    assert tree.build() and "no work to do" not in tree.log  # ninja has learnt of the new header
    assert tree.run() and tree.output() == "30", tree.log


@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.14"])
@pytest.mark.parametrize("depend", ["-MD", "-MMD -MP", ""])
@pytest.mark.alike
def test_run_heals_a_hand_written_makefile(small, ccache, depend):
    tree, more = small(system="make", depend=depend), ["MORE='-DNOTE=\"a b\"'"]
    tree.launcher = tree.ccache(ccache)
    assert tree.run(more=more) and "2 verified" in tree.log, tree.log
    tree.write("override/limit.h", "#define LIMIT 20\n")
    assert tree.clean().run(more=more) and tree.output() == "20", tree.log
    assert "repaired" in tree.log and "pchwatch" not in "".join(
        p.read_text() for p in tree.root.glob("obj/*.d")
    )
    assert tree.clean().build(more=more) and tree.output() == "20"


def test_run_heals_a_script(small):
    tree = small()
    compile_ = f"{tree.launcher} {tree.cxx} -Ioverride -Istock -MD -c"
    tree.write("build.sh", f"{compile_} main.cpp && {tree.cxx} main.o -o app\n")
    assert pchwatch("run", "--", "sh", "build.sh", cwd=tree.root).returncode == 0
    tree.write("override/limit.h", "#define LIMIT 20\n")
    done = pchwatch("run", "--", "sh", "build.sh", cwd=tree.root)
    assert (done.returncode, tree.output()) == (0, "20"), done.stderr


def test_a_link_error_from_a_wrong_object_is_healed(small):
    tree = small()
    tree.write("stock/limit.h", "#define LIMIT missing()\nint missing();\n")
    assert not tree.build()
    tree.write("override/limit.h", "#define LIMIT 20\n")
    assert not tree.clean().build()
    assert tree.run() and tree.output() == "20", tree.log


def test_a_flagged_object_that_cannot_be_decided_fails_only_a_strict_step(small):
    tree = small().warm()
    tree.write("override/limit.h", "#error not for this compiler\n")
    assert tree.run() and "the compiler failed" in tree.log
    assert not tree.run("--strict") and "the compiler failed" in tree.log


def test_two_runs_both_end_right(small, spawn):
    tree = small().shadowed()
    checked = f"ninja -C {tree.root} && {tree.root}/app >$0"
    step = (PCHWATCH, "run", "--", "sh", "-c", checked)
    runs = [spawn(*step, name, cwd=tree.root.parent) for name in "ab"]
    assert [each.popen.wait(60) for each in runs] == [0, 0]
    assert [(tree.root.parent / name).read_text() for name in "ab"] == ["20", "20"]


def test_run_builds_again_if_someone_else_repaired_meanwhile(small):
    tree = small().shadowed()
    tree.write("step", f"ninja && [ -e done ] || {{ touch done; {PCHWATCH} audit . --repair; }}\n")
    done = pchwatch("run", "--", "sh", "step", cwd=tree.root)
    assert (done.returncode, tree.output()) == (0, "20") and "by someone else" in done.stderr


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_watch_screens_each_build_and_repairs(make_tree, watch, generator):
    tree = make_tree("g++", generator)
    objects.healthy(tree)
    agent = watch(tree.out, "--deep-budget", 0, "--rescan", 3600, "--repair")
    agent.wait_for_metric("unverified_artefacts", 3)
    tree.write("override/limit.h", "#define LIMIT 20\n")
    assert tree.build("clean") and tree.build()
    agent.wait_for_metric("repairs_total", 1, outcome="repaired")
    assert agent.metric("audited_total", outcome="wrong") == 1
    assert (agent.metric("incidents_open"), agent.metric("wrong_artefacts")) == (0, 0)
    assert tree.build() and tree.output() == "20"
    assert tree.configure().build() and tree.output() == "20"


def test_watch_proves_the_rest_within_its_budget(make_tree, watch):
    tree = make_tree("g++")
    objects.wrapper(tree)
    agent = watch(tree.out)
    agent.wait_for_metric("wrong_artefacts", 1, kind="object")
    agent.wait_for_metric("unverified_artefacts", 0)
    assert agent.metric("incident_start_timestamp_seconds", kind="object", cause="toolchain-change")
    assert agent.metric("pchs") == 0 and len(wait_for(lambda: agent.logged("wrong"))) == 1
    assert audit(tree.out, "--repair", "--wait")[0] == 0
    agent.wait_for_metric("incidents_open", 0)


def test_watch_learns_a_makefiles_objects_from_the_caches_own_log(
    small, watch, tmp_path, monkeypatch
):
    monkeypatch.setenv("CCACHE_LOGFILE", str(tmp_path / "ccache.log"))
    tree = small(system="make").shadowed()
    agent = watch(tree.root, "--deep-budget", 0, "--rescan", 0.2, "--repair")
    agent.wait_for_metric("repairs_total", 1, outcome="repaired")
    assert tree.clean().build() and tree.output() == "20"
