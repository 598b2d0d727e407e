"""Where else an incident's bad file is, or may be."""

from typing import NamedTuple

from pchwatch.model.state import WorkerState
from pchwatch.model.verdict import judge
from pchwatch.util.text import naturally
from pchwatch_hub.rules.records import IncidentRecord, WorkerRecord
from pchwatch_hub.rules.sightings import short
from pchwatch_hub.rules.suspicion import is_bad_anywhere, judge_in_fleet
from pchwatch_hub.rules.worker_state import each_pch, has_file
from pchwatch_hub.store import ledger, workers
from pchwatch_hub.store.connection import Connection

_NOT_FROM_A_CACHE = ("mtime", "missing-dependency", "moved-tree", "edited-during-build")


class Holder(NamedTuple):
    """Another place that has an incident's PCH with the same inputs, or has proven it bad."""

    worker: str
    bot_owner: str
    builder: str
    tree: str
    pch: str
    verdict: str
    incident: int | None
    is_present: bool = True  # False: its tree has lost the file since, but its cache has not


class Sharer(NamedTuple):
    """A worker that has not shown the bad file, but may keep a copy of it from a shared store."""

    worker: str
    bot_owner: str


class Spread(NamedTuple):
    pch_hash: str | None = None  # if these bytes are bad on any machine
    holders: tuple[Holder, ...] = ()
    stores: tuple[str, ...] = ()
    sharers: tuple[Sharer, ...] = ()


def spread_of(redis: Connection, recorded: IncidentRecord) -> Spread:
    """The same bytes are sound beside the inputs they were built from, so those are left out."""
    evidence = recorded.evidence
    if not evidence or not evidence.pch_hash or not is_bad_anywhere(evidence, judge(evidence)):
        return Spread()
    found = []
    for worker in ledger.holders(redis, evidence.pch_hash):
        if record := workers.record(redis, worker):
            found += _holdings_of(record, evidence.pch_hash, evidence.inputs_hash)
    own = (recorded.worker, recorded.incident.tree, recorded.incident.pch)
    holders = tuple(each for each in found if (each.worker, each.tree, each.pch) != own)
    if not evidence.cache or recorded.incident.cause in _NOT_FROM_A_CACHE:
        return Spread(evidence.pch_hash, holders)
    known = {recorded.worker, *(each.worker for each in holders if each.verdict != "fresh")}
    summaries = workers.summaries(redis)
    states = [each.state for each in summaries]
    stores = {store for each in states if each.worker in known for store in _stores_of(each)}
    known |= {each.state.worker for each in summaries if short(evidence.pch_hash) in each.cured}
    others = (e for e in states if e.worker not in known and not stores.isdisjoint(_stores_of(e)))
    sharers = [
        Sharer(e.worker, e.bot_owner) for e in sorted(others, key=lambda e: naturally(e.worker))
    ]
    return Spread(evidence.pch_hash, holders, tuple(sorted(stores)), tuple(sharers))


def _stores_of(state: WorkerState) -> list[str]:
    return [store for cache in state.caches for store in cache.stores]


def _holdings_of(record: WorkerRecord, pch_hash: str, inputs_hash: str | None) -> list[Holder]:
    who = (record.state.worker, record.state.bot_owner)
    found = {}
    for tree, evidence in each_pch(record.state.trees):
        if inputs_hash and (evidence.pch_hash, evidence.inputs_hash) == (pch_hash, inputs_hash):
            verdict = judge_in_fleet(evidence, record.doubted).verdict
            place = (tree.path, evidence.path)
            found[place] = Holder(*who, tree.builder, *place, verdict, None)
    for entry in record.entries:
        incident = entry.incident
        if entry.pch_hash == pch_hash and incident.closed_at is None:
            place, is_present = (incident.tree, incident.pch), has_file(record, incident)
            found[place] = Holder(*who, incident.builder, *place, "stale", incident.id, is_present)
    return list(found.values())
