"""The steps of a repair.

1. Find out whether the cache that we reach is the build's own.
2. Replay the compile command so that the cache stores a new PCH.
3. Have the build tool run its unmodified step, and judge what the cache serves.
"""

import os
import shlex
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

from pchwatch.builds import toolchain
from pchwatch.builds.discover import reopen
from pchwatch.builds.resolve import consumers_of, resolved_command
from pchwatch.builds.shell import CompileCommand
from pchwatch.caches import ccache, sccache
from pchwatch.checks import deep
from pchwatch.checks.collect import NoHistory, collect
from pchwatch.checks.observation import Observation
from pchwatch.model.evidence import DeepResult
from pchwatch.model.state import RepairOutcome, RepairResult
from pchwatch.model.verdict import judge
from pchwatch.repair.guard import Backup, TreeBusy, require_idle
from pchwatch.system.process import Finished, run_for_tree, scratch_directory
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
                return Rebuild(observation, backup, scratch, interrupt).run()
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
    command = _command(observation)
    cache = toolchain.identify(command).cache
    steps = ["move the PCH aside"]
    if cache == "ccache" and not ccache.is_named_by(command):
        steps.append("ask the cache for it, to learn whether this is the build's cache")
    if cache:
        steps.append(f"run: {command.with_environment(_overwrite(cache))}")
    build = shlex.join(observation.tree.build_command(observation.step))
    return [*steps, f"run in {observation.tree.root}: {build}", "judge the PCH that comes of it"]


def _command(observation: Observation) -> CompileCommand:
    if command := resolved_command(observation.tree, observation.step):
        return command
    raise PchwatchError(f"the command that builds {observation.step.output} is not known")


def _overwrite(cache: str) -> dict[str, str]:
    return {"ccache": ccache.OVERWRITE, "sccache": sccache.OVERWRITE}.get(
        cache, ccache.OVERWRITE | sccache.OVERWRITE
    )


