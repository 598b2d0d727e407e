"""pchwatch doctor"""

import argparse
import re
import sys
import textwrap

from pchwatch.builds.discover import select
from pchwatch.cli import settings
from pchwatch.cli.verdicts import despite_ledger
from pchwatch.doctor import examine as doctor
from pchwatch.doctor import inotify
from pchwatch.ledger.statedir import existing_ledger
from pchwatch.model.findings import Finding
from pchwatch.util.console import print_json, progress, say
from pchwatch.util.errors import FOUND, OK, RECORD_IT, UNCERTAIN
from pchwatch.util.text import pasteable, plural

# A comment, or a command, in whose quotes a path may hold a newline.
_LINE = re.compile(r"""#[^\n]*|(?:'[^']*'|"[^"]*"|[^\n])+""")
_COLOURS = {"error": "red", "note": "blue"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="DIR", help="a build tree, or a directory of them")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    settings.add_flags(parser, "state_dir")


def run(args: argparse.Namespace) -> int:
    ledger = existing_ledger(settings.resolve(args).state_dir)
    selection = select(args.dir, ledger.builds.recorded_pchs() if ledger else {})
    trees = [(tree, pchs) for tree, pchs in selection.trees if pchs]
    found = [
        Finding("not-examined", "unknown", f"Cannot tell: {p}.") for _, p in selection.problems
    ]
    if not selection.trees:
        found.append(
            Finding(
                "not-examined",
                "unknown",
                "Cannot tell: there is no PCH here, and no build file that lists them.",
                f"# {RECORD_IT}",
            )
        )
    try:
        for tree, pchs in trees:
            progress(f"examining {tree.root}")
            found += doctor.examine(tree, pchs, ledger)
    finally:
        progress("")
    if trees:
        found += inotify.examine([tree for tree, _ in trees])
    merged = doctor.merged(found)
    severities = {each.severity for each in merged}
    exposed = True if "error" in severities else None if "unknown" in severities else False
    if args.json:
        print_json(
            exposed=exposed,
            findings=[each._asdict() for each in merged if each.severity != "note"],
            notes=[each._asdict() for each in merged if each.severity == "note"],
        )
    else:
        for finding in merged:
            _show(finding)
        count = sum(len(pchs) for _, pchs in trees)
        if exposed is False and not count:
            say(f"{args.dir} is not exposed: it builds no precompiled headers.")
        else:
            state = {True: "is exposed", None: "may be exposed", False: "is not exposed"}[exposed]
            say(f"{args.dir} {state} to stale precompiled headers ({plural(count, 'PCH')}).")
    return despite_ledger(ledger, FOUND if exposed else UNCERTAIN if exposed is None else OK)


def _show(finding: Finding) -> None:
    say(f" {finding.id}", finding.severity, _COLOURS.get(finding.severity, "yellow"))
    if finding.pchs:
        more = f" and {len(finding.pchs) - 1} more" if len(finding.pchs) > 1 else ""
        say(f"  {finding.pchs[0]}{more}")
    for line in textwrap.wrap(finding.message, 96, break_long_words=False, break_on_hyphens=False):
        say(f"  {line}")
    for line in _LINE.findall(finding.fix or ""):
        say(f"      {line if line[0] == '#' else pasteable(line, sys.stdout.encoding)}")
    say()
