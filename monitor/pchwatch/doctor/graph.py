"""Findings about the build graph: edges that a PCH lacks, and consumers whose flags differ."""

import os
import re
from collections.abc import Iterator

from pchwatch.builds.graph import Graph
from pchwatch.checks.observation import Observation
from pchwatch.checks.scratch import open_sandbox
from pchwatch.doctor.subject import Subject
from pchwatch.model.command import CompileCommand
from pchwatch.model.findings import Finding
from pchwatch.system.paths import is_system
from pchwatch.util.files import canonical, read_bytes
from pchwatch.util.masking import masked_flag
from pchwatch.util.text import printable

_MAX_PROBES = 50


def examine(subject: Subject, graph: Graph) -> Iterator[Finding]:
    observation = subject.observation
    if observation and observation.inputs:
        yield from _missing_edges(subject, observation, graph)
        if observation.evidence.recorded:
            yield from _flag_mismatches(subject, observation, graph)


def _missing_edges(subject: Subject, observation: Observation, graph: Graph) -> Iterator[Finding]:
    inputs = [canonical(path) for path in observation.inputs]
    unordered = graph.not_before(subject.step.output, inputs)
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
    generated = subject.generator.adding_edges(subject.step.target, names)
    return generated or subject.tree.adding_edges(subject.step, names)


def _flag_mismatches(subject: Subject, observation: Observation, graph: Graph) -> Iterator[Finding]:
    """Most differences do no harm, so the compiler is asked about each distinct set of flags."""
    syntax = subject.compiler.syntax
    own = syntax.shaping_options(subject.command)
    differing: dict[frozenset[tuple[str, ...]], CompileCommand] = {}
    for consumer in subject.consumers:
        if not consumer.runs_code and (change := own ^ syntax.shaping_options(consumer)):
            differing.setdefault(frozenset(change), consumer)
    if len(differing) > _MAX_PROBES or subject.step.output in graph.has_more_users:
        message = (
            f"Its users have many sets of flags, and at most {_MAX_PROBES} were tried with it."
        )
        yield Finding("flags-not-all-tried", "warning", message)
    for changed, consumer in list(differing.items())[:_MAX_PROBES]:
        if harm := _refusal(subject, consumer) or _macro_in_use(observation, changed):
            flags = printable(" ".join(sorted({masked_flag(" ".join(e)) for e in changed})))
            made = syntax.outputs(consumer).get("object")
            name = printable(os.path.relpath(made, subject.tree.root)) if made else "a source"
            yield Finding(
                "flag-mismatch",
                "error",
                f"{name} and its PCH are compiled with different flags ({flags}): {harm}.",
                f"# give both the same flags: {flags}\n{subject.generator.skipping_pch(name)}",
            )


def _refusal(subject: Subject, consumer: CompileCommand) -> str | None:
    with open_sandbox(subject.tree.root, subject.command) as sandbox:
        why = subject.compiler.rejection(sandbox, subject.step.output, consumer)
    return why and f"the compiler refuses the PCH ({why})"


def _macro_in_use(observation: Observation, changed: frozenset[tuple[str, ...]]) -> str | None:
    """Clang accepts a PCH that was built without a -D, even if its headers test that macro."""
    names = [each[0][2:].partition("=")[0] for each in changed if each[0][:2] in ("-D", "-U")]
    if not names:
        return None
    macro = b"|".join(re.escape(os.fsencode(name)) for name in names)
    test = re.compile(rb"^[ \t]*#[ \t]*(?:el)?if\w*\b.*?\b(" + macro + rb")\b", re.M)
    for path in observation.inputs:
        if not is_system(path) and (found := test.search(read_bytes(path))):
            name = os.fsdecode(found[1])
            return f"{canonical(path)} tests {name}, but the PCH has already decided that test"
    return None
