"""The repair of an object or a module. See `replay` for the steps.

The replays write to a scratch directory. Where the output's path is part of the object or of the
cache's key, they write to the object's own place.
"""

import contextlib
import os
import shutil
import zlib
from collections.abc import Sequence

from pchwatch.builds.base import first_rule_of
from pchwatch.builds.shell import expanded, with_arguments
from pchwatch.caches.base import Overwritten, given
from pchwatch.checks.observation import Observation
from pchwatch.checks.proof import prove
from pchwatch.model.command import CompileCommand
from pchwatch.model.evidence import DeepResult
from pchwatch.model.state import RepairOutcome
from pchwatch.model.verdict import judge
from pchwatch.repair import users
from pchwatch.repair.guard import TreeBusy
from pchwatch.repair.replay import Repair, Replaying, stopped_by
from pchwatch.system.process import Supervisor
from pchwatch.system.scratch import scratch_directory
from pchwatch.util.errors import RECORD_IT, CannotRun, PchwatchError
from pchwatch.util.files import Stamp, canonical, hash_file, read_bytes, stamp_or_none, unchanged

_NEW_SUFFIX = ".pchwatch-new"


def repair_object(
    observation: Observation, known_entry: str, supervisor: Supervisor, is_held: bool = False
) -> Repair:
    """The caller has the turn to repair, or else holds the call that has just served it."""
    try:
        with scratch_directory(observation.tree.root) as scratch:
            return _ObjectReplay(observation, scratch, known_entry, supervisor, is_held).carry_out()
    except (PchwatchError, OSError) as error:
        return stopped_by(error, observation)


class _ObjectReplay(Replaying):
    def __init__(
        self,
        before: Observation,
        scratch: str,
        known_entry: str,
        supervisor: Supervisor,
        is_held: bool,
    ) -> None:
        signs, command = before.signs, before.command
        if not (signs and signs.set_up and command and command.is_observed):
            raise CannotRun(f"refused: its command may not be the build's; {RECORD_IT}")
        self._signs, self._syntax = signs, signs.set_up.compiler.syntax
        self._units = signs.set_up.units
        self._output = self._spelled = before.path
        self._draft = f"{scratch}/{os.path.basename(self._output)}"
        self._command = expanded(command, before.tree.root)
        moved = self._moved(self._command)
        super().__init__(before, moved or self._command, signs.set_up.tools, supervisor)
        self._is_in_place, self._is_held = moved is None, is_held
        self._made = self._output if self._is_in_place else self._draft
        cached = "" if self._is_in_place else before.cached_hash
        self._old_hash = cached or hash_file(self._output)
        self.scratch = scratch
        self.known_entry = known_entry or self._old_hash
        judgements = [judge(each) for each in before.outputs]
        self.may_be_from_cache = not {each.cause for each in judgements} <= {"mtime", None}
        changes = (change for each in judgements for change in each.mismatches)
        self.has_new_compiler = any(e.field == "compiler" and e.recorded for e in changes)

    def _cure_the_cache(self) -> tuple[Overwritten, RepairOutcome, str]:
        try:
            return super()._cure_the_cache()
        except BaseException:
            if self._is_in_place:  # so that the build does not take what is left there
                users.outdate_object(self._output)
            raise

    def _clear_the_way(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._draft)

    def _fetch(self) -> bool:
        return os.path.exists(self._made)

    def _doubt_of_no_cache(self) -> str | None:
        origin = self._before.origin
        if self._tools.depends_on_path and (origin is None or origin.variables is None):
            return "its command names no cache, but the build's PATH may add one"
        return None

    def _fault_in_what_is_served(self) -> str | None:
        if absent := self._signs.absent:
            os.unlink(absent)  # which shows whether the next hit restores it
        served = self.run(self._cache.command.text)
        if self._tools.cache is None:
            self.keep()
            return None
        was_wrong = bool(self._compiled_hash) or self._before.is_wrong
        call = self._before.origin and self._before.origin.compile
        if absent and not os.path.exists(absent):
            fault = "the cache keeps no module for it, so the next clean build fails again"
        elif served == self._old_hash != self._compiled_hash and was_wrong:
            kind = self._before.outputs[-1].kind
            fault = f"the cache still serves the wrong {kind}, so the next clean build gets it"
        elif call and call.is_reordered and served != self.run(self._cache.command_past_it()):
            fault = "this cache reorders the command's options, and so compiles another object"
        else:
            return None
        self._compiled_hash = ""  # so that what is made past the cache gets a proof
        return fault

    def _install(self, done: Repair) -> Repair:
        if self._before.cached_hash:
            users.remove_object(self._output)
            how = "its rule does more than compile it, so it is deleted for the build to make"
            done = done._replace(message=f"{done.message}; {how}", mended=[self._output])
        else:
            after = self._judged(self._put_in_place())
            right = [each.path for each in after.outputs if judge(each).verdict == "fresh"]
            done = done._replace(after=after, mended=right)
            if bad := next((judge(e) for e in after.outputs if e.path not in right), None):
                done = done._replace(
                    outcome="failed" if bad.verdict == "stale" else "unverified",
                    message=f"rebuilt, but not proven: {bad.reason}",
                )
        variables = given(self._cache.variables("overwrite")) if done.outcome == "failed" else {}
        return done._replace(rebuild_with=variables)

    def _put_in_place(self) -> Sequence[str]:
        """Returns the files that its compile has read."""
        before, step, inputs = self._before, self._before.step, self._input_stamps()
        named = self._syntax.depfile(self._command)
        kept = self._units.depfile_of(named, self._output)
        listing = named if self._is_in_place else self._draft_depfile()
        read = first_rule_of(listing) or before.listed
        self._require_idle()
        if not self._is_in_place:
            # Not by its times, which a hit changes if the cache holds a hard link to it.
            was, now = before.stamps[self._output], stamp_or_none(self._output)
            is_same = was and now and was.identity == now.identity
            if not (is_same and hash_file(self._output) == self._old_hash and unchanged(inputs)):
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
        return read

    def _judged(self, read: Sequence[str]) -> Observation:
        """The file in its place. Bytes that the repair saw a compiler make need no other proof."""
        modules = self._signs.modules._replace(made=self._signs.modules.made or self._signs.absent)
        signs = self._signs._replace(earlier=None, modules=modules, absent=None, is_untracked=False)
        after = self._before._replace(signs=signs, tracked=(), listed=read)
        after = after.with_evidence(error=None, rebuild=None)
        if self._last_hash != self._compiled_hash:
            return prove(after, self._supervise)._replace(listed=read)
        stamps = self._input_stamps() | {p: stamp_or_none(p) for p in self._signs.artefacts}
        hashed = [each._replace(pch_hash=hash_file(each.path)) for each in after.outputs]
        after = after._replace(stamps=stamps).with_outputs(hashed)
        return after.with_evidence(recorded="content", deep=DeepResult("same"))

    def _input_stamps(self) -> dict[str, Stamp | None]:
        return {p: was for p, was in self._before.stamps.items() if p not in self._signs.artefacts}

    def _put(self, content: bytes, path: str) -> None:
        """A file that a kill leaves behind is taken over by the next repair of this object.

        Under libtool two objects share a depfile, and their repairs may run side by side.
        """
        own = f"{zlib.crc32(os.fsencode(self._output)):08x}"
        new = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.{own}{_NEW_SUFFIX}")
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

        changes = self._syntax.moved(command, move_output, lambda _: self._draft_depfile())
        return with_arguments(command, changes) if changes else None
