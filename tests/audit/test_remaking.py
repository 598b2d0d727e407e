"""A step passes after a cure only if the build has remade what rested on the wrong file."""

import os
import shutil
import subprocess

import pytest

from tests.support.objects import accused, audit
from tests.support.processes import pchwatch
from tests.support.tools import long, tool

MAIN = '#include <stdio.h>\nint limit(void);\nint main(void) { printf("%d", limit()); }\n'
CURED = "the cache is cured, and a clean build will be right"


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A library whose header a new one can hide, and a program that prints its LIMIT.

    With a stats log of the user's, no call is held, so a wrong hit reaches the build.
    """
    monkeypatch.setenv("CCACHE_STATSLOG", str(tmp_path / "stats"))
    monkeypatch.setenv("CCACHE_SLOPPINESS", "include_file_mtime,include_file_ctime")
    root = tmp_path / "a source"
    for folder in ("lib/over", "lib/stock"):
        (root / folder).mkdir(parents=True)
    (root / "lib/stock/limit.h").write_text("#define LIMIT 10\n")
    (root / "lib/limit.c").write_text("#include <limit.h>\nint limit(void) { return LIMIT; }\n")
    (root / "main.c").write_text(MAIN)
    return root


def sh(script, cwd):
    return subprocess.run(script, shell=True, cwd=cwd, check=True, capture_output=True).stdout


def hide_header(source, value=20):
    (source / "lib/over/limit.h").write_text(f"#define LIMIT {value}\n")


@pytest.mark.parametrize("has_libtool", [True, long(False)])
def test_automake_links_again_and_learns_of_the_new_header(source, tmp_path, has_libtool):
    root = source.rename(tmp_path / "source")  # automake takes no space
    lines = ["AC_INIT([p],[1])", "AM_INIT_AUTOMAKE([foreign subdir-objects])", "AC_PROG_CC"]
    lines += ["LT_INIT" if has_libtool else "AC_PROG_RANLIB", "AC_CONFIG_FILES([Makefile])"]
    (root / "configure.ac").write_text("\n".join([*lines, "AC_OUTPUT\n"]))
    kind, suffix = ("lib_LTLIBRARIES", "la") if has_libtool else ("noinst_LIBRARIES", "a")
    (root / "Makefile.am").write_text(
        f"AM_CPPFLAGS = -Ilib/over -Ilib/stock\n{kind} = libl.{suffix}\n"
        f"libl_{suffix}_SOURCES = lib/limit.c\n"
        f"bin_PROGRAMS = app\napp_SOURCES = main.c\napp_LDADD = libl.{suffix}\n"
    )
    tool("libtoolize")
    sh(f"{tool('autoreconf')} -i && ./configure CC='ccache gcc' CFLAGS=-O0 && make", root)
    hide_header(root)
    assert sh("make -s clean >&2 && make -s >&2 && ./app && make -s clean >&2", root) == b"10"
    done = pchwatch("run", "--", "make", "-s", cwd=root)
    assert (done.returncode, sh("./app", root)) == (0, b"20"), done.stderr
    assert "cache now serves the right object" in done.stderr and "another key" not in done.stderr
    assert audit(root, "--all")[0] == 0 and not list(root.rglob("*.Tpo"))
    hide_header(root, 30)
    assert sh("make -s >&2 && ./app", root) == b"30"


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_an_external_project_is_built_again(source, generator):
    (source / "lib/CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(l C)\nadd_library(l STATIC limit.c)\n"
        "target_include_directories(l PRIVATE over stock)\n"
    )
    (source / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(p C)\ninclude(ExternalProject)\n"
        "ExternalProject_Add(l SOURCE_DIR ${CMAKE_SOURCE_DIR}/lib\n"
        "  BINARY_DIR ${CMAKE_BINARY_DIR}/l\n"
        '  INSTALL_COMMAND "" BUILD_BYPRODUCTS l/libl.a\n'
        "  CMAKE_ARGS -DCMAKE_C_COMPILER_LAUNCHER=ccache)\n"
        "add_executable(app main.c)\nadd_dependencies(app l)\n"
        "target_link_libraries(app ${CMAKE_BINARY_DIR}/l/libl.a)\n"
    )
    configure = f"rm -rf out && {tool('cmake')} -B out -G '{generator}'"
    sh(f"{configure} && cmake --build out", source)
    hide_header(source)
    sh(configure, source)
    done = pchwatch("run", "--", "cmake", "--build", "out", cwd=source)
    assert (done.returncode, sh("out/app", source)) == (0, b"20"), done.stderr
    assert "1 wrong" in done.stderr


def assert_fails_until(source, cleaning, *command):
    """Each later step has a new ledger."""
    done = pchwatch("run", "--state-dir", source.parent / "later", "--", *command, cwd=source)
    assert (done.returncode, "build it from clean" in done.stderr) == (1, True), done.stderr
    sh(cleaning, source)
    done = pchwatch("run", "--state-dir", source.parent / "last", "--", *command, cwd=source)
    assert (done.returncode, sh("./app", source)) == (0, b"20"), done.stderr
    assert not list(source.rglob(".pchwatch-*"))


COMPILE = "ccache gcc -Ilib/over -Ilib/stock -MD -c lib/limit.c -o limit.o"


def test_an_archive_that_keeps_the_wrong_object_fails_the_step(source):
    rules = "app: main.c libl.a always ; gcc main.c libl.a -o $@\nalways:\n"
    (source / "Makefile").write_text(f"{rules}libl.a:\n\t{COMPILE}\n\tar rc $@ limit.o\n")
    sh("make && rm app libl.a limit.o", source)
    hide_header(source)
    done = pchwatch("run", "--", "make", cwd=source)
    assert (done.returncode, sh("./app", source)) == (1, b"10"), done.stderr
    assert f"did not make {source}/libl.a again" in done.stderr and CURED in done.stderr
    assert_fails_until(source, "rm app libl.a limit.o", "make")


def test_a_program_that_is_not_linked_again_fails_the_step(source):
    (source / "Makefile").write_text(f"app:\n\t{COMPILE}\n\tgcc main.c limit.o -o $@\n")
    sh("make && rm app limit.o", source)
    hide_header(source)
    done = pchwatch("run", "--", "make", cwd=source)
    assert (done.returncode, CURED in done.stderr) == (1, True), done.stderr
    assert_fails_until(source, "rm app", "make")


def test_a_generated_tree_that_is_not_built_again_fails_that_step_alone(source):
    (source / "out").mkdir()
    (source / "out/build.ninja").write_text(
        "rule cc\n  command = ccache gcc -I../lib/over -I../lib/stock -MD -c $in -o $out\n"
        "  depfile = limit.d\n  deps = gcc\nrule link\n  command = gcc $in -o ../app\n"
        "build limit.o: cc ../lib/limit.c\nbuild ../app: link ../main.c limit.o\n"
    )
    sh(f"{tool('ninja')} -C out && ninja -C out -t clean", source)
    hide_header(source)
    (source / "once").write_text("test -e stamp || { ninja -C out && touch stamp; }\n")
    done = pchwatch("run", "--", "sh", "once", cwd=source)
    assert (done.returncode, "may only work once" in done.stderr) == (1, True), done.stderr
    assert pchwatch("run", "--", "true", cwd=source).returncode == 0
    assert_fails_until(source, "rm stamp", "sh", "once")


def test_a_program_that_is_not_made_again_after_a_stale_pch_fails_the_step(source, monkeypatch):
    monkeypatch.setenv(
        "CCACHE_SLOPPINESS", "pch_defines,time_macros,include_file_mtime,include_file_ctime"
    )
    (source / "pch.h").write_text("#include <limit.h>\n")
    (source / "use.c").write_text("int limit(void) { return LIMIT; }\n")
    flags = "-Ilib/over -Ilib/stock"
    (source / "Makefile").write_text(
        f"app: | pch.h.gch ; gcc {flags} -include pch.h main.c use.c -o $@\n"
        f"pch.h.gch: ; ccache gcc {flags} -MD -x c-header -c pch.h -o $@\n"
    )
    sh("make && rm app pch.h.gch", source)
    hide_header(source)
    done = pchwatch("run", "--", "make", cwd=source)
    assert (done.returncode, sh("./app", source)) == (1, b"10"), done.stderr
    assert_fails_until(source, "rm app", "make")


def test_a_ninja_rule_that_compiles_and_archives_runs_again(source):
    (source / "build.ninja").write_text(
        f"rule both\n  command = {COMPILE} && ar rc libl.a limit.o\n"
        "  depfile = limit.d\n  deps = gcc\nrule link\n  command = gcc $in -o $out\n"
        "build limit.o | libl.a: both lib/limit.c\nbuild app: link main.c libl.a\n"
    )
    sh(f"{tool('ninja')} && ninja -t clean", source)
    hide_header(source)
    done = pchwatch("run", "--", "ninja", cwd=source)
    assert (done.returncode, sh("./app", source)) == (0, b"20"), done.stderr


def damaged(small, tmp_path, damage):
    """With hard links the cache keeps the object as a plain file, which has no checksum."""
    tree = small()
    tree.launcher = tree.ccache("ccache", "CCACHE_HARDLINK=1")
    made = tree.warm().root / "obj/main.o"
    (kept,) = (each for each in (tmp_path / "ccache").rglob("*") if each.samefile(made))
    kept.chmod(0o644)
    kept.write_bytes(damage(kept.read_bytes()))
    assert not tree.clean().build()
    return tree


DAMAGES = pytest.mark.parametrize(
    "damage", [lambda data: bytes(len(data)), lambda data: data[:40] + b"\xff" * (len(data) - 40)]
)


@DAMAGES
def test_run_cures_a_hit_that_is_no_object(small, tmp_path, damage):
    tree = damaged(small, tmp_path, damage)
    assert tree.clean().run() and "damaged-output" in tree.log, tree.log
    assert tree.clean().build() and tree.output() == "10"


@DAMAGES
def test_an_audit_cures_it_with_no_record(small, tmp_path, damage):
    tree = damaged(small, tmp_path, damage)
    status, report = audit(tree.root, "--all", "--repair")
    assert (status, accused(report)) == (0, [("main.o", "damaged-output")]), report["repairs"]
    assert tree.clean().build() and tree.output() == "10"


def test_a_hit_that_lacks_its_module_is_healed_but_not_called_a_cure(small):
    tree = small(system="make")
    tree.write("limit.cpp", "export module limit;\nexport int limit() { return 0; }\n")
    tree.write("main.cpp", "import limit;\nint main() { return limit(); }\n")
    rules = f"app: main.o limit.o ; {tree.cxx} $^ -o $@\nmain.o: limit.o\n"
    rules += f"%.o: %.cpp ; {tree.launcher} {tree.cxx} -std=c++20 -fmodules-ts -c $< -o $@\n"
    tree.write("Makefile", rules)
    assert tree.build()
    shutil.rmtree(tree.root / "gcm.cache")
    sh("rm *.o app && echo 'int edit;' >>main.cpp", tree.root)
    assert tree.run() and os.path.exists(tree.root / "app"), tree.log
    assert "the cache keeps no module for it" in tree.log


def test_a_step_whose_test_fails_has_its_hits_proven(small):
    tree = small()
    tree.write("flags", "-DLIMIT=10")
    tree.write("c++", f'#!/bin/sh\nexec {tree.cxx} $(cat {tree.root}/flags) "$@"\n')
    tree.write("main.cpp", "int main() { return LIMIT != 20; }\n")
    tree.cxx = tree.root / "c++"
    tree.cxx.chmod(0o755)
    assert tree.build()
    tree.write("flags", "-DLIMIT=20")
    step = ("run", "--audit", "0", "--", "sh", "-c", "ninja && ./app")
    done = pchwatch(*step, cwd=tree.clean().root)
    assert (done.returncode, "1 wrong" in done.stderr) == (0, True), done.stderr
