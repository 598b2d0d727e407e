"""See to it that nothing of a step's rests on a wrong object or module, whoever repairs that."""

import math
import time
from collections.abc import Callable, Sequence

from pchwatch.builds.base import Tree
from pchwatch.checks.audit import Scope
from pchwatch.checks.linked import Linked
from pchwatch.checks.observation import Observation
from pchwatch.model.report import in_one_line, report_of
from pchwatch.model.verdict import judge
from pchwatch.recording.step import RecordedStep
from pchwatch.repair import users
from pchwatch.repair.guard import Turn, require_owner
from pchwatch.system.limits import usable_cores
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import stamp_or_none
from pchwatch.util.text import pasteable, plural
from pchwatch.workflows.auditing import TreeAudit
from pchwatch.workflows.session import Session

_SHOWN = 10  # a new compiler can make every object wrong
# A step that failed though all its compiles passed may have been served a wrong object.
_SHARE_OF_A_FAILED_STEP, _LEAST_SECONDS_ON_FAILURE = 0.1, 5.0


class ObjectHealing:
    def __init__(
        self,
        session: Session,
        turn: Turn,
        seconds: float,
        may_repair: bool,
        tell: Callable[[str], None],
        progress: Callable[[str], None],
    ) -> None:
        """`seconds` are for proofs beyond what is flagged, over all runs of the step."""
        self.variables: dict[str, str] = {}  # what the next run of the build needs
        self.is_cache_cured = True  # by each repair so far
        self._linked: list[Linked] = []  # which the next run has to make again
        self._has_had_failure_budget = False
        self._session = session
        self._turn = turn
        self._seconds = seconds
        self._may_repair = may_repair
        self._tell = tell
        self._progress = progress
        self._since = math.inf
        self._treated: set[str] = set()  # each gets one repair, and gives the step one more run

    def note_failure(self, step: RecordedStep, pchs: Sequence[Observation]) -> None:
        """Allow some proofs of a failed step's hits, unless something else explains it."""
        results = step.tally.compiles.results
        is_explained = results["failed"] or any(judge(e.evidence).verdict == "stale" for e in pchs)
        if results["hit"] and not is_explained and not self._has_had_failure_budget:
            self._has_had_failure_budget = True
            share = _SHARE_OF_A_FAILED_STEP * (step.ended_ns - step.started_ns) / 1e9
            self._seconds = max(self._seconds, share, _LEAST_SECONDS_ON_FAILURE)

    def not_remade(self) -> list[str]:
        """After a run that followed a cure: files that may still hold what was wrong."""
        left = {each: path for each in self._linked if (path := each.left_as_it_was())}
        self._linked = list(left)  # a further run, for another reason, does not excuse them
        return sorted(set(left.values()))

    def look(
        self, step: RecordedStep, tree: Tree, pchs: Sequence[Observation], passed: bool
    ) -> TreeAudit | None:
        began, self._since = time.monotonic(), min(self._since, step.started_ns / 1e9)
        scope = Scope(
            everything=self._seconds == math.inf,
            until=began + self._seconds if self._seconds > 0 else 0,
            trusts_compiles_since=self._since,
            trusts_proofs_since=self._since,
            suspects_hits_since=math.inf if passed else step.started_ns / 1e9,
            skips_outdated=self._may_repair,
            jobs=usable_cores(),
        )
        try:
            return TreeAudit(self._session, tree, scope, self._progress, pchs)
        except (PchwatchError, OSError) as error:
            self._tell(f"the objects in {tree.root} were not screened: {describe(error)}")
            return None
        finally:
            self._seconds -= time.monotonic() - began
            self._progress("")

    def tell_findings(self, audit: TreeAudit) -> None:
        lines = [
            f"wrong {e.path}: {in_one_line(report_of(e))}" for e in audit.wrong if e.kind != "pch"
        ]
        unknown = (e for e in audit.undecided if e.kind != "pch" and judge(e).verdict == "unknown")
        self._tell_some([*lines, *(f"unknown {each.path}: {each.error}" for each in unknown)])

    def heal(self, step: RecordedStep, audit: TreeAudit) -> tuple[bool, bool]:
        """Whether the step has to run again, and whether that will set all right."""
        tainted = {each.path for each in audit.to_repair() if each.kind != "pch"}
        tree = audit.audit.tree
        if self._may_repair and tainted - self._treated:
            if not tree.lists_users:
                self._linked.append(Linked({tree.root, *step.roots}, tainted - self._treated))
            self._repair(audit)
        is_outdated = self._outdate(audit)
        wrong = {each.path: each for each in audit.to_repair() if each.kind != "pch"}
        still_wrong = wrong.keys() - audit.mended
        fixes = (judge(wrong[path]._replace(in_flux=False)).fix for path in sorted(still_wrong))
        self._tell_some([f"fix: {pasteable(each)}" for each in fixes if each])
        by_others = self._repaired_since(step, audit.audit.tree.root) - audit.mended
        mended = (tainted | by_others) - still_wrong - self._treated
        self._tell_some(
            [
                f"{p} was wrong, and was made again by someone else"
                for p in sorted(mended - audit.mended)
            ]
        )
        self._treated |= tainted | by_others | audit.mended
        return bool(mended) or is_outdated, not still_wrong

    def _outdate(self, audit: TreeAudit) -> bool:
        """Objects of an older compiler were right when they were made. The build remakes them."""
        root = audit.audit.tree.root
        stamps = {path: stamp_or_none(path) for path in audit.audit.outdated - self._treated}
        paths = [p for p, found in stamps.items() if found and not users.is_outdated_already(found)]
        if not paths:
            return False
        try:
            require_owner(root)
            self._turn.to_repair([root])
            for path in paths:
                users.outdate_object(path)
        except (PchwatchError, OSError) as error:
            self._tell(f"cannot repair {root}: {describe(error)}")
            return False
        self._tell(f"an older compiler made {plural(len(paths), 'object')} in {root}")
        return True

    def _repair(self, audit: TreeAudit) -> None:
        try:
            while True:
                audit.settle(self._turn)
                audit.repair_units(self._treated | audit.mended)
                if all(each.outcome != "deferred" for each in audit.repairs.values()):
                    break
                audit.repairs = {p: e for p, e in audit.repairs.items() if e.outcome != "deferred"}
                self._treated |= audit.repairs.keys() - audit.mended
                self._turn.spend(1)
        except (PchwatchError, OSError) as error:
            self._tell(f"cannot repair {audit.audit.tree.root}: {describe(error)}")
        finally:
            self._progress("")
        self._tell_some([f"{e.outcome} {e.pch}: {e.message}" for e in audit.repairs.values()])
        self.variables |= audit.rebuild_with
        self.is_cache_cured &= all(e.outcome == "repaired" for e in audit.repairs.values())

    def _repaired_since(self, step: RecordedStep, root: str) -> set[str]:
        failures = self._session.ledger.audits.failures(root)
        paths = (
            each.evidence.path for each in failures if each.is_from_a_repair and each.is_current
        )
        return {p for p in paths if (at := stamp_or_none(p)) and at.mtime_ns >= step.started_ns}

    def _tell_some(self, lines: Sequence[str]) -> None:
        for line in lines[:_SHOWN]:
            self._tell(line)
        if len(lines) > _SHOWN:
            self._tell(f"and {len(lines) - _SHOWN} more like these")
