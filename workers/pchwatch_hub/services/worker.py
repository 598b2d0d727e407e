"""One worker in full."""

from typing import NamedTuple

from pchwatch.model.details import Diagnosis, RecordedBuild
from pchwatch.model.state import INCIDENT_EXPIRY_SECONDS, CacheStats
from pchwatch.protocol.views import RecentHits, WorkerStatus
from pchwatch.util.text import naturally
from pchwatch_hub.rules import hit_rates
from pchwatch_hub.rules.masking import masked_diagnosis
from pchwatch_hub.rules.suspicion import judge_in_fleet
from pchwatch_hub.rules.worker_state import builders_of, each_artefact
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
    is_watched: bool = (
        True  # False: only `pchwatch run` reports its tree, so no agent can repair it
    )
    files: int = 1  # that the same fault has spoiled


class WorkerDetail(NamedTuple):
    """One worker. Builds and incidents come newest first. Only the last few past ones are here."""

    status: WorkerStatus
    artefacts: tuple[Artefact, ...]
    caches: tuple[CacheStats, ...]
    builds: tuple[RecordedBuild, ...]
    diagnoses: tuple[Diagnosis, ...]
    incidents: tuple[ListedIncident, ...]
    recent: tuple[RecentHits, ...] = ()  # of its caches and builders


def detail(redis: Connection, worker: str, silent_after: float, now: float) -> WorkerDetail:
    status = fleet.status_of(redis, worker, silent_after, now) if worker.isprintable() else None
    if status is None:
        raise Problem("not-found", f"no worker {worker[:200]!r} has reported")
    if (record := workers.record(redis, worker)) is None:  # its first report waits to be judged
        return WorkerDetail(status, (), (), (), (), ())
    artefacts = [
        Artefact(
            *(tree.builder, tree.path, each.path, each.kind),
            *(found.verdict, found.reason, found.fix),
            is_watched=tree.path not in record.snapshots,
            files=each.fault.files if each.fault else 1,
        )
        for tree, each in each_artefact(record.state.trees)
        for found in [judge_in_fleet(each, record.doubted)]
    ]
    artefacts.sort(key=lambda each: (_WORST_FIRST.index(each.verdict), naturally(each.path)))
    who, newest_first = (worker, status.bot_owner), [e.incident for e in reversed(record.entries)]
    rows = [ListedIncident(*who, each) for each in newest_first if each.closed_at is None]
    for each in [each for each in newest_first if each.closed_at is not None][:_PAST_INCIDENTS]:
        recorded = incidents.get(redis, each.id)
        rows.append(ListedIncident(*who, each, bool(recorded and recorded.expired)))
    builds, diagnoses = workers.details(redis, worker)
    # `doctor --hub` can examine a builder that has not reported yet.
    known, since = builders_of(record), now - INCIDENT_EXPIRY_SECONDS
    current = [each for each in diagnoses if each.builder in known or each.at > since]
    current.sort(key=lambda each: naturally(each.builder))
    return WorkerDetail(
        status,
        tuple(artefacts),
        record.state.caches,
        builds[::-1],
        tuple(map(masked_diagnosis, current)),
        with_acknowledgements(redis, rows),
        hit_rates.recent(record.readings),
    )
