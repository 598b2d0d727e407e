"""What every build system in the registry has to do. A new one adds a case to `tree`."""

import json
import os
import subprocess

import pytest

from pchwatch.builds.discover import select
from pchwatch.builds.registry import BUILD_SYSTEMS
from pchwatch.checks.pch_records import collect
from pchwatch.ledger.statedir import open_ledger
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
    if kind == "recorded":
        assert pchwatch("run", "--", "make", cwd=made.out).returncode == 0
    assert made.build(), made.log
    if kind == "compdb":
        entry = {"directory": str(made.out), "file": "pch.h"}
        entry["command"] = next(line for line in made.log.splitlines() if "-header" in line)
        (made.out / "compile_commands.json").write_text(json.dumps([entry]))
    if kind in ("compdb", "recorded", "loose"):
        (made.root / "Makefile").unlink()
    return made


def opened(tree):
    ledger = open_ledger(os.environ["PCHWATCH_STATE_DIR"])
    ((found, (pch,)),) = select(str(tree.out), ledger.builds.recorded_pchs()).trees
    (observation,) = collect(found, [pch], ledger)
    ledger.database.close()
    return found, found.steps[pch], observation.command


def test_it_is_found_with_its_pch(kind, tree):
    found, step, _ = opened(tree)
    assert (found.root, type(found).__name__) == (
        str(tree.out),
        BUILD_SYSTEMS[kind].tree.split(".")[1],
    )
    assert step.output == str(tree.pch) and unchanged(found.manifests)


def test_it_knows_what_was_read_and_when_it_will_build_again(tree):
    found, step, _ = opened(tree)
    plan = found.plans([step], Snapshot())[step.output]
    assert str(tree.inc) in map(canonical, plan.read) and plan.rebuild is None
    later = tree.pch.stat().st_mtime + 1
    subprocess.run(["touch", "-d", f"@{later}", tree.inc], check=True)
    assert check(tree.out)["verdict"] == "pending"


def test_its_commands_make_the_pch_or_it_admits_to_having_none(tree):
    found, step, command = opened(tree)
    assert bool(command) == found.has_build
    for words in filter(None, [command and ["sh", "-c", command.text], found.build_command(step)]):
        tree.pch.unlink()
        subprocess.run(words, cwd=found.root, check=True, capture_output=True)
        assert tree.pch.exists()
        found.note_built(step, [])
    assert check(tree.out)["verdict"] == "fresh"


def test_its_graph_has_the_pchs_users(kind, tree):
    found, step, _ = opened(tree)
    users = found.consumers(found.graph(), step.output)
    assert any("main.cpp" in each.text for each in users) == bool(BUILD_SYSTEMS[kind].programs)


def test_looking_leaves_the_tree_and_the_cache_unchanged(tree, tmp_path):
    tree.write("Calls.td", lab.header(limit="TOP"))
    before = fingerprint(tmp_path)
    for command in (["check", "--deep"], ["doctor"], ["invalidate", "--all", "--dry-run"]):
        pchwatch(*command, tree.out)
    assert pchwatch("inspect", tree.pch).returncode == 0
    assert fingerprint(tmp_path) == before
