"""What a worker's own page shows beyond its state: recent builds, and the doctor's findings."""

from collections.abc import Iterable
from typing import NamedTuple

from pchwatch.model.findings import Finding
from pchwatch.model.misses import Cause, Losses

MAX_BUILDS = 20  # that are sent at a time
MAX_DIAGNOSES = 20  # of one worker
MAX_CAUSES = 5
_MAX_FINDINGS = 20
_MAX_TEXT = 1000
# The verdicts and the builds show these, and sooner. The last one also names flags.
_SHOWN_ELSEWHERE = ("stale", "wrong", "flagged", "lost-hits")


class Loss(NamedTuple):
    """Compiles with one root cause."""

    cause: str
    compiles: int
    seconds: float
    avoidable: bool = False
    header: str | None = None
    detail: str = ""  # with no secret value
    fix: str | None = None


class RecordedBuild(NamedTuple):
    """What the cache did in one build."""

    id: int  # in the worker's ledger, for `pchwatch misses --build`
    at: float  # by the worker's clock
    builder: str
    hits: int = 0
    misses: int = 0
    uncacheable: int = 0
    seconds_lost: float = 0.0
    causes: tuple[Loss, ...] = ()  # the costliest few
    page: str = ""  # its id at the hub, if `run` has reported it

    @property
    def hit_rate(self) -> float | None:
        compiles = self.hits + self.misses + self.uncacheable
        return self.hits / compiles if compiles > 0 else None


class Advice(NamedTuple):
    """One finding of the doctor's."""

    id: str
    severity: str
    message: str
    fix: str | None = None


class Diagnosis(NamedTuple):
    """The doctor's last look at one of a builder's trees."""

    builder: str
    tree: str
    at: float  # by the worker's clock
    findings: tuple[Advice, ...] = ()


class Details(NamedTuple):
    """These replace a builder's diagnosis, and its builds from the earliest of them on."""

    builds: tuple[RecordedBuild, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()


def recorded_build(number: int, at: float, builder: str, losses: Losses) -> RecordedBuild:
    causes = tuple(map(_loss, losses.causes[:MAX_CAUSES]))
    seconds = round(sum(each.seconds for each in losses.causes), 3)
    return RecordedBuild(number, at, builder, *losses[:3], seconds, causes)


def _loss(cause: Cause) -> Loss:
    header = cause.header and cause.header[-_MAX_TEXT:]
    words = cause.detail[:_MAX_TEXT], whole_fix(cause.fix)
    return Loss(cause.id, cause.count, cause.seconds, cause.avoidable, header, *words)


def whole_fix(fix: str | None) -> str | None:
    """A command that was cut short could do harm, so a long one is not sent."""
    return fix if len(fix or "") <= _MAX_TEXT else None


def diagnosis(builder: str, tree: str, at: float, findings: Iterable[Finding]) -> Diagnosis:
    advice = [
        Advice(e.id, e.severity, e.message[:_MAX_TEXT], whole_fix(e.fix or ""))
        for e in findings
        if e.id not in _SHOWN_ELSEWHERE
    ]
    return Diagnosis(builder, tree, at, tuple(advice[:_MAX_FINDINGS]))
