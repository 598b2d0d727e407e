"""What triage found, and whose fault that makes the failure."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple

from pchwatch.triage.wordings import Kind

Fault = Literal["worker", "change", "mixed", "unclear"]

MAX_FINDINGS = 200
MAX_EXAMPLES = 3


class Advice(NamedTuple):
    fault: Fault
    title: str
    cause: str
    fix: str


_INVALIDATE = "On the worker, run `pchwatch invalidate` on the build directory."

# Only "worker" holds a blame message back, so it is kept for what a change can hardly bring about.
# A corrupt PCH is not among them: a change to the compiler itself can write one.
_ADVICE: dict[Kind, Advice] = {
    "input-changed": Advice(
        "worker",
        "stale PCH",
        "A compiler cache served a PCH built from another version of this input, "
        "or the build does not know that the PCH needs it.",
        f"{_INVALIDATE} Deleting the PCH is not enough: a cache would serve it again.",
    ),
    "input-missing": Advice(
        "worker",
        "stale PCH",
        "The PCH was built from a file that is gone: the tree moved, the toolchain changed, "
        "or a cache served a PCH from another directory.",
        _INVALIDATE,
    ),
    "out-of-date": Advice(
        "worker",
        "out-of-date PCH or module",
        "It is left over from an earlier build, and something that it depends on was rebuilt.",
        "On the worker, delete it and any module cache, then build again.",
    ),
    "compiler-changed": Advice(
        "worker",
        "PCH from another compiler",
        "The compiler was updated after the PCH was built or cached.",
        "On the worker, build from clean. If it comes back, clear the compiler cache.",
    ),
    "corrupt": Advice(
        "unclear",
        "unreadable PCH",
        "A killed build, a full disk or a bad cache entry damaged it, "
        "or the change broke the compiler or the rule that writes it.",
        "Delete it and build again, past the compiler cache.",
    ),
    "pch-missing": Advice(
        "unclear",
        "missing PCH",
        "It failed to build, was deleted, or the build does not wait for it.",
        "Look for an earlier error, then check that the source depends on the PCH.",
    ),
    "out-of-memory": Advice(
        "unclear",
        "no memory for the PCH",
        "The worker ran short of memory or address space, or the PCH grew.",
        "Build with fewer parallel jobs or a 64-bit compiler.",
    ),
    "rejected": Advice(
        "unclear",
        "rejected PCH or module",
        "The compiler refused it, for a reason that this message does not settle.",
        "Build from clean. If it comes back, compare its flags with the source's.",
    ),
    "flags-mismatch": Advice(
        "change",
        "flags differ from the PCH's",
        "The source and the PCH were compiled with different options or macros.",
        "Give both the same flags, or exclude the source from the PCH. "
        "If no flag changed, the worker kept an old PCH: build from clean.",
    ),
    "included-twice": Advice(
        "unclear",
        "header defined both in the PCH and after it",
        "GCC read this header again although the PCH holds it. If the header has `#pragma once` "
        "or a guard, the PCH is stale. If not, the header lacks one.",
        "On the worker, run `pchwatch check` on the build directory, which tells the two apart.",
    ),
    "misuse": Advice(
        "change",
        "PCH used wrongly",
        "The source or its build rule does not use the PCH as the compiler requires.",
        "Include the PCH's header first, in the PCH's language, or exclude the source from it.",
    ),
    "cache-failed": Advice(
        "worker",
        "failure of the compiler cache",
        "The cache could not use its directory, its server or its store, so it compiled nothing.",
        "On the worker, mend what the cache's message names, then build again.",
    ),
    "cache-error": Advice(
        "unclear",
        "error of the compiler cache",
        "The cache refused its settings or the compile. The worker or the change may give either.",
        "If the change touches neither the compiler nor the cache's settings, look at the worker.",
    ),
}
_MODULE_ADVICE = Advice(
    "worker",
    "stale module",
    "A compiled module is left over from an earlier build, or came from a cache, and something "
    "that it was built from has changed since.",
    "On the worker, run `pchwatch audit --all --repair` on the build directory. For a module that "
    "the compiler keeps in a cache of its own, delete that cache.",
)
_MTIME_ADVICE = Advice(
    "worker",
    "stale PCH",
    "The input's modification time changed without a rebuild, "
    "or a compiler cache restored a PCH that holds old times.",
    f"{_INVALIDATE} With a compiler cache, also compile with `-Xclang -fno-pch-timestamp`.",
)


@dataclass(frozen=True)
class Finding:
    """One distinct failure. Paths are as the log has them; None is what it does not say."""

    kind: Kind
    pch: str | None = None
    input: str | None = None
    field: str | None = None
    recorded: int | str | None = None
    actual: int | str | None = None
    count: int = 1

    @property
    def is_module(self) -> bool:
        """GCC names a module, and not its file."""
        name = self.pch or ""
        is_gccs = self.kind == "out-of-date" and bool(name) and not name.lower().endswith(".pch")
        return is_gccs or name.endswith((".pcm", ".gcm"))

    @property
    def is_of_a_cache(self) -> bool:
        """Then `field` is the cache's name, and `actual` what it said."""
        return self.kind in ("cache-failed", "cache-error")

    @property
    def advice(self) -> Advice:
        if self.is_module and self.kind in ("input-changed", "input-missing", "out-of-date"):
            return _MODULE_ADVICE
        if self.kind == "input-changed" and self.field == "mtime":
            return _MTIME_ADVICE
        return _ADVICE[self.kind]

    @property
    def stale(self) -> bool:
        """Whether it points at the worker's own leftovers."""
        return self.advice.fault == "worker" and not self.is_of_a_cache

    def as_json(self) -> dict[str, Any]:
        fault, _, cause, fix = self.advice
        return {**asdict(self), "fault": fault, "cause": cause, "fix": fix}


