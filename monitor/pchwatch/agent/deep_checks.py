"""Which PCH the agent deep-checks next, and when its CPU budget allows."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable

from pchwatch.agent.budget import CpuBudget
from pchwatch.agent.jobs import JobRunner
from pchwatch.builds import toolchain
from pchwatch.checks import deep
from pchwatch.checks.observation import Observation
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.evidence import DeepResult
from pchwatch.model.verdict import is_unsettled, judge
from pchwatch.util.errors import PchwatchError, describe

_MAX_REMEMBERED = 10_000

log = logging.getLogger("pchwatch")

Pair = tuple[str | None, str | None]


def pair_of(observation: Observation) -> Pair:
    return observation.evidence.pch_hash, observation.evidence.inputs_hash


class DeepChecks:
    def __init__(
        self,
        budget: CpuBudget,
        runner: JobRunner,
        ledger: Ledger,
        on_result: Callable[[Observation], None],
    ) -> None:
        self.outcomes: Counter[str] = Counter()
        self.cpu_seconds = 0.0
        self.requested: set[str] = set()
        self._budget = budget
        self._runner = runner
        self._ledger = ledger
        self._on_result = on_result
        self._from_safe_cache: set[Pair] = set()
        self._impossible: set[Pair] = set()

    def start_next(self, observations: Iterable[Observation]) -> float:
        """Returns when to ask again, by time.monotonic, if nothing happens before then."""
        ranked = [(rank, each) for each in observations if (rank := self._urgency(each))]
        if not ranked:
            return math.inf
        rank, observation = max(ranked, key=lambda entry: entry[0])
        affordable_at = self._budget.affordable_at
        if observation.step.output not in self.requested and affordable_at > time.monotonic():
            return affordable_at
        self._runner.start(
            lambda: self._check(observation, skip_if_safe=rank == 1),
            lambda done: self._finish(observation, done),
        )
        return math.inf

    def waiting(self, observations: Iterable[Observation]) -> int:
        return sum(self._urgency(each) > 0 for each in observations)

    def _urgency(self, observation: Observation) -> int:
        evidence, pair = observation.evidence, pair_of(observation)
        judgement = judge(evidence)
        if judgement.verdict == "pending":
            return 0
        if evidence.deep or pair in self._impossible or not deep.can_tell_more(observation):
            self.requested.discard(evidence.path)
            return 0
        if evidence.path in self.requested:
            return 4
        if not self._budget.share:
            return 0
        if is_unsettled(judgement):
            return 3
        if evidence.recorded != "size":
            return 0
        if self._ledger.awaits_proof(observation):
            return 2
        if pair in self._from_safe_cache:
            return 0
        return 2 if _an_input_changed_later(observation) else 1

    def _check(self, observation: Observation, skip_if_safe: bool) -> deep.DeepCheck | str:
        """A result, or why there is none. No reason means that none is needed."""
        try:
            if skip_if_safe and _is_from_safe_source(observation):
                return ""
            return deep.deep_check(observation, self._runner.check_for_stop, background=True)
        except (PchwatchError, OSError) as error:
            return describe(error)

    def _finish(self, observation: Observation, done: deep.DeepCheck | str | None) -> None:
        pch = observation.step.output
        if not isinstance(done, deep.DeepCheck):
            remembered = self._from_safe_cache if done == "" else self._impossible
            if len(remembered) > _MAX_REMEMBERED:
                remembered.clear()
            remembered.add(pair_of(observation))
            if done:
                log.warning("cannot deep-check %s: %s", pch, done)
            if done and pch in self.requested:
                reason = f"the deep check cannot run: {done}"
                self._on_result(observation.with_evidence(deep=DeepResult("inconclusive", reason)))
            return
        self.cpu_seconds += done.cpu_seconds
        self._budget.spend(done.cpu_seconds)
        if done.result:
            self.outcomes[done.result.outcome] += 1
        self._on_result(observation.with_evidence(deep=done.result))


def _an_input_changed_later(observation: Observation) -> bool:
    built = observation.stamps[observation.step.output]
    stamps = (observation.stamps[path] for path in observation.inputs)
    return built is not None and any(each and each.ctime_ns > built.mtime_ns for each in stamps)


def _is_from_safe_source(observation: Observation) -> bool:
    if (command := observation.command) is None:
        return False
    tools = toolchain.identify(command)
    may_hide_a_cache = tools.cache is None and (tools.depends_on_path or not command.is_observed)
    return not may_hide_a_cache and tools.open_cache(observation.tree.root, command).is_safe(
        observation.usage()
    )
