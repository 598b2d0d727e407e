"""The repair of a PCH. See `replay` for the steps.

A PCH is made as a draft, and is refused if it was not built with the options of the old one. Builds
do not all know who uses it, so its users are outdated as it is put in place.
"""

import os
import shlex
from collections.abc import Callable
from typing import Any

from pchwatch.builds import toolchain
from pchwatch.builds.recorded import command_of, inherited_from
from pchwatch.builds.registry import GENERATED_MARKERS
from pchwatch.builds.shell import expanded, opaque
from pchwatch.checks.history import NoHistory
from pchwatch.checks.observation import Observation
from pchwatch.checks.pch_records import collect
from pchwatch.checks.proof import prove
from pchwatch.checks.scratch import has_other_options
from pchwatch.compilers import pch as pch_file
from pchwatch.compilers.base import Compiler
from pchwatch.model.command import CompileCommand
from pchwatch.model.evidence import DeepResult
from pchwatch.model.verdict import judge
from pchwatch.repair import users
from pchwatch.repair.backup import Backup
from pchwatch.repair.draft import Draft
from pchwatch.repair.guard import TreeBusy, require_idle
from pchwatch.repair.replay import Repair, Replaying, stopped_by
from pchwatch.system import traces
from pchwatch.util.errors import RECORD_IT, CannotRun, FormatError, PchwatchError
from pchwatch.util.files import Snapshot, hash_file, stamp_or_none, unchanged
from pchwatch.util.masking import masked_text

_NOT_FROM_A_CACHE = ("mtime", "missing-dependency", "toolchain-change", "moved-tree")
_CHANGES_THE_OPTIONS = ("toolchain-change", "moved-tree")


def repair_pch(
    observation: Observation, known_entry: str, was_stale: bool, record: Callable[[Repair], None]
) -> Repair:
    """The caller has the turn to repair.

    `record` gets the result while the tree still shows an unfinished repair, so that a kill
    cannot lose it. `was_stale`: the objects may be built on a stale PCH that is gone by now.
    """
    backup = Backup(observation.step)
    replay, may_drop, is_idle = None, False, True
    try:
        try:
            replay = _PchReplay(observation, backup, known_entry, was_stale)
            done = replay.carry_out()
        except (PchwatchError, OSError) as error:
            is_idle = not isinstance(error, TreeBusy)
            done = stopped_by(error, observation)._replace(known_entry=backup.known_entry())
        finally:
            # Once the new PCH is in place, only a repair that is carried through may be forgotten.
            may_drop = not (replay and replay.has_installed)
            backup.put_back(is_idle=False)
        record(done)
        may_drop = may_drop or done.after is not None
    finally:
        if may_drop:
            backup.drop(is_idle)
    return done


