"""See to it that nothing of a step's rests on a stale PCH, whoever repairs that PCH."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence

from pchwatch.builds import traces
from pchwatch.builds.base import Tree
from pchwatch.builds.discover import reopen
from pchwatch.checks.observation import Observation
from pchwatch.model.verdict import deep_check_could_object, is_unsettled, judge
from pchwatch.recording.step import RecordedStep
from pchwatch.repair import users
from pchwatch.repair.guard import TreeBusy, Turn, require_idle, require_owner
from pchwatch.repair.recovery import cut_short_in, recover
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import stamp_or_none
from pchwatch.util.text import pasteable
from pchwatch.workflows.session import Session


class Healing:
    def __init__(
        self,
        session: Session,
        turn: Turn,
        deep: bool,
        may_repair: bool,
        tell: Callable[[str], None],
        progress: Callable[[str], None],
    ) -> None:
        self.variables: dict[str, str] = {}  # what the next run of the build needs
        self.to_build_again: set[str] = set()  # the roots of the trees in which it has work
        self.is_cache_cured = True  # by each repair so far
        self._session = session
        self._turn = turn
        self._deep = deep
        self._may_repair = may_repair
        self._tell = tell
        self._progress = progress
        self._attempted: set[str] = set()  # each PCH gets one repair,
        self._treated: set[str] = set()  # and gives the step one more run

    def look(self, step: RecordedStep, tree: Tree, pchs: Sequence[str]) -> list[Observation]:
        try:
            return self._session.examine(
                tree, pchs, self._wants_proof, self._deepening, step.origin_in(tree.root)
            )
        finally:
            self._progress("")

    def _deepening(self, pch: str) -> None:
        self._progress(f"compiling afresh: {pch}")

    def _wants_proof(self, observation: Observation) -> bool:
        judgement = judge(observation.evidence)
        if self._deep and deep_check_could_object(observation.evidence):
            return True
        # Where it will be repaired anyway, how much harm it does is not worth a compile.
        return self._session.is_in_doubt(observation) or (
            is_unsettled(judgement) and not self._can_repair(observation)
        )

    def heal(
        self, step: RecordedStep, tree: Tree, pchs: Sequence[str], seen: list[Observation]
    ) -> tuple[list[Observation], bool]:
        """The tree's PCHs as they are afterwards, and whether one more run will set all right."""
        tainted = {each.step.output for each in seen if self._taints(step, each)}
        unfinished: set[str] = set()
        while self._wants_turn(step, tree, pchs, seen):
            try:
                require_owner(tree.root)
                self._turn.to_repair([tree.root])
                tree = reopen(tree)
                unfinished.update(recover(tree, self._session.ledger))
                seen = self.look(step, tree, [pch for pch in pchs if pch in tree.steps])
                tainted |= unfinished | {e.step.output for e in seen if self._taints(step, e)}
                for index, each in enumerate(seen):
                    if self._needs_repair(step, each) or each.step.output in unfinished:
                        seen[index] = self._repair(step, each, each.step.output in tainted)
                        unfinished.discard(each.step.output)
            except _Deferred:
                continue
            except (PchwatchError, OSError) as error:
                self._tell(f"cannot repair {tree.root}: {describe(error)}")
            finally:
                self._progress("")
            break
        return seen, self._plan_another_run(step, tree, tainted, seen)

    def _taints(self, step: RecordedStep, observation: Observation) -> bool:
        """Whether what the step built, or found built, may rest on a stale PCH."""
        judgement, pch = judge(observation.evidence), observation.step.output
        if judgement.verdict == "stale":
            return judgement.impact != "harmless"
        if pch in self._treated or pch in self._attempted:
            return False
        if traces.is_under_repair(pch) or _gets_old_objects(step.environment, observation):
            return True
        # Another pchwatch has repaired it since the step began.
        built = observation.stamps[pch]
        return bool(built and traces.mark_of(built) and built.mtime_ns >= step.started_ns)

    def _needs_repair(self, step: RecordedStep, observation: Observation) -> bool:
        is_stale = judge(observation.evidence).verdict == "stale"
        return is_stale or _gets_old_objects({**step.environment, **self.variables}, observation)

    def _wants_turn(
        self, step: RecordedStep, tree: Tree, pchs: Sequence[str], seen: list[Observation]
    ) -> bool:
        if cut_short_in(tree):
            return True
        if wanted := [each for each in seen if self._needs_repair(step, each)]:
            return any(map(self._can_repair, wanted))
        if any(self._taints(step, each) for each in seen):
            return True  # so that the next run has the tree to itself
        # Another build may be writing a PCH that was stale while this step used it.
        is_gone = any(pch in step.tally.pchs and not os.path.exists(pch) for pch in pchs)
        if is_gone or any(_is_being_made(step, each) for each in seen):
            try:
                require_idle(tree.root)
            except TreeBusy:
                return True
        return False

    def _can_repair(self, observation: Observation) -> bool:
        is_first = observation.step.output not in self._attempted
        return self._may_repair and is_first and observation.tree.has_build

    def _repair(self, step: RecordedStep, observation: Observation, taints: bool) -> Observation:
        pch = observation.step.output
        if not self._can_repair(observation):
            return observation
        self._progress(f"rebuilding {pch}")
        done = self._session.repair(_with_users_from(step, observation), taints)
        self._progress("")
        self._tell(f"{done.result.outcome} {pch}: {done.result.message}")
        if done.result.outcome == "deferred":
            self._turn.spend(1)
            raise _Deferred
        self.variables.update(done.rebuild_with)
        self.is_cache_cured &= done.result.outcome == "repaired"
        # A twin's PCH has had no deep check, and may hide a fault of its own.
        if done.after and observation.evidence.is_twin:
            self.to_build_again.add(observation.tree.root)
        self._attempted.add(pch)
        return done.after or observation

    def _plan_another_run(
        self, step: RecordedStep, tree: Tree, tainted: set[str], seen: list[Observation]
    ) -> bool:
        still_bad = {each.step.output for each in seen if self._needs_repair(step, each)}
        for each in (each for each in seen if each.step.output in still_bad):
            if fix := judge(each.evidence).fix:
                self._tell(f"fix: {pasteable(fix)}")
        if mended := tainted - still_bad - set(cut_short_in(tree)) - self._treated:
            for pch in sorted(mended - self._attempted):
                self._tell(f"{pch} was stale, and was made again by someone else")
            self.to_build_again.add(tree.root)
        self._treated |= tainted
        return tainted == mended

    def note_replaced_objects(self, step: RecordedStep, seen: list[Observation]) -> None:
        """Clear a PCH's mark once a good run has overwritten the cache's objects built on it."""
        for observation in seen:
            pch = observation.step.output
            built = observation.stamps[pch]
            is_marked = traces.mark_of(built) == traces.OLD_OBJECTS_CACHED
            if built and is_marked and not _gets_old_objects(step.environment, observation):
                with contextlib.suppress(OSError):
                    users.change_mark(pch, built, traces.UNPROVEN)
                    self._session.ledger.carry_over(pch, [built], stamp_or_none(pch))


class _Deferred(Exception):
    pass


def _is_being_made(step: RecordedStep, observation: Observation) -> bool:
    evidence = observation.evidence
    return evidence.in_flux or bool(evidence.rebuild and step.has_made(evidence.path))


def _gets_old_objects(environment: Mapping[str, str], observation: Observation) -> bool:
    """Whether a build with these variables is served objects that were built on the stale PCH."""
    built = stamp_or_none(observation.step.output)
    if traces.mark_of(built) != traces.OLD_OBJECTS_CACHED:
        return False
    return not users.variables_to_replace_objects(observation).keys() <= environment.keys()


def _with_users_from(step: RecordedStep, observation: Observation) -> Observation:
    """A PCH's record names only the users of the step that made it, which may be an earlier one."""
    tree, origin = observation.tree, observation.origin
    if origin is None or tree.lists_users or step.has_made(observation.step.output):
        return observation
    objects = [*origin.users, *step.objects_in(tree.root)]
    return observation._replace(origin=origin._replace(users=objects))
