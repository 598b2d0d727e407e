"""The builds that `pchwatch run` reports: taking one in, and finding it again."""

from typing import NamedTuple

from pchwatch.protocol.builds import BuildReport, PipelineBuild, web_address
from pchwatch.protocol.wire import MAX_LABEL
from pchwatch.util.text import printable
from pchwatch_hub.rules import details, stores
from pchwatch_hub.rules.filters import BuildFilter
from pchwatch_hub.rules.records import CountedBuild, InboxItem, Token, TrendItem
from pchwatch_hub.rules.sightings import short
from pchwatch_hub.rules.tallies import DAY_SECONDS, DAYS_KEPT
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import builds, trends
from pchwatch_hub.store.connection import Connection

PAGE = 100
_SAME_CLOCK_SECONDS = 5  # a smaller difference may be the report's time on its way


class BuildPage(NamedTuple):
    """Builds, newest first. Pass `next` as `before` for older ones."""

    builds: tuple[PipelineBuild, ...]
    next: float | None


def as_arrived(report: BuildReport, worker: str, token: Token, now: float) -> builds.Arrived:
    """The id covers the worker, so that no token can take another's."""
    sent_at = now if abs(now - report.sent_at) < _SAME_CLOCK_SECONDS else report.sent_at
    age = min(max(sent_at - report.build.started_at, 0), DAYS_KEPT * DAY_SECONDS)
    build = report.build._replace(
        id=short(ascii((worker, report.build.id))),
        project=_as_filters_give_it(report.build.project),
        builder=_as_filters_give_it(report.build.builder),
        branch=_as_filters_give_it(report.build.branch),
        worker=worker,
        started_at=now - age,
        url=web_address(report.build.url),
    )
    owner, ended_at = token.owner or report.owner, min(build.started_at + build.seconds, now)
    counted, visits = None, []
    if build.losses.compiles and not report.is_in_totals:
        counted = CountedBuild(details.as_recorded(report._replace(build=build)), report.use)
        user = stores.StoreUser(worker, build.builder, build.project, ended_at)
        visits = [stores.visit_of(each, user) for each in report.use.stores]
    return builds.Arrived(
        build,
        TrendItem(build._replace(wrong=()), owner, tuple(visits)),
        InboxItem(now, owner=token.owner, counted=counted, reported_owner=report.owner),
    )


def _as_filters_give_it(name: str) -> str:
    return printable(name)[:MAX_LABEL].strip()


def find(redis: Connection, build_id: str) -> PipelineBuild:
    if (build := builds.get(redis, build_id) if build_id.isalnum() else None) is None:
        why = "later builds of its pipeline may have taken its place"
        raise Problem("not-found", f"there is no build {build_id[:40]!r}; {why}")
    return build


def page(
    redis: Connection, wanted: BuildFilter, before: float | None, count: int = PAGE
) -> BuildPage:
    known = trends.all_pipelines(redis)
    keys = [key for key, each in known.items() if wanted.admits(each.project, each.builder)]
    keys.sort(key=lambda key: -known[key].last_at)
    found = builds.newest(redis, keys, count + 1, before, wanted.branch, wanted.worker)
    return BuildPage(tuple(found[:count]), found[count - 1].started_at if found[count:] else None)
