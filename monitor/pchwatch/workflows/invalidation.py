"""Choose the PCHs that `invalidate` rebuilds, and rebuild them when the tree is free."""

import os
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from pchwatch.builds.base import Tree
from pchwatch.builds.discover import select
from pchwatch.checks.observation import Observation
from pchwatch.model.report import report_of
from pchwatch.model.verdict import is_unverified, judge, proof_could_object
from pchwatch.repair.guard import TreeBusy, Turn
from pchwatch.repair.pchs import describe_repair
from pchwatch.repair.recovery import cut_short_in
from pchwatch.util.console import progress
from pchwatch.util.errors import RECORD_IT, PchwatchError
from pchwatch.util.files import canonical
from pchwatch.workflows.cure import Cure
from pchwatch.workflows.examine import Examination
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


class Invalidation:
    """Of one tree."""

    def __init__(self, session: Session, tree: Tree, pchs: list[str], wish: Wish) -> None:
        self._pchs = pchs
        self._wish = wish
        self._is_forced = wish.everything or bool(wish.pchs)
        self._examination = Examination(session, tree, progress, pchs, self._wants_proof)

    def preview(self) -> list[Row]:
        examination = self._examination
        examination.unfinished.update(cut_short_in(examination.tree))
        examination.look_at_pchs()
        chosen = self._choose()
        planned = [_row(e, "planned", "would be rebuilt", describe_repair(e)) for e in chosen]
        return [*planned, *self._skipped({each.path for each in chosen})]

    def carry_out(self) -> list[Row]:
        cure, waits = Cure(self._examination, self._choose), self._wish.wait_seconds
        left: list[str] = []
        try:
            with Turn(waits or 0, progress) as turn:
                cure.carry_out(turn)
        except TreeBusy as error:
            why = f"{error}; try later, or add --wait" if waits is None else f"{error}; try later"
            chosen = [each.path for each in self._choose()] if cure.repairs else self._pchs
            left = [pch for pch in chosen if pch not in cure.repairs]
        rows = [_row(e.after or e.before, e.outcome, e.message) for e in cure.repairs.values()]
        unseen: Row = {"verdict": None, "evidence": None, "steps": []}
        rows += [{"path": pch, "outcome": "deferred", "message": why} | unseen for pch in left]
        return [*self._skipped({*cure.repairs, *left}), *rows]

    def _wants_proof(self, pch: Observation) -> bool:
        is_asked_for = self._wish.is_deep and proof_could_object(pch.evidence)
        return not self._is_forced and (is_asked_for or self._examination.session.is_in_doubt(pch))

    def _choose(self) -> list[Observation]:
        examination, ledger = self._examination, self._examination.session.ledger
        unbuilt = (examination.tree.steps.keys() & self._pchs) - examination.pchs.keys()
        if self._wish.pchs and unbuilt:
            raise PchwatchError(f"{min(unbuilt)} is not built yet; build, then invalidate it")
        return [
            each
            for each in examination.pchs.values()
            if self._is_forced or examination.needs_cure(each) or ledger.awaits_cure(each.evidence)
        ]

    def _skipped(self, chosen: Collection[str]) -> Iterator[Row]:
        """A row for each other PCH that is in doubt."""
        for each in (each for each in self._examination.pchs.values() if each.path not in chosen):
            verdict, reason, evidence, *_ = judge(each.evidence)
            if verdict in ("suspect", "unknown"):
                yield _row(each, "skipped", f"{verdict}: {reason}; --pch rebuilds it anyway")
            elif is_unverified(each.evidence) and evidence != "size+mtime":
                yield _row(each, "skipped", f"{reason}; --deep compiles it afresh and compares")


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
