"""The one queue of the agent's proofs, audits and cures, with their budget and their back-off.

Work on PCHs and work on objects each have a runner, so that a long audit never holds up a PCH.
"""

import logging
import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pchwatch.agent.budget import CpuBudget
from pchwatch.agent.child_messages import Answer, Request
from pchwatch.agent.jobs import JobRunner
from pchwatch.agent.orders import Order
from pchwatch.agent.pch_proofs import PchProofs
from pchwatch.agent.trees import Audited, Trees
from pchwatch.builds.activity import running_build
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.settings import AgentSettings
from pchwatch.model.state import RepairResult
from pchwatch.protocol import codec
from pchwatch.repair.guard import require_owner, rivals
from pchwatch.system.claims import BUILDING, REPAIRING
from pchwatch.system.process import run_for_tree
from pchwatch.system.signals import ask_to_end
from pchwatch.system.users import may_run_for, other_owner
from pchwatch.util.errors import PchwatchError, describe

_FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 60, 6 * 3600
_SLICE_SECONDS = 20.0  # of proofs, after which the budget is looked at again
_BUSY_RETRY_SECONDS = 2.0
# A header can appear with no build. The wait is a multiple of the CPU time that a screen took.
_SCREEN_AGAIN_AFTER = 5000
_PROVE_AGAIN_SECONDS = 6 * 3600

log = logging.getLogger("pchwatch")


class _Job(NamedTuple):
    runner: JobRunner
    due: float  # by time.monotonic
    start: Callable[[], float | None]  # returns a later time if it cannot start now


class _Backoff(NamedTuple):
    until: float = 0.0
    seconds: float = 0.0


@dataclass
class _Times:
    """Of one tree."""

    activity: object = None
    not_before: float = 0.0
    screen_at: float = 0.0
    prove_at: float = 0.0
    said: tuple[str | None, ...] = ()


