"""Repairs between builds: unattended ones with back-off, and those that the hub asks for."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pchwatch.agent.jobs import JobRunner
from pchwatch.agent.watched import WatchedTree
from pchwatch.checks.observation import Observation
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.state import RepairResult
from pchwatch.model.verdict import judge
from pchwatch.repair.guard import TreeBusy, exclusive, require_owner
from pchwatch.repair.rebuild import Repair, repair
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import unchanged

FIRST_BACKOFF_SECONDS = 60
MAX_BACKOFF_SECONDS = 6 * 3600
_BUSY_RETRY_SECONDS = 2

log = logging.getLogger("pchwatch")


@dataclass
class Order:
    tree: str
    named: Sequence[str]
    everything: bool
    deadline: float
    done: Callable[[list[RepairResult]], None]
    results: dict[str, RepairResult] = field(default_factory=dict)

    def remaining(self, watched: WatchedTree) -> list[Observation]:
        return [
            each
            for pch, each in watched.observations.items()
            if pch not in self.results
            and (pch in self.named if self.named else self.everything or _needs_repair(each))
        ]


class Repairs:
    def __init__(
        self,
        unattended: bool,
        runner: JobRunner,
        ledger: Ledger,
        on_result: Callable[[str, Repair], None],
    ) -> None:
        self.orders: list[Order] = []
        self.finished: list[Order] = []
        self._unattended = unattended
        self._runner = runner
        self._ledger = ledger
        self._on_result = on_result
        self._busy_until: dict[str, float] = {}
        self._backoff: dict[str, tuple[float, float]] = {}  # by PCH: not before, and the last wait

    def start_next(self, trees: Mapping[str, WatchedTree]) -> float:
        """Returns when to ask again, by time.monotonic, if nothing happens before then."""
        now = time.monotonic()
        waiting: list[tuple[float, Observation, Order | None]] = []
        for order in list(self.orders):
            remaining = order.remaining(trees[order.tree]) if order.tree in trees else []
            if remaining and now < order.deadline:
                waiting.append((self._busy_until.get(order.tree, 0), remaining[0], order))
            else:
                self._close(order, remaining)
        for root, watched in trees.items() if self._unattended else ():
            for pch, observation in watched.observations.items():
                if _is_stale(observation) and observation.tree.has_build:
                    due = max(self._busy_until.get(root, 0), self._backoff.get(pch, (0, 0))[0])
                    waiting.append((due, observation, None))
        for due, observation, asked in waiting:
            if due <= now:
                self._start(trees[observation.tree.root], observation, asked)
                return math.inf
        return min((due for due, _, _ in waiting), default=math.inf)

    def _close(self, order: Order, remaining: list[Observation]) -> None:
        for pch in (each.step.output for each in remaining):
            order.results[pch] = RepairResult(pch, "deferred", "builds kept the tree busy")
        for pch in set(order.named) - order.results.keys():
            order.results[pch] = RepairResult(pch, "failed", "it is not built at present")
        self.orders.remove(order)
        self.finished.append(order)

    def _start(self, watched: WatchedTree, observation: Observation, order: Order | None) -> None:
        root, pch = observation.tree.root, observation.step.output
        doubt = self._ledger.doubt_about(observation)

        def work() -> Repair | str:
            try:
                require_owner(root)
                with exclusive(root):
                    if not unchanged(observation.stamps) or not unchanged(
                        observation.tree.manifests
                    ):
                        return "it changed"
                    return repair(
                        observation, self._runner.check_for_stop, doubt.served_hash if doubt else ""
                    )
            except (TreeBusy, FileNotFoundError) as error:
                return str(error)
            except (PchwatchError, OSError) as error:
                return Repair(RepairResult(pch, "failed", describe(error)))

        def then(done: Repair | str | None) -> None:
            watched.awaits_result = False
            done = done or Repair(RepairResult(pch, "failed", "a fault in pchwatch; see its log"))
            if isinstance(done, str) or done.result.outcome == "deferred":
                self._busy_until[root] = time.monotonic() + _BUSY_RETRY_SECONDS
            elif order:
                order.results[pch] = done.result
            if isinstance(done, Repair):
                self._back_off(pch, done.result)
                self._on_result(root, done)

        watched.awaits_result = True
        self._runner.start(work, then)

    def _back_off(self, pch: str, result: RepairResult) -> None:
        if result.outcome == "failed":
            wait = (
                min(MAX_BACKOFF_SECONDS, 2 * self._backoff.get(pch, (0, 0))[1])
                or FIRST_BACKOFF_SECONDS
            )
            self._backoff[pch] = (time.monotonic() + wait, wait)
            if self._unattended:
                log.warning("will not repair %s again for %d s", pch, wait)
        elif result.outcome != "deferred":
            self._backoff.pop(pch, None)


def _is_stale(observation: Observation) -> bool:
    return judge(observation.evidence).verdict == "stale"


def _needs_repair(observation: Observation) -> bool:
    """Asked for, a repair is tried again where the last one may have missed the cache."""
    return _is_stale(observation) or judge(observation.evidence).cache_in_doubt
