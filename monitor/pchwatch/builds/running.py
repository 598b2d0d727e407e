"""The objects and modules of a step that is still running, each as its call has just left it."""

import time
from collections.abc import Mapping

from pchwatch.builds.base import Tree, Unit
from pchwatch.builds.units import Units
from pchwatch.model.record import Compile, Made, Origin
from pchwatch.util.files import Snapshot, stamp_or_none


class RunningUnits(Units):
    def __init__(self, tree: Tree, started_ns: int) -> None:
        super().__init__(tree, (), lambda *_: {}, Snapshot(), may_guess=False)
        self._started_ns = started_ns
        self._present: Mapping[str, tuple[Compile, Origin]] = {}

    def take(self, calls: Mapping[str, tuple[Compile, Origin]]) -> list[Unit]:
        """By output. They take the place of the last ones."""
        self._present = calls
        return [self._recorded(output, call) for output, (call, _) in calls.items()]

    def made(self, output: str) -> Made | None:
        if output not in self._present:
            return None
        call, origin = self._present[output]
        return Made(self._started_ns, time.time_ns(), 0, origin, {output: call.standing})

    def call(self, output: str) -> Compile | None:
        return self._present[output][0] if output in self._present else None

    @property
    def last_step_ns(self) -> int:
        return self._started_ns

    def is_written_by_the_build(self, path: str) -> bool:
        found = stamp_or_none(path)
        return found is not None and found.ctime_ns >= self._started_ns

    def depfile_of(self, named: str | None, output: str) -> str | None:
        """No rule has renamed it yet."""
        return named
