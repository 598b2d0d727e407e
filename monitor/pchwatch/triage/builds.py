"""Triage a Buildbot build from its steps' logs, wherever those come from."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pchwatch.triage.reading import triage
from pchwatch.triage.report import Report, combined
from pchwatch.util.errors import FormatError

Record = Mapping[str, Any]  # a build, step, log, ... as Buildbot's data API gives it

SUCCESS, WARNINGS, FAILURE, SKIPPED, EXCEPTION, RETRY, CANCELLED = range(7)


def triage_steps(
    steps: Iterable[Record],
    logs_of: Callable[[Record], Iterable[Record]],
    chunks_of: Callable[[Record], Iterable[bytes]],
) -> Report:
    """Every step that went wrong must be accounted for: one with no visible error counts as one."""
    reports = []
    for step in steps:
        if step["results"] in (SUCCESS, WARNINGS, SKIPPED, None):
            continue
        found = combined([_triage_log(log, chunks_of) for log in logs_of(step) if _is_output(log)])
        reports.append(found)
        if not found.other_errors and (not found.findings or step["results"] != FAILURE):
            reports.append(_one_error(f"step {step['name']} failed for a reason not in its log"))
    return combined(reports)


def content_chunks(log: Record, content: str) -> Iterator[bytes]:
    """Buildbot's `content` -> text. In a stdio log each line begins with its stream's letter."""
    skip = 1 if log["type"] == "s" else 0
    start = 0
    while start < len(content):
        end = content.find("\n", start + 1_000_000) + 1 or len(content)
        lines = content[start:end].split("\n")
        yield "\n".join(line[skip:] for line in lines).encode(errors="replace")
        start = end


def _is_output(log: Record) -> bool:
    # Buildbot's compile steps copy lines of their output into a log named "warnings (N)".
    return log["type"] != "h" and not log["name"].startswith("warnings (")


def _triage_log(log: Record, chunks_of: Callable[[Record], Iterable[bytes]]) -> Report:
    if not log["num_lines"]:
        return Report()
    try:
        return triage(chunks_of(log))
    except FormatError as error:
        return _one_error(f"log {log['name']}: {error}")


def _one_error(text: str) -> Report:
    return Report(other_errors=1, other_error_examples=(text,))
