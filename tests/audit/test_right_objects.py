"""A right object is never accused, and is decided wherever that can be done."""

import os

import pytest

from tests.support import lab, objects
from tests.support.checks import fingerprint
from tests.support.gate import hold_build
from tests.support.objects import PRINT_LIMIT, accused, audit
from tests.support.processes import pchwatch
from tests.support.tools import long, tool

OBJECTS = {"more": ["obj/main.o", "obj/part.o"]}
BOTH = (
    "-O2 -g3",
    "-O2 -g -flto",
    "--coverage -g -gsplit-dwarf",
    "-fprofile-arcs -O1",
    "-g -gsplit-dwarf -fdebug-types-section",
    "-g -gz -frecord-gcc-switches",
    "-fsanitize=address,undefined -fstack-usage",
    "-O2 -g -save-temps=obj",
    "-m32 -O2 -ffunction-sections -g -frecord-gcc-switches",
)
FLAGS = [
    *((cxx, flags) for cxx in ("g++", "clang++-19") for flags in BOTH),
    ("g++", "-flto -ffat-lto-objects -O2"),
    ("g++", "-fprofile-generate"),
    ("g++-16", "--coverage -flto"),
    ("clang++", "--coverage -g -grecord-command-line"),
    ("clang++-19", "-flto=thin -g -grecord-command-line -frecord-command-line"),
    ("clang++-22", "-fprofile-instr-generate -fcoverage-mapping -ftime-trace"),
]


def assert_all_verified(tree, **options):
    before = fingerprint(tree.root.parent) if not options else None
    status, report = audit(
        tree.root, "--all", "--state-dir", tree.root.parent.with_suffix(".state"), **options
    )
    assert (status, report["unknown"], report["wrong"], report["unverified"]) == (0, [], [], 0)
    assert report["verified"] >= 2 and before in (None, fingerprint(tree.root.parent))


@pytest.mark.parametrize(("cxx", "flags"), FLAGS)
def test_flags_under_which_bytes_do_not_repeat(small, cxx, flags):
    assert_all_verified(small(cxx, flags).warm(**OBJECTS))


@pytest.mark.parametrize("cxx", ["g++", long("g++-16"), long("clang++-19"), "clang++-23"])
@pytest.mark.parametrize("depend", ["-MD", "-MMD"])
def test_the_standard_headers_give_the_screen_nothing_to_compile(small, cxx, depend):
    """Else the first `run` on a warm cache would compile the whole project."""
    names = "cstdlib cmath complex cfenv cstdint climits algorithm thread filesystem unistd.h"
    tree = small(cxx, "-std=c++17", depend=depend)
    text = "".join(f"#include <{name}>\n" for name in names.split())
    text += "#if 0\n#include <stdlib.h>\n#include <math.h>\n#endif\n"
    tree.write("part.cpp", text + "#define NAME <map>\n#include NAME\n")
    status, report = audit(tree.warm(**OBJECTS).root)
    assert (status, report["verified"], report["unverified"]) == (0, 0, 2)


def test_a_profile_that_is_named_after_the_object(small):
    tree = small("g++", "-O2 -fprofile-generate", launcher="")
    tree.write(
        "part.cpp", "int g; int f(int x) { for (int i = 0; i < x; i++) g += i * x; return g; }\n"
    )
    assert tree.build() and tree.output() == "10"
    tree.flags = "-O2 -fprofile-use"
    assert tree.generate().build()
    assert_all_verified(tree)


@pytest.mark.parametrize("cxx", ["g++", "clang++"])
@pytest.mark.alike
def test_the_time_in_a_string(small, cxx):
    tree = small(cxx, "-Werror")
    tree.write("part.cpp", 'const char *built = __DATE__ " " __TIME__, *saved = __TIMESTAMP__;\n')
    assert tree.build(env={"TZ": "WEST+7:11:13"})
    assert_all_verified(tree)
    tree.write("stock/limit.h", "#define LIMIT 10\nconst char *made = __TIME__;\n")
    assert tree.build()
    tree.write("override/limit.h", "#define LIMIT 20\nconst char *made = __TIME__;\n")
    assert accused(audit(tree.root, "--all")[1]) == [("main.o", "shadowed-header")]


@pytest.mark.parametrize("cxx", ["g++", "clang++"])
def test_code_that_depends_on_the_time_is_unknown(small, cxx):
    tree = small(cxx, "-O2")
    tree.write("part.cpp", "int hour() { return __TIME__[0] * 256 + __TIME__[1]; }\n")
    assert tree.build(env={"TZ": "WEST+7"})
    status, report = audit(tree.root, "--all")
    assert (status, report["wrong"], report["verified"]) == (3, [], 1)
    assert "__TIME__" in report["unknown"][0]["why"]


@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.14"])
@pytest.mark.parametrize("place", ["command", "step", "recorded step"])
@pytest.mark.alike
def test_objects_that_base_dir_shares_between_checkouts(make_tree, tmp_path, ccache, place):
    shared = {"CCACHE_BASEDIR": str(tmp_path), "CCACHE_NOHASHDIR": "1"}
    for name in ("first", "second"):
        given = tuple(map("=".join, shared.items())) if place == "command" else ()
        settings = (*given, f"CCACHE_DIR={tmp_path}/shared")
        tree = make_tree("g++", ccache=ccache, name=name, settings=settings)
        tree.options = ("-DCMAKE_BUILD_TYPE=Debug",)
        objects.start(tree, "const char *file = __FILE__;\n#define LIMIT 10\n" + PRINT_LIMIT)
        state = ("--state-dir", tmp_path / "other") * (place != "recorded step")
        done = pchwatch("run", *state, "--", "ninja", "-C", tree.configure().out, env=shared)
    assert "(3 hits)" in done.stderr
    status, report = audit(tree.out, "--all")
    assert (status, report["verified"]) == (0, 3), report


