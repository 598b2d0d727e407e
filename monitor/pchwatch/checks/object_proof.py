"""How an object or a module is held against a fresh compile. See `proof`."""

import contextlib
import os
from collections.abc import Sequence

from pchwatch.builds.base import outdated
from pchwatch.caches.base import Cache
from pchwatch.checks import afterwards, causes
from pchwatch.checks.observation import Observation
from pchwatch.checks.recompile import Comparison, Recompile
from pchwatch.checks.scratch import ask_the_cache
from pchwatch.checks.set_ups import SetUp
from pchwatch.compilers.sandbox import Sandbox
from pchwatch.formats import includes
from pchwatch.model.command import CompileCommand
from pchwatch.model.evidence import MAX_DIFFERENCES, DeepResult, Difference, Evidence
from pchwatch.system.paths import is_system
from pchwatch.util.errors import RECORD_IT, CannotRun, Inconclusive, describe
from pchwatch.util.files import Snapshot, Stamp, hash_file, read_if_present


class ObjectComparison:
    def __init__(self, observation: Observation) -> None:
        assert observation.signs
        self._signs = signs = observation.signs
        self._files = Snapshot()
        self._listed: list[str] = []  # absolute
        rebuild, blank = observation.evidence.rebuild, signs.blank_evidence(observation.tree.root)
        self.observation = observation._replace(stamps=self._files).with_outputs(blank)
        self._say(rebuild=rebuild)

    def needs_a_compile(self) -> bool:
        observation, signs, set_up = self.observation, self._signs, self._signs.set_up
        self._files.of(signs.artefacts)
        if (built := self._files[observation.path]) is None:
            self._say(in_flux=True)
            return False
        if observation.evidence.rebuild:
            return False
        if observation.command is None or set_up is None:
            raise CannotRun(f"the command that compiles it is not known; {RECORD_IT}")
        self._listed = [os.path.join(observation.command.cwd, e) for e in observation.listed]
        inputs = [signs.unit.source, *self._listed, *signs.modules.imported]
        self._files.of([*inputs, *set_up.pchs, *signs.watched, *set_up.installed.files])
        return not self._is_outdated(built, [*inputs, *filter(self._may_use, set_up.pchs)])

    def compare(self, sandbox: Sandbox) -> None:
        signs, command, origin = self._signs, self.observation.command, self.observation.origin
        built = self._files[signs.unit.output]
        assert command and built
        sandbox.variables |= {
            "PWD": origin.compile.variables.get("PWD")
            if origin and origin.compile
            else os.path.normpath(command.cwd),
            "SOURCE_DATE_EPOCH": command.variables.get("SOURCE_DATE_EPOCH"),
        }
        cache = self._set_up.tools.open_cache(self.observation.tree.root, command)
        if signs.vouching.entries and self._has_same_text(sandbox, cache):
            self.observation = self.observation._replace(way_of_proof="text")
            self._say_is_right(built)
            return
        guess = self._rewritten_below(command)
        module = signs.modules.made or signs.absent
        recompile = Recompile(sandbox, self._set_up.compiler, module)
        comparison = recompile.compare(cache.path_rewriter(sandbox.scratch, guess))
        self.observation = self.observation._replace(listed=comparison.read)
        differs_in_time = comparison.uses_time and not comparison.differing
        if differs_in_time and signs.is_contradicted and command.variables.get("SOURCE_DATE_EPOCH"):
            raise Inconclusive("it holds another time than SOURCE_DATE_EPOCH gives")
        self._conclude(sandbox, comparison, built, bool(guess))
        if self.observation.is_wrong and not module:
            review = afterwards.Review(signs, origin, sandbox, cache)
            evidence, cached = review.of(self.observation.evidence, built, recompile, comparison)
            self.observation = self.observation._replace(evidence=evidence, cached_hash=cached)

    def give_up(self, error: Exception) -> None:
        self._say(error=describe(error))

    @property
    def _set_up(self) -> SetUp:
        assert self._signs.set_up
        return self._signs.set_up

    def _say(self, **facts: object) -> None:
        self.observation = self.observation.with_evidence(**facts)

    def _has_same_text(self, sandbox: Sandbox, cache: Cache) -> bool:
        """Where only headers differ from a receipt's, the preprocessor alone can prove it."""
        syntax = self._set_up.compiler.syntax
        _, entry = ask_the_cache(sandbox, syntax, self.observation.path, cache.entry_by_text)
        return bool(entry and entry.startswith(self._signs.vouching.entries))

    def _say_is_right(self, built: Stamp) -> None:
        earlier = self._signs.earlier
        is_mended = earlier and (earlier.outcome, earlier.version) == ("mended", built.version)
        hashed = [e._replace(pch_hash=hash_file(e.path)) for e in self.observation.outputs]
        self.observation = self.observation.with_outputs(hashed)
        self._say(
            compiler=self._set_up.compiler.name,
            written_at=built.mtime_ns / 1e9,
            recorded="content",
            cache=self._set_up.tools.cache,
            deep=DeepResult("same"),
            cache_doubt="its repair was not proven" if is_mended else None,
        )

    def _conclude(
        self, sandbox: Sandbox, comparison: Comparison, built: Stamp, is_guess: bool
    ) -> None:
        signs, command, listed = self._signs, sandbox.command, self._listed
        fresh = [os.path.join(command.cwd, name) for name in comparison.read]
        assembled = self._assembled(sandbox) if comparison.differing or signs.assembling else []
        unlisted = []
        if set(fresh) != set(listed) or comparison.differing:
            source = os.path.realpath(signs.unit.source)
            reading = causes.Reading(
                {source, *map(os.path.realpath, listed)} if listed else set(),
                {source, *map(os.path.realpath, fresh)},
            )
            unlisted = [each for each in reading.new if not is_system(each)]
        self.observation = self.observation._replace(unlisted=[*unlisted, *assembled])
        self._say_is_right(built)
        if not comparison.differing:
            return
        if not comparison.damaged and self._is_outdated(built, fresh):
            return
        found = causes.differences(
            signs,
            reading,
            comparison,
            assembled,
            self._set_up.overlooked_pchs(command),
            self._files,
        )
        doubt = causes.doubt(signs, command, reading, comparison, found, self.observation.origin)
        if later := self._generated_later(built, found):
            doubt = doubt or f"the build wrote {later} only after this compile"
        if not found and is_guess:
            doubt = (
                doubt or f"the cache rewrote its paths by settings that are not known; {RECORD_IT}"
            )

        def accused(evidence: Evidence) -> Evidence:
            why = doubt
            if not found and evidence.kind == "module":
                why = why or "a module also holds the paths and times of its inputs"
            return evidence._replace(
                error=why and f"it differs from a fresh compile, but {why}",
                deep=DeepResult("differs", differences=self._explained(found)),
            )

        self.observation = self.observation.with_outputs(
            [accused(e) if e.path in comparison.differing else e for e in self.observation.outputs]
        )

    def _may_use(self, pch: str) -> bool:
        """A hand-written tree does not say who uses its PCH, but a user has to name the header."""
        command, source = self.observation.command, self._signs.unit.source
        header = os.path.splitext(os.path.basename(pch.partition(".gch/")[0]))[0]
        if self.observation.tree.lists_users or command is None:
            return True
        is_named = any(header in each for each in (*command.flat_arguments, *self._listed))
        return is_named or os.fsencode(header) in (read_if_present(source) or b"")

    def _is_outdated(self, built: Stamp, inputs: Sequence[str]) -> bool:
        """A build whose rules are not known is taken to compile again when an input is newer."""
        if self.observation.tracked is not None or self._signs.is_untracked:
            return False
        if not (newer := outdated(built.mtime_ns, (), inputs, self._files)):
            return False
        if outdated(self._set_up.units.last_step_ns, (), inputs, self._files):
            self._say(rebuild=newer)
        else:
            self._say(error=f"{newer}, but the last build left it alone")
        return True

    def _generated_later(self, built: Stamp, found: Sequence[Difference]) -> str | None:
        """The first stage of a bootstrap is rightly compiled without what it helps to generate."""
        for path in (str(e.input) for e in found if e.field in ("shadowed", "new", "untracked")):
            is_later = bool((stamp := self._files[path]) and stamp.ctime_ns > built.mtime_ns)
            if (
                is_later
                and path not in self.observation.tree.steps
                and self._set_up.units.is_written_by_the_build(path)
            ):
                return path
        return None

    def _rewritten_below(self, command: CompileCommand) -> str:
        """With no record, relative paths for an absolute source show a cache that rewrote them."""
        sources = self._set_up.compiler.syntax.sources(command.flat_arguments)
        spelled, origin = self.observation.listed, self.observation.origin
        relative = [p for p, name in zip(self._listed, spelled, strict=True) if name[0] != "/"]
        is_source_relative = bool(relative) and relative[0] == self._listed[0]  # it is listed first
        is_rewritten = is_source_relative and all(map(os.path.isabs, sources))
        if not is_rewritten or (origin and origin.compile):
            return ""
        return os.path.commonpath([os.path.normpath(each) for each in (command.cwd, *relative)])

    def _assembled(self, sandbox: Sandbox) -> list[str]:
        """The files that the assembler reads, which no compiler lists."""
        set_up, source = self._set_up, self._signs.unit.source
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

    def _explained(self, found: Sequence[Difference]) -> tuple[Difference, ...]:
        tree = self.observation.tree
        return tuple(
            each._replace(generated=tree.is_generated(path), system=is_system(path))
            for each in found[:MAX_DIFFERENCES]
            for path in [str(each.input)]
        )
