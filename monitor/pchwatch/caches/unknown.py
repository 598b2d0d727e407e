"""The `Cache` of a launcher that may hide any of the known caches, another, or none."""

import contextlib
from collections.abc import Iterable
from functools import cached_property

from pchwatch.caches.base import (
    Cache,
    Mode,
    NotThere,
    Overwriter,
    Overwritten,
    Replay,
    Usage,
    launcher_of,
)
from pchwatch.model.command import CompileCommand, Variables


class UnknownCache(Cache):
    name = "unknown"
    may_start_server = True

    def __init__(self, root: str, command: CompileCommand, known: Iterable[type[Cache]]) -> None:
        super().__init__(root, command, None)
        self.candidates = [kind(root, command, None) for kind in known]

    @cached_property
    def overwriter(self) -> Overwriter:
        return _OverwriterOfAny(self)

    def variables(self, mode: Mode) -> Variables:
        return {n: v for each in self.candidates for n, v in each.variables(mode).items()}


class _OverwriterOfAny(Overwriter):
    def __init__(self, cache: UnknownCache) -> None:
        self._cache = cache

    def steps(self, usage: Usage) -> list[str]:
        return [f"run: {self._cache.command_in('overwrite')}"]

    def overwrite(self, replay: Replay, usage: Usage) -> Overwritten:
        """A cache that logs shows whether it is there. The others are overwritten on the chance."""
        for each in self._cache.candidates:
            with contextlib.suppress(NotThere):
                if each.logs:
                    return each.overwriter.overwrite(replay, usage)
        replay.run(self._cache.command_in("overwrite"))
        launcher = launcher_of(self._cache.command)
        return Overwritten(f"{launcher} may hide a cache, which cannot be asked")
