"""Each cause of a lost hit on real tools, and for an avoidable one, that its fix works."""

import os
import shutil
import time

import pytest
import redis

from tests.support import objects
from tests.support.misses import ALL, PARTS, PCH_SETTINGS, PROJECT, counts, misses, only
from tests.support.processes import free_port, pchwatch
from tests.support.tools import long, tool

EACH_CCACHE = pytest.mark.parametrize("ccache", ["ccache", long("ccache-4.14")])


def reinstall(tree, mtime):
    script = tree.root / "c++"
    script.write_text(f'#!/bin/sh\nexec {tool("g++")} "$@"\n')
    script.chmod(0o755)
    os.utime(script, (mtime, mtime))
    tree.cxx = script


def drop_results_from(store):
    """All but the receipts, which are larger than these small objects."""
    client = redis.Redis.from_url(store)
    keys = sorted(client.scan_iter(), key=client.strlen)
    client.delete(*keys[:-1])


@pytest.mark.parametrize(
    ("ccache", "generator", "keeps"),
    [
        ("ccache", "Ninja", "the ledger"),
        ("ccache-4.14", "Unix Makefiles", "a store"),
        long("ccache", "Unix Makefiles", "the cache"),
        long("ccache-4.14", "Ninja", "the cache"),
        long("ccache", "Ninja", "a store"),
        long("ccache-4.14", "Unix Makefiles", "the ledger"),
    ],
)
@pytest.mark.alike
def test_one_event_after_another(project, redis_store, ccache, generator, keeps):
    tree = project(ccache, generator)
    tree.keeps_its_ledger = keeps == "the ledger"
    if keeps == "a store":
        tree.environment["CCACHE_REMOTE_STORAGE"] = store = redis_store()
        tree.loses_its_cache = True
    reinstall(tree, 1_600_000_000)
    tree.flags("-frandom-seed=build-1")
    first = tree.build()
    only(first, "first-seen", ALL, False)
    assert (first["against"], tree.build()["causes"]) == (None, [])

    tree.edit("main.cpp")
    assert only(tree.build(), "source-changed", 1, False)["detail"] == "src/main.cpp changed"
    tree.edit("include/common.h")
    cause = only(tree.build(), "header-changed", PARTS, False)
    assert cause["detail"] == "src/include/common.h changed" and cause["seconds"] > 0
    tree.flags("-frandom-seed=build-2")
    detail = only(tree.build(), "flags-changed", ALL, True)["detail"]
    assert detail == "-frandom-seed=build-2 was build-1"
    reinstall(tree, 1_700_000_000)
    assert "installed again" in only(tree.build(), "compiler-changed", ALL, True)["detail"]
    drop_results_from(store) if keeps == "a store" else tree.ask("--evict-older-than", "0s")
    assert "empties" in only(tree.build(), "evicted", ALL, True)["fix"]

    old = tree.src
    tree.src = shutil.copytree(old, tree.root / "job-2")
    shutil.rmtree(old)
    last = tree.build()
    assert only(last, "path-changed", ALL, True)["detail"] == f"the checkout {tree.src} was {old}"
    assert last["against"] == (last["build"] - 1 if tree.keeps_its_ledger else None)
    assert bool(last["causes"][0]["compared_with"]) != tree.keeps_its_ledger

    tree.flags("-save-temps=obj")
    report = tree.build()
    cause = only(report, "uncacheable", ALL, True)
    assert "-save-temps=obj" in cause["fix"] and cause["seconds"] > 0
    assert (report["misses"], report["uncacheable"]) == (0, ALL)
    tree.flags("-frandom-seed=build-2")  # which is the fix for this, and for a seed that changes
    assert tree.build()["hits"] == ALL


