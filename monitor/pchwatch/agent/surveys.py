"""Walk the watched directories for new trees, at a cost that stays a small share of the time."""

import os
import time
from collections.abc import Callable

from pchwatch.agent.jobs import JobRunner
from pchwatch.builds.discover import Location, Survey, survey
from pchwatch.model.limits import MAX_FRONTIER

# The wait after a walk, as a multiple of the CPU time that it took.
_AFTER_A_HINT = 20
_WHEN_IDLE = 4000


class Surveys:
    def __init__(
        self,
        directories: list[str],
        rescan: float,
        runner: JobRunner,
        on_found: Callable[[Location], None],
    ) -> None:
        self.directories = directories
        self.frontier: frozenset[str] = frozenset()
        self.unreadable: list[str] = []
        self.wanted = False
        self._rescan = rescan
        self._runner = runner
        self._on_found = on_found
        self._ended = self._cost = 0.0

    @property
    def tops(self) -> list[str]:
        return [os.path.realpath(directory) for directory in self.directories]

    def walk_now(self) -> None:
        self._finish(self._walk())

    def start_if_due(self) -> float:
        """Returns when to ask again, by time.monotonic."""
        if self.wanted:
            due = self._ended + max(0.05, self._cost * _AFTER_A_HINT)
        else:
            due = self._ended + max(self._rescan, self._cost * _WHEN_IDLE)
        if due > time.monotonic():
            return due
        if not self._runner.busy:
            self.wanted = False
            self._runner.start(self._walk, self._finish)
        return time.monotonic() + self._rescan

    def _walk(self) -> tuple[list[Survey], float]:
        start = time.thread_time()
        return [survey(top) for top in self.tops], time.thread_time() - start

    def _finish(self, done: tuple[list[Survey], float] | None) -> None:
        self._ended = time.monotonic()
        if done is None:
            return
        found, self._cost = done
        frontier = frozenset(path for each in found for path in each.outside[:MAX_FRONTIER])
        # A directory is watched only from now on, so what came meanwhile needs another walk.
        self.wanted = self.wanted or not frontier <= self.frontier
        self.frontier = frontier
        self.unreadable = [why for each in found for why in each.unreadable]
        for each in found:
            for location in each.locations:
                self._on_found(location)
