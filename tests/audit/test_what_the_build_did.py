"""A file is judged as its compile made it. What the build does afterwards is its own business."""

import os
import shutil
import subprocess

import pytest

from tests.support.objects import PRINT_LIMIT, PRINTF, accused, audit
from tests.support.processes import pchwatch
from tests.support.tools import tool


def with_objcopy(small, system, ccache="ccache"):
    """The program prints LIMIT, and 100 more if its main object has been through objcopy."""
    tree = small(system=system)
    tree.launcher = tree.ccache(ccache)
    main = 'extern "C" int stock();\nint main() { printf("%d", LIMIT + stock()); }\n'
    tree.write("main.cpp", f'#include "limit.h"\n{PRINTF}{main}')
    tree.write("part.cpp", 'extern "C" { int stock() { return 0; } int board() { return 100; } }\n')
    tree.generate()
    objcopy = f"{tool('objcopy')} --redefine-sym stock=board"
    path = tree.root / {"ninja": "build.ninja", "make": "Makefile"}[system]
    text = path.read_text()
    if system == "ninja":
        rule = text.partition("build ")[0].replace("rule cc", "rule board")
        rule = rule.replace("-o $out\n", f"-o $out && {objcopy} $out\n")
        path.write_text(rule + text.replace("main.o: cc", "main.o: board"))
    else:
        path.write_text(text.replace("-o $@\n", f"-o $@\n\t{objcopy} $@\n", 1))
    assert tree.warm().output() == "110"
    return tree.clean()


@pytest.mark.parametrize(("system", "ccache"), [("make", "ccache"), ("ninja", "ccache-4.14")])
@pytest.mark.alike
def test_an_object_that_its_rule_changes_is_verified_by_the_caches_copy(
    small, system, ccache, monkeypatch
):
    monkeypatch.setenv("CCACHE_STATSLOG", os.devnull)  # so that no call is held
    tree = with_objcopy(small, system, ccache)
    assert tree.run("--audit", "all", "--strict") and "2 verified" in tree.log, tree.log
    assert tree.output() == "110" and "again" not in tree.log
    status, report = audit(tree.root, "--all", "--repair")
    assert (status, report["verified"], report["repairs"]) == (0, 2, [])


@pytest.mark.parametrize("system", ["ninja", "make"])
@pytest.mark.alike
def test_if_that_copy_is_wrong_the_build_makes_the_object_again(small, system, monkeypatch):
    if not (is_held := system == "make"):  # a held one is replaced before its rule goes on
        monkeypatch.setenv("CCACHE_STATSLOG", os.devnull)
    tree = with_objcopy(small, system)
    tree.write("override/limit.h", "#define LIMIT 20\n")
    assert tree.run() and tree.output() == "120", tree.log
    assert ("deleted for the build to make" in tree.log) != is_held and "unknown" not in tree.log
    assert pchwatch("status").returncode == 0
    assert tree.clean().build() and tree.output() == "120"


def test_without_a_copy_such_an_object_is_not_accused(small, tmp_path):
    tree = with_objcopy(small, "ninja")
    assert tree.build()
    subprocess.run([tool("ccache"), "-d", tmp_path / "ccache", "--clear"], check=True)
    status, report = audit(tree.root, "--all", "--repair")
    assert (status, report["wrong"], tree.output()) == (3, [], "110")
    assert "may change it after its compile" in report["unknown"][0]["why"]


def test_the_first_stage_of_a_bootstrap_is_right_without_the_header_that_it_generates(small):
    tree = small()
    probe = '#if __has_include("table.h")\n#include "table.h"\n#else\n#define LIMIT 10\n#endif\n'
    tree.write("main.cpp", probe + PRINT_LIMIT)
    tree.write(
        "build.ninja",
        f"""\
rule cc
  command = {tree.launcher} {tree.cxx} $flags -MD -MF $out.d -c $in -o $out
  depfile = $out.d
  deps = gcc
rule link
  command = {tree.cxx} $in -o $out
rule generate
  command = echo "#define LIMIT 2 * $$(./$in)" >$out
build obj/first.o: cc main.cpp
  flags = -DFIRST
build obj/first: link obj/first.o
build table.h: generate obj/first
build obj/main.o: cc main.cpp || table.h
build app: link obj/main.o
""",
    )
    for _ in ("cold", "warm"):
        (tree.root / "table.h").unlink(missing_ok=True)
        assert tree.clean().run() and tree.output() == "20" and "wrong" not in tree.log, tree.log
        assert tree.build() and "no work to do" in tree.log
    status, report = audit(tree.root, "--all", "--state-dir", tree.root.parent / "new")
    assert (status, report["wrong"]) == (3, []) and "only after" in report["unknown"][0]["why"]


