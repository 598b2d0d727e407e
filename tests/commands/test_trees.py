"""Trees as people have them: each one healthy, then stale, then cured."""

import os
import shutil
import subprocess

import pytest

from tests.support import lab
from tests.support.checks import check, named, outcome
from tests.support.plain import MakeTree, MesonTree, ResponseFileTree
from tests.support.processes import pchwatch, pchwatch_json
from tests.support.tools import long, tool

A, LONGER, TOP = lab.header(), lab.header(table=12345), lab.header(limit="TOP")


def goes_stale_and_is_cured(tree, is_clang=False):
    assert tree.build(), tree.log
    assert check(tree.out)["path"] == str(tree.pch)
    assert check("--deep", tree.out)["reason"] == "it matches a fresh compile"
    present, other = (A, TOP) if is_clang else (TOP, A)
    for text in (TOP, A) if is_clang else (TOP,):
        assert tree.commit(text)
    right = {A: "10", TOP: "20"}
    assert tree.output() == right[other], "the fault happened"
    report = check("--deep", tree.out)
    assert (outcome(report), named(report)) == (
        ("stale", "poisoned-cache", "breaks"),
        {str(tree.inc)},
    )
    done = pchwatch("invalidate", tree.out, "--pch", tree.pch)
    assert done.returncode == 0, done.stdout + done.stderr
    assert tree.build() and tree.output() == right[present]
    for text in (other, present):
        assert tree.commit(text) and tree.output() == right[text]


@pytest.mark.parametrize(
    ("compiler", "pch"),
    [
        ("g++", "pch.h.gch"),
        long("gcc", "pch.h.gch"),
        ("g++", "pch.h.gch/release"),
        long("clang++", "out/pch.h.gch"),
        ("clang", "pch.h.pch"),
    ],
)
@pytest.mark.alike
def test_hand_written_makefiles(tmp_path, compiler, pch):
    goes_stale_and_is_cured(MakeTree(tmp_path / "tree", compiler, pch), "clang" in compiler)


def test_a_hand_written_makefile_is_pending_after_an_edit(tmp_path):
    tree = MakeTree(tmp_path / "tree", launcher="", needs="| Calls.inc")
    assert tree.build()
    tree.write("Calls.td", TOP)
    assert tree.build("Calls.inc")
    assert check(tree.out)["verdict"] == check(tree.pch)["verdict"] == "pending"


@pytest.mark.parametrize("ninja", ["ninja", "ninja-1.13"])
@pytest.mark.alike
def test_a_response_file(tmp_path, ninja, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(tool(ninja))}:{os.environ['PATH']}")
    goes_stale_and_is_cured(ResponseFileTree(tmp_path / "tree", ninja))


def test_meson(tmp_path, monkeypatch):
    goes_stale_and_is_cured(MesonTree(tmp_path / "tree", "g++", monkeypatch))


def test_ccache_with_key_value_arguments(tmp_path):
    launcher = f"{tool('ccache-4.14')} cache_dir={tmp_path}/named sloppiness={lab.SLOPPINESS}"
    tree = MakeTree(tmp_path / "tree", launcher=f"{launcher} depend_mode=false")
    goes_stale_and_is_cured(tree)
    assert "replace depend_mode=false with depend_mode=true" in pchwatch("doctor", tree.out).stdout


