"""The proof of one object or module. It may run on any thread, and touches no ledger."""

import contextlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from pchwatch.builds.base import BuildPlan, Tree, outdated
from pchwatch.builds.units import Units
from pchwatch.caches.base import Usage
from pchwatch.checks import afterwards, causes
from pchwatch.checks.observation import is_system
from pchwatch.checks.recompile import Comparison, Recompile
from pchwatch.checks.scratch import open_sandbox
from pchwatch.checks.screen import Screened
from pchwatch.compilers.sandbox import Sandbox
from pchwatch.formats import includes
from pchwatch.model.command import CompileCommand, Kind
from pchwatch.model.evidence import MAX_DIFFERENCES, DeepResult, Difference, Evidence
from pchwatch.model.record import Origin
from pchwatch.model.verdict import judge
from pchwatch.system.process import Supervisor
from pchwatch.util.errors import RECORD_IT, CannotRun, FormatError, Inconclusive, describe
from pchwatch.util.files import Snapshot, Stamp, hash_file, unchanged


class Task(NamedTuple):
    units: Units
    screened: Screened
    command: CompileCommand | None
    origin: Origin | None
    plan: BuildPlan
    listed: Sequence[str]  # as the build's compiler spelled them
    supervisor: Supervisor | None = None
    background: bool = False

    @property
    def tree(self) -> Tree:
        return self.units.tree


class Examined(NamedTuple):
    task: Task
    evidence: list[Evidence]  # of its object, its module, or both
    stamps: dict[str, Stamp | None]  # of those and their inputs, before the compile
    read: Sequence[str] = ()  # by the fresh compile, as that spelled them
    unlisted: Sequence[str] = ()  # the real paths among those that the build does not list
    cpu_seconds: float = 0.0
    # The hash of the cache's copy, where only the build can make the file that belongs in the tree.
    cached_hash: str = ""


def prove(task: Task) -> Examined:
    proving = _Proving(task)
    try:
        proving.run()
    except (Inconclusive, CannotRun, FormatError, OSError) as error:
        proving.say(error=describe(error))
    examined = proving.examined()
    if not unchanged(examined.stamps) or not unchanged(task.tree.manifests):
        return undecided(examined, in_flux=True)
    return examined


def undecided(examined: Examined, **facts: object) -> Examined:
    evidence = [each._replace(**facts) for each in examined.evidence]  # type: ignore[arg-type]
    return examined._replace(evidence=evidence)


