"""Cure artefacts of one tree, bases first, when the tree is free. Every repair starts here."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from pchwatch.checks.object_records import observed
from pchwatch.checks.observation import Observation
from pchwatch.checks.proof import prove
from pchwatch.model.state import RepairResult
from pchwatch.model.verdict import judge
from pchwatch.repair import users
from pchwatch.repair.guard import Turn, require_owner
from pchwatch.repair.replay import Repair
from pchwatch.system.parallel import in_parallel
from pchwatch.system.process import Supervisor
from pchwatch.workflows.examine import Examination


class Cure:
    def __init__(
        self,
        examination: Examination,
        choose: Callable[[], Iterable[Observation]] | None = None,
        on_repair: Callable[[Repair], None] = lambda _: None,
        tainted: Collection[str] = (),
    ) -> None:
        """`choose` is asked after each look. By default it takes all that needs a cure.

        `tainted` are PCHs of which a stale version may have been used, whatever is there now.
        """
        self.repairs: dict[str, Repair] = {}  # the last of each compile
        self._examination = examination
        self._choose = choose or (lambda: filter(examination.needs_cure, examination.observations))
        self._on_repair = on_repair
        self._tainted = tainted

    @property
    def results(self) -> dict[str, RepairResult]:
        return {each.pch: each for done in self.repairs.values() for each in done.results}

    @property
    def mended(self) -> set[str]:
        return {path for done in self.repairs.values() for path in done.mended}

    @property
    def rebuild_with(self) -> dict[str, str]:
        """The variables that the next build needs."""
        return {k: v for done in self.repairs.values() for k, v in done.rebuild_with.items()}

    def carry_out(self, turn: Turn) -> None:
        """Raises TreeBusy when the turn's time for waiting is used up."""
        root = self._examination.tree.root
        require_owner(root)
        try:
            while True:
                turn.to_repair([root])
                self._examination.look_again()
                if self._cure_in_order([e for e in self._choose() if self._is_untried(e)]):
                    self._examination.keep_receipts_of(
                        e.after for e in self.repairs.values() if e.after
                    )
                    return
                turn.spend(1)
        finally:
            if any(done.after or done.mended for done in self.repairs.values()):
                users.have_outer_trees_build(root)

    def _is_untried(self, observation: Observation) -> bool:
        done = self.repairs.get(observation.path)
        return done is None or done.outcome == "deferred"

    def _cure_in_order(self, wanted: Sequence[Observation]) -> bool:
        """False if a build has got in the way.

        A cache may not see a module change, so the importers of a wrong one are cured after it.
        """
        audit = self._examination.audit
        outputs = (evidence for each in wanted for evidence in each.outputs)
        modules = [e.path for e in outputs if e.kind == "module" and judge(e).verdict == "stale"]
        importers = audit.importers_of(modules) if audit and modules else []
        later = {each.unit.output for each in importers}
        if not all(self._cure([each]) for each in wanted if each.is_pch):
            return False
        if not self._cure([each for each in wanted if not each.is_pch and each.path not in later]):
            return False
        due = observed(audit.units, importers) if audit and self.mended.issuperset(modules) else ()
        return all(self._cure([prove(e.with_evidence(rebuild="its module is new"))]) for e in due)

    def _cure(self, wanted: Sequence[Observation]) -> bool:
        """Side by side, since none of these rests on another."""
        from pchwatch.repair.objects import repair_object
        from pchwatch.repair.pchs import repair_pch

        examination = self._examination
        entries = examination.session.known_entries(wanted)

        def announced() -> Iterator[Observation]:
            for number, each in enumerate(wanted, 1):
                examination.progress(f"[{number}/{len(wanted)}] rebuilding {each.path}")
                yield each

        def work(each: Observation, supervisor: Supervisor) -> Repair:
            return repair_object(each, entries.get(each.path, ""), supervisor)

        if wanted and wanted[0].is_pch:  # on this thread, where a signal lets it undo its work
            for pch in announced():
                was_stale = pch.path in self._tainted or pch.path in examination.unfinished
                repair_pch(pch, entries.get(pch.path, ""), was_stale, self._record)
        else:
            jobs = 1 if any(map(_may_start_a_server, wanted)) else examination.scope.jobs
            with contextlib.closing(in_parallel(work, announced(), jobs)) as results:
                for done in results:
                    self._record(done)
        return not any(map(self._is_untried, wanted))

    def _record(self, done: Repair) -> None:
        self.repairs[done.before.path] = done
        self._examination.session.record_repair(done, self._examination.audit)
        self._on_repair(done)


def _may_start_a_server(observation: Observation) -> bool:
    """Each repair stops a server that it has started, so two cannot run side by side."""
    set_up, root = observation.signs and observation.signs.set_up, observation.tree.root
    return bool(set_up and set_up.tools.open_cache(root, set_up.command).may_start_server)
