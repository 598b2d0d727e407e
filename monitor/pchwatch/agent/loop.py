"""The agent's main loop. It alone touches the ledger and the observations."""

import contextlib
import logging
import math
import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from pchwatch.agent.audits import Audited, Audits
from pchwatch.agent.budget import CpuBudget
from pchwatch.agent.cache_health import CacheHealth, Polled
from pchwatch.agent.deep_checks import DeepChecks
from pchwatch.agent.events import Interests, Watcher, with_ancestors
from pchwatch.agent.jobs import JobRunner
from pchwatch.agent.repairs import Order, Repairs
from pchwatch.agent.surveys import Surveys
from pchwatch.agent.watched import WatchedTree
from pchwatch.builds.discover import Location, recorded_locations, root_around
from pchwatch.builds.registry import RECORDED
from pchwatch.builds.worker import Identity, builder_of
from pchwatch.checks.observation import Observation
from pchwatch.ledger.history import HistoryEntry
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.limits import MAX_PAST_TREES
from pchwatch.model.settings import AgentSettings
from pchwatch.model.state import (
    INCIDENT_EXPIRY_SECONDS,
    CacheStats,
    Incident,
    RepairResult,
    TreeState,
    WorkerState,
)
from pchwatch.model.verdict import judge
from pchwatch.protocol.metrics import WorkerView
from pchwatch.recording.followed import FollowedLogs
from pchwatch.system.scratch import remove_abandoned
from pchwatch.util.files import is_within_any, stamp_or_none, unchanged

_TIDY_SECONDS = 3600
_IDLE_CACHE_POLL_SECONDS = 300
_DEBOUNCE_SECONDS = 0.02
_LOG_LEVELS = {
    **dict.fromkeys(("fresh", "pending", "incident-expired"), logging.INFO),
    **dict.fromkeys(("stale", "suspect", "unknown"), logging.WARNING),
}
_RUNNERS = (
    "a deep check or repair",
    "the search for trees",
    "reading cache statistics",
    "an audit",
)

log = logging.getLogger("pchwatch")


