"""The steps of a repair.

1. Replay the build's own compile, so that the cache stores a new PCH under the build's own key.
2. Refuse the result if it was not built with the options of the old PCH.
3. Run the compile once more as the build would, and judge what the cache serves.
4. Put that in the PCH's place, and see to it that its users are built again.
"""

import os
import shlex
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pchwatch.builds import toolchain, traces
from pchwatch.builds.recorded import command_of, inherited_from
from pchwatch.builds.registry import GENERATED_MARKERS
from pchwatch.builds.shell import expanded, opaque
from pchwatch.caches.base import Overwritten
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
from pchwatch.repair import users
from pchwatch.repair.backup import Backup
from pchwatch.repair.draft import Draft
from pchwatch.repair.guard import TreeBusy, require_idle
from pchwatch.system.process import in_shell, run_for_tree
from pchwatch.util.errors import RECORD_IT, CannotRun, FormatError, PchwatchError, describe
from pchwatch.util.files import Snapshot, hash_file, stamp_or_none, unchanged
from pchwatch.util.masking import masked_text

_UNVERIFIED = "the tree is repaired, but the cache is unverified"
_NOT_FROM_A_CACHE = ("mtime", "missing-dependency", "toolchain-change", "moved-tree")
_CHANGES_THE_OPTIONS = ("toolchain-change", "moved-tree")


class Repair(NamedTuple):
    result: RepairResult
    after: Observation | None = None  # with the proof of the cure, where there is one
    rebuild_with: Mapping[str, str] = {}  # variables without which the cache serves old objects
    proof: str = ""  # for the next repair of the PCH that is left. See `Replay.proof`


class _Failed(Exception):
    pass


def repair(
    observation: Observation,
    record: Callable[[Repair], None],
    interrupt: Callable[[], None] = lambda: None,
    proof: str = "",
    was_stale: bool = False,
) -> Repair:
    """The caller has the turn to repair. `interrupt` is polled, and may raise to stop the work.

    `record` gets the result while the tree still shows an unfinished repair, so that a kill
    cannot lose it. `was_stale`: the objects may be built on a stale PCH that is gone by now.
    """
    pch, backup = observation.step.output, Backup(observation.step)
    rebuild, may_drop, is_idle = None, False, True
    try:
        try:
            rebuild = Rebuild(observation, backup, interrupt, proof, was_stale)
            done = rebuild.carry_out()
        except (_Failed, PchwatchError, OSError) as error:
            is_idle = not isinstance(error, TreeBusy)
            done = Repair(_result_of(error, pch), proof=backup.proof())
        finally:
            # Once the new PCH is in place, only a repair that is carried through may be forgotten.
            may_drop = not (rebuild and rebuild.has_installed)
            backup.put_back(is_idle=False)
        record(done)
        may_drop = may_drop or done.after is not None
    finally:
        if may_drop:
            backup.drop(is_idle)
    return done


def _result_of(error: Exception, pch: str) -> RepairResult:
    if isinstance(error, TreeBusy):
        return RepairResult(pch, "deferred", f"stopped: {error}")
    if not os.path.isdir(os.path.dirname(pch)):
        return RepairResult(pch, "deferred", "stopped: the tree was deleted")
    return RepairResult(pch, "failed", describe(error))


