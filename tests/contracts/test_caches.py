"""What every cache in the registry has to do. A new one adds a case to `launcher`."""

import os
import subprocess

import pytest

from pchwatch.builds import toolchain
from pchwatch.builds.discover import tree_of
from pchwatch.builds.generators import Generator
from pchwatch.caches.base import Usage, given
from pchwatch.caches.registry import CACHES, UNKNOWN
from pchwatch.util.errors import PchwatchError
from tests.support import lab
from tests.support.checks import check, fingerprint
from tests.support.plain import MakeTree
from tests.support.processes import pchwatch, pchwatch_json
from tests.support.tools import tool

TOP = lab.header(limit="TOP")


def launcher(name, request, directory):
    if name == "sccache":
        server = request.getfixturevalue("sccache")
        return " ".join([*map("=".join, server.variables.items()), server.program])
    variables = f"CCACHE_DIR={directory}/ccache CCACHE_SLOPPINESS={lab.SLOPPINESS}"
    if name == UNKNOWN:
        (directory / "hidden").symlink_to(tool("ccache"))
        (directory / "wrapper").write_text('#!/bin/sh\nexec "$(readlink "${0%/*}/hidden")" "$@"\n')
        (directory / "wrapper").chmod(0o755)
        return f"{variables} {directory}/wrapper"
    return {"ccache": f"{variables} {tool('ccache')}", None: ""}[name]


@pytest.fixture(params=[*CACHES, UNKNOWN, None])
def name(request):
    return request.param


@pytest.fixture
def tree(name, request, tmp_path):
    made = MakeTree(tmp_path / "tree", launcher=launcher(name, request, tmp_path))
    assert made.build(), made.log
    return made


def open_cache(tree):
    found = tree_of(str(tree.pch))
    command = found.command(found.steps[str(tree.pch)])
    return toolchain.identify(command).open_cache(found.root, command)


def test_it_is_recognised(name, tree):
    cache = open_cache(tree)
    assert (cache.name, cache.holds_pchs()) == (name or "none", name is not None)


def test_its_statistics_count_a_hit_or_are_absent(name, tree):
    before = open_cache(tree).statistics()
    assert tree.commit(lab.header())
    after = open_cache(tree).statistics()
    if name in CACHES:
        assert (after.kind, after.up) == (name, True) and after.hits > before.hits
    else:
        assert after is None


def test_in_overwrite_mode_it_serves_nothing(tree):
    assert tree.commit(TOP)
    variables = given(open_cache(tree).variables("overwrite"))
    tree.clean()
    subprocess.run(["make"], cwd=tree.out, env=os.environ | variables, check=True)
    assert tree.output() == "20"


def test_a_repair_mends_the_tree_and_is_called_a_cure_only_if_it_lasts(name, tree):
    assert tree.commit(TOP)
    (row,) = pchwatch_json("invalidate", "--all", tree.out)[1]["repairs"]
    # sccache gives both versions of the header one key, so no cure of it lasts.
    assert row["outcome"] == ("unverified" if name == "sccache" else "repaired"), row["message"]
    assert check(tree.out)["verdict"] == "fresh"
    lasts = all(
        tree.commit(text) and tree.output() == right
        for text, right in [(lab.header(), "10"), (TOP, "20")]
    )
    assert lasts or row["outcome"] == "unverified"


def test_it_advises_or_says_that_it_cannot_tell(name, tree):
    usage, project = Usage(str(tree.pch), list, ()), Generator(str(tree.root), "c++")
    if name == UNKNOWN:
        with pytest.raises(PchwatchError, match="cannot be read"):
            list(open_cache(tree).advisor.on_pchs(usage, project))
    else:
        severities = {each.severity for each in open_cache(tree).advisor.on_pchs(usage, project)}
        assert severities == ({"error"} if name else set())


def test_looking_leaves_the_tree_and_the_cache_unchanged(tree, tmp_path):
    assert tree.commit(TOP)
    cache = open_cache(tree)
    before = fingerprint(tmp_path), cache.statistics()
    for command in (["check", "--deep"], ["doctor"], ["invalidate", "--all", "--dry-run"]):
        assert pchwatch(*command, tree.out).returncode in (0, 1, 3)
    assert (fingerprint(tmp_path), cache.statistics()) == before
