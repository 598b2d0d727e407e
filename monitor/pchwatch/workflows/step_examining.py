"""What `run` examines after each run of a step, and how much time it gives to proofs."""

import math
import time
from collections.abc import Callable, Sequence

from pchwatch.builds.audited import with_plain_trees
from pchwatch.checks.observation import Observation
from pchwatch.checks.scope import Scope
from pchwatch.model.receipt import Vouching
from pchwatch.model.settings import RunOptions
from pchwatch.model.verdict import is_unsettled, judge, proof_could_object
from pchwatch.recording.step import RecordedStep
from pchwatch.recording.trees import Built
from pchwatch.system.limits import usable_cores
from pchwatch.util.console import progress, warn
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.workflows.allowance import Allowance
from pchwatch.workflows.examine import Examination
from pchwatch.workflows.live import Live
from pchwatch.workflows.session import Session

_LEAST_SECONDS, _ALL_THAT_IT_TAKES = 1e-3, 1e9


class StepExamining:
    """It lasts for all runs of one step."""

    def __init__(
        self,
        session: Session,
        options: RunOptions,
        can_repair: Callable[[Observation], bool],
        tell: Callable[[str], None],
    ) -> None:
        self._session = session
        self._options = options
        self._can_repair = can_repair
        self._tell = tell
        self._seconds = options.audit_seconds or 0.0  # for proofs beyond what is flagged
        self._since = math.inf

    def examine(
        self, step: RecordedStep, built: Built, live: Live, passed: bool
    ) -> list[Examination]:
        """One whose objects could not be screened has no audit."""
        self._since = min(self._since, step.started_ns / 1e9)
        examinations = self._recorded(step, built, live)
        try:
            for each in examinations:
                each.look_at_pchs(step_began=self._since)
            self._set_budget(step, examinations, live.allowance, passed)
            for each in examinations:
                self._audit(step, each, live.allowance, passed)
        finally:
            progress("")
        return examinations

    def _recorded(self, step: RecordedStep, built: Built, live: Live) -> list[Examination]:
        """Put the step's work on record, where each examination will find it."""
        ledger, pchs = self._session.ledger, {t.root: pchs for t, pchs in built.selection.trees}
        variables = step.origin_in(step.directory).variables
        ledger.builds.save(step.directory, variables, step.tally.compiles)
        for tree, paths in built.selection.trees:
            made = {pch: step.origin_of(pch, tree.root, not tree.lists_users) for pch in paths}
            ledger.builds.save_origins({pch: each for pch, each in made.items() if each})
        # A step that had nothing to do in a hand-written tree has logged nothing there.
        work = step.work_by_tree({*pchs, *(ledger.audits.last_steps().keys() & built.roots)})
        for root, made_there in work.items():
            ledger.audits.save_step(root, made_there)
        vouched = {
            key: Vouching(True, True, seconds=each.seconds, matching=each.matching)
            for key, each in live.judged.items()
            if each.way
        }
        return [
            Examination(
                self._session,
                tree,
                progress,
                pchs.get(tree.root, ()),
                self._wants_proof,
                step.origin_in(tree.root),
                vouched,
            )
            for tree in with_plain_trees((tree for tree, _ in built.selection.trees), work)
        ]

    def _wants_proof(self, pch: Observation) -> bool:
        if self._options.is_deep and proof_could_object(pch.evidence):
            return True
        # Where it will be repaired anyway, how much harm it does is not worth a compile.
        is_to_be_weighed = is_unsettled(judge(pch.evidence)) and not self._can_repair(pch)
        return is_to_be_weighed or self._session.is_in_doubt(pch)

    def _set_budget(
        self, step: RecordedStep, found: Sequence[Examination], allowance: Allowance, passed: bool
    ) -> None:
        """A step that failed though its compiles passed may have been served a wrong object."""
        results = step.tally.compiles.results
        is_explained = results["failed"] or any(
            pch.is_wrong for e in found for pch in e.pchs.values()
        )
        share = allowance.share
        is_mysterious = not passed and (results["hit"] or results["unknown"]) and not is_explained
        if self._options.audit_seconds is not None:
            self._seconds = max(self._seconds, share) if is_mysterious else self._seconds
        elif passed:
            self._seconds = math.inf if self._options.is_strict else share
        else:
            self._seconds = _ALL_THAT_IT_TAKES if is_mysterious else 0
        if self._seconds > 0:  # however little is left, it pays for one proof
            self._seconds = max(self._seconds - allowance.spent, _LEAST_SECONDS)

    def _audit(
        self, step: RecordedStep, examination: Examination, allowance: Allowance, passed: bool
    ) -> None:
        """What is verified already is proven again only if the user has asked for an audit."""
        began, is_asked_for = time.monotonic(), bool(self._options.audit_seconds)
        is_all, since = self._seconds == math.inf, self._since if is_asked_for else -math.inf
        scope = Scope(
            everything=is_all,
            until=began + self._seconds if self._seconds > 0 else 0,
            trusts_compiles_since=since,
            trusts_proofs_since=since,
            suspects_hits_since=math.inf if passed else step.started_ns / 1e9,
            is_for_hits=not is_all and not is_asked_for,
            is_unbounded=allowance.is_lifted,
            spends_if_built_since=self._since,
            proves_cached_pchs=True,
            skips_outdated=self._options.may_repair,
            jobs=usable_cores(),
        )
        try:
            examination.audit_all(scope, warn)
        except (PchwatchError, OSError) as error:
            root = examination.tree.root
            self._tell(f"the objects in {root} were not screened: {describe(error)}")
        self._seconds -= time.monotonic() - began
        try:
            examination.keep_receipts()
        except Exception as error:  # it must not keep what was found from being cured
            self._tell(f"no receipts were kept: {describe(error)}")
