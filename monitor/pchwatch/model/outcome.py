"""What came of a step under `pchwatch run`, over all of its runs."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from pchwatch.model.evidence import Evidence
from pchwatch.model.misses import Losses, as_report
from pchwatch.model.receipt import Way
from pchwatch.model.report import wrong_report_of
from pchwatch.model.state import MAX_STORES, CacheUse
from pchwatch.model.stores import sum_of
from pchwatch.util.console import SCHEMA

_KILLED = 128  # and the signal's number, as a shell gives it


class Verified(NamedTuple):
    artefacts: int
    unverified: int
    ways: Counter[Way]

    @property
    def total(self) -> int:
        return self.ways.total()

    @property
    def as_reported(self) -> dict[str, int]:
        ways = self.ways
        return {
            "compile": ways["compile"],
            "receipt": ways["receipt"],
            "proof": ways["proof"] + ways["text"],
        }


NOTHING = Verified(0, 0, Counter())


class Outcome(NamedTuple):
    status: int  # negative for a signal
    runs: int
    verified: Verified = NOTHING  # after the last run
    wrong: Sequence[Evidence] = ()  # in any run
    seconds_saved: float = 0.0
    losses: Losses = Losses()

    def as_report(self) -> dict[str, Any]:
        losses = as_report(self.losses)
        return {
            "schema": SCHEMA,
            "status": self.status if self.status >= 0 else _KILLED - self.status,
            "runs": self.runs,
            "artefacts": self.verified.artefacts,
            "verified": self.verified.total,
            "unverified": self.verified.unverified,
            "verified_by": self.verified.as_reported,
            "wrong": list(map(wrong_report_of, self.wrong)),
            "seconds_saved": round(self.seconds_saved, 3),
            "losses": losses,
            "stores": losses["stores"],
        }

    def as_use(self) -> CacheUse:
        """What it adds to its builder's running totals."""
        losses, misses, seconds = self.losses, dict[str, int](), dict[str, float]()
        for each in losses.causes:
            misses = sum_of(misses, {each.id: each.count})
            seconds = sum_of(seconds, {each.id: each.seconds})
        return CacheUse(
            compiles={"hit": losses.hits, "miss": losses.misses, "uncacheable": losses.uncacheable},
            misses=misses,
            seconds=seconds,
            verified=self.verified.as_reported,
            seconds_saved=max(self.seconds_saved, 0),
            stores=tuple(losses.stores[:MAX_STORES]),
            unverified=self.verified.unverified,
        )
