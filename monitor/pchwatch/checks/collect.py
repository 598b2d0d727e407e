"""Gather the evidence on a tree's PCHs. It only reads, so it is safe during a build."""

import os
from collections.abc import Iterable
from typing import Protocol

from pchwatch.builds import toolchain
from pchwatch.builds.base import BuildPlan, Step, Tree, outdated
from pchwatch.builds.shell import CompileCommand, parse
from pchwatch.checks.observation import Observation, is_system
from pchwatch.compare import Comparer, Comparison
from pchwatch.compilers import pch as pch_format
from pchwatch.formats.clang import ClangPch
from pchwatch.model.evidence import Difference, Evidence
from pchwatch.util.errors import FormatError, PchwatchError, describe
from pchwatch.util.files import Snapshot, Stamp, hash_file, hash_words, stamp_or_none, unchanged


class History(Protocol):
    def hash_of(self, path: str, stamp: Stamp) -> str: ...

    def recall(self, observation: Observation) -> Observation: ...


class NoHistory:
    """Hashes files, and remembers nothing."""

    def hash_of(self, path: str, stamp: Stamp) -> str:
        return hash_file(path)

    def recall(self, observation: Observation) -> Observation:
        return observation


def collect(
    tree: Tree,
    pchs: Iterable[str],
    history: History | None = None,
    *,
    ask_build: bool = False,
    in_build_environment: bool = False,
) -> list[Observation]:
    """An observation of each PCH that exists. Without a history, nothing is hashed for one.

    `ask_build` lets a hand-written Makefile be asked for its command, with `make -n`.
    """
    gatherer = _Gatherer(tree, history, ask_build, in_build_environment)
    steps = [tree.steps[pch] for pch in pchs if os.path.lexists(pch) or _is_hidden(pch)]
    try:
        # Stamped first: a PCH that is replaced from here on is seen to have changed.
        steps = [step for step in steps if gatherer.files[step.output]]
        plans = tree.plans(steps, gatherer.files) if steps else {}
    except (OSError, FormatError) as error:
        why = f"its inputs cannot be listed: {describe(error)}"
        return [gatherer.failed(step, why, None) for step in steps]
    observations = [gatherer.observation(step, plans[step.output]) for step in steps]
    if not history and not any(each.evidence.differences for each in observations):
        return observations
    # Look again before accusing, or before the hashes go on record as belonging together.
    changed = {path for path, was in gatherer.files.items() if stamp_or_none(path) != was}
    for index, each in enumerate(observations):
        if not changed.isdisjoint(each.stamps):
            observations[index] = each.with_evidence(in_flux=True)
        elif history and each.evidence.pch_hash:
            observations[index] = history.recall(each)
    return observations


def _is_hidden(pch: str) -> bool:
    directory = os.path.dirname(pch)
    return os.path.isdir(directory) and not os.access(directory, os.X_OK)


