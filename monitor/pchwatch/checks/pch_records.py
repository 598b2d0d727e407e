"""Hold each PCH's own records against the files. It only reads, so a build may be running."""

import os
from collections.abc import Iterable
from typing import Any

from pchwatch.builds import toolchain
from pchwatch.builds.base import BuildPlan, Step, Tree, outdated
from pchwatch.caches.registry import UNKNOWN, is_keyed_by_text
from pchwatch.checks import checkout
from pchwatch.checks.history import History, with_history
from pchwatch.checks.observation import Observation
from pchwatch.checks.search import Search
from pchwatch.compilers import pch as pch_file
from pchwatch.compilers import registry as compilers
from pchwatch.compilers.base import Compiler, Records, UnreadablePch
from pchwatch.formats.includes import probes_unseen_names
from pchwatch.model.command import CompileCommand
from pchwatch.model.evidence import Difference, Evidence
from pchwatch.model.record import Origin
from pchwatch.system import traces
from pchwatch.system.paths import is_system
from pchwatch.util.errors import CannotRun, FormatError, PchwatchError, describe
from pchwatch.util.files import Snapshot, Stamp, hash_words, stamp_or_none, unchanged

_UNREAD = ("shadowed", "new", "checkout")


def collect(
    tree: Tree,
    pchs: Iterable[str],
    history: History | None = None,
    *,
    assumed: Origin | None = None,
    just_built: bool = False,
) -> list[Observation]:
    """An observation of each PCH that exists. Without a history, nothing is hashed for one.

    `assumed` stands for the origin of a PCH that has none on record. `just_built` says that the
    PCHs were made behind the build tool's back, so that its plans for them mean nothing.
    """
    pchs = list(pchs)
    found = {each.path: each for each in _collect(tree, pchs, history, assumed, just_built)}
    for pch in pchs:
        if each := found.get(pch):
            doubt = each.evidence.cache_doubt or traces.doubt_about(pch, each.stamps[pch])
            found[pch] = each.with_evidence(cache_doubt=doubt)
        elif traces.is_under_repair(pch):
            from pchwatch.system.claims import REPAIRING, holders

            is_live = bool(holders(tree.root, REPAIRING))
            evidence = Evidence(pch, tree.root, in_flux=is_live, error=traces.CUT_SHORT)
            found[pch] = Observation(evidence, tree, tree.steps[pch], {pch: None})
    return list(found.values())


def _collect(
    tree: Tree, pchs: list[str], history: History | None, assumed: Origin | None, just_built: bool
) -> list[Observation]:
    gatherer = _Gatherer(tree, history, assumed)
    steps = [tree.steps[pch] for pch in pchs if os.path.lexists(pch) or _is_hidden(pch)]
    try:
        # Stamped first: a PCH that is replaced from here on is seen to have changed.
        steps = [step for step in steps if gatherer.files[step.output]]
        plans = tree.plans(steps, gatherer.files) if steps else {}
    except (OSError, FormatError) as error:
        why = f"its inputs cannot be listed: {describe(error)}"
        return [gatherer.failed(step, why, None) for step in steps]
    if just_built:
        plans = {pch: plan._replace(rebuild=None, tracked=()) for pch, plan in plans.items()}
    observations = [gatherer.observation(step, plans[step.output]) for step in steps]
    if not history and not any(each.evidence.differences for each in observations):
        return observations
    # Look again before accusing, or before the hashes go on record as belonging together.
    changed = {path for path, was in gatherer.files.items() if stamp_or_none(path) != was}
    for index, each in enumerate(observations):
        if not changed.isdisjoint(each.stamps):
            observations[index] = each.with_evidence(in_flux=True)
        elif history and each.evidence.pch_hash:
            observations[index] = with_history(each, history)
    return observations


def _is_hidden(pch: str) -> bool:
    directory = os.path.dirname(pch)
    return os.path.isdir(directory) and not os.access(directory, os.X_OK)


