"""The repair of an object or a module.

1. Replay the build's own compile, so that the cache stores a new result under the build's own key.
2. Run the compile once more as the build would, and see that the cache serves that result.
3. Put it in the object's place in one step, which has the build link again.

The replays write to a scratch directory. Where the output's path is part of the object or of the
cache's key, they write to the object's own place.
"""

import contextlib
import os
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from pchwatch.builds import automake
from pchwatch.builds.base import BuildPlan, first_rule_of
from pchwatch.builds.shell import expanded, with_arguments
from pchwatch.caches.base import Overwritten, Usage, given
from pchwatch.checks.proof import Examined, prove, undecided
from pchwatch.model.command import CompileCommand, Kind
from pchwatch.model.evidence import DeepResult
from pchwatch.model.state import RepairOutcome
from pchwatch.model.verdict import judge
from pchwatch.repair import users
from pchwatch.repair.guard import TreeBusy, require_idle
from pchwatch.system.process import Supervisor, in_shell, run_for_tree
from pchwatch.system.scratch import scratch_directory
from pchwatch.util.errors import RECORD_IT, CannotRun, PchwatchError, describe
from pchwatch.util.files import canonical, hash_file, read_bytes, stamp_or_none, unchanged

_NEW_SUFFIX = ".pchwatch-new"


class Recompiled(NamedTuple):
    before: Examined
    outcome: RepairOutcome
    message: str
    after: Examined | None = None
    rebuild_with: Mapping[str, str] = {}  # without these, the cache serves the wrong one again
    proof: str = ""  # for the next repair. See `Replay.proof`
    shared_keys: tuple[str, ...] = ()
    is_left_to_the_build: bool = False  # the file is deleted, and the next build makes it


def repair(examined: Examined, supervisor: Supervisor, proof: str = "") -> Recompiled:
    """The caller has the turn to repair."""
    root = examined.task.tree.root
    try:
        with scratch_directory(root) as scratch:
            return _Replay(examined, scratch, supervisor, proof).carry_out()
    except TreeBusy as error:
        return Recompiled(examined, "deferred", f"stopped: {error}")
    except (PchwatchError, OSError) as error:
        return Recompiled(examined, "failed", describe(error))


