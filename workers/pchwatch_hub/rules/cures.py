"""A cure that stands on a worker until it can be carried out. Pure.

The worker may have no tree, or no agent listening, when a person asks. So the hub repairs the bad
file whenever the worker next reports it. Once another worker has replaced the entry in a shared
store, it also has this one drop its local copy, which needs no tree.
"""

from collections.abc import Iterable, Iterator

from pchwatch.model.evidence import Evidence
from pchwatch.model.state import Incident, TreeState
from pchwatch_hub.rules.records import Cure, InboxItem, WorkerRecord
from pchwatch_hub.rules.sightings import short
from pchwatch_hub.rules.suspicion import judge_in_fleet
from pchwatch_hub.rules.worker_state import each_artefact

LOCAL_COPIES = "copies"  # what an attempt was on, if not on a file
MAX_ATTEMPTS = 100
_MAX_CURES = 20


def standing(record: WorkerRecord, items: Iterable[InboxItem], now: float) -> list[Cure]:
    """A later cure of an incident replaces the earlier."""
    cures = {each.incident: each for each in record.cures}
    for item in items:
        if item.cure:
            cures[item.cure.incident] = item.cure
        if done := item.store_cured:
            told = [each for each in cures.values() if each.plan == done.plan and not each.keys]
            cures |= {each.incident: each._replace(keys=done.keys) for each in told}
    return [each for each in cures.values() if each.expires_at > now][-_MAX_CURES:]


def bad_files(
    record: WorkerRecord, cure: Cure, still_open: Iterable[Incident]
) -> Iterator[tuple[TreeState, Evidence]]:
    """Only what the worker's own agent has proven wrong."""
    places = {(each.tree, each.pch) for each in still_open if each.id in cure.incidents}
    for tree, evidence in each_artefact(record.state.trees):
        has_its_bytes = cure.pch_hash and evidence.pch_hash == cure.pch_hash
        is_meant = has_its_bytes or (tree.path, evidence.path) in places
        is_watched = tree.path not in record.snapshots
        if is_meant and is_watched and judge_in_fleet(evidence, record.doubted).verdict == "stale":
            yield tree, evidence


def name_of(evidence: Evidence) -> str:
    """Each build makes another file, which gets one repair."""
    return short(f"{evidence.path} {evidence.pch_hash} {evidence.written_at}")