class _Gatherer:
    def __init__(
        self, tree: Tree, history: History | None, ask_build: bool, in_build_environment: bool
    ) -> None:
        self.files = Snapshot()
        self._tree = tree
        self._history = history
        self._ask_build = ask_build
        self._in_build_environment = in_build_environment
        self._comparer = Comparer(self.files)
        self._hashes: dict[str, str] = {}
        self._toolchains: dict[object, toolchain.Toolchain] = {}
        self._identities: dict[tuple[str, str], str | None] = {}

    def observation(self, step: Step, plan: BuildPlan) -> Observation:
        try:
            records = pch_format.read_file(step.output)
            return self._examine(step, plan, records)
        except pch_format.UnreadablePch as error:
            return self.failed(step, str(error), error.compiler)
        except FileNotFoundError:
            return self._bare(step, None).with_evidence(in_flux=True)
        except (OSError, PchwatchError) as error:
            return self.failed(step, describe(error), None)

    def failed(self, step: Step, error: str, compiler: str | None) -> Observation:
        from pchwatch.builds.activity import is_open_for_writing

        observation = self._bare(step, compiler)
        writing = compiler != "msvc" and is_open_for_writing(step.output)
        return observation.with_evidence(
            error=error, in_flux=writing or not unchanged(observation.stamps)
        )

    def _bare(self, step: Step, compiler: str | None) -> Observation:
        built = self.files.get(step.output) or stamp_or_none(step.output)
        root = self._tree.root if self._tree.has_build else None
        evidence = Evidence(step.output, root, compiler, built and built.mtime_ns / 1e9)
        return Observation(evidence, self._tree, step, {step.output: built})

    def _examine(self, step: Step, plan: BuildPlan, records: pch_format.Records) -> Observation:
        is_clang = isinstance(records, ClangPch)
        observation = self._bare(step, "clang" if is_clang else "gcc")
        built = observation.stamps[step.output]
        if built is None:
            return observation.with_evidence(in_flux=True)
        text = self._tree.ask_command(step) if self._ask_build else self._tree.known_command(step)
        command = parse(text, self._tree.root) if text else None
        tools = self._toolchain(command) if command else None
        arguments = command.flat_arguments() if command else []
        paths = self._input_paths(records, plan, command, arguments)
        compiler = [tools.compiler] if tools and tools.compiler else []
        looked_at = (*paths, *(plan.tracked or ()), *compiler)
        stamps = observation.stamps | {path: self.files[path] for path in looked_at}
        rebuild = plan.rebuild
        if plan.tracked is None and not rebuild:
            rebuild = outdated(built.mtime_ns, paths, (), self.files)
        observation = observation._replace(
            stamps=stamps, command=command, inputs=paths, tracked=plan.tracked
        )
        observation = observation.with_evidence(
            rebuild=rebuild, input_count=len(paths), cache=tools.cache if tools else "unknown"
        )
        if command and not compiler and any(is_system(p) and not stamps[p] for p in paths):
            why = f"neither its compiler, {command.compiler}, nor its system headers are here"
            return observation.with_evidence(error=why)
        if rebuild:
            return observation
        if not paths:
            return observation.with_evidence(
                error="its inputs cannot be listed: compile it with -MD"
            )
        comparison = self._compare(records, paths, arguments)
        differences = comparison.differences
        if command and tools and (other := self._other_compiler(records, tools, built)):
            if tools.depends_on_path and not self._in_build_environment:
                why = f"the {command.compiler} on this PATH is not the compiler that built it"
                return observation.with_evidence(error=why)
            differences.append(Difference(tools.compiler, "compiler", records.identity, other))
        observation = observation._replace(inputs=comparison.inputs).with_evidence(
            recorded=comparison.strength,
            differences=observation.explain(differences) if differences else (),
            unlisted_count=comparison.unlisted_count,
            once_only_differs=comparison.once_only_differs,
            rejection_is_error=is_clang or _invalid_pch_is_error(arguments),
        )
        return self._hashed(observation) if self._history else observation

    def _input_paths(
        self,
        records: pch_format.Records,
        plan: BuildPlan,
        command: CompileCommand | None,
        arguments: list[str],
    ) -> list[str]:
        base = command.cwd if command else self._tree.root
        if isinstance(records, ClangPch):
            if records.relocatable:
                from pchwatch.compilers.gnu_flags import value_of

                sysroot = value_of(arguments, "-isysroot", "--sysroot")
                if sysroot is None and not all(each.path[0] == "/" for each in records.inputs):
                    raise FormatError(
                        "it is relocatable, and the -isysroot of its build is unknown"
                    )
                base = os.path.join(base, sysroot or "")
            return [p if (p := each.path)[0] == "/" else f"{base}/{p}" for each in records.inputs]
        # The build's own list is right even where the tree has moved since.
        listed = plan.read or [os.path.join(base, name) for name in records.names]
        if not plan.read and not command and not all(self.files[path] for path in listed):
            raise FormatError(
                "its inputs cannot be found: it has no depfile, and they are not here"
            )
        return [path for path in dict.fromkeys(listed) if not path.endswith(".gch")]

    def _compare(
        self, records: pch_format.Records, paths: list[str], arguments: list[str]
    ) -> Comparison:
        if isinstance(records, ClangPch):
            return self._comparer.clang(records, paths, "-fno-validate-pch" not in arguments)
        comparison = self._comparer.gcc(records, paths)
        charsets = [each for each in arguments if each.startswith("-finput-charset=")]
        if comparison.differences and charsets and "utf" not in charsets[-1].lower():
            raise FormatError(f"GCC may have recorded its inputs as converted by {charsets[-1]}")
        return comparison

    def _toolchain(self, command: CompileCommand) -> toolchain.Toolchain:
        path = command.environment.get("PATH")
        key = (command.compiler, command.cache, command.cwd, path, *command.wrappers)
        if key not in self._toolchains:
            self._toolchains[key] = toolchain.identify(command)
        return self._toolchains[key]

    def _other_compiler(
        self,
        records: pch_format.Records,
        tools: toolchain.Toolchain,
        built: Stamp,
    ) -> str | None:
        """The compiler's identity, if it is not the PCH's. Only a compiler that changed is run."""
        if not tools.compiler or not toolchain.changed_since(tools, built.mtime_ns):
            return None
        key = (tools.compiler, "c++" if isinstance(records, ClangPch) else records.language)
        if key not in self._identities:
            self._identities[key] = toolchain.identity_now(self._tree.root, *key)
        identity = self._identities[key]
        return identity if identity != records.identity else None

    def _hashed(self, observation: Observation) -> Observation:
        hashes = [self._hash(path) for path in observation.inputs]
        return observation._replace(hashes=hashes).with_evidence(
            pch_hash=self._hash(observation.step.output), inputs_hash=hash_words(hashes)
        )

    def _hash(self, path: str) -> str:
        if path not in self._hashes:
            found = self.files[path]
            known = self._history.hash_of(path, found) if self._history and found else "0" * 32
            self._hashes[path] = known
        return self._hashes[path]


def _invalid_pch_is_error(arguments: list[str]) -> bool:
    if "-Wno-error=invalid-pch" in arguments:
        return False
    return "-Werror=invalid-pch" in arguments or {"-Werror", "-Winvalid-pch"} <= set(arguments)
