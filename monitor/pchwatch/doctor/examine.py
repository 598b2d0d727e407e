"""Is a tree exposed to stale PCHs, why, and what fixes it."""

from collections.abc import Sequence

from pchwatch.builds.base import Tree
from pchwatch.builds.resolve import consumers_of, resolved_command
from pchwatch.builds.toolchain import identify
from pchwatch.checks.collect import History, collect
from pchwatch.checks.observation import Observation
from pchwatch.doctor import caching, graph
from pchwatch.doctor.subject import Finding, Subject
from pchwatch.model.report import in_one_line, report_of
from pchwatch.util.errors import PchwatchError, describe


def examine(tree: Tree, pchs: Sequence[str], history: History | None) -> list[Finding]:
    observations = {each.step.output: each for each in collect(tree, pchs, history, ask_build=True)}
    whole = tree.graph()
    findings: list[Finding] = []
    for pch in pchs:
        found = list(_present_state(observations.get(pch)))
        try:
            command = resolved_command(tree, tree.steps[pch])
            if command is None:
                raise PchwatchError("the command that builds it is not known")
            consumers = consumers_of(whole, tree.root, pch)
            tools, observation = identify(command), observations.get(pch)
            subject = Subject(tree, tree.steps[pch], command, tools, observation, consumers)
            found += caching.examine(subject)
            found += graph.examine(subject, whole)
        except (PchwatchError, OSError) as error:
            found.append(Finding("not-examined", "unknown", f"Cannot tell: {describe(error)}."))
        findings += [each._replace(pchs=(pch,)) for each in found]
    return findings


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
