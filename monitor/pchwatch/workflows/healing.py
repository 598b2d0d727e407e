"""See to it that nothing of a step's rests on a wrong artefact, whoever repairs that."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from pchwatch.caches.base import given
from pchwatch.checks.observation import Observation
from pchwatch.model.verdict import judge
from pchwatch.recording.step import RecordedStep
from pchwatch.repair import users
from pchwatch.repair.guard import TreeBusy, Turn, require_idle, require_owner
from pchwatch.repair.recovery import cut_short_in
from pchwatch.repair.replay import Repair
from pchwatch.system import traces
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import stamp_or_none
from pchwatch.util.text import pasteable, plural
from pchwatch.workflows.cure import Cure
from pchwatch.workflows.examine import Examination, may_be_wrong
from pchwatch.workflows.findings import first_few, line_on_undecided
from pchwatch.workflows.remaking import Remaking


class Healed(NamedTuple):
    pchs: list[Observation]  # as they are afterwards
    has_repaired: bool
    is_right: bool  # or will be, after one more run


class Healing:
    """It lasts for all runs of one step."""

    def __init__(
        self, turn: Turn, remaking: Remaking, may_repair: bool, tell: Callable[[str], None]
    ) -> None:
        self.variables: dict[str, str] = {}  # what the next run of the build needs
        self.is_cache_cured = True  # by each repair so far
        self._turn = turn
        self._may_repair = may_repair
        self._tell = tell
        self._remaking = remaking
        self._attempted: set[str] = set()  # each artefact gets one repair,
        self._treated: set[str] = set()  # and gives the step one more run

    def can_repair(self, observation: Observation) -> bool:
        is_first = observation.path not in self._attempted
        return self._may_repair and is_first and observation.tree.has_build

    def note_cured(self, repairs: Iterable[Repair]) -> None:
        """The build had not seen the old files of these, so nothing rests on them."""
        self._treated.update(path for each in repairs for path in each.mended)

    def heal(self, step: RecordedStep, examination: Examination) -> Healed:
        root, tainted = examination.tree.root, self._tainted(step, examination)

        def choose() -> list[Observation]:
            tainted.update(examination.unfinished, self._tainted(step, examination))
            wanted = (e for e in examination.observations if self._needs_cure(step, examination, e))
            return [_with_users_from(step, each) for each in wanted if self.can_repair(each)]

        cure = Cure(examination, choose, self._note_repair, tainted)
        if self._wants_turn(step, examination):
            harmful = [e for e in examination.to_cure() if e.path in tainted and self.can_repair(e)]
            self._remaking.before_cure(step, examination.tree, harmful)
            try:
                cure.carry_out(self._turn)
            except (PchwatchError, OSError) as error:
                self._tell(f"cannot repair {root}: {describe(error)}")
            examination.progress("")
            left_out = examination.pchs.keys() | _outdated_by(cure, examination)
            done = (e for e in cure.results.values() if e.pch not in left_out)
            self._tell_some([f"{each.outcome} {each.pch}: {each.message}" for each in done])
        self._outdate_objects_of_older_compiler(examination)
        self._outdate_undecided_hits(step, examination)
        tainted |= self._repaired_by_others(step, examination) - cure.mended
        is_right = self._plan_another_run(step, examination, cure, tainted)
        pchs = [_after(cure, each) for each in examination.pchs.values()]
        return Healed(pchs, bool(cure.repairs), is_right)

    def note_replaced_objects(self, step: RecordedStep, examination: Examination) -> None:
        """Clear a PCH's mark once a good run has overwritten the cache's objects built on it."""
        for pch, observation in examination.pchs.items():
            built = observation.stamps[pch]
            is_marked = traces.mark_of(built) == traces.OLD_OBJECTS_CACHED
            if built and is_marked and not _gets_old_objects(step.environment, observation):
                with contextlib.suppress(OSError):
                    users.change_mark(pch, built, traces.UNPROVEN)
                    examination.session.ledger.carry_over(pch, [built], stamp_or_none(pch))

    def _tainted(self, step: RecordedStep, examination: Examination) -> set[str]:
        """The artefacts on whose wrong version the step's work may rest."""
        return {each.path for each in examination.observations if self._taints(step, each)}

    def _taints(self, step: RecordedStep, observation: Observation) -> bool:
        path, built = observation.path, observation.stamps.get(observation.path)
        if observation.is_wrong:
            return not observation.is_harmless
        if not observation.is_pch:
            return may_be_wrong(observation)
        if path in self._treated or path in self._attempted:
            return False
        if traces.is_under_repair(path) or _gets_old_objects(step.environment, observation):
            return True
        # Another pchwatch has repaired it since the step began.
        return bool(built and traces.mark_of(built) and built.mtime_ns >= step.started_ns)

    def _repaired_by_others(self, step: RecordedStep, examination: Examination) -> set[str]:
        """An object bears no mark of its repair, so only the ledger can tell of one."""
        failures = examination.session.ledger.audits.failures(examination.tree.root)
        paths = {each.evidence.path for each in failures if each.is_from_a_repair}
        stamps = {path: stamp_or_none(path) for path in paths - self._treated}
        current = {each.evidence.path for each in failures if each.is_current}
        return {p for p, at in stamps.items() if at and at.mtime_ns >= step.started_ns} & current

    def _needs_cure(
        self, step: RecordedStep, examination: Examination, observation: Observation
    ) -> bool:
        return examination.needs_cure(observation) or self._is_bad(step, observation)

    def _is_bad(self, step: RecordedStep, observation: Observation) -> bool:
        variables = {**step.environment, **self.variables}
        return observation.is_wrong or _gets_old_objects(variables, observation)

    def _wants_turn(self, step: RecordedStep, examination: Examination) -> bool:
        if cut_short_in(examination.tree):
            return True
        bad = [e for e in examination.observations if self._is_bad(step, e) or may_be_wrong(e)]
        if bad:
            return any(map(self.can_repair, bad))
        if self._tainted(step, examination):
            return True  # so that the next run has the tree to itself
        # Another build may be writing a PCH that was stale while this step used it.
        made = (pch for pch in examination.tree.steps if pch in step.tally.pchs)
        is_being_made = any(_is_being_made(step, each) for each in examination.pchs.values())
        if is_being_made or not all(map(os.path.exists, made)):
            try:
                require_idle(examination.tree.root)
            except TreeBusy:
                return True
        return False

    def _note_repair(self, done: Repair) -> None:
        before = done.before
        if before.is_pch:  # it takes long, and there are few
            self._tell(f"{done.outcome} {before.path}: {done.message}")
        if done.outcome == "deferred":
            return
        self._attempted.add(before.path)
        self.variables |= done.rebuild_with
        self.is_cache_cured &= done.outcome == "repaired"
        # A twin's PCH has had no proof, and may hide a fault of its own.
        if done.after and before.evidence.is_twin:
            self._remaking.expected[before.tree.root] = before.tree

    def _outdate_objects_of_older_compiler(self, examination: Examination) -> None:
        """They were right when they were made. The build remakes them."""
        root, audit = examination.tree.root, examination.audit
        if count := self._outdate(examination, audit.outdated - self._treated if audit else ()):
            self._tell(f"an older compiler made {plural(count, 'object')} in {root}")

    def _outdate_undecided_hits(self, step: RecordedStep, examination: Examination) -> None:
        """Nothing accuses them, but only a new compile can make sure of the program."""
        undecided = (each for each in examination.observations if each.is_an_undecided_hit)
        hits = [each for each in undecided if step.has_made(each.path) and self.can_repair(each)]
        if count := self._outdate(examination, [each.path for each in hits]):
            self._attempted.update(each.path for each in hits)
            for pch in (each for each in hits if each.is_pch):
                users.outdate_objects(pch)
            for call in filter(None, (each.origin and each.origin.compile for each in hits)):
                self.variables |= given(step.caches[call.cache].variables("overwrite"))
            self._tell(line_on_undecided(count))

    def _outdate(self, examination: Examination, files: Iterable[str]) -> int:
        """Have the next run make them again. Returns how many that is."""
        root, stamps = examination.tree.root, {path: stamp_or_none(path) for path in files}
        paths = [p for p, found in stamps.items() if found and not users.is_outdated_already(found)]
        if not paths:
            return 0
        try:
            require_owner(root)
            self._turn.to_repair([root])
            for path in paths:
                users.outdate_object(path)
        except (PchwatchError, OSError) as error:
            self._tell(f"cannot repair {root}: {describe(error)}")
            return 0
        self._remaking.expected[root] = examination.tree
        return len(paths)

    def _plan_another_run(
        self, step: RecordedStep, examination: Examination, cure: Cure, tainted: set[str]
    ) -> bool:
        """Whether that will set all right."""
        mended = cure.mended
        left = [
            each.with_evidence(in_flux=False)
            for each in examination.observations
            if not mended.issuperset(e.path for e in each.outputs)
            if self._is_bad(step, _after(cure, each) if each.is_pch else each) or may_be_wrong(each)
        ]
        fixes = (judge(evidence).fix for each in left for evidence in each.outputs)
        self._tell_some([f"fix: {pasteable(fix)}" for fix in fixes if fix])
        still_bad = {*(each.path for each in left), *cut_short_in(examination.tree)}
        if healed := tainted - still_bad - self._treated:
            words = {path: "stale" if path in examination.pchs else "wrong" for path in healed}
            self._tell_some(
                [
                    f"{path} was {words[path]}, and was made again by someone else"
                    for path in sorted(healed - self._attempted - _outdated_by(cure, examination))
                ]
            )
            self._remaking.expected[examination.tree.root] = examination.tree
        self._treated |= tainted | (mended - examination.pchs.keys())
        return tainted == healed

    def _tell_some(self, lines: Sequence[str]) -> None:
        for line in first_few(lines):
            self._tell(line)


