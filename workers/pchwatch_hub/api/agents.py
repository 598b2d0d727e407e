"""The routes that build machines call."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence

from fastapi import APIRouter, Request, Response

from pchwatch.model.state import Incident, TreeState, WorkerState
from pchwatch.protocol import codec, wire
from pchwatch.protocol.wire import Batch, Orders, Poll, Receipt, Snapshot
from pchwatch_hub.api import bodies
from pchwatch_hub.api.auth import authorise_agent
from pchwatch_hub.api.context import Hub, hub_of
from pchwatch_hub.api.description import described
from pchwatch_hub.rules.records import InboxItem
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import commands, inbox
from pchwatch_hub.store.connection import Connection

router = APIRouter(prefix=wire.API + "/workers/{worker}", tags=["agents"])

_ID = re.compile(r"[0-9A-Za-z_-]{1,64}")
_SMALL_BYTES = 16 * 1024
_MAX_SEQUENCE = 10**12  # Redis's Lua writes JSON numbers with 14 digits
_OUTCOMES: dict[str, inbox.Outcome] = {
    "invalid": "invalid",
    "newer-schema": "invalid",
    "too-large": "too-large",
    "throttled": "throttled",
}

Store = Callable[[Connection, Hub, str, str | None, bytes], Receipt]


@router.post("/reports", **described(Receipt, takes=Batch, names="worker"))
async def post_reports(request: Request) -> Response:
    """An agent's changes, or its heartbeat. The answer means that Redis holds them."""
    return await _receive(request, "reports", _store_batch)


@router.post("/snapshots", **described(Receipt, takes=Snapshot, names="worker"))
async def post_snapshot(request: Request) -> Response:
    """Whole trees from `pchwatch run`. The worker's other trees stay as they are."""
    return await _receive(request, "snapshots", _store_snapshot)


@router.post("/orders", **described(Orders, takes=Poll, names="worker"))
async def poll_orders(request: Request) -> Response:
    """Wait for the worker's commands. Each is offered until the hub has its result."""
    hub, worker = hub_of(request), request.path_params["worker"]
    body = await _read(request)

    def begin(redis: Connection) -> tuple[Poll, Orders]:
        authorise_agent(redis, request)
        _throttle(redis, f"orders:{worker}", 4 * hub.settings.report_rate)
        poll = bodies.decode(Poll, body)
        return poll, commands.deliver(redis, worker, set(poll.taken), time.time())

    def look_again(redis: Connection) -> Orders:
        authorise_agent(redis, request)  # it may have been revoked meanwhile
        return commands.deliver(redis, worker, set(poll.taken), time.time())

    with hub.notifier.listen(worker) as woken:
        poll, found = await hub.call(begin)
        deadline = time.monotonic() + min(poll.wait, wire.MAX_POLL_SECONDS)
        # A wake-up need not mean a command: every poll gets one when this replica subscribes.
        while not found.orders and not hub.notifier.closed:
            try:
                await asyncio.wait_for(woken.wait(), deadline - time.monotonic())
            except TimeoutError:
                break
            woken.clear()
            # A dead agent's poll must not mark a command delivered.
            if hub.notifier.closed or await request.is_disconnected():
                break
            found = await hub.call(look_again)
    return bodies.answer(found)


async def _read(request: Request) -> bytes:
    """A small body is read before the token is checked, so that one trip to a thread does all."""
    length = request.headers.get("Content-Length")
    if length is None or int(length) > _SMALL_BYTES or "Transfer-Encoding" in request.headers:
        await hub_of(request).call(authorise_agent, request)
    return await bodies.read(request)


async def _receive(request: Request, kind: str, store: Store) -> Response:
    hub, worker = hub_of(request), request.path_params["worker"]

    def check_and_store(redis: Connection, body: bytes) -> Receipt:
        token = authorise_agent(redis, request)
        _throttle(redis, f"{kind}:{worker}", hub.settings.report_rate)
        return store(redis, hub, worker, token.owner, body)

    try:
        return bodies.answer(await hub.call(check_and_store, await _read(request)))
    except Problem as problem:
        if outcome := _OUTCOMES.get(problem.body.error):
            await hub.call(inbox.count, outcome)
        raise


