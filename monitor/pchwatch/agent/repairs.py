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
from pchwatch.repair.guard import TreeBusy, Turn, require_owner
from pchwatch.repair.rebuild import Repair, repair
from pchwatch.repair.recovery import cut_short_in, recover
from pchwatch.system.users import other_owner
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
        on_result: Callable[[WatchedTree], None],
    ) -> None:
        self.orders: list[Order] = []
        self.finished: list[Order] = []
        self._unattended = unattended
        self._runner = runner
        self._ledger = ledger
        self._on_result = on_result
        self._unfinished: set[str] = set()  # PCHs whose killed repair was undone
        self._busy_until: dict[str, float] = {}
        self._backoff: dict[str, tuple[float, float]] = {}  # by PCH: not before, and the last wait

    def start_next(self, trees: Mapping[str, WatchedTree]) -> float:
        """Returns when to ask again, by time.monotonic, if nothing happens before then."""
        now = time.monotonic()
        undo_at = min((self._undo(each, now) for each in trees.values()), default=math.inf)
        waiting: list[tuple[float, Observation, Order | None]] = []
        for order in list(self.orders):
            remaining = order.remaining(trees[order.tree]) if order.tree in trees else []
            if remaining and now < order.deadline:
                waiting.append((self._busy_until.get(order.tree, 0), remaining[0], order))
            else:
                self._close(order, remaining)
        for root, watched in trees.items() if self._unattended else ():
            for pch, observation in watched.observations.items():
                is_wanted = _is_stale(observation) or pch in self._unfinished
                if is_wanted and observation.tree.has_build and not watched.cut_short:
                    due = max(self._busy_until.get(root, 0), self._backoff.get(pch, (0, 0))[0])
                    waiting.append((due, observation, None))
        for due, observation, asked in waiting:
            if due <= now:
                self._start(trees[observation.tree.root], observation, asked)
                return math.inf
        return min([undo_at, *(due for due, _, _ in waiting)])

    def _undo(self, watched: WatchedTree, now: float) -> float:
        """Clear up after a killed repair, even with repairs off. Returns when to look again."""
        root = watched.root
        if not (watched.cut_short and watched.tree) or watched.under_repair:
            return math.inf
        if now >= self._busy_until.get(root, 0):
            try:
                if other_owner(root):
                    return math.inf
                with Turn() as turn:
                    turn.to_repair([root])
                    for pch in recover(watched.tree, self._ledger):
                        log.info("undid a repair of %s that was cut short", pch)
                        self._unfinished.add(pch)
                watched.retry_at = now
                return now
            except (PchwatchError, OSError):
                self._busy_until[root] = now + _BUSY_RETRY_SECONDS
        return self._busy_until[root]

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

        was_stale = pch in self._unfinished

        def record(done: Repair) -> None:
            self._runner.wait_for_agent(lambda: self._record(observation, done))

        def work() -> Repair | None:
            """None: not now."""
            try:
                require_owner(root)
                with Turn() as turn:
                    turn.to_repair([root])
                    stamps = observation.stamps | observation.tree.manifests
                    if cut_short_in(observation.tree) or not unchanged(stamps):
                        return None
                    proof = doubt.proof if doubt else ""
                    return repair(
                        observation, record, self._runner.check_for_stop, proof, was_stale
                    )
            except (TreeBusy, FileNotFoundError):
                return None
            except Exception as error:
                if not isinstance(error, PchwatchError | OSError):
                    log.exception("the repair of %s failed", pch)
                record(failed := Repair(RepairResult(pch, "failed", describe(error))))
                return failed

        def then(done: Repair | None) -> None:
            watched.awaits_result = False
            if done is None or done.result.outcome == "deferred":
                self._busy_until[root] = time.monotonic() + _BUSY_RETRY_SECONDS
            else:
                self._unfinished.discard(pch)
                self._back_off(pch, done.result)
                if order:
                    order.results[pch] = done.result
            self._on_result(watched)

        watched.awaits_result = True
        self._runner.start(work, then)

    def _record(self, before: Observation, done: Repair) -> None:
        result = done.result
        log_result(result)
        self._ledger.record_repair(before, result, done.after, done.proof)
        if done.after and done.after.evidence.deep:
            self._ledger.record_deep(done.after)

    def _back_off(self, pch: str, result: RepairResult) -> None:
        if result.outcome == "failed":
            wait = (
                min(MAX_BACKOFF_SECONDS, 2 * self._backoff.get(pch, (0, 0))[1])
                or FIRST_BACKOFF_SECONDS
            )
            self._backoff[pch] = (time.monotonic() + wait, wait)
            if self._unattended:
                log.warning("will not repair %s again for %d s", pch, wait)
        else:
            self._backoff.pop(pch, None)


def log_result(result: RepairResult) -> None:
    level = logging.INFO if result.outcome in ("repaired", "deferred") else logging.WARNING
    log.log(level, "repair of %s: %s: %s", result.pch, result.outcome, result.message)


def _is_stale(observation: Observation) -> bool:
    return judge(observation.evidence).verdict == "stale"


def _needs_repair(observation: Observation) -> bool:
    """Asked for, a repair is tried again where the last one may have missed the cache."""
    return _is_stale(observation) or judge(observation.evidence).cache_in_doubt