def test_several_causes_in_one_build(project):
    tree = project()
    tree.write("clock.cpp", "const char *when = __TIME__;\n")
    tree.write("numbered.cpp", "int number = BUILD_ID;\n")
    numbered = (
        "set_source_files_properties(numbered.cpp PROPERTIES COMPILE_DEFINITIONS BUILD_ID=%d)"
    )
    tree.more(numbered % 41)
    tree.environment["TZ"] = "ONE-1"
    tree.build()
    tree.more(numbered % 42)
    tree.environment["TZ"] = "TWO-2"
    tree.edit("include/common.h")
    tree.edit("part0.cpp")
    tree.write("new.cpp", "int added;\n")
    report = tree.build()
    assert counts(report) == [
        ("first-seen", 1, False),
        ("flags-changed", 1, True),
        ("header-changed", PARTS - 1, False),
        ("source-changed", 1, False),
        ("time-macro", 1, True),
    ]
    (stamp,) = (each for each in report["causes"] if each["id"] == "flags-changed")
    assert ("small source" in stamp["fix"]) == (stamp["seconds"] >= 1)
    seconds = [each["seconds"] for each in report["causes"]]
    assert seconds == sorted(seconds, reverse=True) and report["hits"] == 1


def test_an_edit_is_the_cause_even_where_an_avoidable_one_would_have_sufficed(project):
    tree = project()
    tree.build()
    tree.move("job-2")
    tree.edit("main.cpp")
    tree.write("part0.cpp", "int part0;\n")
    assert counts(tree.build()) == [("path-changed", PARTS - 1, True), ("source-changed", 2, False)]


def test_of_many_changed_headers_the_one_that_most_compiles_read_is_named(project):
    tree = project()
    tree.write("include/a.h", "")
    tree.write("part0.cpp", '#include "a.h"\n#include "common.h"\n')
    tree.build()
    tree.edit("include/a.h")
    tree.edit("include/common.h")
    assert only(tree.build(), "header-changed", PARTS, False)["header"] == "src/include/common.h"


def test_two_configurations_that_take_turns_are_each_compared_with_their_own(project):
    tree = project()
    for level in ("-O1", "-O2"):
        tree.flags(level)
        report = tree.build()
    assert only(report, "flags-changed", ALL, False)["detail"] == "-O2 was -O1"
    tree.edit("include/common.h")
    tree.edit("main.cpp")
    for level in ("-O2", "-O1"):
        tree.flags(level)
        found = counts(tree.build())
        assert found == [("header-changed", PARTS, False), ("source-changed", 1, False)]


def test_another_project_with_the_same_file_names_is_new(project):
    tree = project()
    tree.build()
    tree.move("other")
    for each in tree.src.glob("*.cpp"):
        tree.edit(each.name)
    only(tree.build(), "first-seen", ALL, False)


@EACH_CCACHE
@pytest.mark.parametrize("flags", [long(""), "-g"])
def test_the_fix_for_a_checkout_that_moves(project, ccache, flags):
    tree = project(ccache)
    tree.flags(flags)
    tree.move("job-1")
    tree.build()
    tree.move("job-2")
    cause = only(tree.build(), "path-changed", ALL, True)
    assert ("-fdebug-prefix-map=BUILD_DIRECTORY=." in cause["fix"]) == bool(flags)
    tree.apply(cause)
    tree.flags(flags and "-g -fdebug-prefix-map=${CMAKE_BINARY_DIR}=.")
    assert "path-changed" not in str(tree.build())
    tree.move("job-3")
    assert tree.build()["hits"] == ALL
    tree.move("job-4")
    tree.edit("include/common.h")
    assert only(tree.build(), "header-changed", PARTS, False)["header"] == "src/include/common.h"


@EACH_CCACHE
@pytest.mark.parametrize("is_script", [True, long(False)])
def test_the_fix_for_a_reinstalled_compiler(project, ccache, is_script):
    tree = project(ccache)
    if not is_script:
        tree.cxx = shutil.copy(tree.cxx, tree.root / "g++")
        tree.environment["GCC_EXEC_PREFIX"] = "/usr/lib/gcc/"

    def build(mtime):
        reinstall(tree, mtime) if is_script else os.utime(tree.cxx, (mtime, mtime))
        return tree.build()

    build(1000.25)
    assert "in that second" in only(build(1000.5), "compiler-changed", ALL, True)["detail"]
    tree.apply(only(build(2000), "compiler-changed", ALL, True))
    assert "compiler_check" in only(build(3000), "settings-changed", ALL, False)["detail"]
    assert build(4000)["hits"] == ALL
    with open(tree.cxx, "a") as file:
        file.write("# another release\n")
    only(tree.build(), "compiler-changed", ALL, False)


