"""The doctor names each hole that a set-up has, and its fix closes the hole."""

import subprocess

import pytest

from tests.support import objects
from tests.support.objects import audit
from tests.support.processes import pchwatch_json


def findings(tree):
    status, report = pchwatch_json("doctor", tree.out)
    notes = [each for each in report["notes"] if each["id"] != "edits-unseen"]  # of every sample
    return status, {each["id"]: each for each in report["findings"] + notes}


def test_a_plain_tree_has_only_the_hole_that_run_makes_up_for(small):
    tree = small().warm()
    status, found = findings(tree)
    assert (status, list(found)) == (0, ["new-headers-unseen"])
    last = found["new-headers-unseen"]["fix"].splitlines()[-1]
    subprocess.run(last.removeprefix("# "), shell=True, check=True)
    tree.write("override/limit.h", "#define LIMIT 20\n")
    assert tree.clean().build() and tree.output() == "20"
    assert findings(tree) == (0, {})
    assert findings(small(name="uncached", launcher="").warm()) == (0, {})


@pytest.mark.parametrize(
    ("scenario", "hole", "status"),
    [("wrapper", "script-compiler", 0), ("embed", "embed-unseen", 1)],
)
def test_a_setting_closes_the_hole(make_tree, scenario, hole, status):
    tree = make_tree("g++")
    culprit = getattr(objects, scenario)(tree)
    exit_status, found = findings(tree)
    assert exit_status == status
    subprocess.run(found[hole]["fix"], shell=True, check=True)
    for value in ("20", "30"):
        culprit.write_text(culprit.read_text().replace("20", value))
        assert tree.configure().build() and tree.output() == value
    assert hole not in findings(tree)[1]


def test_a_newer_ccache_closes_the_hole_for_modules(make_tree):
    tree = make_tree()
    objects.module(tree)
    status, found = findings(tree)
    assert (status, found["modules-unseen"]["fix"]) == (1, "# install ccache 4.14 or newer")
    tree = make_tree(ccache="ccache-4.14", name="newer")
    with pytest.raises(RuntimeError, match="the old object from the cache"):
        objects.module(tree)
    assert "modules-unseen" not in findings(tree)[1]


def test_a_pasted_incbin_and_a_wrong_object_are_named(make_tree):
    tree = make_tree("g++")
    objects.incbin(tree)
    assert {"assembler-input-unseen", "flagged"} <= findings(tree)[1].keys()
    audit(tree.out)
    status, found = findings(tree)
    assert status == 1 and "limit.txt" in found["wrong"]["message"]
