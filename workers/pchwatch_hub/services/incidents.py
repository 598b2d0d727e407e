"""Incidents as people see them: one in full, the list of all, and their acknowledgement."""

from collections.abc import Sequence
from typing import NamedTuple

from pchwatch.model.evidence import Difference, Fault
from pchwatch.model.state import Incident
from pchwatch.model.verdict import cure, judge
from pchwatch_hub.rules.filters import Filter
from pchwatch_hub.rules.masking import masked_mismatch
from pchwatch_hub.rules.records import (
    Acknowledgement,
    AuditEntry,
    Build,
    Event,
    InboxItem,
    IncidentRecord,
    Note,
    Token,
)
from pchwatch_hub.rules.worker_state import has_file
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.services.spread import Holder, Sharer, spread_of
from pchwatch_hub.store import audit, connection, inbox, incidents, listening, workers
from pchwatch_hub.store.connection import Connection

MAX_NOTE = 1000
_PAGE = 50
_MOST_SEARCHED = 5000  # for one page


class IncidentDetail(NamedTuple):
    """One incident. If only a build log shows it, its `tree` is empty."""

    worker: str
    bot_owner: str
    incident: Incident
    expired: bool
    reason: str | None
    mismatches: tuple[Difference, ...]
    fix: str | None  # to run on the worker
    accepts_invalidate: bool
    builds: tuple[Build, ...]
    timeline: tuple[Event, ...]
    holders: tuple[Holder, ...]
    stores: tuple[str, ...] = ()  # that the caches with the bad file share with other machines
    sharers: tuple[Sharer, ...] = ()
    is_present: bool = True  # the worker's last report has a file in that place
    last_report: float | None = None
    is_silent: bool = False
    acknowledgement: Acknowledgement | None = None  # the latest
    earlier_acknowledgements: tuple[Acknowledgement, ...] = ()
    fault: Fault | None = None  # of objects and modules, as last seen with a wrong one


class ListedIncident(NamedTuple):
    """One incident, and whose it is."""

    worker: str
    bot_owner: str
    incident: Incident
    expired: bool = False
    acknowledgement: Acknowledgement | None = None

    @property
    def state(self) -> str:
        return "expired" if self.expired else "closed" if self.incident.closed_at else "open"


class IncidentPage(NamedTuple):
    """Incidents, newest first. Pass `next` as `before` for older ones, even if this is empty."""

    incidents: tuple[ListedIncident, ...]
    next: int | None


class Acknowledging(NamedTuple):
    """What others should know, such as who is looking into it."""

    note: str = ""


def find(redis: Connection, number: int) -> IncidentRecord:
    if (recorded := incidents.get(redis, number)) is None:
        raise Problem("not-found", f"there is no incident {number}; it may have been forgotten")
    return recorded


def are_cured(redis: Connection, numbers: Sequence[int]) -> bool:
    found = [incidents.get(redis, each) for each in numbers]
    return bool(found) and all(e and e.incident.closed_at and not e.expired for e in found)


def detail(redis: Connection, number: int, silent_after: float, now: float) -> IncidentDetail:
    recorded = find(redis, number)
    if (record := workers.record(redis, recorded.worker)) is None:
        raise Problem("not-found", f"the worker of incident {number} has been forgotten")
    incident, heard_at = recorded.incident, workers.heard_at(redis, recorded.worker)
    judgement = judge(recorded.evidence) if recorded.evidence else None
    place = (incident.tree, incident.pch, incident.kind, incident.files)
    by_place = cure(*place) if incident.tree else None
    spread = spread_of(redis, recorded)
    return IncidentDetail(
        recorded.worker,
        record.state.bot_owner,
        incident,
        recorded.expired,
        judgement.reason if judgement else None,
        tuple(map(masked_mismatch, judgement.mismatches)) if judgement else (),
        judgement.fix if judgement else by_place,
        record.accepts_invalidate and bool(incident.tree) and incident.tree not in record.snapshots,
        recorded.builds,
        tuple(sorted(recorded.timeline, key=lambda event: event.at)),
        spread.holders,
        spread.stores,
        spread.sharers,
        has_file(record, incident),
        heard_at,
        (heard_at or now) < listening.silent_before(redis, silent_after, now),
        incidents.acknowledgements(redis, [number]).get(number),
        incidents.earlier_acknowledgements(redis, number),
        recorded.evidence.fault if recorded.evidence else None,
    )


def page(redis: Connection, wanted: Filter, before: int | None) -> IncidentPage:
    owners = {each.state.worker: each.state.bot_owner for each in workers.summaries(redis)}
    found: list[ListedIncident] = []
    for _ in range(_MOST_SEARCHED // _PAGE):
        records, before = incidents.older(redis, before, _PAGE)
        rows = (
            ListedIncident(e.worker, owners.get(e.worker, ""), e.incident, e.expired)
            for e in records
        )
        found += (each for each in rows if _admits(wanted, each))
        if len(found) > _PAGE:
            found, before = found[:_PAGE], found[_PAGE - 1].incident.id
            break
        if before is None:
            break
    return IncidentPage(with_acknowledgements(redis, found), before)


def _admits(wanted: Filter, row: ListedIncident) -> bool:
    texts = (row.incident.pch, row.incident.cause, str(row.incident.id))
    return wanted.admits(row.worker, row.bot_owner, [row.incident.builder], [row.state], texts)


def with_acknowledgements(
    redis: Connection, rows: list[ListedIncident]
) -> tuple[ListedIncident, ...]:
    said = incidents.acknowledgements(redis, [each.incident.id for each in rows])
    return tuple(each._replace(acknowledgement=said.get(each.incident.id)) for each in rows)


def acknowledge(
    redis: Connection, token: Token, number: int, note: str, now: float
) -> Acknowledgement:
    """It tells other people, and no more: the incident stays open, and its alert goes on."""
    recorded, note = find(redis, number), " ".join(note.split())
    if not token.reaches(worker := recorded.worker):
        raise Problem("forbidden", f"the token {token.name!r} may not act on {worker!r}")
    if len(note) > MAX_NOTE:
        raise Problem("invalid", f"a note takes at most {MAX_NOTE} characters, not {len(note)}")
    if recorded.incident.closed_at is not None:
        raise Problem("conflict", f"incident {number} is closed")
    said, colon = Acknowledgement(token.name, now, note), ": " if note else ""
    about = "incident-acknowledged", f"{number}{colon}{note}", worker
    entry = AuditEntry(now, token.name, *about, incidents=(number,))
    with connection.transaction(redis) as transaction:
        incidents.acknowledge(transaction, number, said)
        audit.write(transaction, entry)
        text = f"{token.name} acknowledged it{colon}{note}"
        inbox.post_within(transaction, worker, InboxItem(now, note=Note((number,), text)))
    return said
