"""Is a tree exposed to stale PCHs, why, and what fixes it."""

from collections.abc import Sequence

from pchwatch.builds.resolve import consumers_of, resolved_command
from pchwatch.builds.tree import Tree
from pchwatch.collect import History, collect
from pchwatch.doctor import caching, graph
from pchwatch.doctor.findings import Finding, Patient
from pchwatch.errors import PchwatchError, describe
from pchwatch.report import in_one_line, report_of
from pchwatch.sighting import Sighting
from pchwatch.toolchain import identify


def examine(tree: Tree, pchs: Sequence[str], history: History | None) -> list[Finding]:
    sightings = {each.step.pch: each for each in collect(tree, pchs, history, ask_build=True)}
    whole = tree.graph()
    findings: list[Finding] = []
    for pch in pchs:
        found = list(_present_state(sightings.get(pch)))
        try:
            command = resolved_command(tree, tree.steps[pch])
            if command is None:
                raise PchwatchError("the command that builds it is not known")
            consumers = consumers_of(whole, tree.root, pch)
            tools, sighting = identify(command), sightings.get(pch)
            patient = Patient(tree, tree.steps[pch], command, tools, sighting, consumers)
            found += caching.examine(patient)
            found += graph.examine(patient, whole)
        except (PchwatchError, OSError) as error:
            found.append(Finding("not-examined", "unknown", f"Cannot tell: {describe(error)}."))
        findings += [each._replace(pchs=(pch,)) for each in found]
    return findings


def _present_state(sighting: Sighting | None) -> list[Finding]:
    if sighting is None:
        message = "Not built yet, so its inputs are unknown. Build, and run the doctor again."
        return [Finding("not-built", "note", message)]
    report = report_of(sighting.evidence)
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
