"""Findings about the build graph: edges that a PCH lacks, and consumers whose flags differ."""

import os
import re
from collections.abc import Iterator

from pchwatch.builds.arguments import flag_of, for_another_source, language, options
from pchwatch.builds.command import CompileCommand
from pchwatch.builds.tree import Graph
from pchwatch.deep.bench import Bench
from pchwatch.doctor.findings import Finding, Patient
from pchwatch.execute import scratch_directory
from pchwatch.files import canonical, read_bytes
from pchwatch.sighting import Sighting, is_system
from pchwatch.text import printable

_SEARCH_PATHS = ("-I", "-isystem", "-iquote", "-idirafter")
_MAX_PROBES = 50


def examine(patient: Patient, graph: Graph) -> Iterator[Finding]:
    sighting = patient.sighting
    if sighting and sighting.inputs:
        yield from _missing_edges(patient, sighting, graph)
        if sighting.evidence.recorded:
            yield from _flag_mismatches(patient, sighting)


def _missing_edges(patient: Patient, sighting: Sighting, graph: Graph) -> Iterator[Finding]:
    reached, queue = set(), [patient.step.pch]
    while queue:
        if (node := queue.pop()) not in reached:
            reached.add(node)
            queue += graph.needs.get(node, ())
    inputs = [canonical(path) for path in sighting.inputs]
    unordered = [path for path in inputs if path in graph.made and path not in reached]
    tracked = None if sighting.tracked is None else set(map(canonical, sighting.tracked))
    untracked = [p for p in inputs if tracked is not None and p not in tracked and not is_system(p)]
    if unordered:
        message = (
            f"The PCH includes the generated {_few(unordered)}, but no edge makes it wait for the "
            "generator. A clean or parallel build can compile it too early."
        )
        yield Finding("missing-edge", "error", message, _edge_fix(patient, unordered))
    if untracked := [path for path in untracked if path not in unordered]:
        message = f"The build does not remake the PCH when {_few(untracked)} changes."
        yield Finding("missing-edge", "error", message, _edge_fix(patient, untracked))


def _few(paths: list[str]) -> str:
    return paths[0] if len(paths) == 1 else f"{paths[0]} (and {len(paths) - 1} more)"


def _edge_fix(patient: Patient, paths: list[str]) -> str:
    names = printable(" ".join(os.path.relpath(path, patient.tree.root) for path in paths))
    target = printable(patient.step.target)
    if patient.is_cmake and (owner := re.search(r"CMakeFiles/([^/]+)\.dir/", target)):
        return (
            f"# in CMakeLists.txt, with GENERATOR the target that makes {names}:\n"
            f"#   add_dependencies({owner[1]} GENERATOR)"
        )
    if os.path.isdir(f"{patient.tree.root}/meson-private"):
        return f"# in meson.build, add the custom_target that makes {names} to the target's sources"
    if patient.step.manifest.endswith(".ninja"):
        return f"# in {patient.step.manifest}, add to the edge that builds {target}:\n#   | {names}"
    return f"# add to {patient.step.manifest}:\n#   {target}: {names}"


def _shaping(command: CompileCommand) -> set[tuple[str, ...]]:
    found = options(for_another_source(command.flat_arguments()))
    joined = (("".join(each),) if each[0] in ("-D", "-U") else each for each in found)
    return {each for each in joined if not flag_of(each).startswith(_SEARCH_PATHS)}


def _flag_mismatches(patient: Patient, sighting: Sighting) -> Iterator[Finding]:
    """Most differences do no harm, so the compiler is asked about each distinct set of flags."""
    own = _shaping(patient.command)
    differing: dict[frozenset[tuple[str, ...]], CompileCommand] = {}
    for consumer in patient.consumers:
        if change := own ^ _shaping(consumer):
            differing.setdefault(frozenset(change), consumer)
    for changed, consumer in list(differing.items())[:_MAX_PROBES]:
        if harm := _refusal(patient, sighting, consumer) or _macro_in_use(sighting, changed):
            flags = printable(" ".join(sorted(" ".join(each) for each in changed)))
            name = printable(os.path.relpath(consumer.output or "a source", patient.tree.root))
            yield Finding(
                "flag-mismatch",
                "error",
                f"{name} and its PCH are compiled with different flags ({flags}): {harm}.",
                f"# give both the same flags: {flags}\n# or build {name} without the PCH"
                + (" (the source property SKIP_PRECOMPILE_HEADERS)" if patient.is_cmake else ""),
            )


def _refusal(patient: Patient, sighting: Sighting, consumer: CompileCommand) -> str | None:
    with scratch_directory(patient.tree.root) as scratch:
        bench = Bench(sighting, scratch, None, False)
        if patient.is_clang:
            use = ["-Xclang", "-include-pch", "-Xclang", patient.step.pch, bench.write("probe", "")]
        else:
            os.symlink(patient.step.pch, f"{scratch}/probe.h.gch")
            use = ["-Winvalid-pch", bench.write("probe", '#include "probe.h"\n')]
        use = ["-fsyntax-only", "-x", language(bench.compiler, bench.arguments), *use]
        theirs = bench.run([*for_another_source(consumer.flat_arguments()), *use])
        if not theirs.status or bench.run([*for_another_source(bench.arguments), *use]).status:
            return None  # accepted, or refused for a reason that is not the flags
        why = re.search(r"(?:error: |\.gch: )(.*)", theirs.stderr)
        return f"the compiler refuses the PCH ({why[1] if why else theirs.complaint})"


def _macro_in_use(sighting: Sighting, changed: frozenset[tuple[str, ...]]) -> str | None:
    """Clang accepts a PCH that was built without a -D, even if its headers test that macro."""
    names = [each[0][2:].partition("=")[0] for each in changed if each[0][:2] in ("-D", "-U")]
    if not names:
        return None
    macro = b"|".join(re.escape(os.fsencode(name)) for name in names)
    test = re.compile(rb"^[ \t]*#[ \t]*(?:el)?if\w*\b.*?\b(" + macro + rb")\b", re.M)
    for path in sighting.inputs:
        if not is_system(path) and (found := test.search(read_bytes(path))):
            return f"{canonical(path)} tests {os.fsdecode(found[1])}, and the PCH has settled that"
    return None
