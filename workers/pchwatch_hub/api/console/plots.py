"""The bars of a plot with one bar for each build. Lengths are percentages, so it fits any width."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pchwatch.model.details import RecordedBuild
from pchwatch.util.text import in_seconds

_LEAST_PLACES = 12  # so that a few builds do not get huge bars
_SHARE_OF_ITS_PLACE = 0.75
_LEAST_HEIGHT = 1.5  # a build at zero is still there to be seen


class Bar(NamedTuple):
    x: float
    width: float
    height: float
    label: str


class Plot(NamedTuple):
    top: str  # the value at its upper edge
    bars: list[Bar]


def percent(rate: float) -> str:
    """Never rounded to all or nothing."""
    whole = f"{rate:.0%}"
    return {"0%": "under 1%", "100%": "over 99%"}.get(whole, whole) if 0 < rate < 1 else whole


def hit_rate(oldest_first: Sequence[RecordedBuild]) -> Plot:
    return _plot(oldest_first, [each.hit_rate for each in oldest_first], 1, percent)


def time_lost(oldest_first: Sequence[RecordedBuild]) -> Plot:
    values = [each.seconds_lost for each in oldest_first]
    most = max(1, *values)
    unit = 10 ** math.floor(math.log10(most))
    return _plot(oldest_first, values, math.ceil(most / unit) * unit, in_seconds)


def _plot(
    builds: Sequence[RecordedBuild],
    values: Sequence[float | None],
    top: float,
    in_words: Callable[[float], str],
) -> Plot:
    place = 100 / max(len(builds), _LEAST_PLACES)
    bars = [
        Bar(
            round(100 - place * (len(builds) - number), 2),
            round(place * _SHARE_OF_ITS_PLACE, 2),
            round(min(max(100 * value / top, _LEAST_HEIGHT), 100), 2),
            f"Build {build.id}: {in_words(value)}",
        )
        for number, (build, value) in enumerate(zip(builds, values, strict=True))
        if value is not None
    ]
    return Plot(in_words(top), bars)