def _outdated_by(cure: Cure, examination: Examination) -> set[str]:
    """The wrong objects that the build has to make again anyway, now that their PCH is new."""
    deferred = {path for path, done in cure.repairs.items() if done.outcome == "deferred"}
    return deferred if cure.mended & examination.pchs.keys() else set()


def _after(cure: Cure, observation: Observation) -> Observation:
    done = cure.repairs.get(observation.path)
    return (done and done.after) or observation


def _is_being_made(step: RecordedStep, observation: Observation) -> bool:
    evidence = observation.evidence
    return evidence.in_flux or bool(evidence.rebuild and step.has_made(evidence.path))


def _gets_old_objects(environment: Mapping[str, str], observation: Observation) -> bool:
    """Whether a build with these variables is served objects that were built on the stale PCH."""
    built = stamp_or_none(observation.path) if observation.is_pch else None
    if traces.mark_of(built) != traces.OLD_OBJECTS_CACHED:
        return False
    return not users.variables_to_replace_objects(observation).keys() <= environment.keys()


def _with_users_from(step: RecordedStep, observation: Observation) -> Observation:
    """A PCH's record names only the users of the step that made it, which may be an earlier one."""
    tree, origin = observation.tree, observation.origin
    if not observation.is_pch or not origin or tree.lists_users or step.has_made(observation.path):
        return observation
    objects = [*origin.users, *step.objects_in(tree.root)]
    return observation._replace(origin=origin._replace(users=objects))
