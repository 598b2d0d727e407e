"""The agent's main loop. It decides what is due, and publishes the result."""

import contextlib
import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from pchwatch.agent.cache_polls import CachePolls
from pchwatch.agent.diagnoses import Diagnoses
from pchwatch.agent.events import Interests, Watcher, with_ancestors
from pchwatch.agent.followed_logs import FollowedLogs
from pchwatch.agent.jobs import JobRunner
from pchwatch.agent.local_copies import LocalCopies
from pchwatch.agent.orders import Order
from pchwatch.agent.schedule import Schedule
from pchwatch.agent.surveys import Surveys
from pchwatch.agent.trees import Audited, Trees
from pchwatch.builds.worker import Identity
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.details import MAX_DIAGNOSES, Details, RecordedBuild
from pchwatch.model.settings import AgentSettings
from pchwatch.model.state import Incident, RepairResult, TreeState, WorkerState
from pchwatch.model.verdict import judge
from pchwatch.protocol.metrics import WorkerView
from pchwatch.system.scratch import remove_abandoned
from pchwatch.util.files import is_within_any

_Listener = Callable[[WorkerState, Sequence[Incident], Details], None]

_DEBOUNCE_SECONDS = 0.02
_RUNNERS = (
    "the work on a PCH",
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
        self.on_publish: _Listener = lambda *_: None
        self._identity = identity
        self._ledger = ledger
        self._config = config
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._stop_asked = False
        self._trees = Trees(ledger, config.builder, bool(config.deep_budget))
        self._known: dict[str, frozenset[str]] = {}  # each tree's PCHs, for other threads to read
        self._runners = [JobRunner(name, self._inbox.put, self._stopping) for name in _RUNNERS]
        pch_runner, survey_runner, cache_runner, audit_runner = self._runners
        self._watcher = Watcher(lambda: self._inbox.put(None))
        self._surveys = Surveys(directories, config.rescan, survey_runner, self._trees.adopt)
        self._schedule = Schedule(config, ledger, self._trees, pch_runner, audit_runner)
        self._failures: dict[str, frozenset[str]] = {}  # by tree, for other threads to read
        self._logs = FollowedLogs(ledger, self._trees.builder_of)
        self._copies = LocalCopies(config.state_dir)
        self._caches = CachePolls(cache_runner, ledger, self._logs, self._copies)
        self._diagnoses = Diagnoses(config.state_dir, audit_runner)
        self._builds: tuple[RecordedBuild, ...] = ()
        self._rescan_at = 0.0
        self._lost_events = 0
        self._blind_spots: set[str] = set()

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
                runner.join()
            self._watcher.stop()
            self._logs.end_build(self._surveys.tops[0])
            self._ledger.database.save()

    def stop(self) -> None:
        """Safe on any thread."""
        self._stop_asked = True
        self._inbox.put(None)

    def request_proof(self, pch: str) -> bool:
        watched = any(pch in pchs for pchs in self._known.values())
        if watched:
            self._inbox.put(lambda: self._schedule.pch_proofs.requested.add(pch))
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
        named = [each for each in pchs if each in known] if pchs else None
        objects = set(failures.intersection(pchs) if pchs else failures)
        order = Order(tree, named, everything, objects, deadline, done)
        order.named_objects = sorted(objects) if pchs else None
        self._inbox.put(lambda: self._schedule.orders.append(order))
        return True

    def drop_copies(self, keys: Sequence[str]) -> list[RepairResult] | None:
        return self._copies.drop(keys)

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
        tops = self._surveys.tops
        top_changed = not with_ancestors(tops).isdisjoint(hints.paths)
        self._surveys.wanted |= hints.lost or hints.new_trees or top_changed
        recorded = self._logs.read(tops, may_end_build=rescan)
        if recorded or rescan or self._ledger.database.path in hints.paths:
            self._trees.adopt_recorded(tops)
        for watched in self._trees.watched.values():
            watched.look_again(recorded)
            hinted = hints.paths and not hints.paths.isdisjoint(watched.relevant)
            if rescan or hinted or now >= watched.retry_at:
                self._trees.refresh(watched)
        if rescan or self._ledger.database.path in hints.paths:
            self._trees.catch_up_with_ledger()
        if self._watcher.follow(self._interests()):
            for watched in self._trees.watched.values():
                watched.retry_at = now
        if rescan:
            remove_abandoned()
            self._trees.forget_deleted(now)
            self._trees.tidy_ledger(now, self._config.retention_days)
        audited = self._trees.audited()
        deadlines = [self._rescan_at, self._surveys.start_if_due()]
        deadlines.append(self._schedule.start_next(audited))
        if self._config.hub:
            deadlines.append(self._diagnoses.start_if_due(audited))
        self._caches.start_if_due(self._trees, tops, rescan, now)
        self._trees.record_again_if_lost()
        self._publish(tops, audited)
        return min(deadlines + [watched.retry_at for watched in self._trees.watched.values()])

    def _interests(self) -> Interests:
        files = {*self._surveys.tops, *filter(None, [self._ledger.database.path])}
        trees = self._trees.watched.values()
        return Interests(
            frozenset(files.union(*(each.files for each in trees))),
            frozenset[str]().union(*(each.inputs for each in trees)),
            self._surveys.frontier,
        )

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

    def _publish(self, tops: Sequence[str], audited: Mapping[str, Audited]) -> None:
        self._note_blind_spots()
        found = {root: (each.builder, ()) for root, each in audited.items()}
        watched_trees = {
            root: (each.builder, each.evidence()) for root, each in self._trees.watched.items()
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
            caches=self._caches.stats,
            lost_events=self._lost_events,
            blind_spots=len(self._blind_spots),
            deep_checks=dict(self._schedule.pch_proofs.outcomes),
            deep_check_cpu_seconds=self._schedule.pch_proofs.cpu_seconds,
            deep_checks_waiting=self._schedule.pch_proofs.waiting(self._trees.observations()),
            detections=self._trees.detections,
            detection_seconds=self._trees.detection_seconds,
        )
        self._known = dict.fromkeys(found, frozenset[str]()) | {
            root: frozenset(each.observations) for root, each in self._trees.watched.items()
        }
        self._failures = {tree.path: frozenset(_uncured_in(tree)) for tree in trees}
        self.view = WorkerView(state, verdicts, self._ledger.incidents(), time.time())
        watched = [i for i in self.view.incidents if is_within_any(i.pch, tops)]
        self.on_publish(state, watched, self._details(verdicts.keys()))
        while self._schedule.finished:
            order = self._schedule.finished.pop()
            order.done(list(order.results.values()))

    def _details(self, builders: Collection[str]) -> Details:
        builds, last = self._ledger.lost_hits, self._builds[-1].id if self._builds else 0
        if self._config.hub and builds.last_id() != last:
            self._builds = builds.recent(self._trees.builder_of)
        diagnoses = [each for each in self._diagnoses.latest.values() if each.builder in builders]
        return Details(self._builds, tuple(diagnoses[-MAX_DIAGNOSES:]))


def _uncured_in(tree: TreeState) -> list[str]:
    judged = ((each.path, judge(each)) for each in tree.audit.failures)
    return [path for path, each in judged if each.verdict == "stale" or each.cache_in_doubt]
