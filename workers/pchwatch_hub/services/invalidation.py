"""A request to invalidate -> commands that name only trees and PCHs an agent has reported."""

import secrets
from typing import NamedTuple

from pchwatch.model.state import INCIDENT_EXPIRY_SECONDS, Incident, TreeState
from pchwatch.protocol.views import Command, Invalidation, Plan, Skipped
from pchwatch_hub.rules import cures
from pchwatch_hub.rules.records import (
    Attempt,
    AuditEntry,
    Cure,
    InboxItem,
    Note,
    Token,
    WorkerRecord,
)
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.rules.sightings import short
from pchwatch_hub.rules.worker_state import each_artefact
from pchwatch_hub.services import incidents
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.services.spread import spread_of
from pchwatch_hub.store import audit, commands, connection, inbox, listening, plans, workers
from pchwatch_hub.store.connection import Connection

Places = set[tuple[str, str]]  # each a tree, and a file in it

_WHY_LATER = {
    "agent": "its agent is silent; it is cured when the agent is back",
    "build": "the file is not in its tree now; it is cured at its next build",
    "store": "it shares the store; its local copy is removed once the store is cured",
}
_TOO_LATE = "the repair expired before it could be carried out there"


class _Target(NamedTuple):
    tree: TreeState
    pchs: tuple[str, ...]


def invalidate(
    redis: Connection, token: Token, request: Invalidation, settings: HubSettings, now: float
) -> Plan:
    """All the commands are stored, or none. The same request again joins the repair under way."""
    if request.dry_run:
        return _planned(redis, token, request, settings, now).plan
    with plans.asking(redis, _name_of(request)):
        planning = _planned(redis, token, request, settings, now)
        earlier = under_way(redis, request, settings.silent_after, now)
        if earlier and _covers(earlier, planning.plan):
            return earlier
        planning.store()
    return planning.plan


def under_way(
    redis: Connection, request: Invalidation, silent_after: float, now: float
) -> Plan | None:
    plan_id = plans.last_asked(redis, _name_of(request))
    plan = _progress(redis, plan_id, silent_after, now) if plan_id else None
    return plan if plan and _workers_to_come(plan) else None


def progress(redis: Connection, plan_id: str, silent_after: float, now: float) -> Plan:
    """The plan with all commands that have come of it, and the workers that still have none."""
    if (
        plan := _progress(redis, plan_id, silent_after, now) if plan_id.isalnum() else None
    ) is None:
        raise Problem("not-found", f"there is no repair {plan_id[:40]!r}; it may be too old")
    return plan


def _progress(redis: Connection, plan_id: str, silent_after: float, now: float) -> Plan | None:
    if (plan := plans.get(redis, plan_id)) is None:
        return None
    repaired = {each.worker for each in plan.commands if not each.keys}
    commanded = {each.worker for each in plan.commands}
    left = [
        each
        for each in plan.skipped
        if each.worker not in (commanded if each.waits_for == "store" else repaired)
        and not incidents.are_cured(redis, each.incidents)
    ]
    if now - plan.created_at > INCIDENT_EXPIRY_SECONDS:
        left = [e._replace(reason=_TOO_LATE, waits_for=None) if e.waits_for else e for e in left]
    since = listening.silent_before(redis, silent_after, now)
    heard, waiting = workers.heard(redis), {e.worker for e in plan.commands if not e.is_finished}
    silent = sorted(each for each in waiting if heard.get(each, now) < since)
    last = {(each.worker, each.tree, each.pchs): each for each in plan.commands}.values()
    standing = (e for e in plan.commands if e.state != "expired" or e in last)  # or tried again
    return plan._replace(commands=tuple(standing), skipped=tuple(left), silent=tuple(silent))


def _name_of(request: Invalidation) -> str:
    return short(ascii(request._replace(dry_run=False)))


def _workers_to_come(plan: Plan) -> set[str]:
    waiting = {each.worker for each in plan.skipped if each.waits_for}
    return waiting | {each.worker for each in plan.commands if not each.is_finished}


def _covers(earlier: Plan, new: Plan) -> bool:
    """Not if its asker could reach fewer workers, or if one of its commands has failed."""
    return _workers_to_come(new) <= _workers_to_come(earlier)


