"""Pipelines and stores as people see them."""

from typing import NamedTuple

from pchwatch.protocol.builds import PipelineBuild
from pchwatch.util.text import naturally
from pchwatch_hub.rules import tallies
from pchwatch_hub.rules.falls import Fall
from pchwatch_hub.rules.filters import OnePipeline, PipelineFilter
from pchwatch_hub.rules.pipelines import History, Pipeline, key_of
from pchwatch_hub.rules.stores import Store
from pchwatch_hub.rules.tallies import Days, Tally
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import builds, trends
from pchwatch_hub.store.connection import Connection

_PAGE = 50


class Ranking(NamedTuple):
    """The pipelines that lose most avoidable time come first."""

    size: int
    week: Tally  # of the whole fleet, like the next two
    days: Days
    has_samples: bool
    projects: list[str]
    admitted: int
    page: int
    pages: int
    rows: list[tuple[Pipeline, Tally]]


class PipelineDetail(NamedTuple):
    pipeline: Pipeline
    week: Tally
    days: Days
    falls: list[Fall]  # the latest first
    builds: list[PipelineBuild]  # the latest first
    next: float | None


def ranking(redis: Connection, wanted: PipelineFilter, page: int, now: float) -> Ranking:
    known, days = trends.all_pipelines(redis).values(), trends.fleet_history(redis).days
    rows = [(each, tallies.of_the_week(each.week, now)) for each in known if wanted.admits(each)]
    rows.sort(key=lambda row: (-row[1].avoidable_seconds, not row[0].fall, naturally(row[0].name)))
    pages = max(-(-len(rows) // _PAGE), 1)
    page = min(max(page, 1), pages)
    return Ranking(
        len(known),
        tallies.of_the_week(days, now),
        days,
        any(each.is_sample for each in known),
        sorted({each.project for each in known if each.project}, key=naturally),
        len(rows),
        page,
        pages,
        rows[(page - 1) * _PAGE : page * _PAGE],
    )


def detail(
    redis: Connection, wanted: OnePipeline, before: float | None, now: float
) -> PipelineDetail:
    project, builder, branch = wanted
    key = key_of(project, builder)
    if (pipeline := trends.pipelines(redis, [key]).get(key)) is None:
        of_project = f" of the project {project[:200]!r}" if project else " with no project"
        raise Problem("not-found", f"there is no builder {builder[:200]!r}{of_project}")
    history = trends.histories(redis, [key]).get(key, History())
    found = builds.newest(redis, [key], _PAGE + 1, before, branch)
    return PipelineDetail(
        pipeline,
        tallies.of_the_week(history.days, now),
        history.days,
        list(filter(None, (pipeline.fall, *reversed(history.trend.ended)))),
        found[:_PAGE],
        found[_PAGE - 1].started_at if found[_PAGE:] else None,
    )


def fall_at(redis: Connection, build: PipelineBuild) -> Fall | None:
    """The one that began with this build."""
    key = key_of(build.project, build.builder)
    trend = trends.histories(redis, [key]).get(key, History()).trend
    falls = (each for each in (trend.fall, *trend.ended) if each and each.is_worth_showing)
    return next((each for each in falls if each.build == build.id), None)


def stores(redis: Connection, now: float) -> list[Store]:
    """Those in trouble come first."""
    found = trends.all_stores(redis).values()
    return sorted(found, key=lambda each: (not each.unwell_users(now), naturally(each.store)))
