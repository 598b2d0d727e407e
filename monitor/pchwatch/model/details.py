"""What a worker's own page shows beyond its state: recent builds, and the doctor's findings."""

from collections.abc import Iterable
from typing import NamedTuple

from pchwatch.model.findings import Finding
from pchwatch.model.misses import Losses

MAX_BUILDS = 20  # that are sent at a time
MAX_DIAGNOSES = 20  # of one worker
_MAX_CAUSES = 5
_MAX_FINDINGS = 20
_MAX_TEXT = 1000
# The verdicts and the builds show these, and sooner. The last one also names flags.
_SHOWN_ELSEWHERE = ("stale", "wrong", "flagged", "lost-hits")


class Loss(NamedTuple):
    """Compiles with one root cause. No flag or setting is named, since one may hold a secret."""

    cause: str
    compiles: int
    seconds: float
    avoidable: bool = False
    header: str | None = None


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

    @property
    def hit_rate(self) -> float | None:
        return self.hits / asked if (asked := self.hits + self.misses) > 0 else None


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
    causes = tuple(
        Loss(e.id, e.count, e.seconds, e.avoidable, e.header and e.header[-_MAX_TEXT:])
        for e in losses.causes[:_MAX_CAUSES]
    )
    seconds = round(sum(each.seconds for each in losses.causes), 3)
    return RecordedBuild(number, at, builder, *losses[:3], seconds, causes)


def diagnosis(builder: str, tree: str, at: float, findings: Iterable[Finding]) -> Diagnosis:
    # A command that was cut short could do harm, so a long fix is left to the doctor itself.
    advice = [
        Advice(e.id, e.severity, e.message[:_MAX_TEXT], fix if len(fix) <= _MAX_TEXT else None)
        for e in findings
        if e.id not in _SHOWN_ELSEWHERE
        for fix in [e.fix or ""]
    ]
    return Diagnosis(builder, tree, at, tuple(advice[:_MAX_FINDINGS]))
