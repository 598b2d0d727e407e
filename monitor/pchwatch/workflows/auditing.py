"""Audit and repair a tree, keeping the ledger: what `audit`, `run` and `watch` share."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from pchwatch.builds.base import Tree
from pchwatch.builds.discover import reopen
from pchwatch.checks.audit import Audit, Scope
from pchwatch.checks.observation import Observation
from pchwatch.checks.proof import Examined, prove
from pchwatch.ledger.audits import Failure
from pchwatch.model.evidence import Evidence
from pchwatch.model.record import Proof
from pchwatch.model.state import RepairResult
from pchwatch.model.verdict import judge
from pchwatch.repair import users
from pchwatch.repair.guard import Turn, require_owner
from pchwatch.repair.objects import Recompiled, repair
from pchwatch.repair.recovery import recover
from pchwatch.system.parallel import in_parallel
from pchwatch.system.process import Supervisor
from pchwatch.util.files import unchanged
from pchwatch.workflows.session import Session

_SAVE_SECONDS = 2  # so that an audit that is cut short keeps most of its proofs


class TreeAudit:
    """One tree's audit, and then perhaps its repair."""

    def __init__(
        self,
        session: Session,
        tree: Tree,
        scope: Scope,
        progress: Callable[[str], None],
        pchs: Sequence[Observation] | None = None,
    ) -> None:
        """`pchs` spares a look at those that the caller has just examined."""
        self.repairs: dict[str, RepairResult] = {}
        self.mended: set[str] = set()  # objects and modules that are right by now, or gone
        self.rebuild_with: dict[str, str] = {}  # variables that the next build needs
        self._session, self._audits = session, session.ledger.audits
        self._builder, self._root = session.builder(tree), tree.root
        self._scope = scope
        self._progress = progress
        self.audit = self._run(tree, scope, pchs)
        self.artefacts = self.audit.artefacts
        self.verified = self.audit.verified()
        self.evidence = {each.path: each for each in self.audit.evidence()}
        self._save_totals()

    @property
    def wrong(self) -> list[Evidence]:
        """As they were found, whatever a repair has done since."""
        return [each for _, each in sorted(self.evidence.items()) if _is_wrong(each)]

    @property
    def unverified(self) -> set[str]:
        return set(self.artefacts) - self.verified - {each.path for each in self.wrong}

    @property
    def undecided(self) -> list[Evidence]:
        """Those on which a proof was tried or called for, in vain."""
        tried = self.unverified - self.audit.resting_on_faults
        found = (self.evidence[path] for path in sorted(tried & self.evidence.keys()))
        return [e for e in found if self._scope.everything or judge(e).verdict != "fresh"]

    def to_repair(self) -> list[Evidence]:
        """Also those whose difference a running build has kept from being judged."""
        found = self.evidence.values()
        return [e for e in found if _is_wrong(e) or _may_be_wrong(e) or self._awaits_cure(e)]

    def settle(self, turn: Turn) -> None:
        """Wait for the turn to repair, and judge again what has changed meanwhile."""
        require_owner(self._root)
        turn.to_repair([self._root])
        tree = reopen(self.audit.tree)
        unfinished = recover(tree, self._session.ledger)
        found: list[Observation | Examined] = [*self.audit.pchs.values()]
        found += self.audit.examined.values()
        is_outdated = not all(unchanged(each.stamps) for each in found if _is_in_question(each))
        if unfinished or is_outdated or any(map(_may_be_wrong, self.evidence.values())):
            paths = {
                p for p, e in self.evidence.items() if judge(e).verdict != "fresh" or e.cache_doubt
            }
            self.audit = self._run(tree, self._scope._replace(everything=False, only=paths), None)
            self.evidence = {
                path: each for path, each in self.evidence.items() if path not in paths
            }
            self.evidence |= {e.path: e for e in self.audit.evidence() if e.path in paths}
            self.verified |= self.audit.verified() & paths

    def repair_pchs(self) -> None:
        for path, pch in self.audit.pchs.items():
            if _is_wrong(pch.evidence) or self._awaits_cure(pch.evidence):
                self._progress(f"rebuilding {path}")
                done = self._session.repair(pch)
                self.repairs[path] = done.result
                self.rebuild_with |= done.rebuild_with

    def repair_units(self, skipped: Iterable[str] = ()) -> None:
        """Modules first. A cache may not see them change, so their importers follow."""
        audit, left_out = self.audit, set(skipped)
        wanted = [
            each
            for each in audit.examined.values()
            if any(_is_wrong(e) or self._awaits_cure(e) for e in each.evidence)
            if left_out.isdisjoint(each.task.screened.artefacts)
        ]
        made = [
            e.path for each in wanted for e in each.evidence if e.kind == "module" and _is_wrong(e)
        ]
        importers = audit.importers_of(made) if made else []
        later = {each.unit.output for each in importers}
        self._repair([each for each in wanted if each.task.screened.unit.output not in later])
        for task in audit.tasks(importers) if self.mended.issuperset(made) else ():
            self._repair(
                [prove(task._replace(plan=task.plan._replace(rebuild="its module is new")))]
            )

        if self.mended:
            users.have_outer_trees_build(self._root)

    def _awaits_cure(self, evidence: Evidence) -> bool:
        """An unproven repair is tried again only where someone has asked for this very file."""
        return evidence.path in self._scope.only and judge(evidence).cache_in_doubt

    def _run(self, tree: Tree, scope: Scope, pchs: Sequence[Observation] | None) -> Audit:
        self._progress(f"screening {tree.root}")
        seen = self._session.examine(tree, tree.steps) if pchs is None else pchs
        audit = Audit(tree, seen, self._audits, scope)
        compiled = {
            output: each.standing
            for output, each in audit.screened.items()
            if each.standing and each.standing is not each.earlier
        }
        self._audits.record(self._root, self._builder, compiled)
        unsaved: list[Examined] = []
        save_at = time.monotonic() + _SAVE_SECONDS
        try:
            for result in audit.prove(self._progress):
                if isinstance(result, Observation):
                    self._session.record_deep(result)
                    continue
                unsaved.append(result)
                if time.monotonic() > save_at:
                    self._save(audit, unsaved)
                    unsaved, save_at = [], time.monotonic() + _SAVE_SECONDS
        finally:
            self._save(audit, unsaved)
            self._session.ledger.save_hashes()
        return audit

    def _save(
        self, audit: Audit, results: Sequence[Examined], done: Recompiled | None = None
    ) -> None:
        proofs, judged = {}, []
        for each in results:
            screened, output = each.task.screened, each.task.screened.unit.output
            built, verdicts = each.stamps.get(output), [judge(e) for e in each.evidence]
            if built is None or any(e.verdict == "pending" for e in verdicts):
                continue
            worst = min(verdicts, key=lambda e: ("stale", "unknown", "fresh").index(e.verdict))
            outcome = {"stale": "wrong", "unknown": "unknown"}.get(worst.verdict, "right")
            # A repair changes what the build lists, and with that the surroundings.
            screened = audit.screen.again(screened, each.read) if done else screened
            surroundings = audit.screen.surroundings(screened, each.unlisted)
            proofs[output] = Proof(
                "mended" if worst.cache_in_doubt else outcome,  # type: ignore[arg-type]
                time.time(),
                built.version,
                each.evidence[0].pch_hash or "",
                surroundings,
                each.unlisted,
                worst.reason if outcome == "unknown" else "",
            )
            for evidence in each.evidence:
                version = found.version if (found := each.stamps.get(evidence.path)) else ""
                judged.append(Failure(evidence, version, done.proof if done else ""))
        repairs = [self.repairs[path] for path in _subjects(done)] if done else []
        self._audits.record(self._root, self._builder, proofs, judged, repairs)

    def _repair(self, wanted: Sequence[Examined]) -> None:
        proofs = {
            e.evidence.path: e.cache_proof
            for e in self._audits.failures(self._root)
            if e.is_current
        }

        def announced() -> Iterator[Examined]:
            for number, each in enumerate(wanted, 1):
                self._progress(f"[{number}/{len(wanted)}] repairing {each.evidence[0].path}")
                yield each

        def work(each: Examined, supervisor: Supervisor) -> Recompiled:
            return repair(each, supervisor, proofs.get(each.evidence[0].path, ""))

        jobs = 1 if any(map(_may_start_a_server, wanted)) else self._scope.jobs
        with contextlib.closing(in_parallel(work, announced(), jobs)) as results:
            for done in results:
                for path in _subjects(done):
                    self.repairs[path] = RepairResult(
                        path, done.outcome, done.message, done.shared_keys
                    )
                self.rebuild_with |= done.rebuild_with
                if done.is_left_to_the_build:
                    self.mended.update(_subjects(done))
                if done.after:
                    self._note_installed(done.after)
                    self.mended |= {
                        e.path for e in done.after.evidence if judge(e).verdict == "fresh"
                    }
                self._save(self.audit, [done.after] if done.after else [], done)

    def _note_installed(self, after: Examined) -> None:
        """The build's records of the old file hold for the new one."""
        unit, units = after.task.screened.unit, self.audit.units
        units.note_built(unit, after.read)
        built = after.stamps.get(unit.output)
        if built and (made := units.made(unit.output)):
            # As a hit, since the build's own compiler did not make it.
            results = {unit.output: "hit"} if unit.output in made.results else {}
            span = {"first_ns": built.mtime_ns, "last_ns": built.mtime_ns}
            self._audits.save_step(self._root, made._replace(**span, results=results))  # type: ignore[arg-type]

    def _save_totals(self) -> None:
        audit = self.audit
        used = {made.first_ns for output in audit.screened if (made := audit.units.made(output))}
        used.add(audit.units.last_step_ns)  # it shows what a build has left alone
        idle = [each.first_ns for each in audit.steps if each.first_ns not in used]
        others = len(self.artefacts) - len(audit.pchs)
        self._audits.record_totals(
            self._root, others, len(self.unverified - audit.pchs.keys()), idle
        )


def _is_wrong(evidence: Evidence) -> bool:
    return judge(evidence).verdict == "stale"


def _may_be_wrong(evidence: Evidence) -> bool:
    return evidence.in_flux and _is_wrong(evidence._replace(in_flux=False))


def _is_in_question(found: Observation | Examined) -> bool:
    evidence = [found.evidence] if isinstance(found, Observation) else found.evidence
    return any(judge(each).verdict == "stale" or each.cache_doubt for each in evidence)


def _subjects(done: Recompiled) -> list[str]:
    """The wrong artefacts of the unit, or else its output."""
    evidence = done.before.evidence
    return [each.path for each in evidence if _is_wrong(each)] or [evidence[0].path]


def _may_start_a_server(examined: Examined) -> bool:
    """Each repair stops a server that it has started, so two cannot run side by side."""
    task, set_up = examined.task, examined.task.screened.set_up
    return bool(set_up and set_up.tools.open_cache(task.tree.root, set_up.command).may_start_server)
