"""The fleet and one incident, as the API and the pages show them."""

import shlex
from typing import NamedTuple, get_args

from pchwatch.model.evidence import Difference
from pchwatch.model.state import Incident, WorkerState, use_of
from pchwatch.model.verdict import VERDICTS, cure, judge
from pchwatch.protocol.views import BuilderStatus, Fleet, Health, WorkerStatus
from pchwatch_hub.rules.records import Build, Event, IncidentRecord, Summary, WorkerRecord
from pchwatch_hub.rules.suspicion import is_bad_anywhere, judge_in_fleet
from pchwatch_hub.rules.worker_state import each_pch
from pchwatch_hub.store import inbox, ledger, workers
from pchwatch_hub.store.connection import Connection

_BEHIND_SECONDS = 30
_WORST_FIRST: tuple[Health, ...] = get_args(Health)


class Holder(NamedTuple):
    """Another place that has an incident's PCH with the same inputs, or has proven it bad."""

    worker: str
    bot_owner: str
    builder: str
    tree: str
    pch: str
    verdict: str
    incident: int | None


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


def status(redis: Connection, silent_after: float, now: float) -> Fleet:
    heard, oldest_items = workers.heard(redis), inbox.oldest_items(redis)
    summaries = {each.state.worker: each for each in workers.summaries(redis)}
    for worker in oldest_items.keys() - summaries.keys():
        summaries[worker] = Summary(WorkerState(worker, ""))
    found, clashing = [], workers.clashing(redis, now)
    for worker, summary in summaries.items():
        silent = now - heard.get(worker, now) > silent_after
        behind = now - oldest_items.get(worker, now) > _BEHIND_SECONDS
        builders = tuple(_builder_status(summary, builder) for builder in sorted(summary.verdicts))
        still_open = tuple(each for each in summary.incidents if each.closed_at is None)
        found.append(
            WorkerStatus(
                worker,
                summary.state.bot_owner,
                _health(summary, bool(still_open), silent, behind, worker in clashing),
                heard.get(worker),
                summary.accepts_invalidate,
                summary.state.blind_spots,
                builders,
                still_open,
                worker in clashing,
            )
        )
    found.sort(key=lambda each: (_WORST_FIRST.index(each.health), each.worker))
    return Fleet(now, inbox.depth(redis), tuple(found))


def _builder_status(summary: Summary, builder: str) -> BuilderStatus:
    trees = [tree for tree in summary.state.trees if tree.builder == builder]
    audits = [tree.audit for tree in trees]
    return BuilderStatus(
        builder,
        {verdict: summary.verdicts[builder].get(verdict, 0) for verdict in VERDICTS},
        sum(each.artefacts for each in audits),
        sum(each.unverified for each in audits),
        sum(count for each in audits for count in each.wrong.values()),
        use_of(trees),
    )


def _health(
    summary: Summary, has_incident: bool, silent: bool, behind: bool, clash: bool
) -> Health:
    verdicts = {name for counts in summary.verdicts.values() for name in counts}
    audits = [tree.audit for tree in summary.state.trees]
    conditions: dict[Health, bool] = {
        "stale": has_incident or "stale" in verdicts or any(any(e.wrong.values()) for e in audits),
        "silent": silent,
        "behind": behind,
        "suspect": "suspect" in verdicts,
        "unknown": "unknown" in verdicts or summary.state.blind_spots > 0 or clash,
        "ok": bool(verdicts) or any(each.artefacts for each in audits),
    }
    return next((health for health, holds in conditions.items() if holds), "empty")


def incident_detail(redis: Connection, number: int) -> IncidentDetail | None:
    recorded = workers.incident(redis, number)
    record = recorded and workers.record(redis, recorded.worker)
    if not recorded or not record:
        return None
    incident = recorded.incident
    judgement = judge(recorded.evidence) if recorded.evidence else None
    return IncidentDetail(
        recorded.worker,
        record.state.bot_owner,
        incident,
        recorded.expired,
        judgement.reason if judgement else None,
        judgement.mismatches if judgement else (),
        judgement.fix
        if judgement
        else cure(incident.tree, incident.pch, incident.kind)
        if incident.tree
        else None,
        record.accepts_invalidate and bool(incident.tree),
        recorded.builds,
        tuple(sorted(recorded.timeline, key=lambda event: event.at)),
        tuple(other_holders(redis, recorded)),
    )


def other_holders(redis: Connection, recorded: IncidentRecord) -> list[Holder]:
    """The same bytes are sound beside the inputs they were built from, so those are left out."""
    evidence = recorded.evidence
    if not evidence or not evidence.pch_hash or not is_bad_anywhere(evidence, judge(evidence)):
        return []
    found = []
    for worker in ledger.holders(redis, evidence.pch_hash):
        if record := workers.record(redis, worker):
            found += _holdings_of(record, evidence.pch_hash, evidence.inputs_hash)
    own = (recorded.worker, recorded.incident.tree, recorded.incident.pch)
    return [each for each in found if (each.worker, each.tree, each.pch) != own]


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
            place = (incident.tree, incident.pch)
            found[place] = Holder(*who, incident.builder, *place, "stale", incident.id)
    return list(found.values())


def remote_fix(hub_url: str, number: int) -> str:
    return shlex.join(
        ["pchwatch", "invalidate", "--hub", hub_url, "--incident", str(number), "--wait"]
    )
