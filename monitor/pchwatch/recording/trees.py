"""Which trees a step built. Another tree, however stale, is no concern of that step."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from pchwatch.builds.activity import directories_of
from pchwatch.builds.base import Tree
from pchwatch.builds.discover import Selection, root_around, select, with_recorded
from pchwatch.recording.step import RecordedStep
from pchwatch.system.traces import is_under_repair
from pchwatch.util.files import is_within_any


class Built(NamedTuple):
    selection: Selection
    roots: list[str]  # also those that hold no PCH
    passed_over: list[Tree]  # those with PCHs that lie below, but that the step did not build
    found: list[str]  # the roots of all that lie below


def built_by(step: RecordedStep, given: Sequence[str], recorded: Mapping[str, str]) -> Built:
    """`given` are directories whose every tree counts. `recorded` is the ledger's PCHs."""
    given = [os.path.realpath(each) for each in given]
    places = sorted({*(given or step.named or [step.directory]), *step.roots}, key=len)
    trees: dict[str, tuple[Tree, list[str]]] = {}
    problems = []
    for at, top in enumerate(places):
        if os.path.isdir(top) and not is_within_any(top, places[:at]):
            found = select(top)
            problems += found.problems
            trees |= {tree.root: (tree, list(tree.steps)) for tree, _ in found.trees}
    seen = step.roots | {root for root, (tree, _) in trees.items() if _was_written(tree, step)}
    # A tree inside a generated one, such as an external project's, is built with it.
    whole = [*given, *(root for root in seen if root in trees and trees[root][0].lists_users)]

    def counts(path: str) -> bool:
        return path in seen or is_within_any(path, whole)

    chosen = [each for root, each in trees.items() if counts(root)]
    logged = {pch: cwd for pch, cwd in recorded.items() if counts(cwd)}
    logged |= {pch: call.cwd for pch, call in step.tally.pchs.items() if _is_there(pch)}
    selection = with_recorded(Selection(chosen, [p for p in problems if counts(p[0])]), logged)
    roots = {tree.root for tree, _ in selection.trees} | set(filter(os.path.isdir, step.roots))
    others = [tree for root, (tree, pchs) in trees.items() if pchs and root not in roots]
    return Built(selection, sorted(roots or step.tally.directories), others, list(trees))


def _was_written(tree: Tree, step: RecordedStep) -> bool:
    paths = (path for each in tree.steps.values() for path in (each.output, *tree.records(each)))
    return any(map(step.has_made, paths))


def _is_there(pch: str) -> bool:
    return os.path.exists(pch) or is_under_repair(pch)


def named_by(command: Sequence[str], given: Sequence[str]) -> set[str]:
    """The trees that a step is about to build, as far as its words tell. A script's count too."""
    words = re.split(r"[\s;&|()]+", " ".join(command))
    places = {*directories_of(command), *directories_of(words)}
    if places:
        places |= {os.path.realpath(path) for word, path in pairwise(words) if word == "cd"}
    return set(filter(None, map(root_around, {*places, *map(os.path.realpath, given)})))
