"""The steps of a repair.

1. Find out whether the cache that we reach is the build's own.
2. Replay the compile command so that the cache stores a new PCH.
3. Have the build tool run its unmodified step, and judge what the cache serves.
"""

import os
import shlex
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pchwatch.builds import toolchain
from pchwatch.builds.discover import reopen
from pchwatch.builds.registry import GENERATED_MARKERS
from pchwatch.caches.base import Usage, given
from pchwatch.caches.registry import UNKNOWN
from pchwatch.checks import deep
from pchwatch.checks.collect import NoHistory, collect
from pchwatch.checks.observation import Observation
from pchwatch.model.command import Variables
from pchwatch.model.evidence import DeepResult
from pchwatch.model.state import RepairOutcome, RepairResult
from pchwatch.model.verdict import judge
from pchwatch.repair.guard import Backup, TreeBusy, require_idle
from pchwatch.system.process import in_shell, run_for_tree, scratch_directory
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import hash_file, stamp_or_none, unchanged

_UNVERIFIED = "tree mended, cache unverified"
_NOT_FROM_A_CACHE = ("mtime", "missing-dependency", "toolchain-change", "moved-tree")


class Repair(NamedTuple):
    result: RepairResult
    after: Observation | None = None  # with the proof of the cure, where there is one
    rebuild_with: Mapping[str, str] = {}  # variables without which the cache serves old objects


class _Failed(Exception):
    pass


def repair(observation: Observation, interrupt: Callable[[], None] = lambda: None) -> Repair:
    """The caller holds `exclusive(root)`. `interrupt` is polled, and may raise to stop the work."""
    pch = observation.step.output
    backup = Backup(observation.step)
    try:
        try:
            with scratch_directory(observation.tree.root) as scratch:
                return Rebuild(observation, backup, scratch, interrupt).carry_out()
        finally:
            backup.put_back()
    except TreeBusy as error:
        return Repair(RepairResult(pch, "deferred", f"gave way: {error}"))
    except (_Failed, PchwatchError, OSError) as error:
        if not os.path.isdir(os.path.dirname(pch)):
            return Repair(RepairResult(pch, "deferred", "gave way: the tree was deleted"))
        return Repair(RepairResult(pch, "failed", describe(error)))


def describe_repair(observation: Observation) -> list[str]:
    """What `repair` would do."""
    tree, step = observation.tree, observation.step
    command = tree.runnable_command(step)
    return [
        "move the PCH aside",
        *toolchain.identify(command).open_cache(tree.root, command).overwrite_steps(),
        f"run in {tree.root}: {shlex.join(tree.build_command(step) or ())}",
        "judge the PCH that comes of it",
    ]


