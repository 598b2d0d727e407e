"""Why compiles missed sccache. Each build's counts are also held against its server's own."""

import shutil

import pytest

from tests.support.misses import ALL, PARTS, only
from tests.support.tools import long, tool


@pytest.mark.parametrize(
    ("version", "generator", "keeps"),
    [
        ("sccache", "Ninja", "the cache"),
        long("sccache", "Unix Makefiles", "the ledger"),
        long("sccache-0.16", "Unix Makefiles", "the cache"),
        long("sccache", "Ninja", "a store"),
        long("sccache-0.16", "Ninja", "a store"),
    ],
)
def test_one_event_after_another(project, store, version, generator, keeps):
    tree = project(version, generator)
    tree.keeps_its_ledger = keeps == "the ledger"
    if keeps == "a store":
        tree.environment |= store("redis")
        tree.loses_its_cache = True
    tree.write("part0.cpp", '#include "common.h"\nconst char *part0() { return __FILE__; }\n')
    tree.flags("-frandom-seed=build-1")
    only(tree.build(), "first-seen", ALL, False)
    assert tree.build()["causes"] == []
    tree.edit("main.cpp")
    assert only(tree.build(), "source-changed", 1, False)["detail"] == "src/main.cpp changed"
    tree.edit("include/common.h")
    assert only(tree.build(), "header-changed", PARTS, False)["seconds"] > 0
    tree.flags("-frandom-seed=build-2")
    detail = only(tree.build(), "flags-changed", ALL, True)["detail"]
    assert detail == "-frandom-seed=build-2 was build-1"

    tree.cxx = tree.root / "c++"
    tree.cxx.write_text(f'#!/bin/sh\nexec {tool("g++")} "$@"\n')
    tree.cxx.chmod(0o755)
    only(tree.build(), "compiler-changed", ALL, False)
    if keeps != "a store":
        for each in tree.cache.glob("?"):
            shutil.rmtree(each)
        assert "empties" in only(tree.build(), "evicted", ALL, True)["fix"]
    tree.environment["SCCACHE_C_CUSTOM_CACHE_BUSTER"] = "2"
    assert "BUSTER is 2" in only(tree.build(), "settings-changed", ALL, True)["detail"]

    # For a remote store the key has no line markers, so only __FILE__ shows the path.
    tree.src = shutil.copytree(tree.src, tree.root / "job-2")
    only(tree.build(), "path-changed", 1 if keeps == "a store" else ALL, True)
    tree.flags("-save-temps")
    cause = only(tree.build(), "uncacheable", ALL, True)
    assert "-save-temps" in cause["fix"] and cause["seconds"] > 0


def test_the_fix_for_a_checkout_that_moves(project):
    tree = project("sccache-0.16")
    tree.keeps_its_ledger = False
    tree.move("job-1")
    tree.build()
    tree.move("job-2")
    fix = only(tree.build(), "path-changed", ALL, True)["fix"]
    for name, expected in (("job-3", 0), ("job-4", ALL)):
        tree.move(name)
        shown = tree.shell(["sh", "-c", f'{fix}\nprintf %s "$SCCACHE_BASEDIRS"'])
        tree.environment["SCCACHE_BASEDIRS"] = shown.replace("job-2", name)
        assert tree.build()["hits"] == expected, fix


def test_the_time_and_a_forced_compile(project):
    tree = project()
    tree.write("clock.cpp", "const char *when = __TIME__;\n")
    tree.environment["TZ"] = "ONE-1"
    tree.build()
    tree.environment["TZ"] = "TWO-2"
    assert (
        only(tree.build(), "time-macro", 1, True)["fix"] == "# take __TIME__ out of src/clock.cpp"
    )
    tree.environment["SCCACHE_RECACHE"] = "1"
    tree.counters = lambda: (0, 0)  # sccache counts these among its misses
    assert "SCCACHE_RECACHE" in only(tree.build(), "uncacheable", ALL + 1, True)["fix"]


def test_a_cache_that_is_too_small(project):
    tree = project()
    tree.environment |= {"SCCACHE_CACHE_SIZE": "2K", "SCCACHE_DIRECT": "false"}
    tree.build()
    (cause,) = tree.build()["causes"]
    assert (cause["id"], "export SCCACHE_CACHE_SIZE=1G" in cause["fix"]) == ("evicted", True)
    assert "cache-too-small" in [each["id"] for each in tree.doctor()[1]["findings"]]
