"""What every build system in the registry has to do. A new one adds a case to `tree`."""

import subprocess

import pytest

from pchwatch.builds.discover import select, survey
from pchwatch.builds.registry import BUILD_SYSTEMS
from pchwatch.util.files import Snapshot, canonical, unchanged
from tests.support import lab
from tests.support.checks import check, fingerprint
from tests.support.plain import MakeTree
from tests.support.processes import pchwatch


@pytest.fixture(params=BUILD_SYSTEMS)
def kind(request):
    return request.param


@pytest.fixture
def tree(kind, make_tree, tmp_path):
    if generator := {"ninja": "Ninja", "cmake-make": "Unix Makefiles"}.get(kind):
        made = make_tree("g++", generator).create()
    else:
        made = MakeTree(tmp_path / "tree")
    assert made.build(), made.log
    if kind == "loose":
        (made.root / "Makefile").unlink()
    return made


def opened(tree):
    ((found, (pch,)),) = select(str(tree.out)).trees
    return found, found.steps[pch]


def test_it_is_found_with_its_pch(kind, tree):
    assert [(each.root, each.kind) for each in survey(str(tree.root)).locations] == [
        (str(tree.out), kind)
    ]
    found, step = opened(tree)
    assert step.output == str(tree.pch) and unchanged(found.manifests)


def test_it_knows_what_was_read_and_when_it_will_build_again(tree):
    found, step = opened(tree)
    plan = found.plans([step], Snapshot())[step.output]
    assert str(tree.inc) in map(canonical, plan.read) and plan.rebuild is None
    later = tree.pch.stat().st_mtime + 1
    subprocess.run(["touch", "-d", f"@{later}", tree.inc], check=True)
    assert check(tree.out)["verdict"] == "pending"


def test_its_commands_make_the_pch_or_it_admits_to_having_none(tree):
    found, step = opened(tree)
    command, build = found.command(step, may_run=True), found.build_command(step)
    assert bool(command) == bool(build) == found.has_build
    for words in (["sh", "-c", command.text], build) if found.has_build else ():
        tree.pch.unlink()
        subprocess.run(words, cwd=found.root, check=True, capture_output=True)
        assert tree.pch.exists()
    assert check(tree.out)["verdict"] == "fresh"


def test_its_graph_has_the_pchs_users(tree):
    found, step = opened(tree)
    users = found.consumers(found.graph(), step.output)
    assert any("main.cpp" in each.text for each in users) == found.has_build


def test_looking_leaves_the_tree_and_the_cache_unchanged(tree, tmp_path):
    tree.write("Calls.td", lab.header(limit="TOP"))
    before = fingerprint(tmp_path)
    for command in (["check", "--deep"], ["doctor"], ["invalidate", "--all", "--dry-run"]):
        pchwatch(*command, tree.out)
    assert pchwatch("inspect", tree.pch).returncode == 0
    assert fingerprint(tmp_path) == before
