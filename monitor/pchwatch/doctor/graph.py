"""Findings about the build graph: edges that a PCH lacks, and consumers whose flags differ."""

import os
import re
from collections.abc import Iterator

from pchwatch.builds.base import Graph
from pchwatch.builds.shell import CompileCommand
from pchwatch.checks.observation import Observation, is_system
from pchwatch.compilers.gnu_flags import flag_of, for_another_source, language, options
from pchwatch.compilers.sandbox import Sandbox
from pchwatch.doctor.subject import Finding, Subject
from pchwatch.system.process import scratch_directory
from pchwatch.util.files import canonical, read_bytes
from pchwatch.util.text import printable

_SEARCH_PATHS = ("-I", "-isystem", "-iquote", "-idirafter")
_MAX_PROBES = 50


def examine(subject: Subject, graph: Graph) -> Iterator[Finding]:
    observation = subject.observation
    if observation and observation.inputs:
        yield from _missing_edges(subject, observation, graph)
        if observation.evidence.recorded:
            yield from _flag_mismatches(subject, observation)


def _missing_edges(subject: Subject, observation: Observation, graph: Graph) -> Iterator[Finding]:
    reached, queue = set(), [subject.step.output]
    while queue:
        if (node := queue.pop()) not in reached:
            reached.add(node)
            queue += graph.needs.get(node, ())
    inputs = [canonical(path) for path in observation.inputs]
    unordered = [path for path in inputs if path in graph.made and path not in reached]
    tracked = None if observation.tracked is None else set(map(canonical, observation.tracked))
    untracked = [p for p in inputs if tracked is not None and p not in tracked and not is_system(p)]
    if unordered:
        message = (
            f"The PCH includes the generated {_few(unordered)}, but no edge makes it wait for the "
            "generator. A clean or parallel build can compile it too early."
        )
        yield Finding("missing-edge", "error", message, _edge_fix(subject, unordered))
    if untracked := [path for path in untracked if path not in unordered]:
        message = f"The build does not remake the PCH when {_few(untracked)} changes."
        yield Finding("missing-edge", "error", message, _edge_fix(subject, untracked))


def _few(paths: list[str]) -> str:
    return paths[0] if len(paths) == 1 else f"{paths[0]} (and {len(paths) - 1} more)"


def _edge_fix(subject: Subject, paths: list[str]) -> str:
    names = printable(" ".join(os.path.relpath(path, subject.tree.root) for path in paths))
    target = printable(subject.step.target)
    if subject.is_cmake and (owner := re.search(r"CMakeFiles/([^/]+)\.dir/", target)):
        return (
            f"# in CMakeLists.txt, with GENERATOR the target that makes {names}:\n"
            f"#   add_dependencies({owner[1]} GENERATOR)"
        )
    if os.path.isdir(f"{subject.tree.root}/meson-private"):
        return f"# in meson.build, add the custom_target that makes {names} to the target's sources"
    if subject.step.manifest.endswith(".ninja"):
        return f"# in {subject.step.manifest}, add to the edge that builds {target}:\n#   | {names}"
    return f"# add to {subject.step.manifest}:\n#   {target}: {names}"


def _shaping(command: CompileCommand) -> set[tuple[str, ...]]:
    found = options(for_another_source(command.flat_arguments()))
    joined = (("".join(each),) if each[0] in ("-D", "-U") else each for each in found)
    return {each for each in joined if not flag_of(each).startswith(_SEARCH_PATHS)}


def _flag_mismatches(subject: Subject, observation: Observation) -> Iterator[Finding]:
    """Most differences do no harm, so the compiler is asked about each distinct set of flags."""
    own = _shaping(subject.command)
    differing: dict[frozenset[tuple[str, ...]], CompileCommand] = {}
    for consumer in subject.consumers:
        if change := own ^ _shaping(consumer):
            differing.setdefault(frozenset(change), consumer)
    for changed, consumer in list(differing.items())[:_MAX_PROBES]:
        if harm := _refusal(subject, observation, consumer) or _macro_in_use(observation, changed):
            flags = printable(" ".join(sorted(" ".join(each) for each in changed)))
            name = printable(os.path.relpath(consumer.output or "a source", subject.tree.root))
            yield Finding(
                "flag-mismatch",
                "error",
                f"{name} and its PCH are compiled with different flags ({flags}): {harm}.",
                f"# give both the same flags: {flags}\n# or build {name} without the PCH"
                + (" (the source property SKIP_PRECOMPILE_HEADERS)" if subject.is_cmake else ""),
            )


def _refusal(subject: Subject, observation: Observation, consumer: CompileCommand) -> str | None:
    with scratch_directory(subject.tree.root) as scratch:
        sandbox = Sandbox(observation, scratch, None, False)
        if subject.is_clang:
            use = [
                "-Xclang",
                "-include-pch",
                "-Xclang",
                subject.step.output,
                sandbox.write("probe", ""),
            ]
        else:
            os.symlink(subject.step.output, f"{scratch}/probe.h.gch")
            use = ["-Winvalid-pch", sandbox.write("probe", '#include "probe.h"\n')]
        use = ["-fsyntax-only", "-x", language(sandbox.compiler, sandbox.arguments), *use]
        theirs = sandbox.run([*for_another_source(consumer.flat_arguments()), *use])
        if not theirs.status or sandbox.run([*for_another_source(sandbox.arguments), *use]).status:
            return None  # accepted, or refused for a reason that is not the flags
        why = re.search(r"(?:error: |\.gch: )(.*)", theirs.stderr)
        return f"the compiler refuses the PCH ({why[1] if why else theirs.complaint})"


def _macro_in_use(observation: Observation, changed: frozenset[tuple[str, ...]]) -> str | None:
    """Clang accepts a PCH that was built without a -D, even if its headers test that macro."""
    names = [each[0][2:].partition("=")[0] for each in changed if each[0][:2] in ("-D", "-U")]
    if not names:
        return None
    macro = b"|".join(re.escape(os.fsencode(name)) for name in names)
    test = re.compile(rb"^[ \t]*#[ \t]*(?:el)?if\w*\b.*?\b(" + macro + rb")\b", re.M)
    for path in observation.inputs:
        if not is_system(path) and (found := test.search(read_bytes(path))):
            return f"{canonical(path)} tests {os.fsdecode(found[1])}, and the PCH has settled that"
    return None