def describe_repair(observation: Observation) -> list[str]:
    """What `repair` would do."""
    tree = observation.tree
    command = observation.command or _unseen_command(observation)
    draft = Draft(observation, command, Backup(observation.step))
    cache = toolchain.identify(command).open_cache(tree.root, draft.command)
    steps = [
        *(["move the PCH aside"] if draft.needs_empty_place else []),
        *cache.overwrite_steps(observation.usage()),
        f"run in {tree.root}: {draft.command.text}",
        "judge the PCH that comes of it, and put it in place",
    ]
    return list(map(masked_text, steps))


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
        interrupt: Callable[[], None],
        proof: str,
        was_stale: bool,
    ) -> None:
        self._command = _runnable_command(observation)
        self._before = observation._replace(command=self._command)
        self._tree, self._step = observation.tree, observation.step
        self._backup = backup
        self._draft = Draft(observation, self._command, backup)
        self._interrupt = interrupt
        self._tools = toolchain.identify(self._command)
        self._cache = self._tools.open_cache(self._tree.root, self._draft.command)
        judgement = judge(observation.evidence)
        self._cause = judgement.cause
        self._has_bad_users = was_stale or self._cause is not None
        self._does_harm = was_stale or judgement.impact != "harmless"
        markers = (os.path.join(self._tree.root, name) for name in GENERATED_MARKERS)
        self._markers = [path for path in markers if self._tree.manifests.get(path)]
        self._last_hash = self._good_hash = ""
        self._inputs = {p: stamp_or_none(p) for p in observation.stamps if p != self._step.output}
        self._old_records = self._records_to_hold_to()
        self.scratch = backup.drafts
        self.proof = proof or hash_file(self._step.output)
        self.may_be_from_cache = self._cause not in _NOT_FROM_A_CACHE
        self.has_new_compiler = False  # a PCH's key is held against the build's all the same
        self.has_installed = False

    def carry_out(self) -> Repair:
        variables = users.variables_to_replace_objects(self._before) if self._has_bad_users else {}
        with self._cache.repairing():
            require_idle(self._tree.root)
            self._backup.begin(self._draft.needs_empty_place, self._draft.is_in_place)
            self._backup.note_proof(self.proof)
            overwritten = self._cache.overwrite(self, self._before.usage())
            outcome, message, made = self._prove(overwritten.doubt or self._doubt_without_cache())
        mark = traces.REPAIRED if outcome == "repaired" and not variables else traces.UNPROVEN
        mark = traces.OLD_OBJECTS_CACHED if variables and self._does_harm else mark
        return self._finish(outcome, message, self._install(made, mark), overwritten, variables)

    def run(self, command: str) -> str:
        """The compile command itself, so that no other step gets the cache's variables."""
        self._run(command)
        origin = self._before.origin
        if not (origin and origin.compile and origin.compile.key):  # else its key may be the proof
            self._require_old_options()
        self._last_hash = hash_file(self._draft.path)
        return self._last_hash

    def prove(self, entry: str) -> None:
        self.proof = entry
        self._backup.note_proof(entry)

    def keep(self, has_builds_key: bool = False) -> None:
        if has_builds_key:
            self._old_records = None
        self._require_old_options()
        self._good_hash = self._last_hash

    def is_right(self) -> bool:
        if self._last_hash == self._before.evidence.pch_hash:
            return False
        judgement = judge(self._judged_draft().evidence)
        return (judgement.verdict, judgement.evidence) == ("fresh", "content")

    def _prove(self, doubt: str | None) -> tuple[RepairOutcome, str, Observation]:
        made = self._build_and_judge({})
        judgement = judge(made.evidence)
        if judgement.verdict == "stale" and self._tools.cache:
            past_it = {**self._cache.variables("bypass"), **self._cache.variables("overwrite")}
            made = self._build_and_judge(past_it)
            why = "the cache still serves the stale PCH, so the next clean build gets it again"
            why += f": {doubt}" if doubt else ""
            if (verdict := judge(made.evidence).verdict) == "stale":
                raise _Failed(why)
            return "failed", f"the tree is repaired, but {why}" if verdict == "fresh" else why, made
        if judgement.verdict == "stale":
            raise _Failed(f"the rebuilt PCH is stale too: {judgement.reason}")
        if judgement.verdict != "fresh" or judgement.evidence != "content":
            return "unverified", f"rebuilt, but not proven: {judgement.reason}", made
        if doubt:
            return "unverified", f"{_UNVERIFIED}: {doubt}", made
        if self._tools.cache:
            return "repaired", "the build's cache now serves the right PCH", made
        return "repaired", "rebuilt; its command uses no cache", made

    def _install(self, made: Observation, mark: int) -> Observation:
        """Returns the PCH as it is in its place."""
        pch, tree, origin = self._step.output, self._tree, self._before.origin
        inputs = {path: was for path, was in made.stamps.items() if path != self._draft.path}
        read = self._draft.files_read()
        # The second round is for a build that started at the last moment, and had the old PCH open.
        for path in (self._draft.path, pch):
            require_idle(tree.root)
            if self._has_bad_users:
                users.outdate_objects(self._before)
            users.renew(path, mark)
            if made.evidence.in_flux or not unchanged(inputs | self._inputs):
                users.backdate([path])  # or it would be newer than the edit
                raise TreeBusy(f"an input of {pch} has changed")
            if path != pch:
                self._require_place_untouched()
                self.has_installed = True
                self._draft.put_in_place()
        tree.note_built(self._step, read or made.inputs)
        found = collect(tree, [pch], NoHistory(), assumed=origin, just_built=True)
        if not found or found[0].evidence.pch_hash != made.evidence.pch_hash:
            raise TreeBusy(f"a build has replaced {pch}")
        return found[0].with_evidence(deep=made.evidence.deep, cache_doubt=None)

    def _finish(
        self,
        outcome: RepairOutcome,
        message: str,
        after: Observation,
        overwritten: Overwritten,
        variables: Mapping[str, str],
    ) -> Repair:
        if overwritten.caveat:
            message += f"; {overwritten.caveat}"
        if variables:
            outcome = "unverified" if outcome == "repaired" else outcome
            message += (
                "; the cache keeps the objects that were compiled against the old PCH, so run the "
                f"next build with {' '.join(f'{k}={v}' for k, v in variables.items())}"
            )
        if outcome != "repaired":
            after = after.with_evidence(cache_doubt=message)
        is_stored = overwritten.is_the_builds and outcome != "failed"
        proof = (is_stored and after.evidence.pch_hash) or self.proof
        result = RepairResult(self._step.output, outcome, message, overwritten.shared_keys)
        return Repair(result, after, variables, proof)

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
        reader, new = pch_file.examine(self._draft.path)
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

    def _run(self, command: str) -> None:
        root = self._tree.root
        require_idle(root)
        self._require_place_untouched()
        self._draft.clear()
        # Where a killed compiler's own files are cleared away too. A server would outlive it.
        temporary = {} if self._cache.may_start_server else {"TMPDIR": self.scratch}
        variables = {**(self._command.inherited or {}), **temporary}
        done = run_for_tree(root, in_shell(command), root, variables, self._supervise, is_long=True)
        require_idle(root)
        if not self._draft.fetch() or done.status:
            raise _Failed(f"the rebuild failed: {done.complaint}")
        self._require_place_untouched()

    def _require_place_untouched(self) -> None:
        """A build of a few cache hits can come and go between two looks."""
        if os.path.lexists(self._step.output) and not self._backup.holds_the_place():
            raise TreeBusy(f"a build has made {self._step.output} again")

    def _supervise(self, session: int) -> None:
        self._interrupt()
        if not all(map(os.path.exists, self._markers)):
            raise TreeBusy(f"{self._tree.root} is being deleted")
        require_idle(self._tree.root, session)

    def _build_and_judge(self, variables: Variables) -> Observation:
        self._run(self._draft.command.with_environment(variables))
        self._require_old_options()
        return self._judged_draft()

    def _judged_draft(self) -> Observation:
        command = self._command if self._command.compiler else None
        found = collect(self._draft.as_tree(self._tree, command), [self._draft.path], NoHistory())
        if not found:
            raise _Failed("the rebuilt PCH is gone")
        made = found[0]
        if judge(made.evidence).verdict != "fresh" or made.evidence.recorded == "content":
            return made
        # A proof needs bytes that we saw a compiler make: the same as ours, or ours themselves.
        is_ours = made.evidence.pch_hash == self._good_hash or not self._tools.cache
        if is_ours and unchanged(self._inputs):
            return made.with_evidence(deep=DeepResult("same", macros_differ=False))
        return deep.deepened(made, self._supervise)
