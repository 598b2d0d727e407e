"""pchwatch status"""

import argparse
import os
import time

from pchwatch.cli import remote, settings, verdicts
from pchwatch.ledger.statedir import agent_is_running, existing_ledger
from pchwatch.model.limits import MAX_FAILURES
from pchwatch.model.report import Report, wrong_report_of
from pchwatch.model.verdict import judge
from pchwatch.util.console import print_json, say
from pchwatch.util.errors import FOUND, PchwatchError
from pchwatch.util.files import stamp_or_none
from pchwatch.util.text import plural

_UNSEEN: Report = {
    **dict.fromkeys(("cause", "impact", "evidence", "fix")),
    "verdict": "unknown",
    "reason": "it has changed since it was last checked",
    "mismatches": [],
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--history", type=int, default=15, metavar="N", help="entries to show")
    settings.add_flags(parser, "state_dir", "hub", "token_file", "ca_file")


def run(args: argparse.Namespace) -> int:
    config = settings.resolve(args)
    # On a build machine the hub is a setting too, and its token cannot read the fleet.
    ledger = None if args.hub else existing_ledger(config.state_dir, needs_file=True)
    if ledger is None:
        if config.hub:
            return remote.status(args, config)
        raise PchwatchError(
            f"no ledger in {config.state_dir}: use `pchwatch run` or `pchwatch watch` first, "
            "or give --state-dir"
        )
    running = agent_is_running(config.state_dir)
    reports = []
    for report in ledger.reports():
        if found := stamp_or_none(report["path"]):
            outdated = not running and found.ctime_ns / 1e9 > report["checked_at"]
            reports.append(report | _UNSEEN if outdated else report)
    incidents = [each for each in ledger.incidents() if each.closed_at is None]
    wrong = [each.evidence for each in ledger.audits.failures() if each.is_current]
    wrong = [each for each in wrong if judge(each).verdict == "stale"]
    audits = {root: each for root, each in ledger.audits.totals().items() if os.path.isdir(root)}
    history = ledger.history(max(0, args.history))
    if args.json:
        print_json(
            agent_running=running,
            pchs=reports,
            wrong=list(map(wrong_report_of, wrong)),
            audits=[
                {"tree": root, "artefacts": total, "unverified": unverified, "checked_at": at}
                for root, (total, unverified, at) in audits.items()
            ],
            incidents=[each._asdict() for each in incidents],
            history=[each._asdict() for each in history],
        )
    else:
        for report in reports:
            verdicts.show(report)
        say(verdicts.summary(reports) if reports else "no precompiled headers at present")
        for evidence in wrong[:MAX_FAILURES]:
            verdicts.show_wrong(wrong_report_of(evidence))
        for root, (total, unverified, at) in audits.items():
            count = sum(each.tree == root for each in wrong)
            counts = f"{count} wrong, {unverified} unverified"
            say(f"{plural(total, 'object')} in {root}, at {_when(at)}: {counts}")
        if not running:
            say("No agent is running, so this is only what was last recorded.")
        for each in incidents:
            since = _when(each.opened_at)
            about = f"{each.cause}, {each.impact}{each.extent}"
            say(f"incident {each.id}, open since {since}: {about}: {each.pch}")
        if history:
            say()
        for entry in history:
            say(f"{_when(entry.at)} {entry.event} {entry.path}: {entry.detail}")
    return FOUND if incidents or wrong else verdicts.exit_status(reports)


def _when(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))
