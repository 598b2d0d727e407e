"""A report in words: for a terminal, or as a Markdown comment."""

from collections.abc import Callable, Iterator

from pchwatch.triage.report import MAX_FINDINGS, Fault, Finding, Report
from pchwatch.util.text import code_span, plural

Quote = Callable[[str], str]  # applied to everything that came from the log

_MAX_SHOWN = 10
_HEADLINES: dict[Fault | None, str] = {
    "worker": "Probably the worker's fault, not the change's: every error is a stale PCH.",
    "mixed": "The worker has a stale PCH, but other errors stand beside it: "
    "the change may be at fault too.",
    "change": "Possibly the change's fault: a source does not fit the PCH that it uses.",
    "unclear": "A PCH failed, but the log does not show whose fault that is.",
    None: "No PCH failure in this log, so nothing in it points to the cache.",
}
_CACHE_HEADLINES: dict[Fault | None, str] = {
    "worker": "Probably the worker's fault, not the change's: its compiler cache failed.",
    "mixed": "The worker's compiler cache failed, but other errors stand beside that: "
    "the change may be at fault too.",
    "unclear": "The compiler cache gave an error, but the log does not show whose fault that is.",
}


def as_text(report: Report) -> Iterator[str]:
    yield _headline(report)
    for heading, details in _sections(report, str):
        yield ""
        yield heading
        yield from (f"  {detail}" for detail in details)


def as_markdown(report: Report) -> Iterator[str]:
    yield f"**{_headline(report)}**"
    for heading, details in _sections(report, code_span):
        yield ""
        yield heading
        yield from (f"- {detail}" for detail in details)


def _headline(report: Report) -> str:
    deciding = [each for each in report.findings if each.advice.fault == "worker"]
    if any(each.is_of_a_cache for each in deciding or report.findings):
        return _CACHE_HEADLINES[report.fault]
    has_module = any(each.is_module for each in report.findings)
    return _HEADLINES[report.fault].replace("PCH", "PCH or module" if has_module else "PCH")


def _sections(report: Report, quote: Quote) -> Iterator[tuple[str, list[str]]]:
    origin = {"builder": report.builder, "worker": report.worker}
    if names := [f"{role} {quote(name)}" for role, name in origin.items() if name]:
        yield f"From {' on '.join(names)}.", []
    for noun, findings in (("error", report.findings), ("warning", report.warnings)):
        for finding in findings[:_MAX_SHOWN]:
            title = finding.advice.title
            heading = f"{title[0].upper()}{title[1:]} ({plural(finding.count, noun)}):"
            yield heading, list(_details(finding, quote))
        if len(findings) > _MAX_SHOWN:
            yield f"And {len(findings) - _MAX_SHOWN} more, which `--json` lists.", []
    if report.findings_omitted:
        omitted = plural(report.findings_omitted, "error")
        yield f"After {MAX_FINDINGS} distinct failures, {omitted} were counted by kind alone.", []
    if report.lines_skimmed:
        skimmed = plural(report.lines_skimmed, "error")
        yield f"There are so many that {skimmed} were counted without their context.", []
    if report.other_errors:
        ending = ":" if report.other_errors == len(report.other_error_examples) else ", first:"
        noun = "other error" if report.findings else "error"
        examples = [quote(text) for text in report.other_error_examples]
        yield plural(report.other_errors, noun) + ending, examples


def _details(finding: Finding, quote: Quote) -> Iterator[str]:
    if finding.pch:
        yield f"{'Module' if finding.is_module else 'PCH'}: {quote(finding.pch)}"
    if finding.input:
        yield f"Input: {quote(finding.input)}"
    if finding.is_of_a_cache:
        yield f"{finding.field} said: {quote(str(finding.actual))}"
    elif finding.recorded is not None and finding.actual is not None:
        recorded, actual = quote(str(finding.recorded)), quote(str(finding.actual))
        yield f"Differs: {quote(finding.field or 'version')} was {recorded}, now {actual}"
    elif finding.field:
        yield f"Differs: {quote(finding.field)}"
    yield f"Likely cause: {finding.advice.cause}"
    yield f"Cure: {finding.advice.fix}"