def _throttle(redis: Connection, who: str, per_minute: int) -> None:
    if wait := inbox.throttle(redis, who, per_minute):
        raise Problem("throttled", f"over the limit of {per_minute} requests a minute", wait)


def _store_batch(
    redis: Connection, hub: Hub, worker: str, owner: str | None, body: bytes
) -> Receipt:
    batch = bodies.decode(Batch, body)
    _at_most(len(batch.reports), wire.MAX_REPORTS, "reports in a batch")
    if batch.stream and not _ID.fullmatch(batch.stream):
        raise Problem("invalid", "stream must be like [0-9a-z]+")
    if batch.agent and not _ID.fullmatch(batch.agent):
        raise Problem("invalid", "agent must be like [0-9a-z]+")
    for report in batch.reports:
        if not _ID.fullmatch(report.stream) or not 0 < report.sequence < _MAX_SEQUENCE:
            raise Problem("invalid", "a report needs a stream like [0-9a-z]+ and a sequence from 1")
        if not all(_ID.fullmatch(result.command) for result in report.results):
            raise Problem("invalid", "a result needs the id of its command")
        if report.vitals and report.vitals.trees:
            raise Problem("invalid", "vitals must hold no trees")
        _check_limits(report.vitals, report.trees)
        _check_incidents(report.incidents)
    acceptance = inbox.accept(redis, worker, batch, owner, time.time())
    if acceptance is None:
        raise _backlog()
    if acceptance.needs_task:
        hub.dispatcher.judge_soon(worker)
    return acceptance.receipt


def _store_snapshot(
    redis: Connection, hub: Hub, worker: str, owner: str | None, body: bytes
) -> Receipt:
    state = bodies.decode(Snapshot, body).state
    _check_limits(state, state.trees)
    if inbox.is_full(redis, worker):
        raise _backlog()
    if inbox.post(redis, worker, InboxItem(time.time(), snapshot=state, owner=owner)):
        hub.dispatcher.judge_soon(worker)
    inbox.count(redis, "accepted")
    return Receipt(1)


def _backlog() -> Problem:
    return Problem("throttled", "too many of this worker's reports wait to be judged", 30)


def _check_limits(vitals: WorkerState | None, trees: Sequence[TreeState]) -> None:
    _at_most(len(trees), wire.MAX_TREES, "trees")
    _at_most(sum(len(tree.pchs) for tree in trees), wire.MAX_PCHS, "PCHs")
    labels = [tree.builder for tree in trees]
    if vitals:
        _at_most(len(vitals.caches), wire.MAX_CACHES, "caches")
        labels += [vitals.bot_owner, *(text for c in vitals.caches for text in (c.kind, c.name))]
    _at_most(max(map(len, labels), default=0), wire.MAX_LABEL, "characters in a name")
    sizes = [len(codec.dumps(evidence)) for tree in trees for evidence in tree.pchs]
    _at_most(max(sizes, default=0), wire.MAX_EVIDENCE_BYTES, "bytes of evidence for one PCH")
    if not all(tree.path for tree in trees):
        raise Problem("invalid", "a tree needs a path")


def _check_incidents(incidents: Sequence[Incident]) -> None:
    _at_most(len(incidents), wire.MAX_PCHS, "incidents")
    for each in incidents:
        _at_most(len(each.builder), wire.MAX_LABEL, "characters in a name")
        if not (each.tree and _ID.fullmatch(each.cause) and _ID.fullmatch(each.impact)):
            raise Problem("invalid", "an incident needs a tree, and a word for cause and impact")


def _at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise Problem("invalid", f"{count} {what} are over the limit of {limit}")