def test_a_target_that_is_renamed_with_its_flags(project):
    tree = project()
    tree.build()
    tree.edit("main.cpp")
    renamed = (tree.src / "CMakeLists.txt").read_text().replace("(app ", "(app2 ")
    tree.write("CMakeLists.txt", f"{renamed}target_compile_options(app2 PRIVATE -O1)\n")
    report = tree.build()
    assert counts(report) == [("first-seen", PARTS, False), ("source-changed", 1, False)]
    assert any("for this target" in each["detail"] for each in report["causes"])


def test_another_compiler_is_the_cause_of_its_other_headers_too(project):
    tree = project()
    tree.write("main.cpp", "#include <stddef.h>\nint main() {}\n")
    tree.build()
    tree.cxx = tool("clang++")
    assert tool("g++") in only(tree.build(), "compiler-changed", ALL, False)["detail"]


@EACH_CCACHE
def test_the_fix_for_a_cache_that_is_too_small(project, ccache):
    tree = project(ccache, max_size="1k")
    tree.build()
    tree.ask("--cleanup")
    cause = only(tree.build(), "evicted", ALL, True)
    assert misses("--week")["caches"][0]["large_enough"] is False
    tree.apply(cause)
    tree.build()
    tree.ask("--cleanup")
    assert tree.build()["hits"] == ALL


@pytest.mark.parametrize(
    ("line", "old", "new"),
    [
        long('constexpr const char *made = "%s";', "2026-01-31 12:00:00", "2026-02-01 08:30:00"),
        ('constexpr const char *version = "1.2-3-g%s";', "ab12cd3", "77fe001"),
        long("constexpr int build_number = %s;", "41", "42"),
    ],
)
def test_a_stamp_in_a_generated_header(project, line, old, new):
    tree = project()

    def build(value, rest="1"):
        text = f"#pragma once\n{line % value}\nconstexpr int other = {rest};\n"
        tree.more(f"file(WRITE ${{CMAKE_BINARY_DIR}}/made.h [[{text}]])")
        return tree.build()

    tree.write("include/common.h", '#include "made.h"\nconstexpr int base = 1;\n')
    build(old)
    cause = only(build(new), "header-changed", PARTS, True)
    assert cause["detail"] == f"a stamp in build/made.h changed: {new} was {old}"
    only(build(old, rest="2"), "header-changed", PARTS, False)

    tree.write("include/common.h", "constexpr int base = 1;\n")
    tree.write("stamp.cpp", '#include "made.h"\n')
    build(old)
    assert build(new)["hits"] == ALL


def test_flags_in_another_order(project):
    tree = project()
    tree.flags("-fno-rtti -fno-exceptions")
    tree.build()
    tree.flags("-fno-exceptions -fno-rtti")
    assert "same order" in only(tree.build(), "flags-changed", ALL, True)["fix"]
    assert tree.build()["hits"] == ALL


@EACH_CCACHE
def test_the_time_of_the_compile(project, ccache):
    tree = project(ccache)
    tree.write("include/common.h", "constexpr int base = __TIME__[0];\n")
    for zone in ("ONE-1", "TWO-2"):
        tree.environment["TZ"] = zone
        report = tree.build()
    cause = only(report, "time-macro", PARTS, True)
    assert cause["detail"] == "src/include/common.h uses __TIME__"
    assert "SOURCE_DATE_EPOCH" in cause["fix"] and "sloppiness" not in cause["fix"]
    for zone in ("THREE-3", "FOUR-4"):
        tree.environment |= {"TZ": zone, "SOURCE_DATE_EPOCH": "1"}
        report = tree.build()
    assert report["hits"] == ALL


