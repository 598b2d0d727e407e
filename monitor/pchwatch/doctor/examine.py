"""Ask each PCH's cache, compiler and build graph for their findings."""

import os
from collections.abc import Iterator, Sequence
from functools import partial

from pchwatch.builds.base import Step, Tree
from pchwatch.builds.generators import generator_of
from pchwatch.builds.graph import Graph
from pchwatch.builds.recorded import recorded_users
from pchwatch.builds.toolchain import Toolchain, identify, is_script
from pchwatch.caches.base import Workload
from pchwatch.checks.history import History
from pchwatch.checks.observation import Observation
from pchwatch.checks.pch_records import collect
from pchwatch.compilers import registry as compilers
from pchwatch.doctor import graph
from pchwatch.doctor.objects import with_the_time
from pchwatch.doctor.subject import Subject
from pchwatch.model.command import CompileCommand
from pchwatch.model.evidence import Evidence
from pchwatch.model.findings import Finding
from pchwatch.model.record import Origin
from pchwatch.model.report import in_one_line, report_of
from pchwatch.util.errors import RECORD_IT, PchwatchError, describe


def examine(tree: Tree, pchs: Sequence[str], history: History | None) -> list[Finding]:
    seen = {each.path: each for each in collect(tree, pchs, history)}
    whole = tree.graph()
    findings: list[Finding] = []
    for pch in pchs:
        found = _present_state(seen.get(pch))
        try:
            found += _advice(tree, tree.steps[pch], seen.get(pch), whole)
        except (PchwatchError, OSError) as error:
            is_recorded = pch in seen and seen[pch].origin
            fix = None if is_recorded else f"# {RECORD_IT}"
            found.append(
                Finding("not-examined", "unknown", f"Cannot tell: {describe(error)}.", fix)
            )
        findings += [each._replace(pchs=(pch,)) for each in found]
    return findings


def _advice(
    tree: Tree, step: Step, observation: Observation | None, whole: Graph
) -> Iterator[Finding]:
    observation = observation or Observation(Evidence(step.output), tree, step, {})
    command, origin = observation.command or tree.command(step), observation.origin
    if command is None:
        raise PchwatchError("the command that builds it is not known")
    tools = identify(command)
    compiler = observation.compiler or compilers.by_command(command, tools.compiler)
    observation = observation._replace(command=command, compiler=compiler)
    cache = tools.open_cache(tree.root, command)
    generator = generator_of(tree.root, compiler.syntax.language(command))
    users = tree.consumers(whole, step.output)
    errors = (e.id for e in compiler.advice(command, True, generator) if e.severity == "error")
    opened = None if cache.holds_pchs() else next(errors, None)
    usage = observation.usage(lambda: recorded_users(origin) or users)
    for each in cache.advisor.on_pchs(usage, generator):
        yield each.held_back(opened and f"caching this PCH as it is would cause {opened}")
    sources = compiler.syntax.sources(command.flat_arguments)
    work = Workload(
        command.flat_arguments,
        observation.inputs or None,
        [compiler.syntax.listing(command)],
        is_script(tools.compiler),
        partial(with_the_time, observation.inputs),
        os.path.join(command.cwd, sources[-1]) if sources else step.output,
    )
    yield from cache.advisor.on_settings(work)
    yield from compiler.advice(command, cache.holds_pchs(), generator)
    if unseen := _unseen(command, tools, origin):
        yield Finding("not-examined", "unknown", f"Cannot tell: {unseen}.", f"# {RECORD_IT}")
    # A Makefile's users are known only as it stands, so they are held against its own command.
    planned = tree.command(step) or command
    yield from graph.examine(
        Subject(tree, step, planned, compiler, generator, observation, users), whole
    )


def _unseen(command: CompileCommand, tools: Toolchain, origin: Origin | None) -> str | None:
    """How the build may use a cache, or use it otherwise, than its files show."""
    if origin and origin.compile:
        return None
    if tools.wrappers:
        return (
            f"its command runs through {tools.wrappers[0]}, which may change the cache's settings"
        )
    if tools.cache or (origin and origin.variables is not None):
        return None
    if not command.is_observed:
        return "a variable that is given to the build may put a cache in its command"
    if tools.depends_on_path:
        return f"on the build's PATH, {command.compiler} may be a cache"
    return None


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
    alike: dict[object, list[Finding]] = {}
    for each in findings:
        changes = ((change.place, change.key, change.obstacle) for change in each.changes)
        alike.setdefault((each.id, each.severity, each.message, each.fix, *changes), []).append(
            each
        )
    order = ("error", "unknown", "warning", "note")
    unique = (
        group[0]._replace(pchs=tuple(dict.fromkeys(path for each in group for path in each.pchs)))
        for group in alike.values()
    )
    return sorted(unique, key=lambda finding: order.index(finding.severity))
