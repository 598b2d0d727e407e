"""The part of the fleet that a filter admits, one page of it at a time."""

from collections import Counter
from typing import NamedTuple

from pchwatch.protocol.views import WorkerStatus
from pchwatch_hub.rules.filters import Filter, owners_of
from pchwatch_hub.services import fleet
from pchwatch_hub.services.incidents import ListedIncident, with_acknowledgements
from pchwatch_hub.store import workers
from pchwatch_hub.store.connection import Connection

_PAGE = 50
_INCIDENTS_OF_A_WORKER = 5


class Choices(NamedTuple):
    owners: list[str]
    builders: list[str]


class Overview(NamedTuple):
    size: int  # of the whole fleet
    tally: dict[str, int]  # by state, of the workers that the rest of the filter admits
    unfiltered_by_state: int
    admitted: int
    page: int
    pages: int
    workers: list[WorkerStatus]
    incidents: dict[str, list[ListedIncident]]  # the first few open ones of each of those
    queue_depth: int
    is_behind: bool


def overview(
    redis: Connection, wanted: Filter, page: int, silent_after: float, now: float
) -> Overview:
    whole, of_any_state = fleet.status(redis, silent_after, now), wanted._replace(state="")
    found = [each for each in whole.workers if _admits(of_any_state, each)]
    counts = Counter(state for each in found for state in each.states)
    admitted = [each for each in found if not wanted.state or wanted.state in each.states]
    pages = max(-(-len(admitted) // _PAGE), 1)
    page = min(max(page, 1), pages)
    shown = admitted[(page - 1) * _PAGE : page * _PAGE]
    rows = [
        ListedIncident(each.worker, each.bot_owner, incident)
        for each in shown
        for incident in each.incidents[:_INCIDENTS_OF_A_WORKER]
    ]
    incidents: dict[str, list[ListedIncident]] = {}
    for row in with_acknowledgements(redis, rows):
        incidents.setdefault(row.worker, []).append(row)
    return Overview(
        len(whole.workers),
        {state: counts[state] for state in fleet.STATES if counts[state]},
        len(found),
        len(admitted),
        page,
        pages,
        shown,
        incidents,
        whole.queue_depth,
        any("behind" in each.states for each in whole.workers),
    )


def choices(redis: Connection) -> Choices:
    summaries = workers.summaries(redis)
    owners = {one for label in {e.state.bot_owner for e in summaries} for one in owners_of(label)}
    builders = {builder for each in summaries for builder in each.verdicts}
    return Choices(sorted(owners, key=str.casefold), sorted(builders, key=str.casefold))


def _admits(wanted: Filter, status: WorkerStatus) -> bool:
    builders = [e.builder for e in status.builders] + [e.builder for e in status.incidents]
    paths = (each.pch for each in status.incidents)
    return wanted.admits(status.worker, status.bot_owner, builders, status.states, paths)
