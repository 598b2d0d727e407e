"""Verdicts as text, and as an exit status."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pchwatch.model.report import Report, mismatch_in_words
from pchwatch.model.verdict import VERDICTS
from pchwatch.util.console import say, warn
from pchwatch.util.errors import BAD_INPUT, FOUND, OK, UNCERTAIN
from pchwatch.util.text import pasteable, plural

if TYPE_CHECKING:
    from pchwatch.ledger.ledger import Ledger

INDENT = " " * 9
_COLOURS = {"fresh": "green", "pending": "blue", "stale": "red"}
_IMPACTS = {
    "breaks": "It breaks the build or the program.",
    "harmless": "It does no harm yet.",
    "undetermined": "`pchwatch check --deep` may tell whether it does harm.",
}
_MISMATCHES_SHOWN = 5


def show(report: Report) -> None:
    verdict = report["verdict"]
    say(report["path"], f"{verdict:<9}", _COLOURS.get(verdict, "yellow"))
    if verdict == "stale":
        say(f"{INDENT}{report['cause']}: {report['reason']}. {_IMPACTS[report['impact']]}")
    else:
        say(INDENT + report["reason"])
    _show_details(report)


def show_wrong(report: Report, with_fix: bool = True) -> None:
    say(report["path"], "wrong    ", "red")
    say(f"{INDENT}{report['cause']}: {report['reason']}")
    _show_details(report if with_fix else report | {"fix": None})


def _show_details(report: Report) -> None:
    mismatches = report["mismatches"]
    for mismatch in mismatches[:_MISMATCHES_SHOWN]:
        say(INDENT + mismatch_in_words(mismatch))
    if len(mismatches) > _MISMATCHES_SHOWN:
        say(f"{INDENT}and more; --json lists them")
    if report["fix"]:
        say(f"{INDENT}fix: {pasteable(report['fix'], sys.stdout.encoding)}")


def summary(reports: Sequence[Report]) -> str:
    counts = Counter(report["verdict"] for report in reports)
    parts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    return f"{plural(len(reports), 'PCH')}: {parts}"


def exit_status(reports: Sequence[Report]) -> int:
    verdicts = {report["verdict"] for report in reports}
    return FOUND if "stale" in verdicts else UNCERTAIN if verdicts & {"suspect", "unknown"} else OK


def despite_ledger(ledger: "Ledger | None", status: int) -> int:
    """What the files prove stands, but without its history no command gives an all-clear."""
    if ledger and ledger.database.failure:
        warn(str(ledger.database.failure))
        return FOUND if status == FOUND else BAD_INPUT
    return status
