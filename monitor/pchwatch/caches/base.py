"""What every compiler cache answers."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from pchwatch.model.command import CompileCommand, Variables
from pchwatch.model.findings import Finding, Project
from pchwatch.model.state import CacheStats
from pchwatch.util.errors import PchwatchError

Mode = Literal["bypass", "read-only", "overwrite"]
Launcher = tuple[Sequence[str], Variables]


class Usage(NamedTuple):
    """How a tree uses one PCH."""

    pch: str
    consumers: Callable[[], Sequence[CompileCommand]]  # slow: it reads the whole build graph
    flags_to_list_pch: Sequence[str]  # any: the compiler finds the PCH on the include path


class Replay(Protocol):
    """Runs a PCH's compile command again, during a repair."""

    scratch: str
    old_hash: str  # of the PCH that is being replaced
    may_be_from_cache: bool  # nothing else explains why that one is stale

    def run(self, command: str) -> str:
        """Run this shell command with the PCH's place empty. Returns the hash of the new PCH."""

    def keep(self) -> None:
        """Say that the last PCH was really compiled, and not served."""


class Cache:
    """One cache, as one compile command reaches it. The defaults promise nothing."""

    name: str

    def __init__(self, root: str, command: CompileCommand, program: str | None) -> None:
        self.root = root
        self.command = command
        self.program = program

    def statistics(self) -> CacheStats | None:
        return None

    def variables(self, mode: Mode) -> Variables:
        """What puts a compile in that mode. Empty if the cache has no such mode."""
        return {}

    def is_safe(self) -> bool:
        """Whether it is proven unable to serve one version of a header for another."""
        return False

    def holds_pchs(self) -> bool:
        return True

    def path_rewriter(self, scratch: str) -> Launcher | None:
        """A launcher that changes paths as this cache does, but serves and keeps nothing."""
        return None

    def key_omits(self, usage: Usage) -> bool:
        """Whether it serves the objects of an old PCH after the PCH has changed."""
        return False

    def repairing(self) -> contextlib.AbstractContextManager[None]:
        """Stops any server that the repair starts."""
        return contextlib.nullcontext()

    def overwrite_steps(self) -> list[str]:
        """What `overwrite` would do, in words."""
        return [f"run: {self.command.with_environment(self.variables('overwrite'))}"]

    def overwrite(self, replay: Replay) -> str | None:
        """Store a new PCH. Returns why that may not have cured the build's cache."""
        raise NotImplementedError

    def advice(self, usage: Usage, project: Project) -> Iterable[Finding]:
        """Raises PchwatchError if it cannot tell."""
        command = self.command
        wrapper = command.cache or [*command.wrappers, command.compiler][0]
        raise PchwatchError(f"its command runs through {wrapper}, whose settings cannot be read")


class NoCache(Cache):
    name = "none"

    def is_safe(self) -> bool:
        return True

    def holds_pchs(self) -> bool:
        return False

    def overwrite_steps(self) -> list[str]:
        return []

    def overwrite(self, replay: Replay) -> str | None:
        return None

    def advice(self, usage: Usage, project: Project) -> Iterable[Finding]:
        return ()


class UnknownCache(Cache):
    """A launcher that may hide any of the known caches, another, or none."""

    name = "unknown"

    def __init__(self, root: str, command: CompileCommand, known: Iterable[type[Cache]]) -> None:
        super().__init__(root, command, None)
        self._candidates = [kind(root, command, None) for kind in known]

    def variables(self, mode: Mode) -> Variables:
        return {n: v for each in self._candidates for n, v in each.variables(mode).items()}

    def overwrite(self, replay: Replay) -> str | None:
        doubts = []
        for each in self._candidates:
            if (doubt := each.overwrite(replay)) is None:
                return None
            doubts.append(doubt)
        return doubts[0]


def given(variables: Variables) -> Mapping[str, str]:
    return {name: value for name, value in variables.items() if value is not None}
