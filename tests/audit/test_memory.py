"""What is remembered of a proof, what a budget buys, and what the command refuses."""

import json
import os
import sqlite3
import tempfile
from pathlib import Path

import pytest

from tests.support import objects
from tests.support.objects import accused, audit
from tests.support.processes import pchwatch, pchwatch_json
from tests.support.tools import long
from tests.support.users import give_to_nobody


@pytest.fixture
def logged(small):
    """A tree of four objects, and a function that says which its compiler has compiled since."""
    tree = small()
    log = tree.root.parent / "compiles"
    tree.write("c++", f'#!/bin/sh\necho "$@" >>{log}\nexec {tree.cxx} "$@"\n')
    (tree.root / "c++").chmod(0o755)
    tree.cxx = tree.root / "c++"
    for name in ("a", "b"):
        tree.write(f"{name}.cpp", f"int {name};\n")

    def compiled():
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return sorted(
            w for line in lines if " -E" not in line for w in line.split() if w.endswith(".cpp")
        )

    return tree, compiled


def test_the_screen_compiles_nothing_and_verifies_nothing(logged):
    tree, compiled = logged
    tree.warm(), compiled()
    status, report = audit(tree.root)
    assert (status, report["verified"], report["unverified"], compiled()) == (0, 0, 4, [])


def test_successive_budgets_cover_a_tree_that_is_built_from_clean(logged):
    tree, compiled = logged
    tree.warm(), compiled()
    order = []
    for _ in range(5):
        assert tree.clean().build()
        assert audit(tree.root, "--budget", 0.001, "-j", 1)[1]["verified"] == 1
        order += compiled()
    assert len(set(order[:4])) == 4 and order[4] == order[0]


def test_a_budget_takes_the_flagged_first(logged):
    tree, compiled = logged
    tree.shadowed(), compiled()
    status, report = audit(tree.root, "--budget", 0.001, "-j", 1)
    assert (status, accused(report)) == (1, [("main.o", "shadowed-header")])


def test_what_the_build_just_compiled_needs_no_proof_but_all_trusts_nothing(logged):
    tree, compiled = logged
    assert tree.run("--audit", "all") and "4 verified, 0 unverified" in tree.log
    assert len(compiled()) == 4
    assert audit(tree.root, "--budget", 60)[1]["verified"] == 4 and compiled() == []
    assert audit(tree.root, "--all")[1]["verified"] == 4 and len(compiled()) == 4
    assert audit(tree.root, "--all")[1]["verified"] == 4 and len(compiled()) == 4
    assert tree.clean().run("--audit", 60) and "4 by receipts" in tree.log and compiled() == []


def test_a_harmless_namesake_is_compiled_once_and_again_when_it_changes(logged):
    tree, compiled = logged
    tree.warm().write("override/limit.h", "#define LIMIT 10\n")
    compiled()
    for wanted in (["main.cpp"], []):
        assert tree.clean().run("--audit", 0) and compiled() == wanted
    tree.write("override/limit.h", "#define LIMIT 20\n")
    assert tree.clean().run() and tree.output() == "20"


@pytest.mark.parametrize("scenario", ["shadow", "incbin", "wrapper", "embed"])
@pytest.mark.parametrize("is_rebuilt", [True, False])
def test_no_proof_outlives_what_it_rested_on(make_tree, monkeypatch, scenario, is_rebuilt):
    def change(tree, name, text):
        assert audit(tree.out, "--all")[1]["unverified"] == audit(tree.out)[1]["unverified"] == 0
        tree.write(name, text)
        assert not is_rebuilt or tree.configure().build()

    monkeypatch.setattr(objects, "change", change)
    tree = make_tree("g++")
    getattr(objects, scenario)(tree)
    report = audit(tree.out)[1]
    is_pending = scenario == "embed" and not is_rebuilt
    assert [name for name, _ in accused(report)] == ["main.cpp.o"] * (not is_pending)
    assert report["verified"] < report["artefacts"]


