"""Put what a command finds and does on record in the ledger."""

import time
from collections.abc import Iterable, Sequence
from typing import Literal

from pchwatch.builds.base import Tree
from pchwatch.builds.worker import builder_of, identify
from pchwatch.checks.audit import Audit
from pchwatch.checks.observation import Observation
from pchwatch.checks.screen import Screen
from pchwatch.ledger.audits import Failure
from pchwatch.ledger.history import HistoryEntry
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.record import Doubt, Proof, Sighting
from pchwatch.model.state import WorkerState
from pchwatch.model.verdict import judge
from pchwatch.repair.replay import Repair

_OUTCOMES: dict[str, Literal["wrong", "unknown", "right"]] = {
    "stale": "wrong",
    "unknown": "unknown",
    "fresh": "right",
}  # the worst first


class Session:
    def __init__(
        self,
        ledger: Ledger | None,
        builder: str | None,
        keeps_verdicts: bool = True,
        shares_receipts: bool = True,
    ) -> None:
        """Without `keeps_verdicts`, those of PCHs are left to an agent, or are not wanted."""
        self.ledger = ledger or Ledger(None)
        self.shares_receipts = shares_receipts
        self._builder = builder
        self._keeps_verdicts = keeps_verdicts

    def builder(self, root: str) -> str:
        return self._builder or builder_of(root)

    def record_pchs(self, pchs: Sequence[Observation]) -> list[HistoryEntry]:
        """Of one tree."""
        if not pchs or not self._keeps_verdicts:
            return []
        tree = pchs[0].tree
        return self.ledger.record(
            tree.root,
            self.builder(tree.root),
            [Sighting(each.evidence, each.hashes) for each in pchs],
            lambda path: path not in tree.steps and tree.is_generated(path),
        )

    def record_pch_proof(self, pch: Observation) -> None:
        if self._keeps_verdicts:
            self.record_pchs([pch])
        elif pch.evidence.deep:
            self.ledger.record_proof(Sighting(pch.evidence, pch.hashes))

    def record_objects(
        self, screen: Screen, proven: Sequence[Observation], repair: Repair | None = None
    ) -> None:
        proofs, judged = {}, []
        for each in proven:
            built, verdicts = each.stamps.get(each.path), [judge(e) for e in each.outputs]
            if not (built and each.signs) or any(e.verdict == "pending" for e in verdicts):
                continue
            worst = min(verdicts, key=lambda e: list(_OUTCOMES).index(e.verdict))
            # A repair changes what the build lists, and with that the surroundings.
            signs = screen.again(each.signs, each.listed) if repair else each.signs
            proofs[each.path] = Proof(
                "mended" if worst.cache_in_doubt else _OUTCOMES[worst.verdict],
                time.time(),
                built.version,
                each.evidence.pch_hash or "",
                screen.surroundings(signs, each.unlisted),
                each.unlisted,
                worst.reason if worst.verdict == "unknown" else "",
            )
            for evidence in each.outputs:
                version = found.version if (found := each.stamps.get(evidence.path)) else ""
                judged.append(Failure(evidence, version, repair.known_entry if repair else ""))
        root = screen.set_ups.units.tree.root
        self.ledger.audits.record(root, self.builder(root), proofs, judged, bool(repair))

    def record_screened(self, audit: Audit) -> None:
        """The objects that need no proof: the build compiled them, or a receipt matches."""
        root, screened = audit.tree.root, audit.screened.items()
        new = {
            path: e.standing
            for path, e in screened
            if e.standing and (e.is_newly_compiled or e.vouching.output)
        }
        self.ledger.audits.record(root, self.builder(root), new)

    def record_totals(self, audit: Audit, unverified: set[str]) -> None:
        used = {made.first_ns for output in audit.screened if (made := audit.units.made(output))}
        used.add(audit.units.last_step_ns)  # it shows what a build has left alone
        idle = [each.first_ns for each in audit.steps if each.first_ns not in used]
        others, left = len(audit.artefacts) - len(audit.pchs), len(unverified - audit.pchs.keys())
        self.ledger.audits.record_totals(audit.tree.root, others, left, idle)

    def known_entries(self, wanted: Sequence[Observation]) -> dict[str, str]:
        """What earlier repairs of these very files have learnt. See `Replay`."""
        if not wanted:
            return {}
        failures = self.ledger.audits.failures(wanted[0].tree.root)
        found = {each.evidence.path: each.known_entry for each in failures if each.is_current}
        for pch in (each for each in wanted if each.is_pch):
            if doubt := self.ledger.doubt_about(pch.path, pch.stamps.get(pch.path)):
                found[pch.path] = doubt.known_entry
        return found

    def record_repair(self, done: Repair, audit: Audit | None) -> None:
        """The build's record of the old file holds for the new one."""
        if done.before.is_pch:
            self._carry_over_pch(done)
        for result in done.results:
            self.ledger.record_repair(done.before.tree.root, result)
        if done.after and done.before.is_pch:
            self.record_pch_proof(done.after)
        elif done.after and audit:
            self._carry_over_object(done.after, audit)
            self.record_objects(audit.screen, [done.after], done)

    def record_held_repair(self, done: Repair, screen: Screen) -> None:
        """Its file is the running step's own, so nothing has to be carried over."""
        self.record_repair(done, None)
        if done.after:
            self.record_objects(screen, [done.after], done)

    def state_of(
        self,
        observations: Sequence[Observation],
        audited: Iterable[Tree],
        worker: str | None,
        owner: str | None,
    ) -> WorkerState:
        trees = (*audited, *(each.tree for each in observations))
        roots = list(dict.fromkeys(tree.root for tree in trees))
        states = tuple(
            self.ledger.tree_state(
                root,
                self.builder(root),
                [each.evidence for each in observations if each.tree.root == root],
            )
            for root in roots
        )
        return WorkerState(*identify(roots, worker, owner), trees=states)

    def is_in_doubt(self, pch: Observation) -> bool:
        return judge(pch.evidence).verdict == "suspect" or self.ledger.awaits_proof(pch.evidence)

    def _carry_over_pch(self, done: Repair) -> None:
        pch, after = done.before.path, done.after
        if after is None:
            self.ledger.record_doubt(pch, done.before.stamps[pch], Doubt("", done.known_entry))
            return
        built = after.stamps[pch]
        if built and after.origin and after.origin.version:
            self.ledger.builds.save_origins({pch: after.origin._replace(version=built.version)})
        if why := after.evidence.cache_doubt:
            self.ledger.record_doubt(pch, built, Doubt(why, done.known_entry))

    def _carry_over_object(self, after: Observation, audit: Audit) -> None:
        audit.units.note_built(audit.screened[after.path].unit, after.listed)
        built = after.stamps.get(after.path)
        if built and (made := audit.units.made(after.path)):
            # As a hit, since the build's own compiler did not make it.
            results = {after.path: "hit"} if after.path in made.results else {}
            made = made._replace(first_ns=built.mtime_ns, last_ns=built.mtime_ns, results=results)
            self.ledger.audits.save_step(audit.tree.root, made)
