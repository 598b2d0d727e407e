"""A request to invalidate -> commands that name only trees and PCHs an agent has reported."""

import secrets
from typing import NamedTuple

from pchwatch.model.state import TreeState
from pchwatch.protocol.views import Command, Invalidation, Plan, Skipped
from pchwatch_hub.rules.records import Token, WorkerRecord
from pchwatch_hub.services import fleet
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import commands, connection, workers
from pchwatch_hub.store.connection import Connection


class _Target(NamedTuple):
    tree: TreeState
    pchs: tuple[str, ...]


def invalidate(
    redis: Connection, token: Token, request: Invalidation, now: float, ttl: float
) -> Plan:
    """All the commands are stored, or none. Workers that cannot take part are named."""
    planned: list[Command] = []
    obstacles: dict[str, Problem] = {}
    for worker, places in _concerned(redis, token, request).items():
        try:
            record = _commandable(redis, token, worker)
            targets = _targets(record, request, places)
            planned += _commands(redis, record, targets, token, request, now, ttl)
        except Problem as problem:
            obstacles[worker] = problem
    if not planned:
        raise next(iter(obstacles.values()))
    if not request.dry_run:
        planned = [command._replace(state="queued") for command in planned]
        with connection.transaction(redis) as transaction:
            for command in planned:
                commands.create(transaction, command)
    return Plan(tuple(planned), tuple(Skipped(w, str(why)) for w, why in obstacles.items()))


def _concerned(
    redis: Connection, token: Token, request: Invalidation
) -> dict[str, set[tuple[str, str]] | None]:
    """Worker -> the (tree, PCH) places of an incident, or None to go by the request."""
    if request.pchs and request.everything:
        raise Problem("invalid", "name some PCHs or ask for all, not both")
    if request.incident is not None:
        if request.worker or request.builder or request.pchs or request.everything:
            raise Problem("invalid", "an incident names its own workers and PCHs; give it alone")
        return _of_incident(redis, token, request.incident)
    if request.worker:
        return {request.worker: None}
    if not request.builder:
        raise Problem("invalid", "name a worker, a builder or an incident")
    found = [s.state.worker for s in workers.summaries(redis) if request.builder in s.verdicts]
    if not found:
        raise Problem("not-found", f"no worker has reported a builder {request.builder!r}")
    return dict.fromkeys(sorted(found, key=lambda worker: (not token.reaches(worker), worker)))


def _of_incident(
    redis: Connection, token: Token, number: int
) -> dict[str, set[tuple[str, str]] | None]:
    recorded = workers.incident(redis, number)
    if recorded is None:
        raise Problem("not-found", f"there is no incident {number}")
    holders = [each for each in fleet.other_holders(redis, recorded) if each.verdict != "fresh"]
    places = [(each.worker, each.tree, each.pch) for each in holders]
    if recorded.incident.tree and recorded.incident.closed_at is None:
        places.insert(0, (recorded.worker, recorded.incident.tree, recorded.incident.pch))
    if not places:
        _require_reach(token, recorded.worker)
        why = "is closed" if recorded.incident.closed_at else "is known only from a build log"
        raise Problem("conflict", f"incident {number} {why}, so there is no PCH to name")
    return {worker: {(t, p) for w, t, p in places if w == worker} for worker, _, _ in places}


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


def _targets(
    record: WorkerRecord, request: Invalidation, places: set[tuple[str, str]] | None
) -> list[_Target]:
    worker = record.state.worker
    trees = [
        tree
        for tree in record.state.trees
        if tree.path not in record.snapshots and request.builder in (None, "", tree.builder)
    ]
    if not trees:
        of_builder = f" of a builder {request.builder!r}" if request.builder else ""
        raise Problem("not-found", f"the agent of {worker!r} watches no tree{of_builder}")
    if places is None and not request.pchs:
        return [_Target(tree, ()) for tree in trees]
    if places is None:
        places = {(t.path, e.path) for t in trees for e in t.artefacts if e.path in request.pchs}
        if unknown := set(request.pchs) - {pch for _, pch in places}:
            raise Problem("not-found", f"the agent of {worker!r} watches no PCH {min(unknown)!r}")
    targets = [
        _Target(tree, tuple(sorted(pch for path, pch in places if path == tree.path)))
        for tree in trees
    ]
    if not any(target.pchs for target in targets):
        raise Problem("conflict", f"the agent of {worker!r} no longer watches that tree")
    return [target for target in targets if target.pchs]


def _commands(
    redis: Connection,
    record: WorkerRecord,
    targets: list[_Target],
    token: Token,
    request: Invalidation,
    now: float,
    ttl: float,
) -> list[Command]:
    worker = record.state.worker
    waiting = commands.unfinished(redis, worker)
    if len(waiting) + len(targets) > commands.MAX_UNFINISHED:
        raise Problem("throttled", f"{len(waiting)} commands wait for {worker!r} already", 60)
    still_open = [entry.incident for entry in record.entries if entry.incident.closed_at is None]
    return [
        Command(
            secrets.token_hex(8),
            "invalidate",
            worker,
            tree.builder,
            tree.path,
            requested_by=token.name,
            created_at=now,
            expires_at=now + ttl,
            pchs=pchs,
            everything=request.everything,
            incidents=tuple(
                each.id
                for each in still_open
                if each.tree == tree.path and (not pchs or each.pch in pchs)
            ),
            state="planned",
        )
        for tree, pchs in targets
    ]