class Schedule:
    def __init__(
        self,
        config: AgentSettings,
        ledger: Ledger,
        trees: Trees,
        pch_runner: JobRunner,
        object_runner: JobRunner,
    ) -> None:
        self.orders: list[Order] = []
        self.finished: list[Order] = []
        self._config = config
        self._ledger = ledger
        self._trees = trees
        self._pch_runner, self._object_runner = pch_runner, object_runner
        self._budget = CpuBudget(config.deep_budget)
        self._times: dict[str, _Times] = defaultdict(_Times)
        self._backoff: dict[str, _Backoff] = {}  # by artefact, after a repair that failed
        self.pch_proofs = PchProofs(self._budget, pch_runner, config.share_receipts, trees.proven)

    def start_next(self, audited: Mapping[str, Audited]) -> float:
        """Returns when to ask again, by time.monotonic, if nothing happens before then."""
        for root in self._times.keys() - audited.keys() - self._trees.watched.keys():
            del self._times[root]
        self._close_orders(audited)
        next_at = math.inf
        for job in self._jobs(audited):
            if not job.runner.busy:
                due = job.start() if job.due <= time.monotonic() else job.due
                next_at = min(next_at, due or math.inf)
        return next_at

    def _waiting_orders(self) -> list[Order]:
        return [each for each in self.orders if not each.is_under_way]

    def _close_orders(self, audited: Mapping[str, Audited]) -> None:
        for order in self._waiting_orders():
            watched = self._trees.watched.get(order.tree)
            is_there = order.tree in audited
            order.objects |= self._ledger.audits.uncured(order.tree, order.named_objects)
            has_work = order.pchs_left(watched) or (is_there and order.objects_left())
            if not has_work or time.monotonic() >= order.deadline:
                order.close(
                    watched, "builds kept the tree busy" if has_work else "the tree was deleted"
                )
                self.orders.remove(order)
                self.finished.append(order)

    def _jobs(self, audited: Mapping[str, Audited]) -> Iterator[_Job]:
        """The most urgent first."""
        for order in self._waiting_orders():
            if pchs := order.pchs_left(self._trees.watched.get(order.tree)):
                request = self._request(order.tree)._replace(pchs=tuple(pchs), is_forced=True)
            else:
                request = self._request(order.tree)._replace(objects=order.next_objects())
            yield self._in_child(request._replace(may_repair=True, spared=()), 0, order)
        yield from self._cures_of_pchs()
        if proof := self.pch_proofs.next(self._trees.observations()):
            yield _Job(self._pch_runner, *proof)
        if self._object_runner.busy:
            return
        for root, tree in audited.items():
            if (times := self._times[root]).activity != tree.activity:
                times.activity, times.screen_at, times.prove_at = tree.activity, 0.0, 0.0
        for root in sorted(audited, key=lambda each: self._times[each].screen_at):
            yield self._in_child(self._request(root), self._times[root].screen_at)
        if self._budget.share and not proof and not self._pch_runner.busy:
            for root in sorted(audited, key=lambda each: self._times[each].prove_at):
                due = max(self._times[root].prove_at, self._budget.affordable_at)
                yield self._in_child(self._request(root)._replace(seconds=_SLICE_SECONDS), due)

    def _cures_of_pchs(self) -> Iterator[_Job]:
        """A killed repair is cleared up even with repairs off."""
        for root, watched in self._trees.watched.items():
            if watched.under_repair or watched.tree is None:
                continue
            may_repair = self._config.repair and watched.tree.has_build
            if watched.cut_short:
                pchs = [] if other_owner(root) else sorted(watched.cut_short)
            else:
                pchs = [pch for pch, e in watched.observations.items() if may_repair and e.is_wrong]
            dues = {pch: self._backoff.get(pch, _Backoff()).until for pch in pchs}
            if dues:
                due = max(min(dues.values()), time.monotonic())
                first = tuple(pch for pch in pchs if dues[pch] <= due)
                request = self._request(root)._replace(pchs=first, may_repair=may_repair)
                yield self._in_child(request, due)

    def _request(self, root: str) -> Request:
        spared = tuple(p for p, each in self._backoff.items() if each.until > time.monotonic())
        builder = self._trees.builder_of(root)
        config = self._config
        return Request(
            root, config.state_dir, builder, config.repair, config.share_receipts, spared=spared
        )

    def _in_child(self, request: Request, due: float, order: Order | None = None) -> _Job:
        runner = self._pch_runner if request.pchs else self._object_runner
        times = self._times[request.root]

        def start() -> float | None:
            roots = self._times if request.seconds else [request.root]
            if any(map(is_busy, roots)):
                times.not_before = time.monotonic() + _BUSY_RETRY_SECONDS
                return times.not_before
            if order:
                order.is_under_way = True
            runner.start(partial(_ask, request, runner), partial(self._take, request, order))
            return None

        return _Job(runner, max(due, times.not_before), start)

    def _take(
        self, request: Request, order: Order | None, done: tuple[Answer, float] | None
    ) -> None:
        answer, cpu_seconds = done or (Answer(trouble="pchwatch itself has failed"), 1.0)
        self._budget.spend(cpu_seconds if request.seconds else 0)
        results = {each.pch: each for each in answer.repairs if each.outcome != "deferred"}
        named = () if answer.is_busy else (*request.pchs, *request.objects)
        for path in (each for each in named if each not in results):
            if why := answer.trouble or (order and answer.undecided.get(path)):
                results[path] = RepairResult(path, "failed", why)
                if path in request.pchs and answer.trouble:
                    self._ledger.record_repair(request.root, results[path])
        self._announce(request, answer._replace(repairs=tuple(results.values())))
        self._plan(request, answer, cpu_seconds)
        for result in results.values():
            self._back_off(request.root, result)
        if order:
            order.is_under_way = False
            order.results |= results
            order.settled.update(named, results)
        if watched := self._trees.watched.get(request.root):
            self._trees.take_in_result(watched)

    def _plan(self, request: Request, answer: Answer, cpu_seconds: float) -> None:
        now, times = time.monotonic(), self._times[request.root]
        if answer.is_busy or (request.pchs and not answer.repairs and not answer.undone):
            times.not_before = now + _BUSY_RETRY_SECONDS
        if request.pchs or request.objects:
            return
        if answer.is_busy:
            times.screen_at = 0.0
        elif request.seconds:
            times.prove_at = now if answer.has_more else now + _PROVE_AGAIN_SECONDS
        else:
            wait = min(cpu_seconds * _SCREEN_AGAIN_AFTER, _PROVE_AGAIN_SECONDS)
            times.screen_at = now + max(self._config.rescan, wait)

    def _back_off(self, root: str, result: RepairResult) -> None:
        last = self._backoff.pop(result.pch, _Backoff())
        if result.outcome == "failed":
            seconds = min(_MAX_BACKOFF_SECONDS, 2 * last.seconds) or _FIRST_BACKOFF_SECONDS
            self._backoff[result.pch] = _Backoff(until := time.monotonic() + seconds, seconds)
            self._times[root].screen_at = min(self._times[root].screen_at, until)
            if self._config.repair:
                log.warning("will not repair %s again for %d s", result.pch, seconds)

    def _announce(self, request: Request, answer: Answer) -> None:
        times = self._times[request.root]
        for pch in answer.undone:
            log.info("undid a repair of %s that was cut short", pch)
        for line in (each for each in answer.wrong if each not in times.said):
            log.warning("wrong %s", line)
        if answer.trouble and answer.trouble not in times.said and not request.pchs:
            log.warning("cannot audit or repair %s in full: %s", request.root, answer.trouble)
        for each in answer.repairs:
            level = logging.INFO if each.outcome == "repaired" else logging.WARNING
            log.log(level, "repair of %s: %s: %s", each.pch, each.outcome, each.message)
        if not request.pchs:
            times.said = (*(() if answer.repairs else answer.wrong), answer.trouble)


def _ask(request: Request, runner: JobRunner) -> tuple[Answer, float]:
    """With the CPU seconds that it took."""

    def supervise(pid: int) -> None:
        if runner.is_stopping and request.pchs:
            ask_to_end(pid)  # so that it puts the old PCH back
        else:
            runner.check_for_stop()

    command = [sys.executable, "-P", "-m", f"{__package__}.child", codec.dumps(request).decode()]
    try:
        if request.pchs:
            require_owner(request.root)
        elif not may_run_for(request.root):
            raise PchwatchError("it belongs to another user")
        done = run_for_tree(None, command, "/", {}, supervise, is_long=True)
    except FileNotFoundError:
        return Answer(is_busy=True), 0.0
    except PchwatchError as error:
        return Answer(trouble=describe(error)), 1.0
    runner.check_for_stop()
    if done.status:
        return Answer(trouble=done.stderr.strip().rpartition("\n")[2]), done.cpu_seconds
    return codec.loads(Answer, done.stdout.encode()), done.cpu_seconds


def is_busy(root: str) -> bool:
    return bool(rivals(root, BUILDING) or rivals(root, REPAIRING) or running_build(root))