class Agent:
    """Also the `Controls` that a link to the hub calls."""

    def __init__(
        self, directories: list[str], identity: Identity, ledger: Ledger, config: AgentSettings
    ) -> None:
        self.view = WorkerView(WorkerState(*identity), {}, (), None)
        self.on_publish: Callable[[WorkerState, Sequence[Incident]], None] = lambda *_: None
        self._identity = identity
        self._ledger = ledger
        self._config = config
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._stop_asked = False
        self._trees: dict[str, WatchedTree] = {}
        self._known: dict[str, frozenset[str]] = {}  # each tree's PCHs, for other threads to read
        self._runners = [JobRunner(name, self._inbox.put, self._stopping) for name in _RUNNERS]
        self._compile_runner, survey_runner, self._cache_runner, audit_runner = self._runners
        self._watcher = Watcher(lambda: self._inbox.put(None))
        self._surveys = Surveys(directories, config.rescan, survey_runner, self._adopt)
        budget = CpuBudget(config.deep_budget)
        self._audits = Audits(config, budget, audit_runner)
        self._recorded_trees: dict[str, int] = {}  # when the last step in each ended
        self._failures: dict[str, frozenset[str]] = {}  # by tree, for other threads to read
        self._deep = DeepChecks(budget, self._compile_runner, ledger, self._deepened)
        self._repairs = Repairs(config.repair, self._compile_runner, ledger, self._repaired)
        self._cache_health = CacheHealth()
        self._logs = FollowedLogs(ledger, self._builder_of)
        self._caches: tuple[CacheStats, ...] = ()
        self._cache_activity: object = None
        self._cache_poll_at = self._rescan_at = self._tidy_at = 0.0
        self._started_at = time.time()
        self._lost_events = self._detections = 0
        self._detection_seconds = 0.0
        self._blind_spots: set[str] = set()
        self._ledger_restarts = ledger.database.restarts

    def run(self, on_ready: Callable[[], None]) -> None:
        try:
            self._surveys.walk_now()
            self._logs.follow_configured()
            next_at = self._pass()
            on_ready()
            while self._wait(next_at):
                next_at = self._pass()
        finally:
            self._stopping.set()
            for runner in self._runners:
                runner.join(self._answer_jobs)
            self._watcher.stop()
            self._logs.end_build(self._surveys.tops[0])
            self._ledger.database.save()

    def stop(self) -> None:
        """Safe on any thread."""
        self._stop_asked = True
        self._inbox.put(None)

    def request_deep_check(self, pch: str) -> bool:
        watched = any(pch in pchs for pchs in self._known.values())
        if watched:
            self._inbox.put(lambda: self._deep.requested.add(pch))
        return watched

    def request_repair(
        self,
        tree: str,
        pchs: Sequence[str],
        everything: bool,
        deadline: float,
        done: Callable[[list[RepairResult]], None],
    ) -> bool:
        known, failures = self._known.get(tree), self._failures.get(tree, frozenset())
        if known is None or not (known | failures).issuperset(pchs):
            return False
        named = [each for each in pchs if each in known]
        objects = sorted(failures.intersection(pchs) if pchs else failures)

        def go_on_with_objects(results: list[RepairResult]) -> None:
            by_path = {each.pch: each for each in results}
            self._audits.orders.append(Order(tree, objects, False, deadline, done, by_path))
            self._inbox.put(None)

        if pchs and not named:
            self._inbox.put(lambda: go_on_with_objects([]))
        else:
            order = Order(
                tree, named, everything, deadline, go_on_with_objects if objects else done
            )
            self._inbox.put(lambda: self._repairs.orders.append(order))
        return True

    def _wait(self, until: float) -> bool:
        with contextlib.suppress(queue.Empty):
            message = self._inbox.get(timeout=max(0, until - time.monotonic()))
            time.sleep(_DEBOUNCE_SECONDS)  # events come in bursts
            if message:
                message()
            self._answer_jobs()
        return not self._stop_asked

    def _answer_jobs(self) -> None:
        while not self._inbox.empty():
            if message := self._inbox.get():
                message()

    def _pass(self) -> float:
        """Do all that is due. Returns when the next thing will be."""
        now = time.monotonic()
        hints = self._watcher.take()
        if hints.lost:
            self._lost_events += 1
            log.warning("the kernel dropped file events; looking at everything again")
        rescan = hints.lost or now >= self._rescan_at
        if rescan:
            self._rescan_at = now + self._config.rescan
        tops = with_ancestors(self._surveys.tops)
        self._surveys.wanted |= hints.lost or hints.new_trees or not tops.isdisjoint(hints.paths)
        recorded = self._logs.read(self._surveys.tops, may_end_build=rescan)
        if recorded or rescan or self._ledger.database.path in hints.paths:
            self._adopt_recorded()
        for watched in self._trees.values():
            watched.look_again(recorded)
            hinted = hints.paths and not hints.paths.isdisjoint(watched.relevant)
            if rescan or hinted or now >= watched.retry_at:
                self._refresh(watched)
        if rescan or self._ledger.database.path in hints.paths:
            self._catch_up_with_ledger()
        if self._watcher.follow(self._interests()):
            for watched in self._trees.values():
                watched.retry_at = now
        if rescan:
            self._housekeep(now)
        deadlines = [self._rescan_at, self._surveys.start_if_due(), self._start_compiling()]
        deadlines.append(self._audits.start_next(self._audited(), self._has_no_deep_check))
        self._poll_caches(rescan, now)
        if self._ledger_restarts != self._ledger.database.restarts:
            self._ledger_restarts = self._ledger.database.restarts
            self._record_all()
        self._publish()
        return min(deadlines + [watched.retry_at for watched in self._trees.values()])

    def _builder_of(self, root: str) -> str:
        return self._config.builder or builder_of(root)

    def _adopt(self, location: Location) -> None:
        if location.root in self._trees:
            self._trees[location.root].found_again(location)
        else:
            builder = self._builder_of(location.root)
            self._trees[location.root] = WatchedTree(location, builder)
            log.info("found tree %s (builder %s)", location.root, builder)

    def _adopt_recorded(self) -> None:
        """PCHs and objects that no build file explains are known from the build record alone."""
        tops = self._surveys.tops
        self._recorded_trees = {
            root: ended
            for root, ended in self._ledger.audits.last_steps().items()
            if is_within_any(root, tops) and os.path.isdir(root)
        }
        trees = [each for each in self._trees.values() if each.location.kind != RECORDED]
        explained = {
            pch for each in trees if each.tree and each.tree.has_build for pch in each.tree.steps
        }
        left = {
            pch: directory
            for pch, directory in self._ledger.builds.recorded_pchs().items()
            if pch not in explained and is_within_any(pch, tops)
            if root_around(directory) is None
        }
        for location in recorded_locations(left):
            self._adopt(location)

    def _refresh(self, watched: WatchedTree) -> None:
        seen, gone = watched.refresh(self._ledger)
        self._ledger.forget(gone)
        self._record(watched, seen)

    def _record(self, watched: WatchedTree, observations: Sequence[Observation]) -> None:
        for entry in self._ledger.record(observations, watched.builder) if observations else ():
            self._announce(entry)
            if entry.event == "incident-opened":
                stamps = next(
                    each.stamps for each in observations if each.step.output == entry.path
                )
                began = max(each.ctime_ns for each in stamps.values() if each) / 1e9
                self._detections += 1
                self._detection_seconds += max(0, entry.at - max(began, self._started_at))

    def _announce(self, entry: HistoryEntry) -> None:
        if entry.event in _LOG_LEVELS:
            log.log(_LOG_LEVELS[entry.event], "%s %s: %s", entry.event, entry.path, entry.detail)

    def _catch_up_with_ledger(self) -> None:
        """`invalidate` and `run` put their proofs there too."""
        for watched in self._trees.values():
            changed = []
            for pch, known in watched.observations.items():
                built = known.stamps[pch]
                if built and not known.origin and self._ledger.origin(pch, built):
                    watched.look_again([pch])
                if known.evidence.pch_hash and not known.evidence.in_flux:
                    recalled = self._ledger.recall(known)
                    if recalled.evidence != known.evidence and unchanged(known.stamps):
                        watched.observations[pch] = recalled
                        changed.append(recalled)
            self._record(watched, changed)

    def _deepened(self, observation: Observation) -> None:
        watched = self._trees.get(observation.tree.root)
        if watched:
            if observation.evidence.deep:
                self._ledger.record_deep(observation)
            self._refresh(watched)
            self._catch_up_with_ledger()

    def _repaired(self, watched: WatchedTree) -> None:
        self._refresh(watched)
        self._catch_up_with_ledger()

    def _start_compiling(self) -> float:
        if self._compile_runner.busy:
            return math.inf
        due = self._repairs.start_next(self._trees)
        if self._compile_runner.busy:
            return due
        return min(due, self._deep.start_next(self._observations()))

    def _audited(self) -> dict[str, Audited]:
        """`run` has screened its own build, but what that left unproven is due again."""
        found = {
            root: Audited(self._builder_of(root), ended)
            for root, ended in self._recorded_trees.items()
            if root not in self._trees
        }
        for root, watched in self._trees.items():
            if watched.tree and (watched.tree.lists_users or root in self._recorded_trees):
                signs = map(stamp_or_none, watched.tree.signs_of_builds())
                found[root] = Audited(watched.builder, (self._recorded_trees.get(root), *signs))
        return found

    def _has_no_deep_check(self) -> bool:
        return not self._compile_runner.busy and not self._deep.waiting(self._observations())

    def _observations(self) -> list[Observation]:
        trees = (tree for tree in self._trees.values() if not tree.under_repair)
        return [each for tree in trees for each in tree.observations.values()]

    def _interests(self) -> Interests:
        files = {*self._surveys.tops, *filter(None, [self._ledger.database.path])}
        trees = self._trees.values()
        return Interests(
            frozenset(files.union(*(each.files for each in trees))),
            frozenset[str]().union(*(each.inputs for each in trees)),
            self._surveys.frontier,
        )

    def _housekeep(self, now: float) -> None:
        is_in_memory = not self._ledger.database.save()
        remove_abandoned()
        # With a new path in each CI job, the trees that are gone would pile up.
        gone = [each for each in self._trees.values() if not each.evidence()]
        for rank, watched in enumerate(sorted(gone, key=lambda each: -each.last_seen)):
            is_old = now - watched.last_seen > INCIDENT_EXPIRY_SECONDS
            if is_old or (rank >= MAX_PAST_TREES and not os.path.isdir(watched.root)):
                del self._trees[watched.root]
        if now >= self._tidy_at:
            self._tidy_at = now + _TIDY_SECONDS
            self._record_all()  # so that an incident whose PCH is still there does not expire
        elif not is_in_memory:
            return
        for entry in self._ledger.tidy(self._config.retention_days):
            self._announce(entry)

    def _record_all(self) -> None:
        for watched in self._trees.values():
            self._record(watched, list(watched.observations.values()))

    def _poll_caches(self, rescan: bool, now: float) -> None:
        """Asking costs a process or two, so an idle machine is asked seldom."""
        trees = [watched.tree for watched in self._trees.values() if watched.tree]
        is_due = rescan or self._cache_activity is None
        if self._cache_runner.busy or not (trees or self._recorded_trees) or not is_due:
            return
        activity = [*(each.activity() for each in self._trees.values()), self._recorded_trees]
        if activity != self._cache_activity or now >= self._cache_poll_at:
            self._cache_activity, self._cache_poll_at = activity, now + _IDLE_CACHE_POLL_SECONDS
            seen, tops = self._observations(), self._surveys.tops
            recorded = self._ledger.lost_hits.examples(MAX_PAST_TREES)
            recorded = [each for each in recorded if is_within_any(each[0], tops)]
            self._cache_runner.start(
                lambda: self._cache_health.poll(trees, seen, recorded), self._polled
            )

    def _polled(self, polled: Polled | None) -> None:
        if polled:
            self._caches = polled.stats
            self._logs.follow(polled.logs)

    def _note_blind_spots(self) -> None:
        spots = {f"cannot read {why}" for why in self._surveys.unreadable}
        spots |= {f"cannot watch {path}: {why}" for path, why in self._watcher.failures.items()}
        if trouble := self._ledger.database.trouble:
            spots.add(f"{trouble}; what is new stays in memory until it can be written")
        for spot in sorted(spots - self._blind_spots)[:10]:
            log.warning("%s", spot)
        if self._blind_spots and not spots:
            log.info("the watched directories and the ledger are usable again")
        self._blind_spots = spots

    def _publish(self) -> None:
        self._note_blind_spots()
        found = {root: (each.builder, ()) for root, each in self._audited().items()}
        watched_trees = {
            root: (each.builder, each.evidence()) for root, each in self._trees.items()
        }
        trees = tuple(
            self._ledger.tree_state(root, *each)
            for root, each in sorted((found | watched_trees).items())
        )
        verdicts: dict[str, Counter[str]] = {tree.builder: Counter() for tree in trees}
        for tree in trees:
            verdicts[tree.builder].update(judge(each).verdict for each in tree.pchs)
        state = WorkerState(
            *self._identity,
            trees=trees,
            caches=self._caches,
            lost_events=self._lost_events,
            blind_spots=len(self._blind_spots),
            deep_checks=dict(self._deep.outcomes),
            deep_check_cpu_seconds=self._deep.cpu_seconds,
            deep_checks_waiting=self._deep.waiting(self._observations()),
            detections=self._detections,
            detection_seconds=self._detection_seconds,
        )
        self._known = dict.fromkeys(found, frozenset[str]()) | {
            root: frozenset(each.observations) for root, each in self._trees.items()
        }
        self._failures = {tree.path: frozenset(_uncured_in(tree)) for tree in trees}
        self.view = WorkerView(state, verdicts, self._ledger.incidents(), time.time())
        tops = self._surveys.tops
        watched = [i for i in self.view.incidents if is_within_any(i.pch, tops)]
        self.on_publish(state, watched)
        for finished in (self._repairs.finished, self._audits.finished):
            while finished:
                order = finished.pop()
                order.done(list(order.results.values()))


def _uncured_in(tree: TreeState) -> list[str]:
    judged = ((each.path, judge(each)) for each in tree.audit.failures)
    return [path for path, each in judged if each.verdict == "stale" or each.cache_in_doubt]
