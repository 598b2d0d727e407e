"""The steps of a repair.

1. Replay the build's own compile, so that the cache stores a new PCH under the build's own key.
2. Refuse the result if it was not built with the options of the old PCH.
3. Run the compile once more as the build would, and judge what the cache serves.
"""

import contextlib
import os
import shlex
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pchwatch.builds import toolchain
from pchwatch.builds.discover import reopen
from pchwatch.builds.recorded import command_of, inherited_from, recorded_users
from pchwatch.builds.registry import GENERATED_MARKERS
from pchwatch.builds.shell import expanded, opaque
from pchwatch.caches.base import Overwritten, given
from pchwatch.checks import deep
from pchwatch.checks.collect import NoHistory, collect
from pchwatch.checks.observation import Observation
from pchwatch.checks.scratch import has_other_options
from pchwatch.compilers import pch as pch_file
from pchwatch.compilers.base import Compiler
from pchwatch.model.command import CompileCommand, Variables
from pchwatch.model.evidence import DeepResult
from pchwatch.model.state import RepairOutcome, RepairResult
from pchwatch.model.verdict import judge
from pchwatch.repair.guard import Backup, TreeBusy, require_idle
from pchwatch.system.process import in_shell, run_for_tree, scratch_directory
from pchwatch.util.errors import RECORD_IT, CannotRun, FormatError, PchwatchError, describe
from pchwatch.util.files import Snapshot, hash_file, stamp_or_none, unchanged
from pchwatch.util.text import without_credentials

_UNVERIFIED = "tree mended, cache unverified"
_NOT_FROM_A_CACHE = ("mtime", "missing-dependency", "toolchain-change", "moved-tree")
_CHANGES_THE_OPTIONS = ("toolchain-change", "moved-tree")


class Repair(NamedTuple):
    result: RepairResult
    after: Observation | None = None  # with the proof of the cure, where there is one
    rebuild_with: Mapping[str, str] = {}  # variables without which the cache serves old objects
    served_hash: str = ""  # of the PCH that the build's cache is now known to serve


class _Failed(Exception):
    pass


def repair(
    observation: Observation, interrupt: Callable[[], None] = lambda: None, served_hash: str = ""
) -> Repair:
    """The caller holds `exclusive(root)`. `interrupt` is polled, and may raise to stop the work.

    `served_hash` is that of an earlier `Repair`, if the PCH on disk is one that it left in doubt.
    """
    pch = observation.step.output
    backup = Backup(observation.step)
    try:
        try:
            with scratch_directory(observation.tree.root) as scratch:
                return Rebuild(observation, backup, scratch, interrupt, served_hash).carry_out()
        finally:
            backup.put_back()
    except TreeBusy as error:
        return Repair(RepairResult(pch, "deferred", f"gave way: {error}"))
    except (_Failed, PchwatchError, OSError) as error:
        if not os.path.isdir(os.path.dirname(pch)):
            return Repair(RepairResult(pch, "deferred", "gave way: the tree was deleted"))
        return Repair(RepairResult(pch, "failed", without_credentials(describe(error))))


def describe_repair(observation: Observation) -> list[str]:
    """What `repair` would do."""
    tree, step = observation.tree, observation.step
    command = observation.command or _unseen_command(observation)
    cache = toolchain.identify(command).open_cache(tree.root, command)
    tool = tree.build_command(step, observation.origin) if tree.keeps_records else None
    steps = [
        "move the PCH aside",
        *cache.overwrite_steps(observation.usage()),
        f"run in {tree.root}: {shlex.join(tool) if tool else command.text}",
        "judge the PCH that comes of it",
    ]
    return list(map(without_credentials, steps))


def _runnable_command(observation: Observation) -> CompileCommand:
    """A repair builds, so here the project's own code may run to fill in the command."""
    tree, command = observation.tree, observation.command
    if command is None or command.runs_code:
        command = command_of(tree, observation.step, observation.origin, may_run=True)
    return expanded(command, tree.root, may_run=True) if command else _unseen_command(observation)


