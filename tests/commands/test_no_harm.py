"""Looking changes nothing and runs none of the project's code. A repair makes nothing worse."""

import os
import subprocess

import pytest

from tests.support import lab
from tests.support.checks import check, fingerprint
from tests.support.ci import Job
from tests.support.plain import MakeTree, MesonTree
from tests.support.processes import pchwatch, pchwatch_json
from tests.support.tools import long, tool

LOOKS = (["check"], ["check", "--deep"], ["doctor"], ["invalidate", "--all", "--dry-run"])


def invalidate(*args, **options):
    status, output = pchwatch_json("invalidate", *args, **options)
    (row,) = output["repairs"]
    return status, row["outcome"], row["message"]


def look_at(tree):
    before = fingerprint(tree.root)
    for command in LOOKS:
        pchwatch(*command, tree.out)
    assert fingerprint(tree.root) == before


@pytest.mark.parametrize(
    "line",
    [
        "N := $(shell echo >>ran)",
        long("N != touch ran"),
        long("FLAGS += $(shell echo >>ran; echo -DN)"),
        long("FLAGS += `echo >>ran; echo -DN`"),
        "FLAGS += $$(echo >>ran; echo -DN)",
        "$(file >>ran,x)",
        "include more.mk",
        "-include made.mk\nmade.mk: FORCE ; echo >>ran; touch -a $@\nFORCE:",
        "override SHELL = /bin/sh\nN := $(shell echo >>ran)",
        "pch.h.gch: stamp\nstamp: pch.h ; +echo >>ran; touch $@",
    ],
)
def test_looking_runs_nothing_that_a_makefile_asks_for(tmp_path, line):
    tree = MakeTree(tmp_path / "tree", launcher="", include=line)
    tree.write("more.mk", "$(file >>ran,x)\n")
    tree.write("made.mk", "")
    assert tree.build(), tree.log
    assert (tree.root / "ran").exists()
    look_at(tree)
    assert invalidate("--all", tree.out)[1] != "failed", "a repair may run them"


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("g++", "-fstack-usage -fopt-info-all=notes -dumpdir aux- -time=times"),
        ("g++", "-Xpreprocessor -MF -Xpreprocessor other.d"),
        ("clang++-19", "-ftime-trace=trace.json -MJ part.json --serialize-diagnostics notes"),
        ("clang++-19", "-Xclang -header-include-file -Xclang headers -Xclang -stats-file=stats"),
    ],
)
def test_a_deep_check_moves_every_output(tmp_path, compiler, flags):
    pch = "pch.h.pch" if "clang" in compiler else "pch.h.gch"
    tree = MakeTree(tmp_path / "tree", compiler, pch, "", flags=flags)
    assert tree.build(pch), tree.log
    look_at(tree)
    assert check("--deep", tree.out)["reason"] == "it matches a fresh compile"


def test_a_gch_of_preprocessed_text_is_not_accused(tmp_path):
    tree = MakeTree(tmp_path / "tree", launcher="", flags="-save-temps=cwd")
    assert tree.build("pch.h.gch"), tree.log
    look_at(tree)
    assert check(tree.out)["verdict"] == "unknown"


def test_a_compile_whose_outputs_cannot_be_moved_is_not_replayed(tmp_path):
    flags = "-Xclang -fno-pch-timestamp -fmodules -fmodules-cache-path=modules"
    tree = MakeTree(tmp_path / "tree", "clang++-19", "pch.h.pch", "", flags=flags)
    assert tree.build("pch.h.pch"), tree.log
    look_at(tree)
    report = check("--deep", tree.out)
    assert (report["verdict"], "cannot be redirected" in report["reason"]) == ("unknown", True)


@pytest.mark.parametrize("cxx", ["g++", "clang++-14", "clang++-19"])
@pytest.mark.parametrize("variable", ["FLAGS=-I. -DNDEBUG", "FLAGS=-Iother -I."])
def test_a_repair_that_lacks_makes_variables_refuses(tmp_path, cxx, variable):
    pch = "pch.h.pch" if "clang" in cxx else "pch.h.gch"
    tree = MakeTree(tmp_path / "tree", cxx, pch, "", flags="")
    tree.write("pch.h", (tree.src / "pch.h").read_text() + "#include <mode.h>\n")
    (tree.src / "other").mkdir()
    for name in ("mode.h", "other/mode.h"):
        tree.write(name, f"// {name}\n#ifdef NDEBUG\n#endif\n")
    assert tree.build(variable), tree.log
    before = {path: path.read_bytes() for path in tree.root.rglob("*.*")}
    status, outcome, message = invalidate("--all", tree.out)
    assert (status, outcome, "pchwatch run" in message) == (1, "failed", True)
    assert {path: path.read_bytes() for path in tree.root.rglob("*.*")} == before


