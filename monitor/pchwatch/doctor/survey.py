"""Every finding about a directory of trees."""

import os
from collections.abc import Callable
from typing import NamedTuple

from pchwatch.builds.audited import with_plain_trees
from pchwatch.builds.base import Tree
from pchwatch.builds.discover import select
from pchwatch.builds.recorded import pch_made_by
from pchwatch.doctor import examine, hits, inotify, objects
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.findings import Finding
from pchwatch.util.errors import RECORD_IT
from pchwatch.util.files import is_within


class Survey(NamedTuple):
    of_pchs: list[Finding]
    of_objects: list[Finding]
    of_hits: list[Finding]
    pchs: int
    objects: int

    @property
    def findings(self) -> list[Finding]:
        return examine.merged(self.of_pchs + self.of_objects + self.of_hits)


def survey(directory: str, ledger: Ledger | None, progress: Callable[[str], None]) -> Survey:
    memory, top = ledger or Ledger(None), os.path.realpath(directory)
    selection = select(directory, memory.builds.recorded_pchs())
    roots = [root for root in memory.audits.last_steps() if is_within(root, top)]
    trees = with_plain_trees((each for each, _ in selection.trees), roots)
    found = [
        Finding("not-examined", "unknown", f"Cannot tell: {p}.") for _, p in selection.problems
    ]
    if not trees:
        message = "Cannot tell: there is no PCH here, and no build file that lists them."
        found.append(Finding("not-examined", "unknown", message, f"# {RECORD_IT}"))
    with_pchs = [(tree, pchs) for tree, pchs in selection.trees if pchs]
    for tree, pchs in with_pchs:
        progress(f"examining {tree.root}")
        found += examine.examine(tree, pchs, ledger)
    if not with_pchs and (gone := _pch_of_the_last_build(top, memory)):
        message = f"Cannot tell: the last build made the PCH {gone}, which is gone."
        found.append(Finding("not-examined", "unknown", message))
    if with_pchs:
        found += inotify.examine([tree for tree, _ in with_pchs])
    of_objects: list[Finding] = []
    count = 0
    for tree in trees:
        progress(f"screening {tree.root}")
        more, built = objects.examine(tree, memory)
        of_objects, count = of_objects + more, count + built
    found = _with_the_time_in_mind(found, trees, memory)
    pchs_count = sum(len(pchs) for _, pchs in with_pchs)
    return Survey(found, of_objects, list(hits.examine(top, memory)), pchs_count, count)


def _pch_of_the_last_build(top: str, ledger: Ledger) -> str | None:
    build = ledger.lost_hits.last(top)
    calls = ledger.builds.compiles_of(build.started_at) if build else []
    made = filter(None, (pch_made_by(call) for call in calls if is_within(call.cwd, top)))
    return next((each for each in made if not os.path.exists(each)), None)


def _with_the_time_in_mind(
    found: list[Finding], trees: list[Tree], ledger: Ledger
) -> list[Finding]:
    """A cache that keeps PCHs has to overlook __DATE__ and __TIME__, and then serves old ones."""
    if not any(each.id == "pch-not-cached" and each.changes for each in found):
        return found
    users = filter(None, (objects.file_that_uses_the_time(tree, ledger) for tree in trees))
    why = next(
        (f"{each} uses the time, and would be served with an old one" for each in users), None
    )
    return [
        each._replace(changes=(*each.changes[:-1], each.held_back(why).changes[-1]))
        if each.id == "pch-not-cached" and each.changes
        else each
        for each in found
    ]