class Rebuild:
    """One repair. It is also the `Replay` through which the cache overwrites its entry."""

    def __init__(
        self, observation: Observation, backup: Backup, scratch: str, interrupt: Callable[[], None]
    ) -> None:
        self._before = observation
        self._tree, self._step = observation.tree, observation.step
        self._backup = backup
        self._interrupt = interrupt
        command = self._tree.runnable_command(self._step)
        self._tools = toolchain.identify(command)
        self._cache = self._tools.open_cache(self._tree.root, command)
        self._cause = judge(observation.evidence).cause
        markers = (os.path.join(self._tree.root, name) for name in GENERATED_MARKERS)
        self._markers = [path for path in markers if self._tree.manifests.get(path)]
        self._last_hash = self._good_hash = ""
        self._inputs = {p: stamp_or_none(p) for p in observation.stamps if p != self._step.output}
        self.scratch = scratch
        self.old_hash = hash_file(self._step.output)
        self.may_be_from_cache = self._cause not in _NOT_FROM_A_CACHE

    def carry_out(self) -> Repair:
        with self._cache.repairing():
            require_idle(self._tree.root)
            self._backup.keep()
            doubt = self._cache.overwrite(self) or self._doubt_without_cache()
            return self._prove(doubt)

    def run(self, command: str) -> str:
        """The compile command itself, so that no other step gets the cache's variables."""
        self._run(in_shell(command), {})
        self._last_hash = hash_file(self._step.output)
        return self._last_hash

    def keep(self) -> None:
        if self._tools.cache != UNKNOWN:  # another cache behind the launcher may have served it
            require_idle(self._tree.root)
            self._backup.keep()
            self._good_hash = self._last_hash

    def _prove(self, doubt: str | None) -> Repair:
        after = self._build_and_judge({})
        judgement = judge(after.evidence)
        if judgement.verdict == "stale" and self._tools.cache:
            past_it = {**self._cache.variables("bypass"), **self._cache.variables("overwrite")}
            after = self._build_and_judge(past_it)
            why = "the cache still serves the stale PCH, so the next clean build gets it again"
            mended = "tree mended, but " if judge(after.evidence).verdict == "fresh" else ""
            return self._done("failed", f"{mended}{why}" + (f": {doubt}" if doubt else ""), after)
        if judgement.verdict == "stale":
            return self._done("failed", f"the rebuilt PCH is stale too: {judgement.reason}", after)
        if judgement.verdict != "fresh" or judgement.evidence != "content":
            return self._done("unverified", f"rebuilt, but not proven: {judgement.reason}", after)
        if doubt:
            return self._done("unverified", f"{_UNVERIFIED}: {doubt}", after)
        if self._tools.cache:
            return self._done("repaired", "the build's cache now serves the right PCH", after)
        return self._done("repaired", "rebuilt; its command uses no cache", after)

    def _done(self, outcome: RepairOutcome, message: str, after: Observation) -> Repair:
        variables = self._to_replace_objects()
        if variables:
            outcome = "unverified" if outcome == "repaired" else outcome
            message += (
                "; the cache keeps the objects that were compiled against the old PCH, so run the "
                f"next build with {' '.join(f'{k}={v}' for k, v in variables.items())}"
            )
        return Repair(RepairResult(self._step.output, outcome, message), after, variables)

    def _to_replace_objects(self) -> Mapping[str, str]:
        """A new PCH makes the build compile its users again, unless their cache key lacks it."""
        tree, pch, compiler = self._tree, self._step.output, self._before.compiler
        if self._cause is None or compiler is None:
            return {}
        usage = Usage(pch, lambda: tree.consumers(tree.graph(), pch), compiler.flags_to_list_pch)
        return given(self._cache.variables("overwrite")) if self._cache.key_omits(usage) else {}

    def _doubt_without_cache(self) -> str | None:
        suspected = self._cause in ("poisoned-cache", "edited-during-build")
        hidden = self._tools.depends_on_path and self.may_be_from_cache
        if not self._tools.cache and (suspected or hidden):
            return "its command names no cache, but the build's environment may add one"
        return None

    def _run(self, command: list[str], variables: Variables) -> None:
        root = self._tree.root
        require_idle(root)
        self._backup.clear()
        done = run_for_tree(root, command, root, variables, self._supervise)
        require_idle(root)
        if done.status or not os.path.exists(self._step.output):
            raise _Failed(f"the rebuild failed: {done.complaint}")

    def _supervise(self, session: int) -> None:
        self._interrupt()
        if not all(map(os.path.exists, self._markers)):
            raise TreeBusy(f"{self._tree.root} is being deleted")
        require_idle(self._tree.root, session)

    def _build_and_judge(self, variables: Variables) -> Observation:
        if not (command := self._tree.build_command(self._step)):
            raise _Failed("no build tool is known that makes it")
        self._run(command, variables)
        self._backup.drop()
        self._tree = reopen(self._tree)
        still_built = self._tree.steps.keys() & {self._step.output}
        found = collect(self._tree, still_built, NoHistory(), ask_build=True)
        if not found:
            raise _Failed("the rebuilt PCH is gone")
        after = found[0]
        if judge(after.evidence).verdict != "fresh" or after.evidence.recorded == "content":
            return after
        compiled_by_us = after.evidence.pch_hash == self._good_hash and unchanged(self._inputs)
        if compiled_by_us or not self._tools.cache:
            return after.with_evidence(deep=DeepResult("same", macros_differ=False))
        return deep.deepened(after, self._supervise)
