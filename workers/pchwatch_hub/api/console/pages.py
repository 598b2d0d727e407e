"""The pages that show something."""

import shlex
import time
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from pchwatch.protocol.views import Invalidation, Plan
from pchwatch_hub.api import parameters
from pchwatch_hub.api.auth import OPERATORS, READERS, authenticate
from pchwatch_hub.api.console import responses
from pchwatch_hub.api.context import hub_of
from pchwatch_hub.rules.records import Token
from pchwatch_hub.services import fleet, incidents, invalidation, overview
from pchwatch_hub.services import worker as one_worker
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import audit

router = APIRouter(tags=["pages"], default_response_class=HTMLResponse)

_AUDIT_PAGE = 50


@router.get("/")
async def fleet_page(request: Request) -> Response:
    """The fleet. Takes `q`, `owner`, `builder`, `state` and `page`."""
    await authenticate(request, *READERS, cookie=True)
    hub, wanted = hub_of(request), parameters.filter_in(request)
    found = await hub.look(overview.overview, wanted, parameters.number_in(request, "page") or 1)
    filters = {
        "wanted": wanted,
        "choices": await hub.call(overview.choices),
        "states": fleet.STATES,
    }
    return await _page(request, "fleet.html", fleet=found, **filters)


@router.get("/workers/{worker}")
async def worker_page(request: Request, worker: str) -> Response:
    """One worker: its artefacts, the doctor's findings, caches, builds and incidents."""
    token = await authenticate(request, *READERS, cookie=True)
    detail = await hub_of(request).look(one_worker.detail, worker)
    return await _page(request, "worker.html", detail=detail, may_act=_may_act(token, worker))


@router.get("/incidents")
async def incidents_page(request: Request) -> Response:
    """Open and past incidents. Takes `q`, `worker`, `owner`, `builder`, `state` and `before`."""
    await authenticate(request, *READERS, cookie=True)
    hub, wanted = hub_of(request), parameters.filter_in(request)
    before = parameters.number_in(request, "before")
    found = await hub.call(incidents.page, wanted, before)
    filters = {"wanted": wanted, "choices": await hub.call(overview.choices), "before": before}
    return await _page(request, "incidents.html", found=found, **filters)


@router.get("/incidents/{incident}")
async def incident_page(request: Request, incident: str) -> Response:
    """One incident: what differs, what happened, who else has it, and what to run."""
    token = await authenticate(request, *READERS, cookie=True)
    number = parameters.incident_number(incident)
    detail = await hub_of(request).look(incidents.detail, number)
    remote_fix = ["pchwatch", "invalidate", "--hub", responses.own_url(request)]
    return await _page(
        request,
        "incident.html",
        detail=detail,
        may_act=_may_act(token, detail.worker),
        preview=await _preview(request, token, number),
        remote_fix=shlex.join([*remote_fix, "--incident", str(number), "--wait"]),
        max_note=incidents.MAX_NOTE,
    )


@router.get("/repairs/{plan}")
async def repair_page(request: Request, plan: str) -> Response:
    """How far a repair has got. It reloads itself until there is nothing more to wait for."""
    await authenticate(request, *READERS, cookie=True)
    found = await hub_of(request).look(invalidation.progress, plan)
    return await _page(request, "repair.html", plan=found)


@router.get("/audit")
async def audit_page(request: Request, before: str | None = None) -> Response:
    """The audit log, for admins."""
    await authenticate(request, "admin", cookie=True)
    before = parameters.audit_position(before)
    entries, position = await hub_of(request).call(audit.read, _AUDIT_PAGE, before)
    return await _page(request, "audit.html", entries=entries, older=position, before=before)


def _may_act(token: Token, worker: str) -> bool:
    return token.role in OPERATORS and token.reaches(worker)


async def _preview(request: Request, token: Token, incident: int) -> Plan | None:
    """What the button would do for this person. None: nothing, so there is no button."""
    hub, wanted = hub_of(request), Invalidation(incident=incident, dry_run=True)
    if token.role not in OPERATORS:
        return None
    try:
        return await hub.call(invalidation.invalidate, token, wanted, hub.settings, time.time())
    except Problem as problem:
        if problem.status >= 500:
            raise
        return None


async def _page(request: Request, template: str, **values: Any) -> Response:
    is_judging = await hub_of(request).call(fleet.is_judging, time.time())
    return responses.page(request, template, is_judging=is_judging, **values)
