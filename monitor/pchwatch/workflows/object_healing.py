"""See to it that nothing of a step's rests on a wrong object or module, whoever repairs that."""

import math
import time
from collections.abc import Callable, Sequence

from pchwatch.builds.base import Tree
from pchwatch.checks.audit import Scope
from pchwatch.checks.observation import Observation
from pchwatch.model.report import in_one_line, report_of
from pchwatch.model.verdict import judge
from pchwatch.recording.step import RecordedStep
from pchwatch.repair.guard import Turn
from pchwatch.system.limits import usable_cores
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import stamp_or_none
from pchwatch.util.text import pasteable
from pchwatch.workflows.auditing import TreeAudit
from pchwatch.workflows.session import Session

_SHOWN = 10  # a new compiler can make every object wrong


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
        self._session = session
        self._turn = turn
        self._seconds = seconds
        self._may_repair = may_repair
        self._tell = tell
        self._progress = progress
        self._since = math.inf
        self._treated: set[str] = set()  # each gets one repair, and gives the step one more run

    def look(self, step: RecordedStep, tree: Tree, pchs: Sequence[Observation]) -> TreeAudit | None:
        began, self._since = time.monotonic(), min(self._since, step.started_ns / 1e9)
        scope = Scope(
            everything=self._seconds == math.inf,
            until=began + self._seconds if self._seconds > 0 else 0,
            trusts_compiles_since=self._since,
            trusts_proofs_since=self._since,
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
        if self._may_repair and tainted - self._treated:
            self._repair(audit)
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
        return bool(mended), not still_wrong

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