class _Replay:
    def __init__(
        self, examined: Examined, scratch: str, supervisor: Supervisor, proof: str
    ) -> None:
        task, set_up = examined.task, examined.task.screened.set_up
        if set_up is None or task.command is None or not task.command.is_observed:
            raise CannotRun(f"refused: its command may not be the build's; {RECORD_IT}")
        self._before, self._root, self._output = examined, task.tree.root, task.screened.unit.output
        self._set_up = set_up
        self._supervisor = supervisor
        self._kind: Kind = "module" if task.screened.modules.made else "object"
        self._original = command = expanded(task.command, self._root)
        self._spelled = self._output
        self._draft = f"{scratch}/{os.path.basename(self._output)}"
        moved = self._moved(command)
        self._is_in_place = moved is None
        self._command = moved or command
        self._made = self._output if self._is_in_place else self._draft
        self._cache = set_up.tools.open_cache(self._root, self._command)
        cached = "" if self._is_in_place else examined.cached_hash
        self._old = cached or hash_file(self._output)
        self._last = self._compiled = ""
        self.scratch = scratch
        self.proof = proof or self._old
        causes = {judge(each).cause for each in examined.evidence}
        self.may_be_from_cache = not causes <= {"mtime", None}
        changes = (each for found in examined.evidence for each in judge(found).mismatches)
        self.has_new_compiler = any(e.field == "compiler" and e.recorded for e in changes)

    def carry_out(self) -> Recompiled:
        origin = self._before.task.origin
        usage = Usage(self._output, list, (), recorded=origin and origin.compile, kind=self._kind)
        try:
            with self._cache.repairing():
                overwritten = self._cache.overwrite(self, usage)
                outcome, message = self._prove(overwritten)
        except BaseException:
            if self._is_in_place:  # so that the build does not take what is left there
                users.outdate_object(self._output)
            raise
        message += f"; {overwritten.caveat}" if overwritten.caveat else ""
        variables = given(self._cache.variables("overwrite")) if outcome == "failed" else {}
        if self._before.cached_hash:
            users.remove_object(self._output)
            message += (
                "; its rule does more than compile it, so it is deleted for the build to make"
            )
            keys = overwritten.shared_keys
            return Recompiled(self._before, outcome, message, None, variables, "", keys, True)
        after = self._install()
        if bad := next((e for e in after.evidence if judge(e).verdict != "fresh"), None):
            outcome = "failed" if judge(bad).verdict == "stale" else "unverified"
            message = f"compiled again, but not proven right: {judge(bad).reason}"
        after = undecided(after, cache_doubt=None if outcome == "repaired" else message)
        variables = given(self._cache.variables("overwrite")) if outcome == "failed" else {}
        is_stored = overwritten.is_the_builds and outcome != "failed"
        proof = self._last if is_stored else self.proof
        keys = overwritten.shared_keys
        return Recompiled(self._before, outcome, message, after, variables, proof, keys)

    def run(self, command: str) -> str:
        require_idle(self._root)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._draft)
        temporary = {} if self._cache.may_start_server else {"TMPDIR": self.scratch}
        variables = {**(self._command.inherited or {}), **temporary}
        done = run_for_tree(
            self._root, in_shell(command), self._root, variables, self._supervise, is_long=True
        )
        require_idle(self._root)
        if done.status:
            raise CannotRun(f"the compile failed: {done.complaint}")
        self._last = hash_file(self._made)
        return self._last

    def prove(self, entry: str) -> None:
        self.proof = entry

    def keep(self, has_builds_key: bool = False) -> None:
        self._compiled = self._last

    def is_right(self) -> bool:
        return False  # two compiles of an object mostly give the same bytes, which needs no proof

    def _prove(self, overwritten: Overwritten) -> tuple[RepairOutcome, str]:
        tools, doubt = self._set_up.tools, overwritten.doubt
        absent = self._before.task.screened.absent
        if absent:
            os.unlink(absent)  # which shows whether the next hit restores it
        served = self.run(self._command.text)
        is_partial = absent is not None and not os.path.exists(absent)
        if tools.cache is None:
            self.keep()
            origin = self._before.task.origin
            if tools.depends_on_path and (origin is None or origin.variables is None):
                doubt = "its command names no cache, but the build's PATH may add one"
        elif is_partial or (served == self._old != self._compiled and self._was_wrong()):
            past_it = {**self._cache.variables("bypass"), **self._cache.variables("overwrite")}
            self.run(self._command.with_environment(past_it))
            self._compiled = ""
            why = f"the cache still serves the wrong {self._kind}, so the next clean build gets it"
            if is_partial:
                why = "the cache keeps no module for it, so the next clean build fails again"
            return "failed", f"the tree is repaired, but {why}" + (f": {doubt}" if doubt else "")
        if doubt:
            return "unverified", f"the tree is repaired, but the cache is unverified: {doubt}"
        if tools.cache is None:
            return "repaired", "compiled again; its command uses no cache"
        if not overwritten.keeps_it:
            return "repaired", "compiled again; the cache does not keep such a compile"
        return "repaired", f"the build's cache now serves the right {self._kind}"

    def _was_wrong(self) -> bool:
        return bool(self._compiled) or any(
            judge(e).verdict == "stale" for e in self._before.evidence
        )

    def _install(self) -> Examined:
        before, task = self._before, self._before.task
        artefacts, step = task.screened.artefacts, task.screened.unit.step()
        inputs = {path: was for path, was in before.stamps.items() if path not in artefacts}
        named = self._set_up.compiler.syntax.depfile(self._original)
        kept = automake.kept_depfile(named, self._output)
        listing = named if self._is_in_place else self._draft_depfile()
        read = first_rule_of(listing) or before.read
        require_idle(self._root)
        if not self._is_in_place:
            # Not by its times, which a hit changes if the cache holds a hard link to it.
            was, now = before.stamps[self._output], stamp_or_none(self._output)
            is_same = was and now and was.identity == now.identity
            if not (is_same and hash_file(self._output) == self._old and unchanged(inputs)):
                raise TreeBusy(f"{self._output} or one of its inputs has changed")
            if kept and listing and canonical(kept) != step.consumed_depfile:
                self._put(self._with_real_target(read_bytes(listing)), kept)
            self._put(read_bytes(self._draft), self._output)
        elif step.consumed_depfile:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(step.consumed_depfile)
        elif named and kept and kept != named:
            os.replace(named, kept)
        users.renew_stand_in(self._output)
        if not unchanged(inputs):
            users.outdate_object(self._output)  # or it would be newer than the edit
            raise TreeBusy(f"an input of {self._output} has changed")
        modules = task.screened.modules
        modules = modules._replace(made=modules.made or task.screened.absent)
        screened = task.screened._replace(
            earlier=None, modules=modules, absent=None, is_untracked=False
        )
        task = task._replace(
            screened=screened, plan=BuildPlan(()), listed=read, supervisor=self._supervise
        )
        if self._last != self._compiled:
            return prove(task)._replace(read=read)
        evidence = [
            each._replace(
                error=None,
                rebuild=None,
                recorded="content",
                pch_hash=hash_file(each.path),
                deep=DeepResult("same"),
            )
            for each in before.evidence
        ]
        stamps = inputs | {path: stamp_or_none(path) for path in artefacts}
        return before._replace(task=task, evidence=evidence, stamps=stamps, read=read)

    def _put(self, content: bytes, path: str) -> None:
        """A file that a kill leaves behind is taken over by the next repair."""
        new = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}{_NEW_SUFFIX}")
        try:
            with open(new, "wb") as file:
                file.write(content)
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, new)
            os.replace(new, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(new)

    def _draft_depfile(self) -> str:
        return f"{os.path.splitext(self._draft)[0]}.d"

    def _with_real_target(self, listing: bytes) -> bytes:
        """Without -MT, a depfile's target is the output as the command spells it."""
        target, colon, rest = listing.partition(b": ")
        if os.fsencode(os.path.basename(self.scratch)) not in target:
            return listing
        spelled = self._spelled.replace("$", "$$").replace("#", "\\#").replace(" ", "\\ ")
        return os.fsencode(spelled) + colon + rest

    def _moved(self, command: CompileCommand) -> CompileCommand | None:
        """The command with its outputs in the scratch directory, if that changes nothing else."""
        start, end = command.span
        if os.path.basename(self._output) in command.text[:start] + command.text[end:]:
            return None

        def move_output(spelled: str) -> str:
            self._spelled = spelled
            return self._draft

        syntax = self._set_up.compiler.syntax
        changes = syntax.moved(command, move_output, lambda _: self._draft_depfile())
        return with_arguments(command, changes) if changes else None

    def _supervise(self, session: int) -> None:
        self._supervisor(session)
        require_idle(self._root, session)
