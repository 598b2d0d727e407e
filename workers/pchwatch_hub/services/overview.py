"""The part of the fleet that a filter admits, one page of it at a time."""

from collections import Counter
from typing import NamedTuple

from pchwatch.protocol.views import WorkerStatus
from pchwatch.util.text import naturally
from pchwatch_hub.rules.filters import UNHEALTHY, Filter, owners_of
from pchwatch_hub.services import fleet
from pchwatch_hub.services.incidents import ListedIncident, with_acknowledgements
from pchwatch_hub.store import workers
from pchwatch_hub.store.connection import Connection

_PAGE = 50
_WORKERS_WITH_INCIDENTS = 3  # so that the list of workers stays within reach
_INCIDENTS_OF_A_WORKER = 2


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
    incidents: dict[str, list[ListedIncident]]  # the first few open ones of the first few of those
    incident_count: int  # of all the workers that are admitted
    unhealthy: int
    queue_depth: int
    is_behind: bool


def overview(
    redis: Connection, wanted: Filter, page: int, silent_after: float, now: float
) -> Overview:
    whole, of_any_state = fleet.status(redis, silent_after, now), wanted._replace(state="")
    found = [each for each in whole.workers if _admits(of_any_state, each)]
    counts = Counter(state for each in found for state in _filed_under(each))
    admitted = [each for each in found if not wanted.state or wanted.state in _filed_under(each)]
    pages = max(-(-len(admitted) // _PAGE), 1)
    page = min(max(page, 1), pages)
    shown = admitted[(page - 1) * _PAGE : page * _PAGE]
    troubled = [each for each in shown if each.incidents]
    rows = [
        ListedIncident(each.worker, each.bot_owner, incident)
        for each in troubled[:_WORKERS_WITH_INCIDENTS]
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
        sum(len(each.incidents) for each in admitted),
        counts[UNHEALTHY],
        whole.queue_depth,
        any("behind" in each.states for each in whole.workers),
    )


def choices(redis: Connection) -> Choices:
    summaries = workers.summaries(redis)
    owners = {one for label in {e.state.bot_owner for e in summaries} for one in owners_of(label)}
    builders = {builder for each in summaries for builder in each.verdicts}
    return Choices(sorted(owners, key=naturally), sorted(builders, key=naturally))


def _filed_under(status: WorkerStatus) -> tuple[str, ...]:
    return status.states if status.health in ("ok", "empty") else (*status.states, UNHEALTHY)


def _admits(wanted: Filter, status: WorkerStatus) -> bool:
    builders = [e.builder for e in status.builders] + [e.builder for e in status.incidents]
    paths = (each.pch for each in status.incidents)
    return wanted.admits(status.worker, status.bot_owner, builders, status.states, paths)
