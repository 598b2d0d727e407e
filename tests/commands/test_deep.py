import os
import subprocess

import pytest

from pchwatch.builds.discover import tree_of
from pchwatch.checks.pch_records import collect
from pchwatch.checks.proof import prove
from tests.support import lab
from tests.support.checks import check, fingerprint, named, outcome
from tests.support.plain import MakeTree
from tests.support.tools import long
from tests.support.users import NOBODY, give_to_nobody


def macro_mismatches(report):
    found = (each for each in report["mismatches"] if each["field"] == "macro")
    return [(each["recorded"], each["actual"]) for each in found]


def flip_and_revert(tree, first, second):
    """Leaves a clang PCH of `second`, or a GCC one of `first`, beside the other's header."""
    tree.create()
    assert tree.commit(first)
    tree.commit(second)
    if "clang" in tree.cxx:
        tree.commit(first)


@pytest.mark.parametrize("generator", ["Ninja", long("Unix Makefiles")])
@pytest.mark.parametrize(
    "cxx", [long("clang++-14"), long("clang++-19"), long("clang++-22"), "clang++-23"]
)
def test_a_same_size_revert_is_found_and_its_macro_named(make_tree, cxx, generator):
    tree = make_tree(cxx, generator)
    lab.silent_clang(tree)
    assert check("--quick", tree.out)["verdict"] == "unknown"
    before = fingerprint(tree.root)
    report = check(tree.out)
    assert fingerprint(tree.root) == before
    assert outcome(report) == ("stale", "poisoned-cache", "breaks")
    assert (report["evidence"], named(report)) == ("content", {str(tree.inc)})
    assert macro_mismatches(report) == [("#define LIMIT TOP", "#define LIMIT LOW")]


def test_a_macro_that_only_the_pch_has_is_found(make_tree):
    tree = make_tree(flags=f"{lab.NO_TIMESTAMP} -w -Werror")
    flip_and_revert(tree, lab.header() + "//efine EXTRA X\n", lab.header() + "#define EXTRA X\n")
    report = check("--deep", tree.out)
    assert (report["impact"], macro_mismatches(report)) == ("breaks", [("#define EXTRA X", None)])


@pytest.mark.parametrize(
    "options",
    [
        long({"ccache": None}),
        {"ccache": None, "flags": ""},
        {"flags": "-g -O2 -fpch-validate-input-files-content"},
        {"ccache": "ccache-4.14", "settings": ("CCACHE_DEPEND=1",)},
        {"settings": ("CCACHE_BASEDIR=/",)},
        long({"cxx": "g++", "settings": ("CCACHE_BASEDIR=/",), "flags": "-g -O2 -DNDEBUG -Werror"}),
        long({"cxx": "g++-16", "ccache": None}),
    ],
    ids=str,
)
@pytest.mark.alike
def test_a_healthy_pch_matches_a_fresh_compile_whether_compiled_or_served(make_tree, options):
    tree = make_tree(**options)
    lab.healthy(tree)
    assert check("--deep", tree.out)["reason"] == "it matches a fresh compile"
    assert tree.configure().build()
    assert check("--deep", tree.out)["reason"] == "it matches a fresh compile"


@pytest.mark.parametrize("cxx", ["clang++-14", "clang++-15", "clang++-22"])
def test_a_pch_whose_ast_holds_offsets_in_its_file_is_right_wherever_it_lies(make_tree, cxx):
    """A statement that shares an operand with another refers to it by such an offset."""
    tree = make_tree(cxx, ccache=None).create()
    shared = "inline int f(int x) { return x ?: 1; }\n"
    tree.write("Calls.td", lab.header() + shared)
    assert tree.build()
    assert check("--deep", tree.out)["reason"] == "it matches a fresh compile"


@pytest.mark.parametrize("macro", ["__TIME__", "__DATE__", "__TIMESTAMP__"])
@pytest.mark.parametrize("cxx", ["clang++-14", "clang++-22", "g++"])
@pytest.mark.alike
def test_a_pch_that_reads_the_clock_is_never_accused(make_tree, cxx, macro, monkeypatch):
    tree = make_tree(cxx, ccache=None).create()
    tree.write("Calls.td", lab.header() + f"static const char built[] = {macro};\n")
    with monkeypatch.context() as another_day:
        another_day.setenv("TZ", "AWAY+23")
        another_day.setenv("SOURCE_DATE_EPOCH", "86400")
        assert tree.build()
    assert check("--deep", tree.out)["verdict"] in ("fresh", "unknown")


