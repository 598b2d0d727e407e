"""pchwatch audit"""

import argparse
import math
import os
import time
from collections.abc import Sequence
from typing import Any

from pchwatch.checks.scope import Scope
from pchwatch.cli import settings, verdicts
from pchwatch.ledger.statedir import open_ledger
from pchwatch.model.evidence import Evidence
from pchwatch.model.report import wrong_report_of
from pchwatch.model.verdict import judge
from pchwatch.system.limits import usable_cores
from pchwatch.system.scratch import remove_abandoned
from pchwatch.system.signals import interrupt_when_told_to_end
from pchwatch.util.console import print_json, progress, say, warn
from pchwatch.util.errors import FOUND, OK, RECORD_IT, UNCERTAIN, PchwatchError
from pchwatch.util.files import canonical
from pchwatch.util.text import plural
from pchwatch.workflows.auditing import Audited, audit_tree, trees_below
from pchwatch.workflows.examine import may_be_wrong
from pchwatch.workflows.session import Session

JUST_COMPILED_SECONDS = 3600
_SHOWN = 10  # of the undecided
_COLOURS = {"repaired": "green", "failed": "red"}

Row = dict[str, Any]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dir", metavar="DIR", help="a build tree, or a directory of them")
    choose = parser.add_mutually_exclusive_group().add_argument
    choose("--all", action="store_true", help="compile every object again and compare it")
    choose("--budget", metavar="SECONDS", help="also verify the least recently verified objects")
    choose("--only", action="append", metavar="PATH", help="verify only this file (repeatable)")
    add("--repair", action="store_true", help="replace what is wrong, in the cache too")
    add("--wait", action="store_true", help="with --repair, wait for a running build")
    add("--timeout", type=float, default=3600.0, metavar="SECONDS", help="the longest --wait")
    add("-j", "--jobs", metavar="N", help="compiles at a time (default: one for each core)")
    add("--json", action="store_true", help="print one JSON object")
    settings.add_flags(parser, "state_dir", "builder")


def run(args: argparse.Namespace) -> int:
    config = settings.resolve(args)
    budget = settings.number_in("--budget", args.budget or "0")
    jobs = int(settings.number_in("--jobs", args.jobs, 1, 4096)) if args.jobs else usable_cores()
    if not os.path.isdir(args.dir):
        raise PchwatchError(f"{args.dir}: no such directory")
    interrupt_when_told_to_end()
    remove_abandoned()
    session = Session(
        open_ledger(config.state_dir), config.builder, shares_receipts=config.share_receipts
    )
    trees, problems = trees_below(args.dir, session.ledger)
    scope = Scope(
        everything=args.all,
        until=time.monotonic() + budget if budget else 0,
        only=_named(args.only or (), args.dir),
        trusts_compiles_since=math.inf if args.all else time.time() - JUST_COMPILED_SECONDS,
        trusts_receipts=not args.all,
        may_guess=True,
        jobs=jobs,
    )
    wait_seconds = args.timeout if args.wait else None
    try:
        audits = [audit_tree(session, tree, scope, args.repair, wait_seconds) for tree in trees]
    finally:
        progress("")
    if strangers := set(scope.only).difference(*(each.found.artefacts for each in audits)):
        raise PchwatchError(
            f"{min(strangers)} is not an object, module or PCH that {args.dir} builds"
        )
    if not problems and not any(each.found.artefacts for each in audits):
        problems = [
            (os.path.realpath(args.dir), f"pchwatch cannot tell what is built here; {RECORD_IT}")
        ]
    if trouble := session.ledger.database.trouble:
        warn(trouble)
    report = _report(audits, problems)
    if args.json:
        print_json(**report)
    else:
        _show(report, audits, args)
    status = _exit_status(report, args)
    is_left = args.repair and any(
        may_be_wrong(e) for each in audits for e in each.found.observations
    )
    return status or (UNCERTAIN if is_left else OK)


def _named(names: Sequence[str], directory: str) -> frozenset[str]:
    """Each may start here, or in the directory."""
    spellings = ((name, os.path.join(directory, name)) for name in names)
    chosen = (inside if not os.path.exists(name) else name for name, inside in spellings)
    return frozenset(canonical(os.path.abspath(each)) for each in chosen)


def _report(audits: Sequence[Audited], problems: Sequence[tuple[str, str]]) -> Row:
    undecided = [(e.path, _why_undecided(e)) for each in audits for e in each.found.undecided]
    return {
        "artefacts": sum(len(each.found.artefacts) for each in audits),
        "verified": sum(len(each.found.verified) for each in audits),
        "unverified": sum(len(each.found.unverified) for each in audits),
        "wrong": [wrong_report_of(e) for each in audits for e in each.found.wrong],
        "unknown": [{"path": path, "why": why} for path, why in (*problems, *undecided)],
        "repairs": [
            {"path": path, "outcome": outcome, "message": message}
            for each in audits
            for path, outcome, message, _ in each.repairs.values()
        ],
    }


def _why_undecided(evidence: Evidence) -> str:
    deep = evidence.deep
    if evidence.in_flux and deep and deep.outcome == "differs":
        return "it differs from a fresh compile, but a build is at work in the tree"
    return (judge(evidence).verdict == "fresh" and deep and deep.reason) or judge(evidence).reason


def _exit_status(report: Row, args: argparse.Namespace) -> int:
    outcomes = {each["path"]: each["outcome"] for each in report["repairs"]}
    untreated = any(each["path"] not in outcomes for each in report["wrong"])
    if untreated or {"failed", "deferred"} & set(outcomes.values()):
        return FOUND
    is_undecided = report["unknown"] and (args.all or args.only or not report["artefacts"])
    return UNCERTAIN if is_undecided or "unverified" in outcomes.values() else OK


def _show(report: Row, audits: Sequence[Audited], args: argparse.Namespace) -> None:
    indent, repaired = verdicts.INDENT, {each["path"] for each in report["repairs"]}
    for row in report["wrong"]:
        verdicts.show_wrong(row, with_fix=row["path"] not in repaired)
    for row in report["repairs"]:
        say(row["path"], f"{row['outcome']:<8} ", _COLOURS.get(row["outcome"], "yellow"))
        say(indent + row["message"])
    for row in report["unknown"][:_SHOWN]:
        say(row["path"], "unknown  ", "yellow")
        say(indent + row["why"])
    if len(report["unknown"]) > _SHOWN:
        say(f"{len(report['unknown']) - _SHOWN} more are unknown; --json lists them")
    counts = f"{len(report['wrong'])} wrong, {report['verified']} verified"
    say(f"{plural(report['artefacts'], 'artefact')}: {counts}, {report['unverified']} unverified")
    if resting := sum(len(each.found.resting_on_faults) for each in audits):
        say(f"Of the unverified, {resting} were compiled with a wrong PCH or module.")
    elif report["unverified"] > len(report["unknown"]) and not args.all and not args.only:
        say("--all compiles each one again and compares; --budget SECONDS does that for some.")
    is_mended = any(each["outcome"] in ("repaired", "unverified") for each in report["repairs"])
    if is_mended and (report["wrong"] or args.only):
        variables = {k: v for each in audits for k, v in each.rebuild_with.items()}
        given = "".join(f" with {name}={value}" for name, value in variables.items())
        say(f"Build again{given}, so that everything that uses the repaired files is rebuilt.")
