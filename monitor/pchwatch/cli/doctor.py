"""pchwatch doctor"""

import argparse
import os
import sys
import textwrap
import time
from typing import Any

from pchwatch.builds.ci import job_in
from pchwatch.builds.worker import builder_of, identify
from pchwatch.cli import settings
from pchwatch.cli.verdicts import despite_ledger
from pchwatch.doctor.survey import Survey, survey
from pchwatch.ledger.statedir import existing_ledger
from pchwatch.model.details import Details, diagnosis
from pchwatch.model.findings import MAX_NAMED, Finding
from pchwatch.model.settings import AgentSettings
from pchwatch.model.state import WorkerState
from pchwatch.repair.settings import Fixed, fix_all, planned
from pchwatch.util.console import print_json, progress, say
from pchwatch.util.errors import FOUND, OK, UNCERTAIN, PchwatchError
from pchwatch.util.text import lines_of_fix, plural

_COLOURS = {"error": "red", "note": "blue", "fixed": "green", "failed": "red"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="DIR", help="a build tree, or a directory of them")
    parser.add_argument(
        "--fix", action="store_true", help="apply the fixes that only change ccache's settings"
    )
    parser.add_argument("--dry-run", action="store_true", help="with --fix, only show the changes")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    settings.add_flags(parser, "state_dir", "hub", "worker", "builder", "token_file", "ca_file")


def run(args: argparse.Namespace) -> int:
    if args.dry_run and not args.fix:
        raise PchwatchError("--dry-run goes with --fix")
    config = settings.resolve(args)
    ledger = existing_ledger(config.state_dir)
    surveys: list[tuple[Survey, list[Finding]]] = []

    def examine() -> list[Finding]:
        found = survey(args.dir, ledger, progress)
        surveys.append((found, found.findings))
        return surveys[-1][1]

    try:
        findings = examine()
        fixes = list(planned(findings)) if args.fix else []
        if fixes and not args.dry_run:
            fixes, findings = fix_all(findings, examine)
    finally:
        progress("")
    exposed = _is_exposed(findings)
    if args.json:
        print_json(
            exposed=exposed,
            findings=[_row(each) for each in findings if each.severity != "note"],
            notes=[_row(each) for each in findings if each.severity == "note"],
            **({"fixes": list(map(_row_of_a_fix, fixes))} if args.fix else {}),
        )
    else:
        for finding in findings:
            _show(finding)
        if args.fix:
            _show_fixes(fixes)
        last = next(each for each, found in reversed(surveys) if found is findings)
        _show_totals(os.path.abspath(args.dir), last)
    if args.hub:  # not from the settings, where it is meant for `run` and `watch`
        _tell_hub(config, os.path.realpath(args.dir), findings)
    is_bad = exposed or any(each.outcome == "failed" for each in fixes)
    return despite_ledger(ledger, FOUND if is_bad else UNCERTAIN if exposed is None else OK)


def _tell_hub(config: AgentSettings, root: str, findings: list[Finding]) -> None:
    from pchwatch.hub_client.once import send_once

    builder = config.builder or job_in(os.environ).builder or builder_of(root)
    found = diagnosis(builder, root, time.time(), findings)
    state = WorkerState(*identify([root], config.worker, config.owner))
    send_once(config, state, Details(diagnoses=(found,)))


def _row(finding: Finding) -> dict[str, Any]:
    return {key: value for key, value in finding._asdict().items() if key != "changes"}


def _row_of_a_fix(fixed: Fixed) -> dict[str, Any]:
    changes = [
        {"place": each.place, "key": each.key, "old": each.old, "new": each.new}
        for each in fixed.changes
    ]
    return {**fixed._asdict(), "changes": changes}


def _show_fixes(fixes: list[Fixed]) -> None:
    if not fixes:
        say("There is nothing to change in ccache's settings file.")
    for fixed in fixes:
        say(
            f" {fixed.id}{': ' * bool(fixed.message)}{fixed.message}",
            fixed.outcome,
            _COLOURS.get(fixed.outcome, "yellow"),
        )
        for each in fixed.changes:
            say(f"  {each.place}: {each.key} from {each.old or 'nothing'} to {each.new}")
    say()


def _show_totals(directory: str, found: Survey) -> None:
    if holes := {each.id for each in found.of_objects if each.severity != "unknown"} - {"flagged"}:
        objects, names = plural(found.objects, "object"), ", ".join(sorted(holes))
        say(f"{directory} has {objects}. These findings say how one can be wrong: {names}.")
    exposed = _is_exposed(found.of_pchs)
    if exposed is False and not found.pchs:
        say(f"{directory} is not exposed to stale PCHs: it builds no precompiled headers.")
    else:
        state = {True: "is exposed", None: "may be exposed", False: "is not exposed"}[exposed]
        say(f"{directory} {state} to stale precompiled headers ({plural(found.pchs, 'PCH')}).")


def _is_exposed(findings: list[Finding]) -> bool | None:
    severities = {each.severity for each in findings}
    return True if "error" in severities else None if "unknown" in severities else False


def _show(finding: Finding) -> None:
    say(f" {finding.id}", finding.severity, _COLOURS.get(finding.severity, "yellow"))
    if finding.pchs:
        count = len(finding.pchs) - 1
        more = f" and {'at least ' * (count + 1 == MAX_NAMED)}{count} more" * bool(count)
        say(f"  {finding.pchs[0]}{more}")
    for line in textwrap.wrap(finding.message, 96, break_long_words=False, break_on_hyphens=False):
        say(f"  {line}")
    for line in lines_of_fix(finding.fix, sys.stdout.encoding):
        say(f"      {line}")
    say()
