"""When the agent audits each tree: after a build, on the hub's order, and while it is idle."""

import logging
import math
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pchwatch.agent.audit_messages import Answer, Request
from pchwatch.agent.budget import CpuBudget
from pchwatch.agent.jobs import JobRunner
from pchwatch.agent.repairs import Order, log_result
from pchwatch.builds.activity import running_build
from pchwatch.model.settings import AgentSettings
from pchwatch.model.state import RepairResult
from pchwatch.protocol import codec
from pchwatch.repair.guard import rivals
from pchwatch.system.claims import BUILDING, REPAIRING
from pchwatch.system.process import run_for_tree
from pchwatch.system.users import may_run_for
from pchwatch.util.errors import CannotRun

_SLICE_SECONDS = 20.0  # of proofs, after which the budget is looked at again
_BUSY_RETRY_SECONDS = 2.0
# A header can appear with no build. The wait is a multiple of the CPU time that a screen took.
_SCREEN_AGAIN_AFTER = 5000
_PROVE_AGAIN_SECONDS = 6 * 3600

log = logging.getLogger("pchwatch")


class Audited(NamedTuple):
    builder: str
    activity: object  # differs once a build has made something


@dataclass
class _Schedule:
    activity: object = None
    not_before: float = 0.0
    screen_at: float = 0.0
    prove_at: float = 0.0
    said: tuple[str | None, ...] = ()


class Audits:
    def __init__(self, config: AgentSettings, budget: CpuBudget, runner: JobRunner) -> None:
        self.orders: list[Order] = []
        self.finished: list[Order] = []
        self._config = config
        self._budget = budget
        self._runner = runner
        self._schedules: dict[str, _Schedule] = {}

    def start_next(self, trees: Mapping[str, Audited], may_prove: Callable[[], bool]) -> float:
        """Returns when to ask again, by time.monotonic, if nothing happens before then."""
        if self._runner.busy:
            return math.inf
        now = time.monotonic()
        self._schedules = {root: self._schedules.get(root) or _Schedule() for root in trees}
        for late in [e for e in self.orders if now >= e.deadline or e.tree not in trees]:
            why = "builds kept the tree busy" if late.tree in trees else "the tree was deleted"
            self._close(late, [RepairResult(path, "deferred", why) for path in late.named])
        waiting: list[tuple[float, int, str, Order | None, float]] = []
        for order in self.orders:
            waiting.append((self._schedules[order.tree].not_before, 0, order.tree, order, 0))
        for root, schedule in self._schedules.items():
            if schedule.activity != trees[root].activity:
                schedule.screen_at = schedule.prove_at = 0.0
            waiting.append((max(schedule.not_before, schedule.screen_at), 1, root, None, 0))
            if self._budget.share and may_prove():
                due = max(schedule.not_before, schedule.prove_at, self._budget.affordable_at)
                waiting.append((due, 2, root, None, _SLICE_SECONDS))
        for due, _, root, asked, seconds in sorted(waiting, key=lambda each: (each[1], each[0])):
            if due <= now and (schedule := self._schedules[root]).not_before <= now:
                if is_busy(root) or (seconds and any(map(is_busy, trees))):
                    schedule.not_before = now + _BUSY_RETRY_SECONDS
                    continue
                self._start(root, trees[root], asked, seconds)
                return math.inf
        dues = (max(due, self._schedules[root].not_before) for due, _, root, _, _ in waiting)
        return min(dues, default=math.inf)

    def _start(self, root: str, tree: Audited, order: Order | None, seconds: float) -> None:
        repair, only = bool(order) or self._config.repair, tuple(order.named if order else ())
        request = Request(root, self._config.state_dir, tree.builder, seconds, repair, only)
        schedule = self._schedules[root]
        schedule.activity = tree.activity

        def work() -> tuple[Answer, float]:
            if not may_run_for(root):
                return Answer(trouble="it belongs to another user"), 1.0
            module = f"{__package__}.audit_process"
            command = [sys.executable, "-P", "-m", module, codec.dumps(request).decode()]
            try:
                done = run_for_tree(
                    None, command, "/", {}, self._runner.check_for_stop, is_long=True
                )
            except CannotRun as error:
                return Answer(trouble=str(error)), 1.0
            if done.status:
                return Answer(trouble=done.stderr.strip().rpartition("\n")[2]), done.cpu_seconds
            return codec.loads(Answer, done.stdout.encode()), done.cpu_seconds

        def then(done: tuple[Answer, float] | None) -> None:
            answer, cpu_seconds = done or (Answer(), 1.0)
            self._budget.spend(cpu_seconds if seconds else 0)
            self._announce(root, schedule, answer)
            self._plan(schedule, answer, cpu_seconds, bool(seconds))
            if order:
                order.results |= {e.pch: e for e in answer.repairs if e.outcome != "deferred"}
                if not answer.is_busy:
                    reasons = ((p, answer.trouble or answer.undecided.get(p)) for p in order.named)
                    self._close(
                        order, [RepairResult(p, "failed", why) for p, why in reasons if why]
                    )

        self._runner.start(work, then)

    def _plan(self, schedule: _Schedule, answer: Answer, cpu_seconds: float, proved: bool) -> None:
        now = time.monotonic()
        if answer.is_busy:
            schedule.not_before, schedule.screen_at = now + _BUSY_RETRY_SECONDS, 0.0
        elif proved:
            schedule.prove_at = now if answer.has_more else now + _PROVE_AGAIN_SECONDS
        else:
            wait = min(cpu_seconds * _SCREEN_AGAIN_AFTER, _PROVE_AGAIN_SECONDS)
            schedule.screen_at = now + max(self._config.rescan, wait)

    def _announce(self, root: str, schedule: _Schedule, answer: Answer) -> None:
        for line in (each for each in answer.wrong if each not in schedule.said):
            log.warning("wrong %s", line)
        if answer.trouble and answer.trouble not in schedule.said:
            log.warning("cannot audit or repair %s in full: %s", root, answer.trouble)
        for result in answer.repairs:
            log_result(result)
        schedule.said = (*(() if answer.repairs else answer.wrong), answer.trouble)

    def _close(self, order: Order, otherwise: list[RepairResult]) -> None:
        order.results = {each.pch: each for each in otherwise} | order.results
        self.orders.remove(order)
        self.finished.append(order)


def is_busy(root: str) -> bool:
    return bool(rivals(root, BUILDING) or rivals(root, REPAIRING) or running_build(root))