@pytest.mark.parametrize("setting", ["CCACHE_PATH={}", "CCACHE_COMPILER={}/c++"])
def test_a_proof_takes_the_compiler_that_the_cache_would(small, tmp_path, setting):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/c++").symlink_to(tool("clang++"))
    tree = small()
    tree.cxx, tree.launcher = "c++", tree.ccache("ccache", setting.format(tmp_path / "tools"))
    assert b"clang version" in (tree.warm().root / "obj/main.o").read_bytes()
    status, report = audit(tree.root, "--all")
    assert (status, report["verified"]) == (0, 2)


def test_a_proof_takes_the_prefix_that_the_cache_would(small, tmp_path):
    tree, prefix = small(), tmp_path / "prefix"
    tree.write("main.cpp", "#ifndef LIMIT\n#define LIMIT 5\n#endif\n" + PRINT_LIMIT)
    prefix.write_text('#!/bin/sh\nexec "$@" -DLIMIT=10\n')
    prefix.chmod(0o755)
    tree.launcher = tree.ccache("ccache", f"CCACHE_PREFIX={prefix}")
    assert tree.warm().output() == "10" and audit(tree.root, "--all")[1]["verified"] == 2
    prefix.write_text('#!/bin/sh\nexec "$@" -DLIMIT=20\n')
    assert tree.clean().run("--audit", "all") and tree.output() == "20", tree.log


def with_a_compiler_of_its_own(small, tmp_path):
    """A copy of clang, so that it can be upgraded. The prefix counts the compiles."""
    compiler, counter = tmp_path / "clang++", tmp_path / "count"
    counter.write_text(
        f'#!/bin/sh\ncase $* in *.cpp*) echo >>{tmp_path}/compiles; esac\nexec "$@"\n'
    )
    counter.chmod(0o755)

    def install(name):
        compiler.unlink(missing_ok=True)
        shutil.copy(tool(name), compiler)
        (tmp_path / "compiles").write_text("")

    install("clang++-14")
    tree = small()
    tree.write("stock/limit.h", "#define LIMIT __clang_major__\n")
    tree.cxx, tree.launcher = compiler, tree.ccache("ccache", f"CCACHE_PREFIX={counter}")
    assert tree.run() and tree.output() == "14", tree.log
    install("clang++-16")
    return tree


def test_after_an_upgrade_the_build_compiles_each_object_once(small, tmp_path):
    tree = with_a_compiler_of_its_own(small, tmp_path)
    assert tree.run() and tree.output() == "16" and "wrong" not in tree.log, tree.log
    assert (tmp_path / "compiles").read_text() == "\n\n"
    assert pchwatch("status").returncode == 0


def test_a_repair_after_an_upgrade_closes_its_incident(small, tmp_path):
    tree = with_a_compiler_of_its_own(small, tmp_path)
    status, report = audit(tree.root, "--all", "--repair")
    assert (status, accused(report)) == (0, [("main.o", "toolchain-change")])
    assert pchwatch("status").returncode == 0


def test_a_depfile_whose_target_the_cache_rewrote_hides_no_edit(small):
    tree = small(system="make")
    launcher = tree.ccache("ccache", f"CCACHE_BASEDIR={tree.root}")
    rules = f"app: $(CURDIR)/main.o ; {tree.cxx} $^ -o $@\n-include main.d\n"
    rules += f"$(CURDIR)/%.o: $(CURDIR)/%.cpp ; {launcher} {tree.cxx} -Istock -MD -c $< -o $@\n"
    tree.write("Makefile", rules)
    assert tree.run()
    tree.write("stock/limit.h", "#define LIMIT 20\n")
    assert tree.build() and tree.output() == "10"
    assert tree.run() and tree.output() == "20", tree.log


def test_a_file_that_the_build_left_alone_is_not_said_to_be_remade(small):
    tree = small(system="make").generate()
    makefile = tree.root / "Makefile"
    makefile.write_text(makefile.read_text().replace("-include obj/*.d", ""))
    assert tree.run()
    tree.write("stock/limit.h", "#define LIMIT 20\n")
    assert "the next build remakes it" in audit(tree.root, "--all")[1]["unknown"][0]["why"]
    assert tree.run() and tree.output() == "10"
    assert "the last build left it alone" in audit(tree.root, "--all")[1]["unknown"][0]["why"]
