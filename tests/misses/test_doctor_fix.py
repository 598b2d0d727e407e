"""`doctor --fix` changes ccache's own settings, and only where no build can become wrong."""

import os
import subprocess

import pytest

from tests.misses.test_causes import reinstall
from tests.support.misses import ALL, only
from tests.support.processes import pchwatch
from tests.support.users import NOBODY

PCH = "target_precompile_headers(app PRIVATE include/common.h)\n"


def outcomes(report):
    return [(each["id"], each["outcome"]) for each in report["fixes"]]


def settings_of(tree):
    return tree.ask("--show-config")


@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.14"])
def test_a_tree_with_no_pch_gets_its_hits_back(project, ccache):
    tree = project(ccache, max_size="1k")
    for mtime in (1000, 1000, 2000):
        reinstall(tree, mtime)
        tree.build()
        tree.ask("--cleanup")
    before = settings_of(tree)
    wanted = ["script-compiler", "compiler-by-mtime", "cache-too-small"]
    assert outcomes(tree.doctor("--fix", "--dry-run")[1]) == [(each, "planned") for each in wanted]
    assert settings_of(tree) == before

    said = pchwatch("doctor", tree.out, "--fix", env=tree.environment).stdout
    assert "fixed cache-too-small" in said and f"{tree.cache}: compiler_check from mtime to" in said
    status, report = tree.doctor("--fix")
    assert (status, report["findings"], report["fixes"]) == (0, [], [])
    tree.build()
    reinstall(tree, 3000)
    tree.ask("--cleanup")
    assert tree.build()["hits"] == ALL


def test_pchs_are_cached_only_together_with_depend_mode(project):
    tree = project()
    tree.more(PCH)
    assert "doctor --fix" in only(tree.build(), "uncacheable", ALL + 1, True)["fix"]
    status, report = tree.doctor("--fix")
    assert (status, outcomes(report)) == (0, [("pch-not-cached", "fixed")])
    assert [each["key"] for each in report["fixes"][0]["changes"]] == ["depend_mode", "sloppiness"]
    tree.build()
    assert tree.build()["hits"] == ALL + 1


def test_an_exposed_cache_gets_depend_mode(project):
    tree = project(sloppiness="pch_defines,time_macros")
    tree.more(PCH)
    tree.build()
    assert tree.doctor()[0] == 1
    status, report = tree.doctor("--fix")
    assert (status, outcomes(report)) == (0, [("no-depend-mode", "fixed")])
    assert "old-entries" in [each["id"] for each in report["notes"]]


@pytest.mark.parametrize(
    "obstacle", ["cached-timestamps", "uses the time", "turns depend_mode off"]
)
def test_no_hit_is_bought_with_a_wrong_build(project, obstacle):
    tree = project(cxx="clang++" if obstacle == "cached-timestamps" else "g++")
    tree.more(PCH)
    if obstacle == "uses the time":
        tree.write("dated.cpp", "const char *day = __DATE__;\n")
    elif obstacle == "turns depend_mode off":
        tree.environment["CCACHE_NODEPEND"] = "1"
    tree.build()
    before = settings_of(tree)
    report = tree.doctor("--fix")[1]
    assert outcomes(report) == [("pch-not-cached", "held-back")]
    assert obstacle in report["fixes"][0]["message"] and settings_of(tree) == before


def test_what_lies_outside_the_settings_file_is_only_printed(project):
    tree = project()
    tree.environment["CCACHE_MAXSIZE"] = "1k"
    tree.build()
    tree.ask("--cleanup")
    tree.build()
    tree.move("job-2")
    tree.build()
    before = settings_of(tree)
    said = pchwatch("doctor", tree.root, "--fix", env=tree.environment).stdout
    assert "replace CCACHE_MAXSIZE=1k with" in said and "base_dir=" in said
    assert "nothing to change" in said and settings_of(tree) == before


def test_a_setting_that_cannot_be_written_is_no_fix(project):
    tree = project()
    reinstall(tree, 1000)
    tree.environment["CCACHE_CONFIGPATH"] = str(tree.root / "c++" / "ccache.conf")
    tree.build()
    status, report = tree.doctor("--fix")
    assert (status, outcomes(report)) == (1, [("script-compiler", "failed")])
    assert not os.path.exists(tree.cache / "ccache.conf")


def exposed(project, ccache="ccache"):
    tree = project(ccache, sloppiness="pch_defines,time_macros")
    tree.more(PCH)
    tree.build()
    return tree, tree.cache / "ccache.conf"


@pytest.mark.parametrize("ccache", ["ccache", "ccache-4.14"])
def test_the_file_keeps_its_mode_owner_and_links(project, ccache):
    tree, link = exposed(project, ccache)
    file = link.rename(tree.root / "shared.conf")
    link.symlink_to(file)
    (tree.root / "other.conf").hardlink_to(file)
    file.write_text(f"# ours\n{file.read_text()}")
    file.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(file, NOBODY, NOBODY)
    before = file.stat()
    assert outcomes(tree.doctor("--fix")[1]) == [("no-depend-mode", "fixed")]
    assert link.is_symlink() and file.stat()[:6] == before[:6]  # all but its size and times
    text = (tree.root / "other.conf").read_text()
    assert text.startswith("# ours\n") and "depend_mode = true" in text


def test_a_read_only_file_is_left_alone(project):
    tree, file = exposed(project)
    file.chmod(0o444)
    before = file.read_bytes()
    (fix,) = tree.doctor("--fix")[1]["fixes"]
    assert (fix["outcome"], fix["message"]) == ("held-back", f"{file} is read-only")
    assert file.read_bytes() == before


def test_a_projects_own_settings_get_no_command(project):
    tree = project("ccache-4.14")
    reinstall(tree, 1000)
    (file := tree.root / "ccache.conf").write_text("compiler_check = content\n")
    tree.build()
    report = tree.doctor("--fix")[1]
    assert outcomes(report) == [("script-compiler", "held-back")]
    tree.apply(report["findings"][0])
    assert file.read_text() == "compiler_check = content\n" and tree.build()["compiles"] == ALL


@pytest.mark.parametrize("has_a_file", [True, False])
def test_a_change_after_which_ccache_cannot_work_is_undone(project, has_a_file):
    tree = project(**({"max_size": "1G"} if has_a_file else {}))
    tree.cxx = tree.root / "c++"
    tree.cxx.write_text('#!/bin/sh\n[ "$1" != --version ] && exec g++ "$@"\n')
    tree.cxx.chmod(0o755)
    tree.build()
    before = subprocess.getoutput(f"cat {tree.cache}/ccache.conf")
    status, report = tree.doctor("--fix")
    assert (status, outcomes(report)) == (1, [("script-compiler", "failed")])
    assert "trial compile" in report["fixes"][0]["message"]
    assert subprocess.getoutput(f"cat {tree.cache}/ccache.conf") == before


def test_a_dry_run_needs_a_fix(tmp_path):
    assert "goes with --fix" in pchwatch("doctor", tmp_path, "--dry-run").stderr