def test_status_shows_a_wrong_object_until_it_is_cured(small):
    tree = small().shadowed()
    audit(tree.root)
    status, shown = pchwatch_json("status")
    assert (status, accused(shown)) == (1, [("main.o", "shadowed-header")])
    assert [(each["kind"], each["impact"]) for each in shown["incidents"]] == [("object", "breaks")]
    assert "now hides" in pchwatch("status").stdout
    tree.clean()
    assert pchwatch("status").returncode == 1  # the cache still holds it
    assert tree.build() and audit(tree.root, "--repair")[0] == 0
    status, shown = pchwatch_json("status")
    assert (status, shown["wrong"], shown["incidents"]) == (0, [], [])


def test_many_wrong_objects_are_all_counted_but_are_one_incident(small):
    tree = small()
    for number in range(22):
        tree.write(f"u{number}.cpp", f'#include "limit.h"\nint u{number} = LIMIT;\n')
    assert len(audit(tree.shadowed().root)[1]["wrong"]) == 23
    shown = pchwatch_json("status")[1]
    (incident,) = shown["incidents"]
    assert (len(shown["wrong"]), incident["files"]) == (23, 23)
    assert audit(tree.root, "--repair", "--only", incident["pch"])[0] == 0
    (left,) = pchwatch_json("status")[1]["incidents"]
    assert left["id"] == incident["id"] and left["pch"] != incident["pch"]
    assert audit(tree.root, "--repair")[0] == 0 == pchwatch("status").returncode


def test_faults_beyond_a_trees_limit_share_its_last_incident(small):
    tree = small()
    for number in range(22):
        tree.write(f"stock/h{number}.h", "1\n")
        tree.write(f"u{number}.cpp", f"int u{number} =\n#include <h{number}.h>\n;\n")
    assert tree.build()
    for number in range(22):
        tree.write(f"override/h{number}.h", "2\n")
    assert tree.clean().build() and len(audit(tree.root)[1]["wrong"]) == 22
    assert sorted(each["files"] for each in pchwatch_json("status")[1]["incidents"]) == [
        *[1] * 19,
        3,
    ]


@pytest.mark.parametrize(
    "column", [long("proofs.proof"), "failures.evidence", long("steps.results"), "steps.origin"]
)
@pytest.mark.alike
def test_a_damaged_ledger_hides_no_wrong_object(small, tmp_path, column):
    tree = small().shadowed()
    assert not tree.clean().run("--no-repair")
    with sqlite3.connect(tmp_path / "state/ledger.sqlite3") as db:
        assert db.execute("UPDATE {} SET {} = '[1]'".format(*column.split("."))).rowcount
    db.close()
    assert accused(audit(tree.root)[1]) == [("main.o", "shadowed-header")]


def test_a_tree_that_only_compile_commands_describes(small):
    tree = small().warm()
    (tree.root / "build.ninja").unlink()
    words = [tree.cxx, "-Istock", "-c", "main.cpp", "-o", "obj/main.o"]
    tree.write(
        "compile_commands.json", json.dumps([{"directory": str(tree.root), "arguments": words}])
    )
    assert audit(tree.root, "--all")[1]["verified"] == 1


def test_nothing_known_is_no_all_clear(tmp_path):
    status, report = audit(tmp_path)
    assert (status, report["artefacts"]) == (3, 0) and "pchwatch run" in report["unknown"][0]["why"]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--budget", "soon"], "--budget must be a number"),
        (["--budget", "nan"], "--budget must be a number"),
        (["-j", "0"], "--jobs must be a number"),
        (["--only", "obj/none.o"], "obj/none.o is not an object"),
        (["--all", "--budget", "1"], "not allowed with"),
    ],
)
def test_bad_arguments(small, words, named):
    done = pchwatch("audit", small().warm().root, *words)
    assert (done.returncode, named in done.stderr) == (2, True)


def test_root_compiles_as_the_trees_owner_and_repairs_nothing():
    with tempfile.TemporaryDirectory() as directory:
        if os.geteuid():
            pytest.skip("only root can act for another user")
        os.chmod(directory, 0o755)
        tree = objects.Small(Path(directory).resolve() / "tree").shadowed()
        give_to_nobody(Path(directory))
        status, report = audit(tree.root, "--all", "--repair")
        assert (status, accused(report), report["verified"]) == (
            1,
            [("main.o", "shadowed-header")],
            1,
        )
        assert "belongs to nobody" in report["repairs"][0]["message"]