@EACH_CCACHE
@pytest.mark.parametrize(
    ("variable", "name"),
    [("LC_ALL", "LC_ALL"), long("CCACHE_NAMESPACE", "namespace"), ("CCACHE_DIR", "cache_dir")],
)
def test_a_setting_that_differs_between_builds(project, ccache, variable, name):
    tree = project(ccache)
    old, new = ("C", "C.UTF-8") if name == "LC_ALL" else (f"{tree.root}/{n}" for n in "ab")
    for tree.environment[variable] in (old, new):
        report = tree.build()
    cause = only(report, "settings-changed", ALL, True)
    assert cause["detail"] == f"{name} is {new}, and was {old}"
    tree.environment[variable] = old
    assert tree.build()["hits"] == ALL


@EACH_CCACHE
def test_a_remote_store_that_fails(project, ccache):
    tree = project(ccache)
    tree.environment["CCACHE_REMOTE_STORAGE"] = working = f"file:{tree.root}/remote"
    tree.build()
    shutil.rmtree(tree.cache)
    tree.environment["CCACHE_REMOTE_STORAGE"] = f"http://me:hunter2@127.0.0.1:{free_port()}/"
    report = tree.build()
    assert "127.0.0.1" in only(report, "remote-error", ALL, True)["detail"]
    assert "hunter2" not in str(report) + tree.said
    shutil.rmtree(tree.cache)
    tree.environment["CCACHE_REMOTE_STORAGE"] = working
    assert tree.build()["hits"] == ALL


@EACH_CCACHE
@pytest.mark.parametrize("setting", ["recache", "disable"])
def test_a_cache_that_is_told_not_to_look(project, ccache, setting):
    tree = project(ccache)
    tree.build()
    tree.ask("--set-config", f"{setting}=true")
    tree.apply(only(tree.build(), "uncacheable", ALL, True))
    assert tree.build()["hits"] == ALL


def test_a_read_only_cache_has_dropped_nothing_and_needs_a_writer(project):
    tree = project(read_only="true")
    tree.build()
    cause = only(tree.build(), "first-seen", ALL, True)
    assert "read-only here, and no job has written" in cause["detail"]
    tree.apply(cause)
    tree.build()
    tree.ask("--set-config", "read_only=true")
    tree.write("new.cpp", "int added;\n")
    assert "read-only" in only(tree.build(), "first-seen", 1, False)["detail"]


def test_a_failed_compile_and_its_second_try(project):
    tree = project()
    tree.build()
    tree.write("main.cpp", "int main() { return }\n")
    report = tree.build(is_clean=False, status=1)
    assert (report["causes"], report["notes"]) == ([], ["the counts leave out 1 failed compile"])
    assert "again" not in tree.said
    tree.write("main.cpp", "int main() { return 0; }\n")
    only(tree.build(is_clean=False), "source-changed", 1, False)


@EACH_CCACHE
@pytest.mark.parametrize("cxx", [long("g++"), "clang++-19"])
def test_a_pch_is_followed_back_to_its_header(project, ccache, cxx):
    tree = project(ccache, cxx=cxx, **PCH_SETTINGS)
    flags = '"SHELL:-Xclang -fno-pch-timestamp"' * ("clang" in cxx)
    using = "target_precompile_headers(app PRIVATE include/common.h)\n"
    using += f"target_compile_options(app PRIVATE {flags} %s)"
    tree.more(using % "")
    tree.build()
    assert tree.build()["hits"] == ALL + 1
    tree.edit("include/common.h")
    report = tree.build()
    assert counts(report) == [("header-changed", 1, False), ("pch-changed", ALL, False)]
    (cause,) = (each for each in report["causes"] if each["id"] == "pch-changed")
    assert cause["detail"].endswith("ch changed, because src/include/common.h changed")
    tree.more(using % "-O1")
    only(tree.build(), "flags-changed", ALL + 1, False)

    tree.edit("include/common.h")  # and the PCH is made by an earlier step than its users
    pch = next(tree.out.rglob("cmake_pch.hxx.[gp]ch")).relative_to(tree.out)
    pchwatch("run", "--", "ninja", "-C", tree.out, pch, env=tree.environment)
    report = tree.build(is_clean=False)
    assert only(report, "pch-changed", ALL, False)["header"] == "src/include/common.h"


