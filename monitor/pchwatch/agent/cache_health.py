"""Statistics of each compiler cache that a recorded build, or a watched PCH's command, uses."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pchwatch.builds import toolchain
from pchwatch.builds.base import Step, Tree
from pchwatch.builds.recorded import command_of
from pchwatch.caches.base import Logs
from pchwatch.checks.observation import Observation
from pchwatch.ledger.losses import Example
from pchwatch.model.command import CompileCommand
from pchwatch.model.record import Origin
from pchwatch.model.state import CacheStats
from pchwatch.util.errors import PchwatchError

_MAX_CACHES = 32


class Polled(NamedTuple):
    stats: tuple[CacheStats, ...]
    logs: Mapping[str, Logs]  # that the user has these caches keep


class CacheHealth:
    """Remembers each cache, since a clean builder's tree is not always there to name it."""

    def __init__(self) -> None:
        self._sources: dict[object, tuple[str, CompileCommand, toolchain.Toolchain]] = {}
        self._answers: dict[object, CacheStats | None] = {}

    def poll(
        self,
        trees: Iterable[Tree],
        seen: Sequence[Observation],
        recorded: Sequence[tuple[str, Example]],
    ) -> Polled:
        commands = {each.path: each.command for each in seen if each.command}
        for root, (origin, text) in recorded:
            self._learn(Tree(root), Step("", "", "", text), None, origin)
        for tree in trees:
            for step in tree.steps.values():
                self._learn(tree, step, commands.get(step.output))
        while len(self._sources) > _MAX_CACHES:
            del self._sources[next(iter(self._sources))]
        for key, (root, command, tools) in self._sources.items():
            # A cache is asked as its tree's owner, so without the tree its last answer stands.
            if os.path.isdir(root):
                self._answers[key] = tools.open_cache(root, command).statistics()
        self._answers = {key: self._answers.get(key) for key in self._sources}
        answers = filter(None, self._answers.values())
        stats = tuple({(each.kind, each.name): each for each in answers}.values())
        logs = {
            path: kept
            for root, command, tools in self._sources.values()
            if os.path.isdir(root) and (kept := tools.open_cache(root, command).logs)
            if (path := kept.configured(command.cwd, command.variables, root))
        }
        return Polled(stats, logs)

    def _learn(
        self, tree: Tree, step: Step, command: CompileCommand | None, origin: Origin | None = None
    ) -> None:
        try:
            command = command or command_of(tree, step, origin)
        except (PchwatchError, OSError):
            return
        if command and (tools := toolchain.identify(command)).cache_program:
            key = (tools.cache_program, *command.variables.items(), *command.cache_settings.items())
            self._sources.pop(key, None)
            self._sources[key] = (tree.root, command, tools)
