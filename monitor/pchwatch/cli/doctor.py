"""pchwatch doctor"""

import argparse
import os
import re
import sys
import textwrap

from pchwatch.builds.audited import with_plain_trees
from pchwatch.builds.discover import select
from pchwatch.cli import settings
from pchwatch.cli.verdicts import despite_ledger
from pchwatch.doctor import examine as doctor
from pchwatch.doctor import inotify, objects
from pchwatch.ledger.ledger import Ledger
from pchwatch.ledger.statedir import existing_ledger
from pchwatch.model.findings import Finding
from pchwatch.util.console import print_json, progress, say
from pchwatch.util.errors import FOUND, OK, RECORD_IT, UNCERTAIN
from pchwatch.util.files import is_within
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
    of_objects: list[Finding] = []
    objects_count = 0
    try:
        for tree, pchs in trees:
            progress(f"examining {tree.root}")
            found += doctor.examine(tree, pchs, ledger)
        memory, top = ledger or Ledger(None), os.path.realpath(args.dir)
        roots = [root for root in memory.audits.last_steps() if is_within(root, top)]
        for tree in with_plain_trees((each for each, _ in selection.trees), roots):
            progress(f"screening {tree.root}")
            more, count = objects.examine(tree, memory)
            of_objects, objects_count = of_objects + more, objects_count + count
    finally:
        progress("")
    if trees:
        found += inotify.examine([tree for tree, _ in trees])
    merged = doctor.merged(found + of_objects)
    exposed = _is_exposed(merged)
    if args.json:
        print_json(
            exposed=exposed,
            findings=[each._asdict() for each in merged if each.severity != "note"],
            notes=[each._asdict() for each in merged if each.severity == "note"],
        )
    else:
        for finding in merged:
            _show(finding)
        if holes := {each.id for each in of_objects if each.severity != "unknown"} - {"flagged"}:
            ways = plural(len(holes), "way")
            say(f"{args.dir} can get wrong objects in {ways} ({plural(objects_count, 'object')}).")
        count, to_pchs = sum(len(pchs) for _, pchs in trees), _is_exposed(found)
        if to_pchs is False and not count:
            say(f"{args.dir} is not exposed to stale PCHs: it builds no precompiled headers.")
        else:
            state = {True: "is exposed", None: "may be exposed", False: "is not exposed"}[to_pchs]
            say(f"{args.dir} {state} to stale precompiled headers ({plural(count, 'PCH')}).")
    return despite_ledger(ledger, FOUND if exposed else UNCERTAIN if exposed is None else OK)


def _is_exposed(findings: list[Finding]) -> bool | None:
    severities = {each.severity for each in findings}
    return True if "error" in severities else None if "unknown" in severities else False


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
