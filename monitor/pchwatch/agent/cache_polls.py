"""When the agent asks the caches for their statistics, and what they last answered."""

from collections.abc import Sequence

from pchwatch.agent.cache_health import CacheHealth, Polled
from pchwatch.agent.followed_logs import FollowedLogs
from pchwatch.agent.jobs import JobRunner
from pchwatch.agent.local_copies import LocalCopies
from pchwatch.agent.trees import Trees
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.limits import MAX_PAST_TREES
from pchwatch.util.files import is_within_any

_IDLE_POLL_SECONDS = 300


class CachePolls:
    def __init__(
        self, runner: JobRunner, ledger: Ledger, logs: FollowedLogs, copies: LocalCopies
    ) -> None:
        self.stats = copies.caches
        self._copies = copies
        self._runner = runner
        self._ledger = ledger
        self._logs = logs
        self._health = CacheHealth()
        self._activity: object = None
        self._poll_at = 0.0

    def start_if_due(self, trees: Trees, tops: Sequence[str], rescan: bool, now: float) -> None:
        """Asking costs a process or two, so an idle machine is asked seldom."""
        opened = [watched.tree for watched in trees.watched.values() if watched.tree]
        is_due = rescan or self._activity is None
        if self._runner.busy or not (opened or trees.recorded) or not is_due:
            return
        activity = [*(each.activity() for each in trees.watched.values()), trees.recorded]
        if activity != self._activity or now >= self._poll_at:
            self._activity, self._poll_at = activity, now + _IDLE_POLL_SECONDS
            seen = trees.observations()
            examples = self._ledger.lost_hits.examples(MAX_PAST_TREES)
            recorded = [each for each in examples if is_within_any(each[0], tops)]
            self._runner.start(lambda: self._health.poll(opened, seen, recorded), self._polled)

    def _polled(self, polled: Polled | None) -> None:
        if polled:
            self._copies.learn(polled.stats)
            asked = {each.name for each in polled.stats}
            self.stats = polled.stats + tuple(e for e in self._copies.caches if e.name not in asked)
            self._logs.follow(polled.logs)
