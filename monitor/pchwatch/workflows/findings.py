"""The lines in which `run` names what it has found wrong."""

from collections.abc import Sequence

from pchwatch.model.evidence import Evidence
from pchwatch.model.report import in_one_line, report_of
from pchwatch.util.text import plural

SHOWN = 10  # a new compiler can make every object wrong


def first_few(lines: Sequence[str]) -> list[str]:
    rest = len(lines) - SHOWN
    return [*lines[:SHOWN], f"and {rest} more like these"] if rest > 0 else list(lines)


def line_on_wrong(evidence: Evidence) -> str:
    return f"wrong {evidence.path}: {in_one_line(report_of(evidence))}"


def line_on_undecided(count: int) -> str:
    return f"no proof could decide {plural(count, 'hit')} whose receipts differ from the files"
