"""The bars of a plot, one for each build or day. Lengths are percentages, so it fits any width."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from pchwatch.model.details import RecordedBuild
from pchwatch.protocol.builds import PipelineBuild
from pchwatch.util.text import in_seconds
from pchwatch_hub.rules.tallies import DAY_SECONDS, DAYS_KEPT, WEEK, Days, Tally, day_of

_LEAST_PLACES = 12  # so that a few builds do not get huge bars
_SHARE_OF_ITS_PLACE = 0.75
_LEAST_HEIGHT = 1.5  # a build at zero is still there to be seen


class Point(NamedTuple):
    name: str
    value: float | None
    is_marked: bool = False


class Bar(NamedTuple):
    x: float
    width: float
    height: float
    label: str
    is_marked: bool


class Plot(NamedTuple):
    top: str  # the value at its upper edge
    bars: list[Bar]


def percent(rate: float) -> str:
    """Never rounded to all or nothing."""
    whole = f"{rate:.0%}"
    return {"0%": "under 1%", "100%": "over 99%"}.get(whole, whole) if 0 < rate < 1 else whole


def date_of(at: float, pattern: str = "%Y-%m-%d") -> str:
    return time.strftime(pattern, time.gmtime(min(max(at, 0), 2**34)))


def of_builds(
    oldest_first: Sequence[RecordedBuild | PipelineBuild], figure: str, marked: Collection[str] = ()
) -> list[Point]:
    def name_of(build: RecordedBuild | PipelineBuild) -> str:
        if isinstance(build, RecordedBuild):
            return date_of(build.at, "%Y-%m-%d %H:%M UTC")
        return build.commit[:10] or date_of(build.started_at, "%Y-%m-%d %H:%M UTC")

    return [Point(name_of(e), getattr(e, figure), e.id in marked) for e in oldest_first]


def of_days(days: Days, figure: str, now: float) -> list[Point]:
    """Up to today, in whole weeks. A day with no build leaves a gap."""
    today = day_of(now)
    weeks = max((today - min(map(int, days), default=today)) // WEEK + 1, 2)
    shown = range(today - min(weeks * WEEK, DAYS_KEPT) + 1, today + 1)
    tallies = ((day, days.get(str(day), Tally())) for day in shown)
    return [
        Point(date_of(day * DAY_SECONDS), getattr(each, figure) if each.builds else None)
        for day, each in tallies
    ]


def rates(points: Sequence[Point]) -> Plot:
    return _plot(points, 1, percent)


def times(points: Sequence[Point]) -> Plot:
    most = max(1, *(each.value or 0 for each in points))
    whole = next(each for each in (3600, 60, 1) if most >= 2 * each or each == 1)
    unit = whole * 10 ** math.floor(math.log10(most / whole))
    return _plot(points, math.ceil(most / unit) * unit, in_seconds)


def _plot(points: Sequence[Point], top: float, in_words: Callable[[float], str]) -> Plot:
    place = 100 / max(len(points), _LEAST_PLACES)
    bars = [
        Bar(
            round(100 - place * (len(points) - number), 2),
            round(place * _SHARE_OF_ITS_PLACE, 2),
            round(min(max(100 * each.value / top, _LEAST_HEIGHT), 100), 2),
            f"{each.name}: {in_words(each.value)}",
            each.is_marked,
        )
        for number, each in enumerate(points)
        if each.value is not None
    ]
    return Plot(in_words(top), bars)
