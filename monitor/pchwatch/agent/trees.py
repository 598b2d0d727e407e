"""Every tree that the agent watches, kept in step with the ledger."""

import logging
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from pchwatch.agent.watched import WatchedTree
from pchwatch.builds.discover import Location, recorded_locations, root_around
from pchwatch.builds.registry import RECORDED
from pchwatch.checks.history import with_history
from pchwatch.checks.observation import Observation
from pchwatch.ledger.history import HistoryEntry
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.limits import MAX_PAST_TREES
from pchwatch.model.record import Sighting
from pchwatch.model.state import INCIDENT_EXPIRY_SECONDS
from pchwatch.util.files import is_within_any, stamp_or_none, unchanged
from pchwatch.workflows.session import Session

_TIDY_SECONDS = 3600
_LOG_LEVELS = {
    **dict.fromkeys(("fresh", "pending", "incident-expired"), logging.INFO),
    **dict.fromkeys(("stale", "suspect", "unknown"), logging.WARNING),
}

log = logging.getLogger("pchwatch")


class Audited(NamedTuple):
    builder: str
    activity: object  # differs once a build has made something


class Trees:
    def __init__(self, ledger: Ledger, builder: str | None, may_prove: bool) -> None:
        self.watched: dict[str, WatchedTree] = {}
        self.recorded: dict[str, int] = {}  # when the last step in each ended
        self.detections = 0
        self.detection_seconds = 0.0
        self._ledger, self._may_prove = ledger, may_prove
        self._session = Session(ledger, builder)
        self._started_at = time.time()
        self._tidy_at = 0.0
        self._ledger_restarts = ledger.database.restarts

    def builder_of(self, root: str) -> str:
        return self._session.builder(root)

    def adopt(self, location: Location) -> None:
        if location.root in self.watched:
            self.watched[location.root].found_again(location)
        else:
            builder = self.builder_of(location.root)
            self.watched[location.root] = WatchedTree(location, builder, self._may_prove)
            log.info("found tree %s (builder %s)", location.root, builder)

    def adopt_recorded(self, tops: Sequence[str]) -> None:
        """PCHs and objects that no build file explains are known from the build record alone."""
        self.recorded = {
            root: ended
            for root, ended in self._ledger.audits.last_steps().items()
            if is_within_any(root, tops) and os.path.isdir(root)
        }
        trees = [each for each in self.watched.values() if each.location.kind != RECORDED]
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
            self.adopt(location)

    def refresh(self, watched: WatchedTree) -> None:
        seen, gone = watched.refresh(self._ledger)
        self._ledger.forget(gone)
        self._record(watched, seen)

    def catch_up_with_ledger(self) -> None:
        """`invalidate` and `run` put their proofs there too."""
        for watched in self.watched.values():
            changed = []
            for pch, known in watched.observations.items():
                built = known.stamps[pch]
                if built and not known.origin and self._ledger.origin(pch, built):
                    watched.look_again([pch])
                if known.evidence.pch_hash and not known.evidence.in_flux:
                    recalled = with_history(known, self._ledger)
                    if recalled.evidence != known.evidence and unchanged(known.stamps):
                        watched.observations[pch] = recalled
                        changed.append(recalled)
            self._record(watched, changed)

    def proven(self, observation: Observation) -> None:
        watched = self.watched.get(observation.tree.root)
        if watched:
            if observation.evidence.deep:
                self._ledger.record_proof(Sighting(observation.evidence, observation.hashes))
            self.take_in_result(watched)

    def take_in_result(self, watched: WatchedTree) -> None:
        """After a repair or a proof in this tree."""
        self.refresh(watched)
        self.catch_up_with_ledger()

    def audited(self) -> dict[str, Audited]:
        """`run` has screened its own build, but what that left unproven is due again."""
        found = {
            root: Audited(self.builder_of(root), ended)
            for root, ended in self.recorded.items()
            if root not in self.watched
        }
        for root, watched in self.watched.items():
            if watched.tree and (watched.tree.lists_users or root in self.recorded):
                signs = map(stamp_or_none, watched.tree.signs_of_builds())
                found[root] = Audited(watched.builder, (self.recorded.get(root), *signs))
        return found

    def observations(self) -> list[Observation]:
        trees = (tree for tree in self.watched.values() if not tree.under_repair)
        return [each for tree in trees for each in tree.observations.values()]

    def record_again_if_lost(self) -> None:
        if self._ledger_restarts != self._ledger.database.restarts:
            self._ledger_restarts = self._ledger.database.restarts
            self._record_all()

    def forget_deleted(self, now: float) -> None:
        """With a new path in each CI job, the trees that are gone would pile up."""
        gone = [each for each in self.watched.values() if not each.evidence()]
        for rank, watched in enumerate(sorted(gone, key=lambda each: -each.last_seen)):
            is_old = now - watched.last_seen > INCIDENT_EXPIRY_SECONDS
            if is_old or (rank >= MAX_PAST_TREES and not os.path.isdir(watched.root)):
                del self.watched[watched.root]

    def tidy_ledger(self, now: float, retention_days: float) -> None:
        is_in_memory = not self._ledger.database.save()
        if now >= self._tidy_at:
            self._tidy_at = now + _TIDY_SECONDS
            self._record_all()  # so that an incident whose PCH is still there does not expire
        elif not is_in_memory:
            return
        for entry in self._ledger.tidy(retention_days):
            _announce(entry)

    def _record_all(self) -> None:
        for watched in self.watched.values():
            self._record(watched, list(watched.observations.values()))

    def _record(self, watched: WatchedTree, observations: Sequence[Observation]) -> None:
        for entry in self._session.record_pchs(observations):
            _announce(entry)
            if entry.event == "incident-opened":
                stamps = next(each.stamps for each in observations if each.path == entry.path)
                began = max(each.ctime_ns for each in stamps.values() if each) / 1e9
                self.detections += 1
                self.detection_seconds += max(0, entry.at - max(began, self._started_at))


def _announce(entry: HistoryEntry) -> None:
    if entry.event in _LOG_LEVELS:
        log.log(_LOG_LEVELS[entry.event], "%s %s: %s", entry.event, entry.path, entry.detail)