def test_a_same_size_comment_edit_that_gives_the_same_pch_is_fresh(make_tree):
    tree = make_tree()
    flip_and_revert(tree, lab.header() + "// one\n", lab.header() + "// two\n")
    assert check("--deep", tree.out)["verdict"] == "fresh"


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_gch_that_the_cache_found_by_the_one_it_replaced_is_not_harmless(make_tree, generator):
    """Its macros agree with the header, and its declarations do not."""
    tree = make_tree("g++", generator)
    lab.healthy(tree)
    tree.write("Calls.td", lab.header(table=2))
    assert tree.build() and tree.commit(lab.header())
    tree.write("Calls.td", lab.header().replace("LOW = 10", "LOW = 11"))
    assert tree.build() and tree.output() == "10"
    assert outcome(check("--deep", tree.out)) == ("stale", "poisoned-cache", "undetermined")


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_stale_gch_is_harmless_unless_the_header_has_pragma_once(make_tree, generator):
    tree = make_tree("g++", generator)
    flip_and_revert(tree, lab.header(), lab.header(table=2))
    assert tree.output() == "10"
    assert outcome(check("--deep", tree.out)) == ("stale", "poisoned-cache", "harmless")
    tree.write("main.cpp", '#include "Calls.inc"\nint main() {}\n')
    assert tree.commit("#pragma once\n" + lab.header())
    assert not tree.commit("#pragma once\n" + lab.header(table=2))
    assert outcome(check(tree.out)) == ("stale", "poisoned-cache", "breaks")


def test_a_changed_declaration_is_not_called_harmless_because_the_macros_agree(make_tree):
    tree = make_tree("g++")
    lab.healthy(tree)
    tree.inc.write_text(lab.header().replace("LOW = 10", "LOW = 11"))
    os.utime(tree.inc, ns=(tree.pch.stat().st_mtime_ns - 1,) * 2)
    os.utime(tree.inc, (1, 1))
    assert outcome(check("--deep", tree.out)) == ("stale", "mtime", "undetermined")


def test_two_headers_that_swap_contents_pass_gccs_table_but_not_the_deep_check(make_tree):
    tree = make_tree("g++").create()
    one, two = "#undef PICK\n#define PICK LOW\n", "#undef PICK\n#define PICK TOP\n"
    tree.write("pch.h", (tree.src / "pch.h").read_text() + '#include "a.h"\n#include "b.h"\n')
    for first, second in [(one, two), (two, one)]:
        tree.write("a.h", first)
        tree.write("b.h", second)
        assert tree.configure().build()
    assert check(tree.out)["verdict"] == "fresh"
    assert outcome(check("--deep", tree.out)) == ("stale", "poisoned-cache", "breaks")


@pytest.mark.parametrize(("compiler", "pch"), [("g++", "pch.h.gch"), ("clang++", "pch.h.pch")])
def test_flags_that_the_makefile_does_not_show_accuse_nobody(tmp_path, compiler, pch):
    tree = MakeTree(tmp_path / "tree", compiler, pch, launcher="")
    assert tree.build("FLAGS=-I. -DONLY_ON_THE_COMMAND_LINE")
    assert check("--deep", tree.out)["verdict"] == ("fresh" if compiler == "g++" else "unknown")


def test_a_result_is_discarded_if_an_input_changes_meanwhile(make_tree):
    tree = make_tree()
    lab.healthy(tree)
    (observation,) = collect(tree_of(str(tree.pch)), [str(tree.pch)])
    tree.inc.write_text(lab.header(limit="TOP"))
    assert prove(observation).evidence.deep is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act for another user")
def test_root_runs_a_trees_compiler_as_its_owner(open_tmp_path):
    compiler = open_tmp_path / "g++"
    compiler.write_text(f'#!/bin/sh\nid -u >>{open_tmp_path}/ran-as\nexec /usr/bin/g++ "$@"\n')
    compiler.chmod(0o755)
    tree = MakeTree(open_tmp_path / "tree", str(compiler), launcher="")
    give_to_nobody(open_tmp_path)
    subprocess.run(["make"], cwd=tree.root, user=NOBODY, check=True, capture_output=True)
    (open_tmp_path / "ran-as").unlink()
    assert check("--deep", tree.out)["reason"] == "it matches a fresh compile"
    assert set((open_tmp_path / "ran-as").read_text().split()) == {str(NOBODY)}