class Report(NamedTuple):
    findings: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()  # the compiler went on without the PCH
    other_errors: int = 0
    other_error_examples: tuple[str, ...] = ()
    findings_omitted: int = 0  # errors past MAX_FINDINGS, which keep only their kind
    builder: str | None = None
    worker: str | None = None
    lines_skimmed: int = 0  # errors of a flood, which were counted by their words alone

    @property
    def pch_failure(self) -> bool:
        return not all(finding.is_of_a_cache for finding in self.findings)

    @property
    def fault(self) -> Fault | None:
        """None without a failure of a PCH or a cache: an ordinary error may be anybody's."""
        faults = {finding.advice.fault for finding in self.findings}
        if not faults:
            return None
        if "worker" in faults:
            return "mixed" if len(faults) > 1 or self.other_errors else "worker"
        return "change" if faults == {"change"} else "unclear"

    def as_json(self) -> dict[str, Any]:
        return {
            "pch_failure": self.pch_failure,
            "fault": self.fault,
            **self._asdict(),
            "findings": [finding.as_json() for finding in self.findings],
            "warnings": [finding.as_json() for finding in self.warnings],
        }


def merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Each failure once. One whose reason was cut off joins the same failure with a reason."""
    findings = list(findings)
    with_reason = {(f.kind, f.pch, f.input): f for f in reversed(findings) if f.field}
    counts: dict[Finding, int] = {}
    for finding in findings:
        same = finding
        if finding.input and not finding.field:
            same = with_reason.get((finding.kind, finding.pch, finding.input), finding)
        same = replace(same, count=0)
        counts[same] = counts.get(same, 0) + finding.count
    return tuple(replace(finding, count=count) for finding, count in counts.items())


def combined(reports: Sequence[Report]) -> Report:
    """Several logs of one build, as one report."""
    examples = [text for report in reports for text in report.other_error_examples]
    return Report(
        findings=merged(finding for report in reports for finding in report.findings),
        warnings=merged(finding for report in reports for finding in report.warnings),
        other_errors=sum(report.other_errors for report in reports),
        other_error_examples=tuple(examples[:MAX_EXAMPLES]),
        findings_omitted=sum(report.findings_omitted for report in reports),
        lines_skimmed=sum(report.lines_skimmed for report in reports),
    )
