"""What `pchwatch run` does after each run of the build: examine, repair, and decide."""

import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pchwatch.checks.observation import Observation
from pchwatch.ledger.statedir import open_ledger
from pchwatch.model.report import in_one_line, report_of
from pchwatch.model.settings import AgentSettings
from pchwatch.model.verdict import deep_check_could_object, is_unsettled, judge
from pchwatch.recording.step import RecordedStep
from pchwatch.recording.summary import summary
from pchwatch.recording.trees import Built, built_by
from pchwatch.repair.session import Session
from pchwatch.util.errors import PchwatchError, describe

# The agent's own repair may be under way, and soon gives way or ends.
_WAIT_FOR_TREE_SECONDS = 30


class Decision(NamedTuple):
    run_again: bool = False
    is_wrong: bool = False  # a PCH that may do harm is still stale
    is_unsure: bool = False  # no tree was found, or a PCH is suspect or unknown


class AfterBuild:
    def __init__(
        self,
        config: AgentSettings,
        trees: Sequence[str],
        deep: bool,
        may_repair: bool,
        tell: Callable[[str], None],
        progress: Callable[[str], None],
    ) -> None:
        self.variables: dict[str, str] = {}  # what the next run of the build needs
        self._config = config
        self._trees = trees
        self._deep = deep
        self._may_repair = may_repair
        self._tell = tell
        self._progress = progress
        self._treated: set[str] = set()
        self._hub_failed = False
        try:
            ledger = open_ledger(config.state_dir)
        except PchwatchError as error:
            tell(f"{error}; going on without it")
            ledger = None
        self._session = Session(ledger, config.builder)

    def after_build(self, step: RecordedStep) -> Decision:
        built = built_by(step, self._trees, self._session.ledger.builds.recorded_pchs())
        observations = self._examine(step, built)
        self._report(observations)
        self._tell(summary(step, built, observations))
        run_again = is_wrong = repaired = False
        for _, problem in built.selection.problems:
            self._tell(f"unknown: {problem}")
        for index, observation in enumerate(observations):
            report = report_of(observation.evidence)
            if report["verdict"] in ("stale", "suspect", "unknown"):
                self._tell(f"{report['verdict']} {report['path']}: {in_one_line(report)}")
            if report["verdict"] == "stale":
                after = self._repair(_with_users_from(step, observation))
                observations[index], repaired = after or observation, repaired or after is not None
                does_harm = report["impact"] != "harmless"
                # A twin's PCH has had no deep check, and may hide a fault of its own.
                run_again |= after is not None and (does_harm or observation.evidence.is_twin)
                is_wrong |= after is None and does_harm
        if repaired:
            self._report(observations)
        self._session.ledger.tidy(self._config.retention_days, only_if_due=True)
        if trouble := self._session.ledger.database.trouble:
            self._tell(trouble)
        verdicts = {judge(each.evidence).verdict for each in observations}
        is_unsure = not built.roots or built.selection.problems or verdicts & {"suspect", "unknown"}
        return Decision(run_again, is_wrong, bool(is_unsure))

    def _examine(self, step: RecordedStep, built: Built) -> list[Observation]:
        builds = self._session.ledger.builds
        builds.save(os.getcwd(), step.origin_in(os.getcwd()).variables, step.tally.compiles)
        observations: list[Observation] = []
        try:
            for tree, pchs in built.selection.trees:
                made = {pch: step.origin_of(pch, tree.root, not tree.lists_users) for pch in pchs}
                builds.save_origins({pch: each for pch, each in made.items() if each})
                observations += self._session.examine(
                    tree, pchs, self._wants_proof, self._deepening, step.origin_in(tree.root)
                )
        finally:
            self._progress("")
        return observations

    def _deepening(self, pch: str) -> None:
        self._progress(f"compiling afresh: {pch}")

    def _wants_proof(self, observation: Observation) -> bool:
        judgement = judge(observation.evidence)
        if self._deep and deep_check_could_object(observation.evidence):
            return True
        # Where it will be repaired anyway, how much harm it does is not worth a compile.
        will_repair = self._may_repair and observation.step.output not in self._treated
        return self._session.is_in_doubt(observation) or (
            is_unsettled(judgement) and not will_repair
        )

    def _repair(self, observation: Observation) -> Observation | None:
        """The PCH as it is afterwards, if the tree is mended."""
        from pchwatch.repair.guard import require_owner, turn

        pch, root = observation.step.output, observation.tree.root
        if not self._may_repair or pch in self._treated or not observation.tree.has_build:
            self._tell(f"fix: {judge(observation.evidence).fix}")
            return None
        self._treated.add(pch)
        try:
            require_owner(root)
            with turn(root, time.monotonic() + _WAIT_FOR_TREE_SECONDS, self._progress):
                self._progress(f"rebuilding {pch}")
                result, after, variables, _ = self._session.repair(observation)
        except (PchwatchError, OSError) as error:
            self._tell(f"cannot repair {pch}: {describe(error)}")
            return None
        finally:
            self._progress("")
        self._tell(f"{result.outcome} {pch}: {result.message}")
        self.variables.update(variables)
        return after if after and judge(after.evidence).verdict != "stale" else None

    def _report(self, observations: list[Observation]) -> None:
        if not self._config.hub or self._hub_failed or not observations:
            return
        from pchwatch.builds.worker import identify
        from pchwatch.hub_client.once import send_once
        from pchwatch.model.state import WorkerState

        trees = {each.tree.root: each.tree for each in observations}
        states = tuple(
            self._session.ledger.tree_state(
                root,
                self._session.builder(tree),
                [each.evidence for each in observations if each.tree.root == root],
            )
            for root, tree in trees.items()
        )
        identity = identify(list(trees), self._config.worker, self._config.owner)
        try:
            send_once(self._config, WorkerState(*identity, trees=states))
        except PchwatchError as error:
            self._hub_failed = True
            self._tell(f"not reported to the hub: {error}")


def _with_users_from(step: RecordedStep, observation: Observation) -> Observation:
    """A PCH's record names only the users of the step that made it, which may be an earlier one."""
    tree, origin = observation.tree, observation.origin
    if origin is None or tree.lists_users or step.has_made(observation.step.output):
        return observation
    users = [*origin.users, *step.objects_in(tree.root)]
    return observation._replace(origin=origin._replace(users=users))
