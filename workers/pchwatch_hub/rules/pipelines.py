"""What the hub keeps of a pipeline, which is a project and a builder. Pure."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from pchwatch.protocol.builds import LostCompiles, PipelineBuild
from pchwatch_hub.rules import falls, tallies
from pchwatch_hub.rules.falls import Fall, Trend
from pchwatch_hub.rules.sightings import short
from pchwatch_hub.rules.tallies import DAY_SECONDS, WEEK, Tally

MAX_PIPELINES = 1000
MAX_BUILDS = 200  # of one pipeline
_TRUNKS = ("main", "master", "trunk", "develop")
_LATEST = 5
_ACTIVE_SECONDS = WEEK * DAY_SECONDS


class Pipeline(NamedTuple):
    """All that a scrape and the list of pipelines read."""

    project: str
    builder: str
    last_at: float = 0.0
    builds: int = 0  # ever
    week: Mapping[str, Tally] = {}
    hits: tuple[int, ...] = ()  # of each of the latest builds that compiled anything
    compiles: tuple[int, ...] = ()
    cause: LostCompiles | None = None  # the costliest avoidable one of the last of those
    fall: Fall | None = None
    is_sample: bool = False

    @property
    def name(self) -> str:
        return " · ".join(filter(None, (self.project, self.builder)))

    @property
    def hit_rate(self) -> float | None:
        return sum(self.hits) / sum(self.compiles) if self.compiles else None

    def is_established(self, now: float) -> bool:
        """A name that was made for one job never is."""
        return self.builds > 1 and now - self.last_at < _ACTIVE_SECONDS


class History(NamedTuple):
    """The rest, which only the pipeline's own page reads."""

    days: Mapping[str, Tally] = {}
    trunk: Trend = Trend()
    all_branches: Trend = Trend()

    @property
    def trend(self) -> Trend:
        """What is tried on other branches says little, so the trunk decides while it is built."""
        is_built = self.all_branches.last_at - self.trunk.last_at < _ACTIVE_SECONDS
        return self.trunk if is_built and len(self.trunk.rates) > 1 else self.all_branches


def key_of(project: str, builder: str) -> str:
    return short(ascii((project, builder)))


def with_build(
    pipeline: Pipeline, history: History, build: PipelineBuild, owner: str, now: float
) -> tuple[Pipeline, History]:
    history = History(
        tallies.with_build(history.days, build, now),
        falls.after(history.trunk, build, owner) if build.branch in _TRUNKS else history.trunk,
        falls.after(history.all_branches, build, owner),
    )
    if build.losses.compiles:
        pipeline = pipeline._replace(
            hits=(*pipeline.hits, build.losses.hits)[-_LATEST:],
            compiles=(*pipeline.compiles, build.losses.compiles)[-_LATEST:],
            cause=next((each for each in build.losses.causes if each.avoidable), None),
        )
    fall = history.trend.fall
    pipeline = pipeline._replace(
        last_at=max(pipeline.last_at, build.started_at),
        builds=pipeline.builds + 1,
        week=tallies.last(history.days, WEEK, now),
        fall=fall if fall and fall.is_worth_showing else None,
        is_sample=build.is_sample,
    )
    return pipeline, history


def to_forget(
    known: Mapping[str, Pipeline], spared: Collection[str], now: float, retention: float
) -> list[str]:
    """Where there are too many, throw-away names go before a pipeline that is seldom built."""
    counted = [key for key, each in known.items() if each.builds and key not in spared]
    counted.sort(key=lambda key: (known[key].is_established(now), known[key].last_at))
    over = max(len(known) - MAX_PIPELINES, 0)
    return counted[:over] + [key for key in counted[over:] if now - known[key].last_at > retention]
