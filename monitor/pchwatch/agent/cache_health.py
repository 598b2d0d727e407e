"""Statistics of each compiler cache that the watched trees' PCH commands use."""

import os
from collections.abc import Iterable

from pchwatch.builds import toolchain
from pchwatch.builds.base import Tree
from pchwatch.model.command import CompileCommand
from pchwatch.model.state import CacheStats
from pchwatch.util.errors import PchwatchError

_MAX_CACHES = 32


class CacheHealth:
    """Remembers each cache, since a clean builder's tree is not always there to name it."""

    def __init__(self) -> None:
        self._sources: dict[object, tuple[str, CompileCommand, toolchain.Toolchain]] = {}
        self._answers: dict[object, CacheStats | None] = {}

    def poll(self, trees: Iterable[Tree]) -> tuple[CacheStats, ...]:
        for tree in trees:
            self._learn(tree)
        for key, (root, command, tools) in self._sources.items():
            # A cache is asked as its tree's owner, so without the tree its last answer stands.
            if os.path.isdir(root):
                self._answers[key] = tools.open_cache(root, command).statistics()
        self._answers = {key: self._answers.get(key) for key in self._sources}
        answers = filter(None, self._answers.values())
        return tuple({(each.kind, each.name): each for each in answers}.values())

    def _learn(self, tree: Tree) -> None:
        for step in tree.steps.values():
            try:
                command = tree.command(step, may_run=True)
            except (PchwatchError, OSError):
                continue
            if command and (tools := toolchain.identify(command)).cache_program:
                key = (
                    tools.cache_program,
                    *command.environment.items(),
                    *command.cache_settings.items(),
                )
                self._sources.pop(key, None)
                self._sources[key] = (tree.root, command, tools)
        while len(self._sources) > _MAX_CACHES:
            del self._sources[next(iter(self._sources))]