def test_a_path_of_another_checkout_that_the_cache_is_told_to_ignore(make_tree, tmp_path):
    """In depend mode, ccache 4.7 keys by the rewritten paths, but compiles with the real ones."""
    shared = (f"CCACHE_BASEDIR={tmp_path}", "CCACHE_DEPEND=1", f"CCACHE_DIR={tmp_path}/shared")
    for name in ("first", "second"):
        tree = make_tree("g++", name=name, settings=shared)
        objects.start(tree, "const char *file = __FILE__;\n#define LIMIT 10\n" + PRINT_LIMIT)
    assert pchwatch("run", "--", "ninja", "-C", tree.configure().out).returncode == 0
    status, report = audit(tree.out, "--all")
    assert (status, report["wrong"]) == (3, []) and "other paths" in report["unknown"][0]["why"]


def test_a_pending_object(small):
    tree = small().warm()
    tree.write("stock/limit.h", "#define LIMIT 20\n")
    status, report = audit(tree.root, "--all")
    assert (status, report["wrong"], report["verified"]) == (3, [], 1)
    assert "the next build remakes it" in report["unknown"][0]["why"]
    tree.flags = "-O2"
    assert audit(tree.generate().root, "--all")[1]["unverified"] == 2


def test_nothing_is_accused_or_repaired_under_a_running_build(small, spawn):
    tree = small().shadowed()
    build = hold_build(spawn, tree.root)
    status, report = audit(tree.root, "--all", "--repair")
    assert (status, report["wrong"], report["repairs"]) == (3, [], [])
    assert "a build is at work" in report["unknown"][0]["why"]
    build.kill()
    assert audit(tree.root, "--repair", "--wait")[0] == 0
    assert tree.build() and tree.output() == "20"


def test_a_search_path_that_only_the_build_had(small, tmp_path):
    tree = small()
    tree.write("site/assert.h", "#define LIMIT 20\n")
    tree.write(
        "main.cpp", "#include <assert.h>\n#ifndef LIMIT\n#define LIMIT 10\n#endif\n" + PRINT_LIMIT
    )
    assert tree.build(env={"CPATH": "site"}) and tree.output() == "20"
    status, report = audit(tree.root, "--all")
    assert (status, report["wrong"]) == (3, []) and "CPATH" in report["unknown"][0]["why"]
    assert tree.clean().run(env={"CPATH": "site"})
    assert audit(tree.root, "--all")[1]["verified"] == 2


def test_a_variable_that_changes_most_objects(small):
    tree = small("clang++", launcher="")
    assert tree.build(env={"CCC_OVERRIDE_OPTIONS": "#+-O2"})
    status, report = audit(tree.root, "--all")
    assert (status, report["wrong"], len(report["unknown"])) == (3, [], 2)


def test_another_compiler_on_the_builds_path(small, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/c++").symlink_to(tool("clang++"))
    tree, path = small(launcher=""), {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    tree.cxx = "c++"
    assert tree.build(env=path)
    status, report = audit(tree.root, "--all")
    assert (status, report["wrong"]) == (3, []) and "on this PATH" in report["unknown"][0]["why"]
    assert tree.clean().run(env=path) and audit(tree.root, "--all")[1]["verified"] == 2


@pytest.mark.parametrize("role", ["compiler", "launcher"])
def test_a_script_that_adds_flags_from_the_builds_environment(small, role):
    tree = small(launcher="")
    runs = f'{tree.cxx} "$@"' if role == "compiler" else '"$@"'
    tree.write("script", f"#!/bin/sh\nexec {runs} $SITE_FLAGS\n")
    (tree.root / "script").chmod(0o755)
    tree.write("main.cpp", "#ifndef LIMIT\n#define LIMIT 10\n#endif\n" + PRINT_LIMIT)
    setattr(tree, "cxx" if role == "compiler" else "launcher", "./script")
    assert tree.run(env={"SITE_FLAGS": "-DLIMIT=20"}) and tree.output() == "20"
    status, report = audit(tree.root, "--all")
    assert (status, report["wrong"], report["verified"]) == (3, [], 1)


def test_a_makefile_that_was_given_a_variable(small):
    tree = small(system="make")
    tree.write("main.cpp", "#ifndef LIMIT\n#define LIMIT 10\n#endif\n" + PRINT_LIMIT)
    assert tree.build(more=["MORE=-DLIMIT=20"])
    before = fingerprint(tree.root)
    status, report = audit(tree.root, "--all", "--repair")
    assert (status, report["wrong"], report["verified"]) == (3, [], 1)
    assert fingerprint(tree.root) == before
    assert tree.clean().run(more=["MORE=-DLIMIT=20"])
    assert audit(tree.root, "--all")[1]["verified"] == 2


@pytest.mark.parametrize(("cxx", "generator"), [("clang++", "Unix Makefiles"), ("g++", "Ninja")])
@pytest.mark.alike
def test_a_healthy_tree_with_a_pch(make_tree, cxx, generator):
    tree = make_tree(cxx, generator)
    lab.healthy(tree)
    assert tree.configure().build()
    status, report = audit(tree.out, "--all")
    assert (status, report["artefacts"], report["verified"]) == (0, 2, 2)


def test_an_object_on_a_pch_that_only_a_compile_shows_stale_is_not_verified(make_tree):
    tree = make_tree()
    lab.silent_clang(tree)
    assert audit(tree.out)[1]["verified"] == 0
    status, report = audit(tree.out, "--all")
    assert (status, accused(report), report["verified"]) == (
        1,
        [(tree.pch.name, "poisoned-cache")],
        0,
    )
