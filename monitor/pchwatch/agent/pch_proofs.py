"""Which PCH the agent proves next, and what comes of that."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from pchwatch.agent.budget import CpuBudget
from pchwatch.agent.jobs import JobRunner
from pchwatch.builds import toolchain
from pchwatch.checks.observation import Observation
from pchwatch.checks.proof import prove
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.verdict import is_unsettled, judge, proof_can_tell_more
from pchwatch.util.errors import PchwatchError

_MAX_REMEMBERED = 10_000

log = logging.getLogger("pchwatch")

Pair = tuple[str | None, str | None]


def pair_of(observation: Observation) -> Pair:
    return observation.evidence.pch_hash, observation.evidence.inputs_hash


class PchProofs:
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

    def next(self, observations: Iterable[Observation]) -> tuple[float, Callable[[], None]] | None:
        """When the most urgent proof is due, by time.monotonic, and what starts it."""
        ranked = [(rank, each) for each in observations if (rank := self._urgency(each))]
        if not ranked:
            return None
        rank, pch = max(ranked, key=lambda entry: entry[0])
        work = partial(self._prove, pch, skip_if_safe=rank == 1)
        due = 0 if pch.path in self.requested else self._budget.affordable_at
        return due, partial(self._runner.start, work, partial(self._finish, pch))

    def waiting(self, observations: Iterable[Observation]) -> int:
        return sum(self._urgency(each) > 0 for each in observations)

    def _urgency(self, observation: Observation) -> int:
        evidence, pair = observation.evidence, pair_of(observation)
        judgement = judge(evidence)
        if judgement.verdict == "pending":
            return 0
        if evidence.deep or pair in self._impossible or not proof_can_tell_more(evidence):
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
        if self._ledger.awaits_proof(evidence):
            return 2
        if pair in self._from_safe_cache:
            return 0
        return 2 if _an_input_changed_later(observation) else 1

    def _prove(self, pch: Observation, skip_if_safe: bool) -> Observation:
        """The very same observation if it needs no proof."""
        with contextlib.suppress(PchwatchError, OSError):
            if skip_if_safe and _is_from_safe_source(pch):
                return pch
        return prove(pch, self._runner.check_for_stop, background=True)

    def _finish(self, pch: Observation, proven: Observation | None) -> None:
        if proven is None or proven is pch or proven.cannot_be_proven:
            remembered = self._from_safe_cache if proven is pch else self._impossible
            if len(remembered) > _MAX_REMEMBERED:
                remembered.clear()
            remembered.add(pair_of(pch))
            if proven and proven.evidence.deep:
                log.warning("cannot deep-check %s: %s", pch.path, proven.evidence.deep.reason)
                if pch.path in self.requested:
                    self._on_result(proven)
            return
        self.cpu_seconds += proven.cpu_seconds
        self._budget.spend(proven.cpu_seconds)
        if proven.evidence.deep:
            self.outcomes[proven.evidence.deep.outcome] += 1
        self._on_result(proven)


def _an_input_changed_later(observation: Observation) -> bool:
    built = observation.stamps[observation.path]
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
