"""The routes that build machines call."""

import asyncio
import contextlib
import time
from typing import cast

from fastapi import APIRouter, Request, Response

from pchwatch.protocol import wire
from pchwatch.protocol.builds import BuildReceipt, BuildReport
from pchwatch.protocol.wire import Batch, Orders, Poll, Receipt, Snapshot
from pchwatch_hub.api import bodies
from pchwatch_hub.api.auth import secret_in
from pchwatch_hub.api.context import hub_of
from pchwatch_hub.api.description import described
from pchwatch_hub.rules.records import Token
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.services import access, intake
from pchwatch_hub.services.intake import Arrival, Kind, Polled
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import commands
from pchwatch_hub.store.connection import Connection

router = APIRouter(prefix=wire.API + "/workers/{worker}", tags=["agents"])

_SMALL_BYTES = 16 * 1024


@router.post("/reports", **described(Receipt, takes=Batch, names="worker"))
async def post_reports(request: Request) -> Response:
    """An agent's changes, or its heartbeat. The answer means that Redis holds them."""
    return await _submit(request, "reports")


@router.post("/snapshots", **described(Receipt, Snapshot, "worker", [wire.POOLED]))
async def post_snapshot(request: Request) -> Response:
    """Whole trees from `pchwatch run`. The worker's other trees stay as they are."""
    return await _submit(request, "snapshots")


@router.post("/builds", **described(BuildReceipt, BuildReport, "worker", [wire.POOLED]))
async def post_build(request: Request) -> Response:
    """A step that `pchwatch run` has finished. With `pooled`, the token may name the worker."""
    return await _submit(request, "builds")


@router.post("/orders", **described(Orders, takes=Poll, names="worker"))
async def poll_orders(request: Request) -> Response:
    """Wait for the worker's commands. Each is offered until the hub has its result."""
    hub, arrival = hub_of(request), await _read(request, "orders")

    def look_again(redis: Connection) -> Orders:
        _authorise(redis, hub.settings, arrival)  # it may have been revoked meanwhile
        return commands.deliver(redis, arrival.worker, set(poll.taken), time.time())

    with hub.notifier.listen(arrival.worker) as woken:
        if isinstance(answer := await hub.gatherer.submit(arrival), Problem):
            return bodies.refusal(answer)
        poll, found = cast(Polled, answer)
        # A wake-up need not mean a command: every poll gets one when this replica subscribes.
        deadline = time.monotonic() + min(poll.wait, wire.MAX_POLL_SECONDS)
        while not found.orders and not hub.notifier.closed:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(deadline - time.monotonic()):
                    await woken.wait()
            # A dead agent's poll must not mark a command delivered.
            if not woken.is_set() or hub.notifier.closed or await request.is_disconnected():
                break
            woken.clear()
            found = await hub.call(look_again)
    return bodies.answer(found)


async def _submit(request: Request, kind: Kind) -> Response:
    hub = hub_of(request)
    try:
        arrival = await _read(request, kind)
    except Problem as problem:
        await hub.call(intake.count_refusals, [problem])
        raise
    arrival = arrival._replace(is_urgent=intake.is_urgent(arrival.body))
    # `run` has no spool from which to send a snapshot or a build again.
    refusal = kind == "reports" and not arrival.is_urgent and hub.overload.refusal()
    answer = refusal or await hub.gatherer.submit(arrival)
    return bodies.refusal(answer) if isinstance(answer, Problem) else bodies.answer(answer)


async def _read(request: Request, kind: Kind) -> Arrival:
    """A small body is read before the token is checked, which then happens for many at once."""
    hub, length = hub_of(request), request.headers.get("Content-Length")
    is_pooled = kind in intake.KINDS_OF_RUN and bool(request.query_params.get(wire.POOLED))
    arrival = Arrival(kind, request.path_params["worker"], secret_in(request), is_pooled=is_pooled)
    if length is None or int(length) > _SMALL_BYTES:
        await hub.call(_authorise, hub.settings, arrival)
    return arrival._replace(body=await bodies.read(request))


def _authorise(redis: Connection, settings: HubSettings, arrival: Arrival) -> Token:
    (token,) = access.identify_each(redis, settings, [arrival.secret])
    return access.as_agent(token, arrival.secret, intake.under_its_worker(arrival, token).worker)
