"""The pages that show something."""

import shlex
import time

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from pchwatch.protocol.views import Invalidation, Plan
from pchwatch_hub.api import parameters
from pchwatch_hub.api.auth import OPERATORS, READERS, authenticate
from pchwatch_hub.api.console import drafts, responses
from pchwatch_hub.api.context import hub_of
from pchwatch_hub.rules.filters import INCIDENT_STATES, UNHEALTHY, Filter
from pchwatch_hub.rules.records import Token
from pchwatch_hub.services import fleet, incidents, invalidation, overview
from pchwatch_hub.services import worker as one_worker
from pchwatch_hub.services.incidents import IncidentDetail
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import audit

router = APIRouter(tags=["pages"], default_response_class=HTMLResponse)

_AUDIT_PAGE = 50


@router.get("/")
async def fleet_page(request: Request) -> Response:
    """The fleet. Takes `q`, `owner`, `builder`, `state` and `page`."""
    await authenticate(request, *READERS, cookie=True)
    hub, states = hub_of(request), (UNHEALTHY, *fleet.STATES)
    wanted = parameters.filter_in(request, Filter, "page", state=states)
    found = await hub.look(overview.overview, wanted, parameters.number_in(request, "page") or 1)
    filters = {
        "wanted": wanted,
        "choices": await hub.call(overview.choices),
        "states": states,
    }
    return await responses.live_page(request, "fleet.html", fleet=found, **filters)


@router.get("/workers/{worker}")
async def worker_page(request: Request, worker: str) -> Response:
    """One worker: its artefacts, the doctor's findings, caches, builds and incidents."""
    token = await authenticate(request, *READERS, cookie=True)
    detail = await hub_of(request).look(one_worker.detail, worker)
    return await responses.live_page(
        request, "worker.html", detail=detail, may_act=_may_act(token, worker)
    )


@router.get("/incidents")
async def incidents_page(request: Request) -> Response:
    """Open and past incidents. Takes `q`, `worker`, `owner`, `builder`, `state` and `before`."""
    await authenticate(request, *READERS, cookie=True)
    hub, wanted = (
        hub_of(request),
        parameters.filter_in(request, Filter, "before", state=INCIDENT_STATES),
    )
    before = parameters.number_in(request, "before")
    found = await hub.call(incidents.page, wanted, before)
    filters = {"wanted": wanted, "choices": await hub.call(overview.choices), "before": before}
    return await responses.live_page(request, "incidents.html", found=found, **filters)


@router.get("/incidents/{incident}")
async def incident_page(request: Request, incident: str) -> Response:
    """One incident: what differs, what happened, who else has it, and what to run."""
    token = await authenticate(request, *READERS, cookie=True)
    number = parameters.incident_number(incident)
    detail = await hub_of(request).look(incidents.detail, number)
    remote_fix = ["pchwatch", "invalidate", "--hub", responses.own_url(request)]
    return await responses.live_page(
        request,
        "incident.html",
        draft=drafts.kept(request),
        under_way=await hub_of(request).look(invalidation.under_way, Invalidation(incident=number)),
        detail=detail,
        may_act=_may_act(token, detail.worker),
        preview=await _preview(request, token, detail),
        remote_fix=shlex.join([*remote_fix, "--incident", str(number), "--wait"]),
        max_note=incidents.MAX_NOTE,
    )


@router.get("/repairs/{plan}")
async def repair_page(request: Request, plan: str) -> Response:
    """How far a repair has got. It reloads itself until there is nothing more to wait for."""
    await authenticate(request, *READERS, cookie=True)
    found = await hub_of(request).look(invalidation.progress, plan)
    return await responses.live_page(request, "repair.html", plan=found)


@router.get("/audit")
async def audit_page(request: Request, before: str | None = None) -> Response:
    """The audit log, for admins. Takes `q`, `actor`, `action`, `worker` and `incident`."""
    await authenticate(request, "admin", cookie=True)
    wanted, before = parameters.audit_filter_in(request), parameters.audit_position(before)
    entries, position = await hub_of(request).call(audit.read, wanted, _AUDIT_PAGE, before)
    filters = {"wanted": wanted, "actions": audit.ACTIONS, "older": position, "before": before}
    return await responses.live_page(request, "audit.html", entries=entries, **filters)


def _may_act(token: Token, worker: str) -> bool:
    return token.role in OPERATORS and token.reaches(worker)


async def _preview(request: Request, token: Token, detail: IncidentDetail) -> Plan | None:
    """What the button would do for this person. None: nothing for this incident."""
    hub, wanted = hub_of(request), Invalidation(incident=detail.incident.id, dry_run=True)
    is_in_reach = token.reaches(detail.worker) and detail.accepts_invalidate
    if token.role not in OPERATORS or not (is_in_reach or detail.incident.closed_at):
        return None
    try:
        return await hub.call(invalidation.invalidate, token, wanted, hub.settings, time.time())
    except Problem as problem:
        if problem.status >= 500:
            raise
        return None
