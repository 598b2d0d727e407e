"""Statistics of each compiler cache that the watched trees' PCH commands use."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from pchwatch.builds import toolchain
from pchwatch.builds.base import Tree
from pchwatch.builds.shell import CompileCommand, parse
from pchwatch.caches import ccache, sccache
from pchwatch.model.state import CacheStats
from pchwatch.util.errors import PchwatchError

_MAX_CACHES = 32


class Source(NamedTuple):
    root: str
    command: CompileCommand
    kind: str
    program: str


class CacheHealth:
    """Remembers each cache, since a clean builder's tree is not always there to name it."""

    def __init__(self) -> None:
        self._sources: dict[object, Source] = {}
        self._answers: dict[object, CacheStats | None] = {}

    def poll(self, trees: Iterable[Tree]) -> tuple[CacheStats, ...]:
        for tree in trees:
            self._learn(tree)
        for key, source in self._sources.items():
            # A cache is asked as its tree's owner, so without the tree its last answer stands.
            if os.path.isdir(source.root):
                self._answers[key] = _ask(source)
        self._answers = {key: self._answers.get(key) for key in self._sources}
        answers = filter(None, self._answers.values())
        return tuple({(each.kind, each.name): each for each in answers}.values())

    def _learn(self, tree: Tree) -> None:
        for step in tree.steps.values():
            try:
                text = tree.ask_command(step)
            except (PchwatchError, OSError):
                continue
            if not text or not (command := parse(text, tree.root)):
                continue
            tools = toolchain.identify(command)
            if tools.cache in ("ccache", "sccache") and tools.cache_program:
                key = (
                    tools.cache_program,
                    *command.environment.items(),
                    *command.cache_settings.items(),
                )
                self._sources.pop(key, None)
                self._sources[key] = Source(tree.root, command, tools.cache, tools.cache_program)
        while len(self._sources) > _MAX_CACHES:
            del self._sources[next(iter(self._sources))]


def _ask(source: Source) -> CacheStats | None:
    root, command, kind, program = source
    try:
        if kind == "sccache":
            return sccache.statistics(root, command, program)
        settings = ccache.settings(root, command, program)
        return ccache.statistics(settings, ccache.counters(root, command, program))
    except (PchwatchError, OSError):
        name = (
            sccache.address(command) if kind == "sccache" else command.environment.get("CCACHE_DIR")
        )
        return CacheStats(kind, name or "", up=False)