@EACH_CCACHE
@pytest.mark.parametrize("depend_mode", ["false", long("true")])
def test_a_clang_pch_that_the_cache_passes_over_is_not_evicted(project, ccache, depend_mode):
    tree = project(ccache, cxx="clang++-19", **{**PCH_SETTINGS, "depend_mode": depend_mode})
    using, header = "target_precompile_headers(app PRIVATE include/common.h)\n", "include/common.h"
    tree.more(using)
    tree.build()
    os.utime(tree.src / header, (1_600_000_000, 1_600_000_000))  # as a fresh checkout does
    report = tree.build()
    assert counts(report) == [("header-changed", 1, True), ("pch-changed", ALL, True)]
    for cause in report["causes"]:
        assert " a new mtime" in cause["detail"] and "-fno-pch-timestamp" in cause["fix"]

    tree.more(f'{using}target_compile_options(app PRIVATE "SHELL:-Xclang -fno-pch-timestamp")')
    tree.build()
    os.utime(tree.src / header, (1_700_000_000, 1_700_000_000))
    assert tree.build()["hits"] == ALL + 1

    tree.write(header, (tree.src / header).read_text() + "#define UNUSED 1\n")
    assert counts(tree.build()) == [("header-changed", 1, False), ("pch-changed", ALL, False)]
    tree.ask("--evict-older-than", "0s")
    only(tree.build(), "evicted", ALL + 1, True)


def test_a_clang_pch_without_direct_mode_is_not_evicted(project):
    tree = project(cxx="clang++-19", sloppiness=PCH_SETTINGS["sloppiness"], direct_mode="false")
    tree.more("target_precompile_headers(app PRIVATE include/common.h)")
    tree.build()
    assert "only in direct mode" in only(tree.build(), "unexplained", 1, False)["detail"]


def test_a_module_is_followed_back_to_its_header(project):
    tree = project("ccache-4.14", cxx="clang++-19")
    tree.cmake = tool("cmake-4")
    tree.write("CMakeLists.txt", objects.MODULE_PROJECT)
    tree.write("stock/limit.h", "#define TEN 10\n")
    tree.write("base.cppm", 'module;\n#include "limit.h"\nexport module base;\nexport int n = TEN;')
    tree.write("limits.cppm", "export module limits;\nexport import base;\n")
    tree.write("main.cpp", "import limits;\nint main() { return n; }\n")
    tree.build()
    tree.write("stock/limit.h", "#define TEN 20\n")
    causes = {each["id"]: each for each in tree.build()["causes"]}
    assert causes["pch-changed"]["detail"].endswith("because src/stock/limit.h changed"), causes
    assert "unexplained" not in causes


@EACH_CCACHE
def test_a_makefile_that_lists_no_headers_and_links_through_the_cache(tmp_path, ccache):
    tree = objects.Small(tmp_path / "tree", system="make", depend="", launcher="")
    tree.cxx = f"{tree.ccache(ccache)} {tree.cxx}"
    assert tree.run(), tree.log
    tree.write("stock/limit.h", "#define LIMIT 20\n")
    assert tree.clean().run()
    assert counts(misses()) == [("header-changed", 1, False), ("uncacheable", 1, False)]


def test_what_no_record_shows_is_unexplained(project):
    tree = project(compiler_check="cat ../site")
    for text in ("one", "two"):
        (tree.root / "site").write_text(text)
        report = tree.build()
    assert "nothing that is recorded" in only(report, "unexplained", ALL, False)["detail"]


def test_a_header_that_was_edited_while_the_step_ran_is_known_as_it_was_read(project):
    tree = project()
    tree.configure()
    step = f"ninja -C {tree.out} && echo 'int later();' >>{tree.src}/include/common.h"
    assert pchwatch("run", "--", "sh", "-c", step, env=tree.environment).returncode == 0
    assert only(tree.build(), "header-changed", PARTS, False)["header"] == "src/include/common.h"