class _Proving:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._screened = screened = task.screened
        self._files = Snapshot()
        self._sandbox: Sandbox | None = None
        self._read: list[str] = []
        self._unlisted: list[str] = []
        self._cached_hash = ""
        self._evidence: dict[str, Evidence] = {}
        for path in screened.artefacts:
            kind: Kind = "module" if path == screened.modules.made else "object"
            self._evidence[path] = Evidence(path, task.tree.root, kind=kind)

    def say(self, **facts: object) -> None:
        for path, each in self._evidence.items():
            self._evidence[path] = each._replace(**facts)  # type: ignore[arg-type]

    def examined(self) -> Examined:
        cpu_seconds = self._sandbox.cpu_seconds if self._sandbox else 0.0
        evidence, stamps = list(self._evidence.values()), dict(self._files)
        return Examined(
            self._task, evidence, stamps, self._read, self._unlisted, cpu_seconds, self._cached_hash
        )

    def run(self) -> None:
        task, screened, set_up = self._task, self._screened, self._screened.set_up
        self._files.of(screened.artefacts)
        if (built := self._files[screened.unit.output]) is None:
            self.say(in_flux=True)
            return
        if task.plan.rebuild:
            self.say(rebuild=task.plan.rebuild)
            return
        if task.command is None or set_up is None:
            raise CannotRun(f"the command that compiles it is not known; {RECORD_IT}")
        listed = [os.path.join(task.command.cwd, name) for name in task.listed]
        inputs = [screened.unit.source, *listed, *screened.modules.imported, *set_up.pchs]
        self._files.of([*inputs, *screened.watched, *set_up.installed.files])
        if self._is_outdated(built, inputs):
            return
        with open_sandbox(task.tree.root, task.command, is_proof=True) as sandbox:
            self._sandbox = sandbox
            sandbox.supervisor, sandbox.background = task.supervisor, task.background
            sandbox.variables |= {
                "PWD": task.origin.compile.variables.get("PWD")
                if task.origin and task.origin.compile
                else os.path.normpath(task.command.cwd),
                "SOURCE_DATE_EPOCH": task.command.variables.get("SOURCE_DATE_EPOCH"),
            }
            cache = set_up.tools.open_cache(task.tree.root, task.command)
            guess = self._rewritten_below(task.command, listed)
            rewriter = cache.path_rewriter(sandbox.scratch, guess)
            module = screened.modules.made or screened.absent
            recompile = Recompile(sandbox, set_up.compiler, module)
            comparison = recompile.compare(rewriter)
            self._read = comparison.read
            self._conclude(sandbox, comparison, built, listed, bool(guess))
            evidence = self._evidence[screened.unit.output]
            if judge(evidence).verdict == "stale" and not module:
                review = afterwards.Review(task.units, screened, task.origin, sandbox, cache)
                found = review.of(evidence, built, recompile, comparison)
                self._evidence[evidence.path], self._cached_hash = found

    def _conclude(
        self,
        sandbox: Sandbox,
        comparison: Comparison,
        built: Stamp,
        listed: list[str],
        is_guess: bool,
    ) -> None:
        task, screened, command = self._task, self._screened, sandbox.command
        fresh = [os.path.join(command.cwd, name) for name in comparison.read]
        assembled = self._assembled(sandbox) if comparison.differing or screened.assembling else []
        if set(fresh) != set(listed) or comparison.differing:
            source = os.path.realpath(screened.unit.source)
            reading = causes.Reading(
                {source, *map(os.path.realpath, listed)} if listed else set(),
                {source, *map(os.path.realpath, fresh)},
            )
            self._unlisted = [e for e in reading.new if not is_system(e)]
        self._unlisted += assembled
        earlier = screened.earlier
        is_mended = earlier and (earlier.outcome, earlier.version) == ("mended", built.version)
        for path, each in self._evidence.items():
            self._evidence[path] = each._replace(
                compiler=screened.set_up and screened.set_up.compiler.name,
                written_at=built.mtime_ns / 1e9,
                recorded="content",
                cache=screened.set_up and screened.set_up.tools.cache,
                pch_hash=hash_file(path),
                deep=DeepResult("same"),
                cache_doubt="its repair was not proven" if is_mended else None,
            )
        if not comparison.differing:
            return
        if not comparison.damaged and self._is_outdated(built, fresh):
            return
        found = causes.differences(
            screened, reading, comparison, assembled, self._overlooked_pchs(command), self._files
        )
        doubt = causes.doubt(screened, command, reading, comparison, found, task.origin)
        if later := self._generated_later(built, found):
            doubt = doubt or f"the build wrote {later} only after this compile"
        if not found and is_guess:
            doubt = (
                doubt or f"the cache rewrote its paths by settings that are not known; {RECORD_IT}"
            )
        for path in comparison.differing:
            why = doubt
            if not found and path == screened.modules.made:
                why = why or "a module also holds the paths and times of its inputs"
            self._evidence[path] = self._evidence[path]._replace(
                error=why and f"it differs from a fresh compile, but {why}",
                deep=DeepResult("differs", differences=self._explained(found)),
            )

    def _is_outdated(self, built: Stamp, inputs: Sequence[str]) -> bool:
        """A build whose rules are not known is taken to compile again when an input is newer."""
        if self._task.plan.tracked is not None or self._screened.is_untracked:
            return False
        if not (newer := outdated(built.mtime_ns, (), inputs, self._files)):
            return False
        if outdated(self._task.units.last_step_ns, (), inputs, self._files):
            self.say(rebuild=newer)
        else:
            self.say(error=f"{newer}, but the last build left it alone")
        return True

    def _generated_later(self, built: Stamp, found: Sequence[Difference]) -> str | None:
        """The first stage of a bootstrap is rightly compiled without what it helps to generate."""
        for path in (str(e.input) for e in found if e.field in ("shadowed", "new", "untracked")):
            is_later = bool((stamp := self._files[path]) and stamp.ctime_ns > built.mtime_ns)
            if (
                is_later
                and path not in self._task.tree.steps
                and self._task.units.is_written_by_the_build(path)
            ):
                return path
        return None

    def _rewritten_below(self, command: CompileCommand, listed: list[str]) -> str:
        """With no record, relative paths for an absolute source show a cache that rewrote them."""
        assert self._screened.set_up
        sources = self._screened.set_up.compiler.syntax.sources(command.flat_arguments)
        relative = [p for p, name in zip(listed, self._task.listed, strict=True) if name[0] != "/"]
        is_source_relative = bool(relative) and relative[0] == listed[0]  # it is listed first
        is_rewritten = is_source_relative and all(map(os.path.isabs, sources))
        if not is_rewritten or (self._task.origin and self._task.origin.compile):
            return ""
        return os.path.commonpath([os.path.normpath(each) for each in (command.cwd, *relative)])

    def _assembled(self, sandbox: Sandbox) -> list[str]:
        """The files that the assembler reads, which no compiler lists."""
        assert self._screened.set_up
        set_up, source = self._screened.set_up, self._screened.unit.source
        printed = ""
        with contextlib.suppress(CannotRun):  # as for a module
            printed = sandbox.run(set_up.compiler.syntax.preprocess(sandbox.command, "-P")).stdout
        with open(source, "rb") as file:
            text = os.fsencode(printed) or file.read()  # a .s file is not preprocessed
        places = (sandbox.command.cwd, *set_up.path.plain, os.path.dirname(source))
        found = (
            next(filter(os.path.isfile, (os.path.join(place, name) for place in places)), None)
            for name in includes.assembled_in(text)
        )
        return [os.path.realpath(each) for each in found if each]

    def _overlooked_pchs(self, command: CompileCommand) -> list[str]:
        assert self._screened.set_up
        set_up = self._screened.set_up
        cache = set_up.tools.open_cache(self._task.tree.root, command)
        flags = set_up.compiler.flags_to_list_pch
        return [pch for pch in set_up.pchs if cache.key_omits(Usage(pch, lambda: [command], flags))]

    def _explained(self, found: Sequence[Difference]) -> tuple[Difference, ...]:
        tree = self._task.tree
        return tuple(
            each._replace(generated=tree.is_generated(path), system=is_system(path))
            for each in found[:MAX_DIFFERENCES]
            for path in [str(each.input)]
        )