def describe_repair(observation: Observation) -> list[str]:
    """What `repair_pch` would do."""
    tree = observation.tree
    command = observation.command or _unseen_command(observation)
    draft = Draft(observation, command, Backup(observation.step))
    cache = toolchain.identify(command).open_cache(tree.root, draft.command)
    steps = [
        *(["move the PCH aside"] if draft.needs_empty_place else []),
        *cache.overwriter.steps(observation.usage()),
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


class _PchReplay(Replaying):
    def __init__(
        self, observation: Observation, backup: Backup, known_entry: str, was_stale: bool
    ) -> None:
        self._command = command = _runnable_command(observation)
        self._draft = Draft(observation, command, backup)
        before = observation._replace(command=command)
        super().__init__(before, self._draft.command, toolchain.identify(command), None)
        self._tree, self._step = observation.tree, observation.step
        self._backup = backup
        self._made = self._draft.path
        self._judged: Observation | None = None  # the draft that is to be put in place
        judgement = judge(observation.evidence)
        self._cause = judgement.cause
        self._has_bad_users = was_stale or self._cause is not None
        self._does_harm = was_stale or judgement.impact != "harmless"
        self._variables = users.variables_to_replace_objects(before) if self._has_bad_users else {}
        markers = (os.path.join(self._root, name) for name in GENERATED_MARKERS)
        self._markers = [path for path in markers if self._tree.manifests.get(path)]
        self._inputs = {p: stamp_or_none(p) for p in observation.stamps if p != observation.path}
        self._old_records = self._records_to_hold_to()
        self.scratch = backup.drafts
        self.known_entry = known_entry or hash_file(observation.path)
        self.may_be_from_cache = self._cause not in _NOT_FROM_A_CACHE
        self.has_installed = False

    def carry_out(self) -> Repair:
        require_idle(self._root)
        self._backup.begin(self._draft.needs_empty_place, self._draft.is_in_place)
        self._backup.note_entry(self.known_entry)
        return super().carry_out()

    def run(self, command: str) -> str:
        made = super().run(command)
        self._require_place_untouched()
        origin = self._before.origin
        if not (origin and origin.compile and origin.compile.key):  # else its key may vouch for it
            self._require_old_options()
        return made

    def note_entry(self, entry: str) -> None:
        super().note_entry(entry)
        self._backup.note_entry(entry)

    def keep(self, has_builds_key: bool = False) -> None:
        if has_builds_key:
            self._old_records = None
        self._require_old_options()
        super().keep()

    def is_right(self) -> bool:
        if self._last_hash == self._before.evidence.pch_hash:
            return False
        judgement = judge(self._judge_draft().evidence)
        return (judgement.verdict, judgement.evidence) == ("fresh", "content")

    def _clear_the_way(self) -> None:
        self._require_place_untouched()
        self._draft.clear()

    def _fetch(self) -> bool:
        return self._draft.fetch()

    def _doubt_of_no_cache(self) -> str | None:
        origin = self._before.origin
        if origin and origin.version and origin.variables is not None:
            return None
        suspected = self._cause in ("poisoned-cache", "edited-during-build")
        is_guess = self._tools.depends_on_path or not self._command.is_observed
        if suspected or (is_guess and self.may_be_from_cache and self._cause):
            return "its command names no cache, but the build's environment may add one"
        return None

    def _fault_in_what_is_served(self) -> str | None:
        self.run(self._draft.command.with_environment({}))
        self._require_old_options()
        self._judged = self._judge_draft()
        if not self._judged.is_wrong:
            return None
        if self._tools.cache is None:
            reason = judge(self._judged.evidence).reason
            raise PchwatchError(f"the rebuilt PCH is stale too: {reason}")
        return "the cache still serves the stale PCH, so the next clean build gets it again"

    def _despite(self, fault: str) -> str:
        self._judged = self._judge_draft()
        if self._judged.is_wrong:
            raise PchwatchError(fault)
        return super()._despite(fault) if judge(self._judged.evidence).verdict == "fresh" else fault

    def _install(self, done: Repair) -> Repair:
        assert self._judged
        outcome, message, judgement = done.outcome, done.message, judge(self._judged.evidence)
        if outcome != "failed" and (judgement.verdict, judgement.evidence) != ("fresh", "content"):
            outcome, message = "unverified", f"rebuilt, but not proven: {judgement.reason}"
        if variables := self._variables:
            outcome = "unverified" if outcome == "repaired" else outcome
            message += (
                "; the cache keeps the objects that were compiled against the old PCH, so run the "
                f"next build with {' '.join(f'{k}={v}' for k, v in variables.items())}"
            )
        mark = traces.REPAIRED if outcome == "repaired" else traces.UNPROVEN
        mark = traces.OLD_OBJECTS_CACHED if variables and self._does_harm else mark
        after = self._put_in_place(self._judged, mark)
        mended = [] if after.is_wrong else [after.path]
        return Repair(self._before, outcome, message, after, mended, variables)

    def _put_in_place(self, made: Observation, mark: int) -> Observation:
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
        return found[0].with_evidence(deep=made.evidence.deep)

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
            raise PchwatchError(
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

    def _require_place_untouched(self) -> None:
        """A build of a few cache hits can come and go between two looks."""
        if os.path.lexists(self._step.output) and not self._backup.holds_the_place():
            raise TreeBusy(f"a build has made {self._step.output} again")

    def _supervise(self, session: int) -> None:
        if not all(map(os.path.exists, self._markers)):
            raise TreeBusy(f"{self._root} is being deleted")
        super()._supervise(session)

    def _judge_draft(self) -> Observation:
        command = self._command if self._command.compiler else None
        found = collect(self._draft.as_tree(self._tree, command), [self._draft.path], NoHistory())
        if not found:
            raise PchwatchError("the rebuilt PCH is gone")
        made = found[0]
        if judge(made.evidence).verdict != "fresh" or made.evidence.recorded == "content":
            return made
        # A proof needs bytes that we saw a compiler make: the same as ours, or ours themselves.
        is_ours = made.evidence.pch_hash == self._compiled_hash or not self._tools.cache
        if is_ours and unchanged(self._inputs):
            return made.with_evidence(deep=DeepResult("same", macros_differ=False))
        return prove(made, self._supervise)
