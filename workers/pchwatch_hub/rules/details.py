"""How the builds and findings that a worker sends join those that are kept. Pure."""

from collections import Counter
from collections.abc import Collection

from pchwatch.model.details import MAX_CAUSES, MAX_DIAGNOSES, Details, Loss, RecordedBuild
from pchwatch.protocol.builds import BuildReport

_MAX_BUILDS = 60


def merged(kept: Details, news: Details) -> Details:
    earlier = (each for each in kept.builds if not _is_replaced(each, news.builds))
    builds = sorted((*earlier, *news.builds), key=lambda each: each.at)
    counts = Counter(each.builder for each in builds)
    while len(builds) > _MAX_BUILDS:  # the busiest builder makes room
        most = max(counts.values())
        oldest = next(at for at, each in enumerate(builds) if counts[each.builder] == most)
        counts[builds.pop(oldest).builder] -= 1
    by_time = sorted((*kept.diagnoses, *news.diagnoses), key=lambda each: each.at)
    diagnoses = sorted({each.builder: each for each in by_time}.values(), key=lambda e: e.at)
    return Details(tuple(builds), tuple(diagnoses[-MAX_DIAGNOSES:]))


def without_findings_of(kept: Details, builders: Collection[str]) -> Details:
    return kept._replace(diagnoses=tuple(e for e in kept.diagnoses if e.builder not in builders))


def as_recorded(report: BuildReport) -> RecordedBuild:
    build, losses = report.build, report.build.losses
    causes = (
        Loss(each.id, each.count, each.seconds, each.avoidable, each.header, each.detail, each.fix)
        for each in losses.causes[:MAX_CAUSES]
    )
    return RecordedBuild(
        *(report.number, build.started_at, build.builder),
        *(losses.hits, losses.misses, losses.uncacheable),
        round(sum(report.use.seconds.values()), 3),
        tuple(causes),
        build.id,
    )


def _is_replaced(old: RecordedBuild, news: Collection[RecordedBuild]) -> bool:
    """A ledger sends its last builds again and again, and may have joined two into a later one."""
    if old.page or not (own := [each for each in news if not each.page]):
        return False
    if any((each.id, each.at) == (old.id, old.at) for each in own):
        return True
    return any(e.builder == old.builder and e.id > old.id and e.at <= old.at for e in own)
