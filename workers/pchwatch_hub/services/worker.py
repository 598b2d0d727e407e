"""One worker in full."""

from typing import NamedTuple

from pchwatch.model.details import Diagnosis, RecordedBuild
from pchwatch.model.state import CacheStats
from pchwatch.protocol.views import WorkerStatus
from pchwatch_hub.rules.masking import masked_diagnosis
from pchwatch_hub.rules.suspicion import judge_in_fleet
from pchwatch_hub.rules.worker_state import each_artefact
from pchwatch_hub.services import fleet
from pchwatch_hub.services.incidents import ListedIncident, with_acknowledgements
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import incidents, workers
from pchwatch_hub.store.connection import Connection

_WORST_FIRST = ("stale", "suspect", "unknown", "pending", "fresh")
_PAST_INCIDENTS = 10


class Artefact(NamedTuple):
    """A PCH, or an object or module that has or has just had an incident."""

    builder: str
    tree: str
    path: str
    kind: str
    verdict: str
    reason: str
    fix: str | None


class WorkerDetail(NamedTuple):
    """One worker. Builds and incidents come newest first. Only the last few past ones are here."""

    status: WorkerStatus
    artefacts: tuple[Artefact, ...]
    caches: tuple[CacheStats, ...]
    builds: tuple[RecordedBuild, ...]
    diagnoses: tuple[Diagnosis, ...]
    incidents: tuple[ListedIncident, ...]


def detail(redis: Connection, worker: str, silent_after: float, now: float) -> WorkerDetail:
    status = fleet.status_of(redis, worker, silent_after, now) if worker.isprintable() else None
    if status is None:
        raise Problem("not-found", f"no worker {worker[:200]!r} has reported")
    if (record := workers.record(redis, worker)) is None:  # its first report waits to be judged
        return WorkerDetail(status, (), (), (), (), ())
    artefacts = [
        Artefact(
            tree.builder, tree.path, each.path, each.kind, found.verdict, found.reason, found.fix
        )
        for tree, each in each_artefact(record.state.trees)
        for found in [judge_in_fleet(each, record.doubted)]
    ]
    artefacts.sort(key=lambda each: (_WORST_FIRST.index(each.verdict), each.builder, each.path))
    who, newest_first = (worker, status.bot_owner), [e.incident for e in reversed(record.entries)]
    rows = [ListedIncident(*who, each) for each in newest_first if each.closed_at is None]
    for each in [each for each in newest_first if each.closed_at is not None][:_PAST_INCIDENTS]:
        recorded = incidents.get(redis, each.id)
        rows.append(ListedIncident(*who, each, bool(recorded and recorded.expired)))
    builds, diagnoses = workers.details(redis, worker)
    return WorkerDetail(
        status,
        tuple(artefacts),
        record.state.caches,
        builds[::-1],
        tuple(map(masked_diagnosis, sorted(diagnoses))),
        with_acknowledgements(redis, rows),
    )