def _planned(
    redis: Connection, token: Token, request: Invalidation, settings: HubSettings, now: float
) -> "_Planning":
    """Workers that cannot take part are named."""
    planning = _Planning(redis, token, request, settings, now)
    concerned, pch_hash = _concerned(redis, token, request)
    obstacles: dict[str, Problem] = {}
    for worker, places in concerned.items():
        try:
            planning.add(_commandable(redis, token, worker), places, pch_hash)
        except Problem as problem:
            obstacles[worker] = problem
            planning.leave_out(worker, places, str(problem))
    # Those that only share a store wait for another worker to cure it.
    if obstacles.keys() >= {worker for worker, places in concerned.items() if places != set()}:
        raise next(iter(obstacles.values()))
    return planning


class _Planning:
    def __init__(
        self,
        redis: Connection,
        token: Token,
        request: Invalidation,
        settings: HubSettings,
        now: float,
    ) -> None:
        self._redis = redis
        self._request = request
        self._ttl = settings.command_ttl
        self._now = now
        since = listening.silent_before(redis, settings.silent_after, now)
        self._silent = {worker for worker, at in workers.heard(redis).items() if at < since}
        plan_id = "" if request.dry_run else secrets.token_hex(8)
        self._plan = Plan((), (), plan_id, request.incident, token.name, now)
        self._commands: list[Command] = []
        self._later: list[Skipped] = []
        self._left_out: list[Skipped] = []
        self._cures: dict[str, Cure] = {}

    def add(self, record: WorkerRecord, places: Places | None, pch_hash: str | None) -> None:
        """`places` are those of an incident's file, which this worker need not have at present."""
        worker, plan = record.state.worker, self._plan
        if places is None or plan.incident is None:
            self._commands += self._commands_for(record, _targets(record, self._request))
            return
        if places and {tree for tree, _ in places} <= record.snapshots.keys():
            raise Problem("conflict", f"the agent of {worker!r} does not watch that tree")
        watched = (tree for tree in record.state.trees if tree.path not in record.snapshots)
        present = [(t, each) for t, each in each_artefact(watched) if (t.path, each.path) in places]
        attempts, own = [], _incidents_at(record, places)
        if present and worker not in self._silent:
            planned = self._commands_for(record, [_Target(t, (e.path,)) for t, e in present])
            names = (cures.name_of(each) for _, each in present)
            attempts = [Attempt(name, each.id) for name, each in zip(names, planned, strict=True)]
            self._commands += planned
        elif not places:
            self._later.append(Skipped(worker, _WHY_LATER["store"], "store"))
        elif worker in self._silent:
            self._later.append(Skipped(worker, _WHY_LATER["agent"], "agent", own))
        else:
            self._later.append(Skipped(worker, _WHY_LATER["build"], "build", own))
        times = (self._now + INCIDENT_EXPIRY_SECONDS, self._ttl)
        cure = Cure(plan.id, plan.incident, plan.requested_by, *times, pch_hash, own)
        self._cures[worker] = cure._replace(attempts=tuple(attempts))

    def leave_out(self, worker: str, places: Places | None, reason: str) -> None:
        record = workers.record(self._redis, worker) if places else None
        own = _incidents_at(record, places) if record and places else ()
        self._left_out.append(Skipped(worker, reason, None, own))

    @property
    def plan(self) -> Plan:
        return self._plan._replace(
            commands=tuple(self._commands),
            skipped=(*self._later, *self._left_out),
            silent=tuple(sorted(self._silent.intersection(e.worker for e in self._commands))),
        )

    def store(self) -> None:
        plan, reasons = self.plan, {each.worker: each.reason for each in self._later}
        with connection.transaction(self._redis) as transaction:
            plans.create(transaction, plan, self._cures)
            plans.note_asked(transaction, _name_of(self._request), plan.id)
            for command in plan.commands:
                commands.create(transaction, command)
            for worker, cure in self._cures.items():
                reason = reasons.get(worker)
                note = self._note_delay(transaction, worker, cure, reason) if reason else None
                inbox.post_within(transaction, worker, InboxItem(self._now, note=note, cure=cure))

    def _note_delay(self, transaction: Connection, worker: str, cure: Cure, reason: str) -> Note:
        by, detail = cure.requested_by, f"incident {cure.incident}: {reason}"
        entry = AuditEntry(self._now, by, "invalidate-planned", detail, worker, plan=cure.plan)
        audit.write(transaction, entry._replace(incidents=cure.incidents or (cure.incident,)))
        return Note(cure.incidents, f"{by} asked for a repair, but {reason}", cure.plan)

    def _commands_for(self, record: WorkerRecord, targets: list[_Target]) -> list[Command]:
        worker = record.state.worker
        waiting = commands.count_unfinished(self._redis, worker)
        if waiting + len(targets) > commands.MAX_UNFINISHED:
            raise Problem("throttled", f"{waiting} commands wait for {worker!r} already", 60)
        return [
            Command(
                secrets.token_hex(8),
                "invalidate",
                worker,
                tree.builder,
                tree.path,
                requested_by=self._plan.requested_by,
                created_at=self._now,
                expires_at=self._now + self._ttl,
                pchs=pchs,
                everything=self._request.everything,
                incidents=tuple(
                    each.id
                    for each in _open_incidents(record)
                    if each.tree == tree.path and (not pchs or each.pch in pchs)
                ),
                state="planned" if self._request.dry_run else "queued",
                plan=self._plan.id,
            )
            for tree, pchs in targets
        ]


