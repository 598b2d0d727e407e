"""Ask each PCH's cache, compiler and build graph for their findings."""

from collections.abc import Iterator, Sequence

from pchwatch.builds.base import Graph, Step, Tree
from pchwatch.builds.generators import generator_of
from pchwatch.builds.toolchain import identify
from pchwatch.caches.base import Usage
from pchwatch.checks.collect import History, collect
from pchwatch.checks.observation import Observation
from pchwatch.compilers import registry as compilers
from pchwatch.doctor import graph
from pchwatch.doctor.subject import Subject
from pchwatch.model.findings import Finding
from pchwatch.model.report import in_one_line, report_of
from pchwatch.util.errors import PchwatchError, describe


def examine(tree: Tree, pchs: Sequence[str], history: History | None) -> list[Finding]:
    seen = {each.step.output: each for each in collect(tree, pchs, history, ask_build=True)}
    whole = tree.graph()
    findings: list[Finding] = []
    for pch in pchs:
        found = _present_state(seen.get(pch))
        try:
            found += _advice(tree, tree.steps[pch], seen.get(pch), whole)
        except (PchwatchError, OSError) as error:
            found.append(Finding("not-examined", "unknown", f"Cannot tell: {describe(error)}."))
        findings += [each._replace(pchs=(pch,)) for each in found]
    return findings


def _advice(
    tree: Tree, step: Step, observation: Observation | None, whole: Graph
) -> Iterator[Finding]:
    command = tree.runnable_command(step)
    tools = identify(command)
    compiler = observation.compiler if observation else None
    compiler = compiler or compilers.by_command(command, tools.compiler)
    cache = tools.open_cache(tree.root, command)
    generator = generator_of(tree.root, compiler.syntax.language(command))
    consumers = tree.consumers(whole, step.output)
    usage = Usage(step.output, lambda: consumers, compiler.flags_to_list_pch)
    yield from cache.advice(usage, generator)
    yield from compiler.advice(command, cache.holds_pchs(), generator)
    subject = Subject(tree, step, command, compiler, generator, observation, consumers)
    yield from graph.examine(subject, whole)


def _present_state(observation: Observation | None) -> list[Finding]:
    if observation is None:
        message = "Not built yet, so its inputs are unknown. Build, and run the doctor again."
        return [Finding("not-built", "note", message)]
    report = report_of(observation.evidence)
    if report["verdict"] == "stale":
        return [Finding("stale", "error", f"Stale now: {in_one_line(report)}.", report["fix"])]
    if report["verdict"] in ("unknown", "suspect"):
        return [
            Finding("not-examined", "unknown", f"Cannot tell: {report['reason']}.", report["fix"])
        ]
    return []


def merged(findings: Sequence[Finding]) -> list[Finding]:
    """Each finding once, with all the PCHs that it is about, the gravest first."""
    pchs: dict[Finding, list[str]] = {}
    for finding in findings:
        pchs.setdefault(finding._replace(pchs=()), []).extend(finding.pchs)
    order = ("error", "unknown", "warning", "note")
    unique = (finding._replace(pchs=tuple(dict.fromkeys(paths))) for finding, paths in pchs.items())
    return sorted(unique, key=lambda finding: order.index(finding.severity))
