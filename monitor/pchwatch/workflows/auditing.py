"""What `pchwatch audit` does: examine each tree below a directory, and cure it if asked to."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from pchwatch.builds.audited import with_plain_trees
from pchwatch.builds.base import Tree
from pchwatch.builds.discover import select
from pchwatch.checks.scope import Scope
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.state import RepairOutcome, RepairResult
from pchwatch.model.verdict import judge
from pchwatch.repair.guard import TreeBusy, Turn
from pchwatch.util.console import progress, warn
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import is_within
from pchwatch.workflows.cure import Cure
from pchwatch.workflows.examine import Examination
from pchwatch.workflows.session import Session

_IN_DOUBT = "it is right, but its repair is not proven to have cured the cache"


class Audited(NamedTuple):
    found: Examination
    repairs: Mapping[str, RepairResult] = {}
    rebuild_with: Mapping[str, str] = {}  # variables that the next build needs


def trees_below(directory: str, ledger: Ledger) -> tuple[list[Tree], list[tuple[str, str]]]:
    """With each place that cannot be read, and why."""
    top = os.path.realpath(directory)
    selection = select(directory, ledger.builds.recorded_pchs())
    roots = {root for root in ledger.audits.last_steps() if is_within(root, top)}
    trees = [tree for tree, _ in selection.trees]
    if not any(is_within(top, tree.root) for tree in trees):
        roots.add(top)
    problems = [(place, str(problem)) for place, problem in selection.problems]
    return with_plain_trees(trees, roots - dict(problems).keys()), problems


def audit_tree(
    session: Session, tree: Tree, scope: Scope, may_repair: bool, wait_seconds: float | None
) -> Audited:
    found = Examination(session, tree, progress).look_at_pchs().audit_all(scope)
    in_doubt = _left_in_doubt(found) if may_repair else {}
    if not (may_repair and found.to_cure()):
        return Audited(found, in_doubt)
    cure, untried = Cure(found), {}
    try:
        with Turn(wait_seconds or 0, progress) as turn:
            cure.carry_out(turn)
    except (PchwatchError, OSError) as error:
        is_busy = isinstance(error, TreeBusy)
        advice = "; try later, or add --wait" if is_busy and wait_seconds is None else ""
        warn(f"cannot repair {tree.root}: {describe(error)}{advice}")
        outcome: RepairOutcome = "deferred" if is_busy else "failed"
        untried = {e.path: RepairResult(e.path, outcome, describe(error)) for e in found.wrong}
    return Audited(found, in_doubt | untried | cure.results, cure.rebuild_with)


def _left_in_doubt(found: Examination) -> dict[str, RepairResult]:
    """So that a repair with nothing left to do does not pass for a cure."""
    paths = {path for path, each in found.evidence.items() if judge(each).cache_in_doubt}
    for path, each in found.audit.screened.items() if found.audit else ():
        if each.standing and each.standing.outcome == "mended":
            paths.add(path)
    return {path: RepairResult(path, "unverified", _IN_DOUBT) for path in sorted(paths)}
