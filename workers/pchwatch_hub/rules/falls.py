"""When a series of builds has stopped hitting as it used to. Pure.

The usual rate is the median of the last ten builds that were not low. A build is low if its rate
is 25 points under that, and a fall is a series of low builds. One low build is normal after an edit
to a common header, so the next good one makes it forgotten. A longer fall takes two to end.
"""

from statistics import median_high
from typing import NamedTuple

from pchwatch.protocol.builds import LostCompiles, PipelineBuild

_USUAL_OF, _USUAL_OF_AT_LEAST = 10, 2
_DROP = 0.25
_TOO_SMALL = 0.2  # of the usual number of compiles. An incremental build says little of the cache
_GOOD_TO_END = 2
_MAX_ENDED = 5
_LASTING, _LASTING_IF_EXPECTED = 3, 10  # builds
_FROM_EDITS = ("source-changed", "header-changed", "pch-changed", "first-seen")


class Fall(NamedTuple):
    """It is named after its first build."""

    build: str
    at: float
    branch: str
    commit: str
    worker: str
    owner: str
    rate_before: float
    rate: float
    cause: LostCompiles | None = None  # the costliest of its first build
    later_cause: LostCompiles | None = None  # that of its latest
    builds: int = 1
    is_on_one_branch: bool = False  # and that is not the branch of the last good build
    good_builds: int = 0  # since the latest low one
    ended_at: float | None = None

    @property
    def is_worth_showing(self) -> bool:
        return self.builds > 1 or bool(self.cause and self.cause.avoidable)

    @property
    def is_lasting(self) -> bool:
        """Edits, and a branch that goes its own way, are expected to cost hits for a while."""
        cause = self.later_cause or self.cause
        is_from_edits = cause is not None and cause.id in _FROM_EDITS and not cause.avoidable
        is_expected = is_from_edits or self.is_on_one_branch
        return self.builds >= (_LASTING_IF_EXPECTED if is_expected else _LASTING)


class Trend(NamedTuple):
    rates: tuple[float, ...] = ()  # of the last builds that were not low
    sizes: tuple[int, ...] = ()  # their compiles
    branch: str = ""  # of the last of them
    good_at: float = 0.0
    last_at: float = 0.0
    fall: Fall | None = None
    ended: tuple[Fall, ...] = ()  # the last few


def after(trend: Trend, build: PipelineBuild, owner: str) -> Trend:
    """Builds come as they end, which need not be the order of their commits."""
    rate, size = build.hit_rate, build.losses.compiles
    if rate is None or (trend.sizes and size < _TOO_SMALL * median_high(trend.sizes)):
        return trend
    trend = trend._replace(last_at=max(trend.last_at, build.started_at))
    usual = median_high(trend.rates) if len(trend.rates) >= _USUAL_OF_AT_LEAST else 0
    if rate > usual - _DROP:
        return _after_a_good_one(trend, build, rate)
    if build.started_at < trend.good_at and not trend.fall:
        return trend
    cause = next(iter(build.losses.causes), None)
    own = Fall(
        *(build.id, build.started_at, build.branch, build.commit, build.worker, owner),
        *(usual, rate, cause),
        is_on_one_branch=build.branch != trend.branch,
    )
    if (fall := trend.fall) is None:
        return trend._replace(fall=own)
    first, latest = (own, fall) if trend.good_at < own.at < fall.at else (fall, own)
    return trend._replace(
        fall=first._replace(
            later_cause=latest.later_cause or latest.cause,
            builds=fall.builds + 1,
            is_on_one_branch=fall.is_on_one_branch and build.branch == fall.branch,
            good_builds=0,
        )
    )


def _after_a_good_one(trend: Trend, build: PipelineBuild, rate: float) -> Trend:
    fall, ended = trend.fall, trend.ended
    if fall and build.started_at > fall.at:
        fall = fall._replace(good_builds=fall.good_builds + 1)
        if fall.builds == 1:
            fall = None
        elif fall.good_builds >= _GOOD_TO_END:
            ended = (*ended, fall._replace(ended_at=build.started_at))[-_MAX_ENDED:]
            fall = None
    return trend._replace(
        rates=(*trend.rates, round(rate, 4))[-_USUAL_OF:],
        sizes=(*trend.sizes, build.losses.compiles)[-_USUAL_OF:],
        branch=build.branch,
        good_at=max(trend.good_at, build.started_at),
        fall=fall,
        ended=ended,
    )
