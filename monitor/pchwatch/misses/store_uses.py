"""Add up what a build's compiles asked of each remote store."""

from collections.abc import Mapping

from pchwatch.model.record import Compile
from pchwatch.model.stores import StoreUse


class StoreUses:
    def __init__(self, seconds_of_a_hit: float) -> None:
        """That is what the compile of a hit takes, on average."""
        self._seconds_of_a_hit = seconds_of_a_hit
        self._uses: dict[str, StoreUse] = {}

    def take(self, call: Compile) -> None:
        for use in call.stores:
            work = self._seconds_of_a_hit if call.result == "hit" else call.own_seconds
            so_far = self._uses.get(use.store, StoreUse(use.store))
            self._uses[use.store] = so_far.plus(use._replace(compile_seconds=work))

    def totals(self, evicted: Mapping[str, int]) -> list[StoreUse]:
        """`evicted` counts the compiles by the cache or store that had dropped their result."""
        return [
            use.plus(StoreUse(name, ailments={"dropping": evicted.get(name, 0)}))
            for name, use in self._uses.items()
        ]