def _unseen_command(observation: Observation) -> CompileCommand:
    tree, step, origin = observation.tree, observation.step, observation.origin
    if not (text := step.command or shlex.join(tree.build_command(step, origin) or ())):
        raise CannotRun(f"the command that builds {step.output} is not known; {RECORD_IT}")
    return opaque(text, tree.root)._replace(inherited=inherited_from(origin))


class Rebuild:
    """One repair. It is also the `Replay` through which the cache overwrites its entry."""

    def __init__(
        self,
        observation: Observation,
        backup: Backup,
        scratch: str,
        interrupt: Callable[[], None],
        served_hash: str,
    ) -> None:
        self._command = _runnable_command(observation)
        self._before = observation._replace(command=self._command)
        self._tree, self._step = observation.tree, observation.step
        self._backup = backup
        self._interrupt = interrupt
        self._tools = toolchain.identify(self._command)
        self._cache = self._tools.open_cache(self._tree.root, self._command)
        self._cause = judge(observation.evidence).cause
        markers = (os.path.join(self._tree.root, name) for name in GENERATED_MARKERS)
        self._markers = [path for path in markers if self._tree.manifests.get(path)]
        self._last_hash = self._good_hash = ""
        self._inputs = {p: stamp_or_none(p) for p in observation.stamps if p != self._step.output}
        self._old_records = self._records_to_hold_to()
        self.scratch = scratch
        self.old_hash = served_hash or hash_file(self._step.output)
        self.may_be_from_cache = self._cause not in _NOT_FROM_A_CACHE

    def carry_out(self) -> Repair:
        with self._cache.repairing():
            require_idle(self._tree.root)
            self._backup.keep()
            overwritten = self._cache.overwrite(self, self._before.usage())
            outcome, message, after = self._prove(overwritten.doubt or self._doubt_without_cache())
        return self._finish(outcome, message, after, overwritten)

    def run(self, command: str) -> str:
        """The compile command itself, so that no other step gets the cache's variables."""
        self._run(in_shell(command), {})
        origin = self._before.origin
        if not (origin and origin.compile and origin.compile.key):  # else its key may be the proof
            self._require_old_options()
        self._last_hash = hash_file(self._step.output)
        return self._last_hash

    def keep(self, has_builds_key: bool = False) -> None:
        if has_builds_key:
            self._old_records = None
        self._require_old_options()
        require_idle(self._tree.root)
        self._backup.keep()
        self._good_hash = self._last_hash

    def _prove(self, doubt: str | None) -> tuple[RepairOutcome, str, Observation]:
        after = self._build_and_judge({})
        judgement = judge(after.evidence)
        if judgement.verdict == "stale" and self._tools.cache:
            past_it = {**self._cache.variables("bypass"), **self._cache.variables("overwrite")}
            after = self._build_and_judge(past_it)
            why = "the cache still serves the stale PCH, so the next clean build gets it again"
            mended = "tree mended, but " if judge(after.evidence).verdict == "fresh" else ""
            return "failed", f"{mended}{why}" + (f": {doubt}" if doubt else ""), after
        if judgement.verdict == "stale":
            return "failed", f"the rebuilt PCH is stale too: {judgement.reason}", after
        if judgement.verdict != "fresh" or judgement.evidence != "content":
            return "unverified", f"rebuilt, but not proven: {judgement.reason}", after
        if doubt:
            return "unverified", f"{_UNVERIFIED}: {doubt}", after
        if self._tools.cache:
            return "repaired", "the build's cache now serves the right PCH", after
        return "repaired", "rebuilt; its command uses no cache", after

    def _finish(
        self, outcome: RepairOutcome, message: str, after: Observation, overwritten: Overwritten
    ) -> Repair:
        if overwritten.caveat:
            message += f"; {overwritten.caveat}"
        if variables := self._to_replace_objects():
            outcome = "unverified" if outcome == "repaired" else outcome
            message += (
                "; the cache keeps the objects that were compiled against the old PCH, so run the "
                f"next build with {' '.join(f'{k}={v}' for k, v in variables.items())}"
            )
        if outcome != "repaired":
            after = after.with_evidence(cache_doubt=message)
        is_stored = overwritten.is_the_builds and outcome != "failed"
        served_hash = (is_stored and after.evidence.pch_hash) or self.old_hash
        return Repair(
            RepairResult(self._step.output, outcome, message), after, variables, served_hash
        )

    def _to_replace_objects(self) -> Mapping[str, str]:
        """A new PCH should make the build compile its users again, and the cache miss on them."""
        tree, pch, origin = self._tree, self._step.output, self._before.origin
        if self._cause is None:
            return {}
        for path in origin.users if origin else ():  # their build system may not know to
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        usage = self._before.usage(
            lambda: recorded_users(origin) or tree.consumers(tree.graph(), pch)
        )
        return given(self._cache.variables("overwrite")) if self._cache.key_omits(usage) else {}

    def _doubt_without_cache(self) -> str | None:
        origin = self._before.origin
        if self._tools.cache or (origin and origin.version and origin.variables is not None):
            return None
        suspected = self._cause in ("poisoned-cache", "edited-during-build")
        is_guess = self._tools.depends_on_path or not self._command.is_observed
        if suspected or (is_guess and self.may_be_from_cache and self._cause):
            return "its command names no cache, but the build's environment may add one"
        return None

    def _records_to_hold_to(self) -> Any:
        """The old PCH's records, unless our command is surely the build's, or has to differ."""
        evidence, command = self._before.evidence, self._command
        is_true = command.is_observed and command.inherited is not None
        # Another checkout's paths can look like other options. Only a known command is excused.
        is_excused = self._cause == "other-checkout" and command.is_observed
        if is_true or is_excused or evidence.rebuild or self._cause in _CHANGES_THE_OPTIONS:
            return None
        try:
            return pch_file.read_file(self._step.output)
        except FormatError:
            return None

    def _require_old_options(self) -> None:
        compiler, old = self._before.compiler, self._old_records
        self._old_records = None
        if not (compiler and compiler.is_readable) or (old is None and self._command.is_observed):
            return
        reader, new = pch_file.examine(self._step.output)
        if not isinstance(compiler, type(reader)):  # as when make's CXX falls back to its default
            differs = True
        elif old is None:
            return
        elif new.identity != old.identity:
            differs = self._tools.depends_on_path
        else:
            differs = has_other_options(
                self._tree.root, self._command, compiler, self._backup.path, old, new
            )
            differs = differs or self._searched_elsewhere(compiler, new)
        if differs:
            self._backup.reject()
            raise _Failed(
                "refused: the old PCH was built with other options, or by another compiler, than "
                f"its command gives here, as when make is given variables; {RECORD_IT}"
            )

    def _searched_elsewhere(self, compiler: Compiler[Any], new: Any) -> bool:
        """Not every PCH records its search path, but another one finds namesakes of its headers."""
        if self._cause in ("shadowed-header", "new-header"):
            return False
        now = compiler.inputs(new, self._command, self._command.cwd, (), Snapshot())
        old, found = (set(map(os.path.realpath, each)) for each in (self._before.inputs, now))
        left_out = {os.path.basename(path) for path in old - found if os.path.exists(path)}
        return not left_out.isdisjoint(map(os.path.basename, found - old))

    def _run(self, command: list[str], variables: Variables) -> None:
        root = self._tree.root
        require_idle(root)
        self._backup.clear()
        variables = {**(self._command.inherited or {}), **variables}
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
        origin = self._before.origin
        tool = self._tree.build_command(self._step, origin) if self._tree.keeps_records else None
        if tool:
            self._run(tool, variables)
        else:
            self._run(in_shell(self._command.with_environment(variables)), {})
        self._require_old_options()
        self._backup.drop()
        self._tree = reopen(self._tree)
        still_built = self._tree.steps.keys() & {self._step.output}
        found = collect(self._tree, still_built, NoHistory(), assumed=origin, just_built=not tool)
        if not found:
            raise _Failed("the rebuilt PCH is gone")
        after = found[0]
        if judge(after.evidence).verdict != "fresh" or after.evidence.recorded == "content":
            return after
        # A proof needs bytes that we saw a compiler make: the same as ours, or ours themselves.
        is_ours = after.evidence.pch_hash == self._good_hash or not self._tools.cache
        if is_ours and unchanged(self._inputs):
            return after.with_evidence(deep=DeepResult("same", macros_differ=False))
        return deep.deepened(
            after._replace(command=after.command and self._command), self._supervise
        )