def _open_incidents(record: WorkerRecord) -> list[Incident]:
    return [entry.incident for entry in record.entries if entry.incident.closed_at is None]


def _incidents_at(record: WorkerRecord, places: Places) -> tuple[int, ...]:
    return tuple(each.id for each in _open_incidents(record) if (each.tree, each.pch) in places)


def _concerned(
    redis: Connection, token: Token, request: Invalidation
) -> tuple[dict[str, Places | None], str | None]:
    """By worker, an incident's places or None to go by the request; and the bad file's hash."""
    if request.pchs and request.everything:
        raise Problem("invalid", "name some PCHs or ask for all, not both")
    if request.incident is not None:
        if request.worker or request.builder or request.pchs or request.everything:
            raise Problem("invalid", "an incident names its own workers and PCHs; give it alone")
        return _of_incident(redis, token, request.incident)
    if request.worker:
        return {request.worker: None}, None
    if not request.builder:
        raise Problem("invalid", "name a worker, a builder or an incident")
    found = [s.state.worker for s in workers.summaries(redis) if request.builder in s.verdicts]
    if not found:
        raise Problem("not-found", f"no worker has reported a builder {request.builder!r}")
    return dict.fromkeys(sorted(found, key=lambda name: (not token.reaches(name), name))), None


def _of_incident(
    redis: Connection, token: Token, number: int
) -> tuple[dict[str, Places | None], str | None]:
    recorded = incidents.find(redis, number)
    spread = spread_of(redis, recorded)
    places = [(e.worker, e.tree, e.pch) for e in spread.holders if e.verdict != "fresh"]
    if recorded.incident.tree and recorded.incident.closed_at is None:
        places.insert(0, (recorded.worker, recorded.incident.tree, recorded.incident.pch))
    if not places:
        _require_reach(token, recorded.worker)
        why = "is closed" if recorded.incident.closed_at else "is known only from a build log"
        raise Problem("conflict", f"incident {number} {why}, so there is no PCH to name")
    by_worker: dict[str, Places] = {}
    for worker, tree, path in places:
        by_worker.setdefault(worker, set()).add((tree, path))
    return {**by_worker, **{each.worker: set() for each in spread.sharers}}, spread.pch_hash


def _require_reach(token: Token, worker: str) -> None:
    if not token.reaches(worker):
        raise Problem("forbidden", f"the token {token.name!r} may not invalidate on {worker!r}")


def _commandable(redis: Connection, token: Token, worker: str) -> WorkerRecord:
    _require_reach(token, worker)
    record = workers.record(redis, worker) if worker.isprintable() else None
    if record is None:
        raise Problem("not-found", f"no worker {worker!r} has reported")
    if not record.accepts_invalidate:
        raise Problem("conflict", f"{worker!r} runs no agent with --allow-remote-invalidate")
    return record


def _targets(record: WorkerRecord, request: Invalidation) -> list[_Target]:
    worker = record.state.worker
    trees = [
        tree
        for tree in record.state.trees
        if tree.path not in record.snapshots and request.builder in (None, "", tree.builder)
    ]
    if not trees:
        of_builder = f" of a builder {request.builder!r}" if request.builder else ""
        raise Problem("not-found", f"the agent of {worker!r} watches no tree{of_builder}")
    if not request.pchs:
        return [_Target(tree, ()) for tree in trees]
    targets, unknown = [], set(request.pchs)
    for tree in trees:
        named = [each for each in tree.artefacts if not each.stands_for.isdisjoint(request.pchs)]
        targets.append(_Target(tree, tuple(sorted(each.path for each in named))))
        unknown.difference_update(*(each.stands_for for each in named))
    if unknown:
        raise Problem("not-found", f"the agent of {worker!r} watches no PCH {min(unknown)!r}")
    return [target for target in targets if target.pchs]
