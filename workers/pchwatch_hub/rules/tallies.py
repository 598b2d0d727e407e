"""Builds added up by the day, in UTC. Pure."""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import add
from typing import NamedTuple

from pchwatch.protocol.builds import PipelineBuild

DAY_SECONDS = 24 * 3600
DAYS_KEPT = 56
WEEK = 7


class Tally(NamedTuple):
    builds: int = 0
    compiles: int = 0
    hits: int = 0
    artefacts: int = 0
    verified: int = 0
    wrong: int = 0
    seconds_saved: float = 0.0
    avoidable_seconds: float = 0.0

    @property
    def hit_rate(self) -> float | None:
        return self.hits / self.compiles if self.compiles else None

    @property
    def verified_share(self) -> float | None:
        return min(self.verified / self.artefacts, 1) if self.artefacts else None

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(add, self, other))


Days = Mapping[str, Tally]  # by the number of the day since 1970


def day_of(at: float) -> int:
    return int(at // DAY_SECONDS)


def with_build(days: Days, build: PipelineBuild, now: float) -> Days:
    own = Tally(
        builds=1,
        compiles=build.losses.compiles,
        hits=build.losses.hits,
        artefacts=build.artefacts,
        verified=build.verified,
        wrong=build.wrong_count,
        seconds_saved=max(build.seconds_saved, 0),
        avoidable_seconds=build.avoidable_seconds,
    )
    day = str(day_of(build.started_at))
    return last({**days, day: days.get(day, Tally()).plus(own)}, DAYS_KEPT, now)


def last(days: Days, count: int, now: float) -> Days:
    """Today is one of them."""
    first = day_of(now) - count + 1
    return {day: each for day, each in days.items() if int(day) >= first}


def total(tallies: Iterable[Tally]) -> Tally:
    return reduce(Tally.plus, tallies, Tally())


def of_the_week(days: Days, now: float) -> Tally:
    return total(last(days, WEEK, now).values())