@pytest.mark.long
def test_ccache_by_symlink(make_tree, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/clang++").symlink_to(tool("ccache"))
    monkeypatch.setenv("CCACHE_SLOPPINESS", lab.SLOPPINESS)
    tree = make_tree(ccache=None)
    tree.cxx = str(tmp_path / "bin/clang++")
    goes_stale_and_is_cured(tree.create(), is_clang=True)
    assert "no-depend-mode" in pchwatch("doctor", tree.out).stdout


@pytest.mark.long
def test_sccache_is_mended_but_not_called_cured(make_tree, sccache):
    tree = sccache.use_in(make_tree("g++"))
    lab.healthy(tree)
    assert check("--deep", tree.out)["verdict"] == "fresh"
    assert tree.commit(TOP) and tree.output() == "10"
    assert outcome(check("--deep", tree.out)) == ("stale", "poisoned-cache", "breaks")
    sccache.ask("--stop-server")
    done = pchwatch("invalidate", tree.out)
    assert (done.returncode, "can come back" in done.stdout) == (3, True)
    assert not sccache.is_running, "the server that the repair started is gone"
    assert check(tree.out)["verdict"] == "fresh"
    assert tree.build() and tree.output() == "10", "the old object is served, as it said"
    assert "SCCACHE_RECACHE=1" in done.stdout
    assert tree.commit(A) and tree.output() == "20", "and the fault does come back"
    assert pchwatch("run", "--", "ninja", cwd=tree.out).returncode == 0
    assert tree.output() == "10"


def test_ninja_multi_config(make_tree):
    tree = make_tree("g++", "Ninja Multi-Config").create()

    def build(*configurations):
        for each in configurations:
            command = ["cmake", "--build", tree.out, "--config", each]
            subprocess.run(command, check=True, capture_output=True)

    def verdicts():
        reports = pchwatch_json("check", tree.out)[1]["pchs"]
        return {each["path"].split("/")[-2]: each["verdict"] for each in reports}

    build("Release")
    assert verdicts() == {"Release": "fresh"}
    tree.write("Calls.td", TOP)
    tree.configure()
    build("Debug", "Release")
    assert verdicts() == {"Debug": "fresh", "Release": "stale"}
    assert pchwatch("invalidate", tree.out).returncode == 0
    build("Release")
    assert subprocess.check_output([tree.out / "Release/app"]) == b"20"


def test_a_moved_tree(tmp_path, monkeypatch):
    """GCC's PCH moves with its tree. Clang's holds absolute paths."""
    trees = [MesonTree(tmp_path / name, name, monkeypatch) for name in ("g++", "clang++")]
    monkeypatch.setenv("CCACHE_DISABLE", "1")
    for tree in trees:
        assert tree.build() and check(tree.out)["verdict"] == "fresh"
        tree.move(tmp_path / f"moved-{tree.root.name}")
        tree.write("main.cpp", (tree.src / "main.cpp").read_text() + "\n")
    gcc, clang = trees
    assert gcc.build() and check(gcc.out)["verdict"] == "fresh"
    assert not clang.build()
    assert outcome(check(clang.out)) == ("stale", "moved-tree", "breaks")
    assert "the tree is repaired" in pchwatch("invalidate", clang.out).stdout
    assert clang.build() and clang.output() == "10"


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_moved_cmake_tree_is_pending_since_its_inputs_are_gone(make_tree, tmp_path, generator):
    tree = make_tree(generator=generator)
    lab.healthy(tree)
    shutil.move(tree.root, tmp_path / "moved")
    assert check(tmp_path / "moved")["verdict"] == "pending"


@pytest.mark.parametrize(
    ("old", "new", "impact"),
    [("clang++-19", "clang++-22", "breaks"), ("g++", "g++-16", "harmless")],
)
def test_a_compiler_upgraded_under_a_pch(make_tree, tmp_path, old, new, impact):
    link = tmp_path / old.partition("-")[0]

    def install(name):
        link.unlink(missing_ok=True)
        link.symlink_to(tool(name))

    install(old)
    tree = make_tree(old, ccache=None)
    tree.cxx = str(link)
    lab.healthy(tree)
    install(old)
    assert check(tree.out)["verdict"] == "fresh", "the same compiler, installed again"
    install(new)
    tree.edit_source()
    assert tree.build() == (impact == "harmless")
    assert outcome(check(tree.out)) == ("stale", "toolchain-change", impact)
    assert pchwatch("invalidate", tree.out).returncode == 0
    assert tree.build() and tree.output() == "10" and "warning" not in tree.log


def test_a_system_header_upgraded_under_a_pch(tmp_path):
    system = tmp_path / "sysroot/usr/include"
    system.mkdir(parents=True)
    (system / "library.h").write_text("int version = 1;\n")
    tree = MakeTree(tmp_path / "tree", "clang++", "pch.h.pch", "", flags=f"-isystem {system}")
    tree.write("pch.h", (tree.src / "pch.h").read_text() + "#include <library.h>\n")
    assert tree.build()
    (system / "library.h").write_text("int version = 10;\n")
    os.utime(system / "library.h", (1_600_000_000, 1_600_000_000))
    assert outcome(check(tree.out)) == ("stale", "toolchain-change", "breaks")


def test_a_toolchain_that_cannot_be_seen_from_here_accuses_nobody(make_tree, tmp_path):
    """As for an agent in a container that has the build tree mounted, but no compiler."""
    system = tmp_path / "toolchain/sysroot/include"
    system.mkdir(parents=True)
    (system / "library.h").write_text("int version;\n")
    (tmp_path / "toolchain/clang++").symlink_to(tool("clang++"))
    tree = make_tree(ccache=None, flags=f"-MMD -isystem{system}")
    tree.cxx = str(tmp_path / "toolchain/clang++")
    tree.create().write("pch.h", (tree.src / "pch.h").read_text() + "#include <library.h>\n")
    assert tree.build()
    shutil.rmtree(tmp_path / "toolchain")
    report = check(tree.out)
    assert (report["verdict"], "neither its compiler" in report["reason"]) == ("unknown", True)


@pytest.mark.parametrize("compiler", ["clang++-14", "clang++-19"])
def test_a_relocatable_pch_is_read_against_its_sysroot(tmp_path, compiler):
    root = tmp_path / "tree"
    flags = f"-isysroot {root} -Xclang -relocatable-pch -Xclang -fno-pch-timestamp"
    tree = MakeTree(root, compiler, "pch.h.pch", "", flags=flags)
    tree.write("pch.h", '#include "Calls.inc"\n')
    assert tree.build("pch.h.pch")
    assert "Calls.inc" in [
        each["path"].lstrip("./") for each in pchwatch_json("inspect", tree.pch)[1]["inputs"]
    ]
    assert check("--deep", tree.out)["verdict"] == "fresh"
    tree.inc.write_text(LONGER)
    os.utime(tree.inc, (1, 1))
    assert named(check("--deep", tree.out)) == {str(tree.inc)}