def test_a_repair_that_lacks_the_steps_base_dir_refuses(tmp_path):
    """Its PCH would name the forced header otherwise than its users do, who then fail."""
    job = Job(tmp_path, "cmake-make", cxx="clang++", settings={"CCACHE_BASEDIR": str(tmp_path)})
    assert job.create().configure().build().returncode == 0
    assert invalidate("--all", job.out)[2].startswith("refused")
    assert job.commit("LOW", "unused.h").build().returncode == 0


def test_a_repair_stores_no_entry_that_is_blind_to_system_headers(tmp_path):
    parts = {"flags": "-isystem system", "depend": "-MMD -MF pch.d"}
    tree = MakeTree(tmp_path / "tree", **parts)
    (tree.src / "system").mkdir()
    tree.write("pch.h", (tree.src / "pch.h").read_text() + "#include <k.h>\n")
    tree.write("main.cpp", 'int main() { printf("%d", LIMIT + K); }\n')
    tree.write("system/k.h", "enum { K = 100 };\n")
    assert tree.build() and tree.commit(lab.header(limit="TOP")) and tree.output() == "110"
    assert invalidate(tree.out)[:2] == (3, "unverified")
    tree.write("system/k.h", "enum { K = 3000 };\n")
    assert tree.commit(lab.header(limit="TOP")) and tree.output() == "3020"


@pytest.mark.parametrize(
    "differing",
    [{"LANG": "en_US.UTF-8"}, {"CCACHE_NAMESPACE": "a"}, {"CCACHE_COMPILERCHECK": "content"}],
)
def test_the_right_cache_under_another_key_is_no_cure(make_tree, monkeypatch, differing):
    tree = make_tree("g++")
    monkeypatch.setenv("LANG", "C.UTF-8")
    with monkeypatch.context() as step:
        for name, value in differing.items():
            step.setenv(name, value)
        lab.silent_gcc(tree)
    assert invalidate(tree.out)[:2] == (3, "unverified")


@pytest.mark.parametrize(
    "setting", ["CCACHE_NOSTATS=1", long("CCACHE_STATSLOG=/dev/null"), "LC_CTYPE=C"]
)
def test_a_cure_is_proven_without_statistics_or_a_locale(make_tree, monkeypatch, setting):
    for name in ("LANG", "LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(*setting.split("="))
    tree = make_tree("g++", ccache="ccache-4.14")
    lab.silent_gcc(tree)
    assert invalidate(tree.out)[:2] == (0, "repaired")
    assert tree.configure().build() and tree.output() == "20"


@pytest.mark.parametrize("is_on_path", [True, False])
def test_another_ninja_is_not_let_near_the_log(tmp_path, monkeypatch, is_on_path):
    tree = MesonTree(tmp_path / "tree", "g++", monkeypatch)
    assert tree.build() and tree.commit(lab.header(limit="TOP"))
    version = (tree.out / ".ninja_log").read_text().splitlines()[0]
    (programs := tmp_path / "bin").mkdir()
    for name in ("sh", "env", "as"):
        (programs / name).symlink_to(tool(name))
    (programs / "ninja").symlink_to(tool("ninja-1.13"))
    path = f"{programs}:{os.environ['PATH']}" if is_on_path else str(programs)
    assert invalidate(tree.out, env={"PATH": path})[:2] == (0, "repaired")
    assert (tree.out / ".ninja_log").read_text().splitlines()[0] == version
    assert tree.build() and tree.output() == "20" and "Calls.inc" not in tree.log


def test_a_pch_that_a_script_makes_is_rebuilt_but_not_called_cured(tmp_path):
    (tmp_path / "p.h").write_text("#define A 1\n")
    (tmp_path / "make.sh").write_text("g++ -x c++-header -c p.h -o p.h.gch\n")
    (tmp_path / "build.ninja").write_text("rule r\n  command = sh make.sh\nbuild p.h.gch: r p.h\n")
    subprocess.run([tool("ninja")], cwd=tmp_path, check=True, capture_output=True)
    before = (tmp_path / "p.h.gch").stat().st_mtime_ns
    assert invalidate("--all", tmp_path)[:2] == (3, "unverified")
    assert (tmp_path / "p.h.gch").stat().st_mtime_ns > before


@pytest.mark.long
def test_invalidate_deep_finds_and_cures_a_silent_fault(make_tree):
    tree = make_tree()
    lab.silent_clang(tree)
    assert invalidate(tree.out)[:2] == (3, "skipped")
    assert invalidate("--deep", tree.out)[:2] == (0, "repaired")
    assert tree.build() and tree.output() == "10"
