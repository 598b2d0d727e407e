"""Choose the PCHs that `invalidate` rebuilds, and rebuild them when the tree is free."""

import os
import time
from typing import Any, NamedTuple

from pchwatch.builds.base import Tree
from pchwatch.builds.discover import reopen, select
from pchwatch.checks.observation import Observation
from pchwatch.model.report import report_of
from pchwatch.model.verdict import deep_check_could_object, is_unverified, judge
from pchwatch.repair.guard import TreeBusy, Turn
from pchwatch.repair.rebuild import describe_repair
from pchwatch.repair.recovery import cut_short_in, recover
from pchwatch.util.console import progress
from pchwatch.util.errors import RECORD_IT, PchwatchError
from pchwatch.util.files import canonical
from pchwatch.workflows.session import Session

Row = dict[str, Any]  # one entry of `invalidate --json`


class Wish(NamedTuple):
    """What the flags of `pchwatch invalidate` ask for."""

    directory: str
    pchs: list[str]  # rebuilt whether stale or not
    everything: bool
    is_deep: bool
    wait_seconds: float | None  # for a running build


def choose(wish: Wish, recorded: dict[str, str]) -> list[tuple[Tree, list[str]]]:
    selection = select(wish.directory, recorded)
    for _, problem in selection.problems:
        raise problem
    trees = [(tree, pchs) for tree, pchs in selection.trees if pchs]
    if wish.pchs:
        known = {pch for _, pchs in trees for pch in pchs}
        named = set()
        for name in wish.pchs:
            spellings = {
                canonical(os.path.abspath(p)) for p in (name, os.path.join(wish.directory, name))
            }
            if not spellings & known:
                raise PchwatchError(f"{name} is not a PCH of {wish.directory}")
            named |= spellings & known
        trees = [(tree, wanted) for tree, pchs in trees if (wanted := sorted(named & set(pchs)))]
    for tree, _ in trees:
        if not tree.has_build:
            raise PchwatchError(
                f"{tree.root} has no build.ninja or Makefile to rebuild a PCH with; {RECORD_IT}"
            )
    return trees


def _split(
    session: Session, tree: Tree, pchs: list[str], wish: Wish, unfinished: list[str]
) -> tuple[list[Observation], list[Row]]:
    """What to repair, and a row for each other PCH that is in doubt."""
    if wish.everything or wish.pchs:
        observations = session.examine(tree, pchs)
        if wish.pchs and (unbuilt := set(pchs) - {each.step.output for each in observations}):
            raise PchwatchError(f"{min(unbuilt)} is not built yet; build, then invalidate it")
        return observations, []

    def wants_proof(each: Observation) -> bool:
        return session.is_in_doubt(each) or (
            wish.is_deep and deep_check_could_object(each.evidence)
        )

    chosen, rows = [], []
    for each in session.examine(tree, pchs, deepen=wants_proof, on_deepen=_show_deepening):
        verdict, reason, evidence, *_ = judge(each.evidence)
        if verdict == "stale" or each.step.output in unfinished or session.ledger.awaits_cure(each):
            chosen.append(each)
        elif verdict in ("suspect", "unknown"):
            rows.append(_row(each, "skipped", f"{verdict}: {reason}; --pch rebuilds it anyway"))
        elif is_unverified(each.evidence) and evidence != "size+mtime":
            rows.append(_row(each, "skipped", f"{reason}; --deep compiles it afresh and compares"))
    return chosen, rows


def _show_deepening(pch: str) -> None:
    progress(f"compiling afresh: {pch}")


def preview(session: Session, tree: Tree, pchs: list[str], wish: Wish) -> list[Row]:
    chosen, rows = _split(session, tree, pchs, wish, cut_short_in(tree))
    planned = (_row(each, "planned", "would be rebuilt", describe_repair(each)) for each in chosen)
    return [*planned, *rows]


def treat(session: Session, tree: Tree, pchs: list[str], wish: Wish) -> list[Row]:
    deadline = time.monotonic() + (wish.wait_seconds or 0)
    rows: dict[str, Row] = {}
    unfinished: list[str] = []
    while pchs:
        try:
            with Turn(deadline - time.monotonic(), progress) as turn:
                turn.to_repair([tree.root])
                tree = reopen(tree)
                pchs = [pch for pch in pchs if pch in tree.steps]
                unfinished += recover(tree, session.ledger)
                chosen, skipped = _split(session, tree, pchs, wish, unfinished)
                rows = {p: row for p, row in rows.items() if p not in pchs}
                rows |= {row["path"]: row for row in skipped}
                for number, each in enumerate(chosen, 1):
                    progress(f"[{number}/{len(chosen)}] rebuilding {each.step.output}")
                    result, after, *_ = session.repair(each, each.step.output in unfinished)
                    rows[result.pch] = _row(after or each, result.outcome, result.message)
        except TreeBusy as error:
            advice = "try later, or add --wait" if wish.wait_seconds is None else "try later"
            for pch in pchs:
                rows[pch] = {"path": pch, "outcome": "deferred", "message": f"{error}; {advice}"}
                rows[pch] |= {"verdict": None, "evidence": None, "steps": []}
            break
        may_retry = time.monotonic() < deadline
        pchs = [pch for pch, row in rows.items() if row["outcome"] == "deferred" and may_retry]
    return list(rows.values())


def _row(
    observation: Observation, outcome: str, message: str, steps: list[str] | None = None
) -> Row:
    report = report_of(observation.evidence)
    return {
        "path": report["path"],
        "outcome": outcome,
        "message": message,
        "verdict": report["verdict"],
        "evidence": report["evidence"],
        "steps": steps or [],
    }