class _Gatherer:
    def __init__(self, tree: Tree, history: History | None, assumed: Origin | None) -> None:
        self.files = Snapshot()
        self._tree = tree
        self._history = history
        self._assumed = assumed
        self._search = Search(self.files)
        self._hashes: dict[str, str] = {}
        self._toolchains: dict[object, toolchain.Toolchain] = {}
        self._identities: dict[tuple[str | None, str], str | None] = {}

    def observation(self, step: Step, plan: BuildPlan) -> Observation:
        try:
            return self._examine(step, plan, *pch_file.examine(step.output))
        except UnreadablePch as error:
            return self.failed(step, str(error), error.compiler)
        except FileNotFoundError:
            return self._bare(step, None).with_evidence(in_flux=True)
        except (OSError, PchwatchError) as error:
            return self.failed(step, describe(error), None)

    def failed(self, step: Step, error: str, compiler: Compiler[Any] | None) -> Observation:
        from pchwatch.system.process_table import is_open_for_writing

        observation = self._bare(step, compiler)
        writing = (compiler is None or compiler.is_readable) and is_open_for_writing(step.output)
        in_flux = writing or not unchanged(observation.stamps)
        command = self._command(step, self._assumed) if compiler and not in_flux else None
        return observation._replace(command=command).with_evidence(error=error, in_flux=in_flux)

    def _bare(self, step: Step, compiler: Compiler[Any] | None) -> Observation:
        built = self.files.get(step.output) or stamp_or_none(step.output)
        root = self._tree.root if self._tree.has_build else None
        evidence = Evidence(step.output, root, None, built and built.mtime_ns / 1e9)
        if compiler:
            evidence = evidence._replace(
                compiler=compiler.name,
                paths_recorded=compiler.paths_recorded,
                rejects_changed_inputs=compiler.rejects_changed_inputs,
            )
        return Observation(evidence, self._tree, step, {step.output: built}, compiler=compiler)

    def _examine(
        self, step: Step, plan: BuildPlan, compiler: Compiler[Any], records: Records
    ) -> Observation:
        observation = self._bare(step, compiler)
        built = observation.stamps[step.output]
        if built is None:
            return observation.with_evidence(in_flux=True)
        origin = (self._history and self._history.origin(step.output, built)) or self._assumed
        if origin and plan.rebuild:  # its next command may be another
            origin = origin._replace(compile=None)
        command = self._command(step, origin)
        compiler = compilers.refined(compiler, command)
        tools = self._toolchain(command) if command else None
        paths, is_guess = self._inputs(step, plan, compiler, records, command)
        program = [tools.compiler] if tools and tools.compiler else []
        looked_at = {*paths, *(plan.tracked or ()), *program}
        stamps = observation.stamps | self.files.of(looked_at)
        rebuild = plan.rebuild
        if plan.tracked is None and not rebuild:
            rebuild = outdated(built.mtime_ns, (), paths, self.files)
        cache = tools.cache if tools else UNKNOWN
        observation = observation._replace(
            stamps=stamps,
            command=command,
            inputs=paths,
            tracked=plan.tracked,
            compiler=compiler,
            origin=origin,
        ).with_evidence(
            rebuild=rebuild,
            input_count=len(paths),
            cache=cache,
            keyed_by_text=is_keyed_by_text(cache),
        )
        if command and not program and any(is_system(p) and not stamps[p] for p in paths):
            why = f"neither its compiler, {command.compiler}, nor its system headers are here"
            return observation.with_evidence(error=why)
        if rebuild:
            return observation
        comparison = compiler.compare(records, paths, command, self.files)
        if not paths or (is_guess and comparison.differences):
            why = "its inputs cannot be listed: compile it with -MD"
            return observation.with_evidence(error=why)
        # Its records do not say what a search under a name that a macro gives has found.
        own = (each for each in comparison.inputs if cache and stamps.get(each))
        asking = sum(self.files.digest(e, probes_unseen_names) for e in own if not is_system(e))
        observation = observation._replace(inputs=comparison.inputs).with_evidence(
            recorded=comparison.strength,
            unlisted_count=comparison.unlisted_count + asking,
            once_only_differs=comparison.once_only_differs,
            rejection_is_error=compiler.rejection_is_error(command),
        )
        differences = comparison.differences
        if command and tools:
            try:
                differences += self._other_compiler(command, tools, compiler, records, built)
                elsewhere = self._other_checkout(observation, command, compiler, plan)
                if elsewhere and plan.read and not differences:
                    observation = observation.with_evidence(is_twin=checkout.are_twins(elsewhere))
                differences += elsewhere
                if all(each.field in ("size", "mtime", "hash") for each in differences):
                    differences += self._new_headers(observation, records, plan, bool(differences))
            except CannotRun as error:
                return observation.with_evidence(error=str(error))
        observation = observation._replace(searched=self._search.searched)
        if differences:
            observation = observation.with_evidence(differences=observation.explain(differences))
        return self._hashed(observation) if self._history else observation

    def _command(self, step: Step, origin: Origin | None) -> CompileCommand | None:
        if origin is None:
            return self._tree.command(step)
        from pchwatch.builds.recorded import command_of

        return command_of(self._tree, step, origin)

    def _inputs(
        self,
        step: Step,
        plan: BuildPlan,
        compiler: Compiler[Any],
        records: Records,
        command: CompileCommand | None,
    ) -> tuple[list[str], bool]:
        """The PCH's inputs, and whether they are only what its manifest takes them to be."""
        directory = command.cwd if command else self._tree.root
        paths = compiler.inputs(records, command, directory, plan.read, self.files)
        if not paths and command and not plan.rebuild:
            from pchwatch.checks.scratch import files_read

            paths = files_read(self._tree.root, command, compiler, step.output)
        return (paths, False) if paths else (list(filter(os.path.isfile, step.declared)), True)

    def _other_checkout(
        self,
        observation: Observation,
        command: CompileCommand,
        compiler: Compiler[Any],
        plan: BuildPlan,
    ) -> list[Difference]:
        named = compiler.syntax.sources(command.flat_arguments) if compiler.paths_recorded else ()
        sources = [os.path.join(command.cwd, each) for each in named]
        if all(each in observation.inputs for each in sources):
            return []
        if not checkout.differences(observation.inputs, sources, self.files):
            return []
        return checkout.differences(observation.inputs, [*sources, *plan.read], self.files)

    def _new_headers(
        self, observation: Observation, records: Records, plan: BuildPlan, is_stale: bool
    ) -> list[Difference]:
        command, compiler = observation.command, observation.compiler
        assert command and compiler
        path = self._search.path_of(command, compiler.syntax)
        found = self._search.candidates(observation.inputs, plan.read, path)
        # An edit can add a probe, but what hides an input is new whatever else has changed.
        if not (candidates := [each for each in found if each.hidden or not is_stale]):
            return []
        from pchwatch.checks.scratch import confirmed

        try:
            return confirmed(observation, records, plan.read, candidates)
        except CannotRun:
            if is_stale:
                return []
            raise

    def _toolchain(self, command: CompileCommand) -> toolchain.Toolchain:
        path = command.variables.get("PATH")
        key = (command.compiler, command.cache, command.cwd, path, *command.wrappers)
        if key not in self._toolchains:
            self._toolchains[key] = toolchain.identify(command)
        return self._toolchains[key]

    def _other_compiler(
        self,
        command: CompileCommand,
        tools: toolchain.Toolchain,
        compiler: Compiler[Any],
        records: Records,
        built: Stamp,
    ) -> list[Difference]:
        """Only a compiler that changed after the PCH was built is run."""
        if not toolchain.changed_since(tools, built.mtime_ns):
            return []
        from pchwatch.checks.scratch import identity_now

        key = (tools.compiler, records.identity)
        if key not in self._identities:
            self._identities[key] = identity_now(self._tree.root, command, compiler, records)
        if self._identities[key] in (None, records.identity):
            return []
        if tools.depends_on_path:
            raise CannotRun(
                f"the {command.compiler} on this PATH is not the compiler that built it"
            )
        return [Difference(tools.compiler, "compiler", records.identity, self._identities[key])]

    def _hashed(self, observation: Observation) -> Observation:
        hashes = [self._hash(path) for path in observation.inputs]
        # With the files that it should have read, so that the same pair elsewhere is not accused.
        unread = (each for each in observation.evidence.differences if each.field in _UNREAD)
        inputs_hash = hash_words([*hashes, *(self._hash(str(each.input)) for each in unread)])
        return observation._replace(hashes=hashes).with_evidence(
            pch_hash=self._hash(observation.path), inputs_hash=inputs_hash
        )

    def _hash(self, path: str) -> str:
        if path not in self._hashes:
            found = self.files[path]
            known = self._history.hash_of(path, found) if self._history and found else "0" * 32
            self._hashes[path] = known
        return self._hashes[path]
