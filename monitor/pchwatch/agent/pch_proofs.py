"""Which PCH the agent verifies next: by its receipts, or else by a proof."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import partial

from pchwatch.agent.budget import CpuBudget
from pchwatch.agent.jobs import JobRunner
from pchwatch.checks.history import NoHistory
from pchwatch.checks.observation import Observation
from pchwatch.checks.proof import prove
from pchwatch.model.verdict import is_unsettled, is_unverified, judge, without_plan
from pchwatch.receipts.book import Book
from pchwatch.system.users import other_owner
from pchwatch.util.errors import PchwatchError
from pchwatch.workflows.vouching import with_receipts

_MAX_REMEMBERED = 10_000

log = logging.getLogger("pchwatch")

Pair = tuple[str | None, str | None]


class _Urgency(IntEnum):
    NONE, UNVERIFIED, FLAGGED, UNSETTLED, REQUESTED = range(5)


def pair_of(observation: Observation) -> Pair:
    return observation.evidence.pch_hash, observation.evidence.inputs_hash


def _state_of(observation: Observation) -> int:
    """Not its content alone, since a build may have been rewriting the files when we asked."""
    return hash((pair_of(observation), *observation.stamps.values()))


class PchProofs:
    def __init__(
        self,
        budget: CpuBudget,
        runner: JobRunner,
        may_share: bool,
        on_result: Callable[[Observation], None],
    ) -> None:
        self.outcomes: Counter[str] = Counter()
        self.cpu_seconds = 0.0
        self.requested: set[str] = set()
        self._budget = budget
        self._runner = runner
        self._may_share = may_share
        self._on_result = on_result
        self._has_receipt: dict[int, bool] = {}  # for each state in which receipts were asked
        self._failed: set[Pair] = set()  # by a fault of our own

    def next(self, observations: Iterable[Observation]) -> tuple[float, Callable[[], None]] | None:
        """When the most urgent job is due, by time.monotonic, and what starts it."""
        pchs = list(observations)
        if pch := next(filter(self._awaits_receipts, pchs), None):
            return 0, self._job(self._vouch, self._take_vouching, pch)
        if not (ranked := [(rank, each) for each in pchs if (rank := self._urgency(each))]):
            return None
        rank, pch = max(ranked, key=lambda entry: entry[0])
        due = 0 if rank == _Urgency.REQUESTED else self._budget.affordable_at
        return due, self._job(self._prove, self._take_proof, pch)

    def waiting(self, observations: Iterable[Observation]) -> int:
        return sum(
            bool(self._urgency(each) or self._awaits_receipts(each)) for each in observations
        )

    def _job(
        self,
        work: Callable[[Observation], Observation],
        take: Callable[[Observation, Observation | None], None],
        pch: Observation,
    ) -> Callable[[], None]:
        pch = pch._replace(evidence=without_plan(pch.evidence))
        return partial(self._runner.start, partial(work, pch), partial(take, pch))

    def _awaits_receipts(self, pch: Observation) -> bool:
        is_open = bool(pch.evidence.cache) and is_unverified(without_plan(pch.evidence))
        return is_open and _state_of(pch) not in self._has_receipt

    def _urgency(self, pch: Observation) -> _Urgency:
        evidence = without_plan(pch.evidence)
        judgement = judge(evidence)
        if judgement.verdict == "pending":
            return _Urgency.NONE
        can_tell_more = judgement.verdict == "fresh" or is_unsettled(judgement)
        if evidence.deep or pair_of(pch) in self._failed or not can_tell_more:
            self.requested.discard(evidence.path)
            return _Urgency.NONE
        if evidence.path in self.requested:
            return _Urgency.REQUESTED
        if self._budget.share and is_unsettled(judgement):
            return _Urgency.UNSETTLED
        if not (self._budget.share and is_unverified(evidence)):
            return _Urgency.NONE
        is_flagged = self._has_receipt.get(_state_of(pch)) or _an_input_changed_later(pch)
        return _Urgency.FLAGGED if is_flagged else _Urgency.UNVERIFIED

    def _book_of(self, pch: Observation) -> Book:
        """The ledger is for the agent's own thread."""
        return Book(pch.tree, NoHistory().hash_of, self._may_share)

    def _vouch(self, pch: Observation) -> Observation:
        return with_receipts(pch, self._book_of(pch))

    def _take_vouching(self, pch: Observation, vouched: Observation | None) -> None:
        if len(self._has_receipt) > _MAX_REMEMBERED:
            self._has_receipt.clear()
        self._has_receipt[_state_of(pch)] = bool(vouched and vouched.vouching.has_receipt)
        if vouched and vouched.vouching.is_verified:
            self._on_result(vouched)

    def _prove(self, pch: Observation) -> Observation:
        began_ns = time.time_ns()
        proven = prove(pch, self._runner.check_for_stop, background=True)
        is_right = proven.evidence.deep and judge(proven.evidence).verdict == "fresh"
        if is_right and proven.evidence.cache and not other_owner(pch.tree.root):
            with contextlib.suppress(PchwatchError, OSError):
                book = self._book_of(pch)
                book.add_proven(proven, (), began_ns)
                book.save()
        return proven

    def _take_proof(self, pch: Observation, proven: Observation | None) -> None:
        if proven is None:
            self._failed.add(pair_of(pch))
            return
        self.cpu_seconds += proven.cpu_seconds
        self._budget.spend(proven.cpu_seconds)
        if (deep := proven.evidence.deep) and proven.cannot_be_proven:
            log.warning("cannot deep-check %s: %s", pch.path, deep.reason)
        elif deep:
            self.outcomes[deep.outcome] += 1
        self._on_result(proven)


def _an_input_changed_later(observation: Observation) -> bool:
    built = observation.stamps[observation.path]
    stamps = (observation.stamps[path] for path in observation.inputs)
    return built is not None and any(each and each.ctime_ns > built.mtime_ns for each in stamps)