def test_two_targets_that_share_their_results_are_each_followed(project):
    tree = project()
    twin = "add_library(twin OBJECT part0.cpp)\n"
    twin += "target_include_directories(twin PRIVATE include ${CMAKE_BINARY_DIR})\n"
    tree.more(twin)
    tree.build()
    tree.more(twin + "target_compile_options(twin PRIVATE -O1)")
    only(tree.build(), "flags-changed", 1, False)
    tree.more(twin + "target_compile_options(app PRIVATE -O2)")
    only(tree.build(), "flags-changed", ALL, False)


def test_a_cache_that_no_compile_went_through(project):
    tree = project()
    tree.build()
    tree.configure()
    tree.shell([tree.cmake, "-DCMAKE_CXX_COMPILER_LAUNCHER=", tree.out])
    cause = only(tree.build(is_clean=False), "uncacheable", ALL, True)
    assert "cache-not-used" in [each["id"] for each in tree.doctor()[1]["findings"]]
    tree.apply(cause)
    assert tree.build(is_clean=False)["hits"] == ALL


def test_probes_are_no_lost_hits_and_no_compile_outlasts_its_step(tmp_path):
    (tmp_path / "conftest.c").write_text("int probe;\n")
    (tmp_path / "a.c").write_text("int a;\n")
    (tmp_path / "a.list").write_text("fun:none\n")
    steps = ("-S -o /dev/null -xc /dev/null", "-c conftest.c", "-fprofile-list=a.list -c a.c")
    script = "; ".join(f"{tool('ccache')} {tool('clang-19')} {each}" for each in steps)
    began = time.monotonic()
    pchwatch("run", "--", "sh", "-c", f"{script}; touch -d '-7 min' a.o", cwd=tmp_path)
    took, report = time.monotonic() - began, misses()
    cause = only(report, "uncacheable", 1, True)
    assert 0 <= cause["seconds"] <= took and "-fprofile-list=" in cause["fix"]
    assert report["notes"] == ["the counts leave out 2 configure probes"]


def test_a_time_macro_that_the_cache_ignores_is_not_blamed(project):
    tree = project("ccache-4.14", sloppiness="time_macros")
    asking = '#if __has_include("extra.h")\n#include "extra.h"\n#endif\n'
    tree.write("clock.cpp", f"{asking}const char *day = __DATE__;\n")
    tree.write("extra.h", "int extra;\n")
    tree.build()
    (tree.src / "extra.h").unlink()
    assert "extra.h is no longer read" in only(tree.build(), "header-changed", 1, False)["detail"]


def test_specs_that_only_the_compiler_finds(project):
    tree = project("ccache-4.14")
    tree.write("board/small.specs", "*cc1:\n+ -O1\n\n")
    tree.flags(f"-B{tree.src}/board --specs=small.specs")
    cause = only(tree.build(), "uncacheable", ALL, True)
    assert cause["detail"] == "ccache cannot find the file of --specs=small.specs"
    path = tree.shell(["sh", "-c", cause["fix"].partition("prints: ")[2]]).strip()
    tree.flags(f"--specs={path}")
    assert tree.build()["misses"] == ALL


def test_an_option_is_taken_out_where_it_comes_from(project):
    tree = project("ccache-4.14", cxx="g++-16")
    tree.cmake, tree.environment["CXXFLAGS"] = tool("cmake-4"), "-save-temps"
    assert (
        "out of CXXFLAGS and CMAKE_CXX_FLAGS in"
        in only(tree.build(), "uncacheable", ALL, True)["fix"]
    )
    del tree.environment["CXXFLAGS"]
    tree.write("CMakeLists.txt", PROJECT.replace("3.20)", "3.28)\nset(CMAKE_CXX_STANDARD 20)"))
    tree.environment["PATH"] = f"{os.path.dirname(tree.cmake)}:{os.environ['PATH']}"
    tree.apply(only(tree.build(), "uncacheable", ALL, True))
    assert tree.build(is_clean=False)["misses"] == ALL
