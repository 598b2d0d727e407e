"""pchwatch check"""

import argparse

from pchwatch.builds.discover import select
from pchwatch.checks.observation import Observation
from pchwatch.checks.pch_records import collect
from pchwatch.cli import settings, verdicts
from pchwatch.ledger.statedir import existing_ledger
from pchwatch.model.evidence import Evidence
from pchwatch.model.report import report_of
from pchwatch.model.verdict import judge, rests_on_content
from pchwatch.util.console import print_json, progress, say
from pchwatch.util.text import plural


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="DIR|PCH", help="build trees, or PCH files")
    choose = parser.add_mutually_exclusive_group().add_argument
    choose("--deep", action="store_true", help="compile every PCH afresh, and compare")
    choose("--quick", action="store_true", help="compile none, and exit with 3 if that is needed")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    settings.add_flags(parser, "state_dir")


def run(args: argparse.Namespace) -> int:
    config = settings.resolve(args)
    ledger = existing_ledger(config.state_dir)
    recorded = ledger.builds.recorded_pchs() if ledger else {}
    selections = [select(path, recorded) for path in args.paths]
    observations: dict[str, Observation] = {}
    expected: set[str] = set()
    evidence = []
    for selection in selections:
        for tree, pchs in selection.trees:
            wanted = [pch for pch in pchs if pch not in expected]
            expected.update(wanted)
            for observation in collect(tree, wanted, ledger):
                observations[observation.path] = observation
        for directory, problem in selection.problems:
            evidence.append(Evidence(directory, in_flux=problem.in_flux, error=str(problem)))
    if unsettled := [e for e in observations.values() if args.deep or _is_unsettled(e.evidence)]:
        from pchwatch.workflows.checking import settled

        depth = "deep" if args.deep else "quick" if args.quick else "plain"
        try:
            found = settled(unsettled, ledger, depth, config.share_receipts, progress)
            observations |= {each.path: each for each in found}
        finally:
            progress("")
    evidence += [observation.evidence for observation in observations.values()]
    reports = [report_of(each) for each in sorted(evidence, key=lambda each: each.path)]
    if args.json:
        print_json(pchs=reports)
    else:
        for report in reports:
            verdicts.show(report)
        where = ", ".join(args.paths)
        total = verdicts.summary(reports) if reports else f"no precompiled headers in {where}"
        unbuilt = len(expected) - len(observations)
        say(f"{total} ({plural(unbuilt, 'PCH')} not built yet)" if unbuilt else total)
    return verdicts.despite_ledger(ledger, verdicts.exit_status(reports))


def _is_unsettled(evidence: Evidence) -> bool:
    verdict = judge(evidence).verdict
    return verdict == "suspect" or (verdict == "fresh" and not rests_on_content(evidence))