class Rebuild:
    def __init__(
        self, observation: Observation, backup: Backup, scratch: str, interrupt: Callable[[], None]
    ) -> None:
        self._before = observation
        self._tree, self._step = observation.tree, observation.step
        self._backup = backup
        self._log = os.path.join(scratch, "ccache-events")
        self._interrupt = interrupt
        self._command = _command(observation)
        self._tools = toolchain.identify(self._command)
        self._cause = judge(observation.evidence).cause
        self._manifests = [
            path
            for path, found in self._tree.manifests.items()
            if found and path.endswith(("build.ninja", "Makefile.cmake"))
        ]
        self._good_hash: str | None = None
        self._inputs = {p: stamp_or_none(p) for p in observation.stamps if p != self._step.output}

    def run(self) -> Repair:
        program = self._tools.cache_program
        starts_server = self._tools.cache == "sccache" and not sccache.is_running(self._command)
        try:
            return self._cure()
        finally:
            # A server with our environment must not stay on to serve the next build.
            if starts_server and program and sccache.is_running(self._command):
                sccache.stop_server(self._tree.root, self._command, program)

    def _cure(self) -> Repair:
        old_hash = hash_file(self._step.output)
        require_idle(self._tree.root)
        self._backup.keep()
        doubt = (
            self._overwrite_entry(old_hash) if self._tools.cache else self._doubt_without_cache()
        )
        after = self._build_and_judge({})
        judgement = judge(after.evidence)
        if judgement.verdict == "stale" and self._tools.cache:
            self._empty_place(keep=False)
            after = self._build_and_judge(ccache.BYPASS | sccache.OVERWRITE)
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
        if self._cause is None:
            return {}
        if self._tools.cache == "sccache":
            return sccache.OVERWRITE
        if self._before.evidence.compiler == "gcc" and self._settings.get("depend_mode") == "true":
            consumers = consumers_of(self._tree.graph(), self._tree.root, self._step.output)
            if any(ccache.is_blind_to(self._step.output, each) for each in consumers):
                return ccache.RECACHE
        return {}

    @cached_property
    def _settings(self) -> dict[str, str]:
        program = self._tools.cache_program if self._tools.cache == "ccache" else None
        return ccache.settings(self._tree.root, self._command, program) if program else {}

    def _doubt_without_cache(self) -> str | None:
        suspected = self._cause in ("poisoned-cache", "edited-during-build")
        hidden = self._tools.depends_on_path and self._cause not in _NOT_FROM_A_CACHE
        if suspected or hidden:
            return "its command names no cache, but the build's environment may add one"
        return None

    def _overwrite_entry(self, old_hash: str) -> str | None:
        """Store a new PCH in the cache. Returns why that may not have cured the build's cache."""
        cache = self._tools.cache or "unknown"
        is_the_builds = ccache.is_named_by(self._command)
        if cache != "sccache" and not is_the_builds:
            served = ccache.was_hit(self._replay(ccache.LOOK_ONLY))
            is_the_builds = served and hash_file(self._step.output) == old_hash
            self._empty_place(keep=False)
        # Without direct mode nothing would look under depend mode's key.
        direct = self._settings.get("direct_mode") != "false"
        events = self._replay(_overwrite(cache) if direct else ccache.RECACHE)
        if not ccache.was_hit(events) and cache != "unknown":
            self._good_hash = hash_file(self._step.output)
        self._empty_place(keep=self._good_hash is not None)
        if cache == "sccache":
            return "sccache gives both versions of a header one key, so the fault can come back"
        if not is_the_builds:
            return (
                "the cache reached from here did not hold that PCH; "
                "run again with the build's CCACHE_DIR and other settings"
            )
        return self._doubt_about_ccache(events)

    def _doubt_about_ccache(self, events: set[str]) -> str | None:
        settings = self._settings
        if "true" in (settings.get("read_only"), settings.get("read_only_direct")):
            return "the cache is read-only"
        if "recache" not in events and self._cause not in _NOT_FROM_A_CACHE:
            said = ", ".join(sorted(events)) or "nothing"
            return f"ccache stored nothing (it reported {said}); the build's settings may differ"
        if obstacle := ccache.why_no_depend_mode(self._command, settings):
            return f"{obstacle}, so the header's other version can poison the entry again"
        if settings.get("remote_storage"):
            asked = self._replay(ccache.LOOK_AT_REMOTE)
            cured = ccache.was_hit(asked) and hash_file(self._step.output) == self._good_hash
            self._empty_place(keep=False)
            if not cured:
                return "the remote store did not take the new PCH; it is read-only or unreachable"
        return None

    def _empty_place(self, keep: bool) -> None:
        require_idle(self._tree.root)
        if keep:
            self._backup.keep()
        else:
            self._backup.clear()

    def _replay(self, variables: Mapping[str, str]) -> set[str]:
        """Run the compile command itself, so that no other step gets these variables."""
        text = self._command.with_environment({**variables, "CCACHE_STATSLOG": self._log})
        self._run(["/bin/sh", "-c", text], {})
        return ccache.logged_events(self._log)

    def _run(self, command: list[str], variables: Mapping[str, str]) -> Finished:
        with open(self._log, "w"):
            pass
        done = run_for_tree(self._tree.root, command, self._tree.root, variables, self._supervise)
        require_idle(self._tree.root)
        if done.status or not os.path.exists(self._step.output):
            raise _Failed(f"the rebuild failed: {done.complaint}")
        return done

    def _supervise(self, session: int) -> None:
        self._interrupt()
        if not all(map(os.path.exists, self._manifests)):
            raise TreeBusy(f"{self._tree.root} is being deleted")
        require_idle(self._tree.root, session)

    def _build_and_judge(self, variables: Mapping[str, str]) -> Observation:
        self._run(self._tree.build_command(self._step), variables)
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
