"""How the builds and findings that a worker sends join those that are kept. Pure."""

from pchwatch.model.details import MAX_DIAGNOSES, Details

_MAX_BUILDS = 60


def merged(kept: Details, news: Details) -> Details:
    """A worker sends its last builds again and again, and may have joined two of them into one."""
    builders = {each.builder for each in news.builds}
    since = min((each.at for each in news.builds), default=0)
    earlier = (each for each in kept.builds if each.at < since or each.builder not in builders)
    builds = sorted((*earlier, *news.builds), key=lambda each: each.at)
    by_time = sorted((*kept.diagnoses, *news.diagnoses), key=lambda each: each.at)
    diagnoses = sorted({each.builder: each for each in by_time}.values(), key=lambda e: e.at)
    return Details(tuple(builds[-_MAX_BUILDS:]), tuple(diagnoses[-MAX_DIAGNOSES:]))
