"""The steps of a repair, for any kind of artefact.

1. Replay the build's own compile, so that the cache stores a new result under the build's own key.
2. Run the compile once more as the build would, and judge what the cache serves.
3. If that is still wrong, compile past the cache, so that at least the tree is right.
4. Put the result in the artefact's place, and see to it that what uses it is built again.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Set
from typing import NamedTuple

from pchwatch.builds.toolchain import Toolchain
from pchwatch.caches.base import Overwritten
from pchwatch.checks.observation import Observation
from pchwatch.model.command import CompileCommand
from pchwatch.model.evidence import Field
from pchwatch.model.state import RepairOutcome, RepairResult
from pchwatch.model.verdict import judge
from pchwatch.repair.guard import TreeBusy, require_idle
from pchwatch.system.process import Supervisor, in_shell, run_for_tree
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import hash_file


class Repair(NamedTuple):
    before: Observation
    outcome: RepairOutcome
    message: str
    after: Observation | None = None  # what it has put in place, with the proof of that
    mended: Collection[str] = ()  # the files that are no longer wrong, or are left to the build
    rebuild_with: Mapping[str, str] = {}  # variables without which the cache serves wrong objects
    known_entry: str = ""  # for the next repair of the file that is left. See `Replay`
    shared_keys: tuple[str, ...] = ()

    @property
    def results(self) -> list[RepairResult]:
        """One for each wrong output of the compile, or else for its first."""
        wrong = [each.path for each in self.before.outputs if judge(each).verdict == "stale"]
        return [
            RepairResult(path, self.outcome, self.message, self.shared_keys)
            for path in wrong or [self.before.path]
        ]


def stopped_by(error: Exception, before: Observation) -> Repair:
    if isinstance(error, TreeBusy):
        return Repair(before, "deferred", f"stopped: {error}")
    if not os.path.isdir(os.path.dirname(before.path)):
        return Repair(before, "deferred", "stopped: the tree was deleted")
    return Repair(before, "failed", describe(error))


class Replaying(ABC):
    """One repair. It is also the `Replay` through which the cache overwrites its entry."""

    scratch: str
    known_entry: str
    may_be_from_cache: bool
    has_new_compiler = False
    _is_held = False  # the build is running, but waits for this very file
    _made: str  # where a replay leaves its output

    def __init__(
        self,
        before: Observation,
        command: CompileCommand,
        tools: Toolchain,
        supervisor: Supervisor | None,
    ) -> None:
        """`command` writes to `_made`."""
        self._before = before
        self._root = before.tree.root
        self.fields: Set[Field] = {
            e.field for each in before.outputs for e in judge(each).mismatches
        }
        self.is_a_retry = not before.is_wrong and any(each.cache_doubt for each in before.outputs)
        self._tools = tools
        self._cache = tools.open_cache(self._root, command)
        self._supervisor = supervisor
        self._last_hash = ""  # of what the last replay gave
        self._compiled_hash = ""  # of what a compiler was seen to make

    def carry_out(self) -> Repair:
        overwritten, outcome, message = self._cure_the_cache()
        message += f"; {overwritten.caveat}" if overwritten.caveat else ""
        done = self._install(Repair(self._before, outcome, message))
        doubt = None if done.outcome == "repaired" else done.message
        is_stored = overwritten.is_the_builds and done.outcome != "failed"
        return done._replace(
            after=done.after and done.after.with_evidence(cache_doubt=doubt),
            known_entry=self._last_hash if is_stored else self.known_entry,
            shared_keys=overwritten.shared_keys,
        )

    def run(self, command: str) -> str:
        """The compile command itself, so that no other step gets the cache's variables."""
        root = self._root
        self._require_idle()
        self._clear_the_way()
        # Where a killed compiler's own files are cleared away too. A server would outlive it.
        temporary = {} if self._cache.may_start_server else {"TMPDIR": self.scratch}
        variables = {**(self._cache.command.inherited or {}), **temporary}
        done = run_for_tree(root, in_shell(command), root, variables, self._supervise, is_long=True)
        self._require_idle()
        if not self._fetch() or done.status:
            raise PchwatchError(f"the rebuild failed: {done.complaint}")
        self._last_hash = hash_file(self._made)
        return self._last_hash

    def note_entry(self, entry: str) -> None:
        self.known_entry = entry

    def keep(self, has_builds_key: bool = False) -> None:
        self._compiled_hash = self._last_hash

    def is_right(self) -> bool:
        return False

    def _cure_the_cache(self) -> tuple[Overwritten, RepairOutcome, str]:
        usage = self._before.usage()
        with self._cache.overwriter.running():
            overwritten = self._cache.overwriter.overwrite(self, usage)
            doubt = overwritten.doubt or (None if self._tools.cache else self._doubt_of_no_cache())
            if fault := self._fault_in_what_is_served():
                fault += f": {doubt}" if doubt else ""
                self.run(self._cache.command_past_it())
                return overwritten, "failed", self._despite(fault)
        if doubt:
            why = f"the tree is repaired, but the cache is unverified: {doubt}"
            return overwritten, "unverified", why
        if self._tools.cache is None:
            return overwritten, "repaired", "rebuilt; its command uses no cache"
        if not overwritten.keeps_it:
            return overwritten, "repaired", "rebuilt; the cache does not keep such a compile"
        return overwritten, "repaired", f"the build's cache now serves the right {usage.noun}"

    def _despite(self, fault: str) -> str:
        """What to say after a compile past a cache that has this fault."""
        return f"the tree is repaired, but {fault}"

    def _supervise(self, session: int) -> None:
        if self._supervisor:
            self._supervisor(session)
        self._require_idle(session)

    def _require_idle(self, own_session: int | None = None) -> None:
        if not self._is_held:
            require_idle(self._root, own_session)

    @abstractmethod
    def _clear_the_way(self) -> None:
        """Before each replay."""

    @abstractmethod
    def _fetch(self) -> bool:
        """After each replay. Says whether its output lies at `_made`."""

    @abstractmethod
    def _doubt_of_no_cache(self) -> str | None:
        """Why the build may use a cache, though the command shows none."""

    @abstractmethod
    def _fault_in_what_is_served(self) -> str | None:
        """Replay the compile as the build would, and say what is wrong with the cache's answer."""

    @abstractmethod
    def _install(self, done: Repair) -> Repair:
        """Put what the last replay gave in its place. Raises TreeBusy."""
