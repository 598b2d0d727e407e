"""What an operator can do from a page."""

import time

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from pchwatch.protocol.views import Invalidation
from pchwatch_hub.api import parameters
from pchwatch_hub.api.auth import OPERATORS, authenticate
from pchwatch_hub.api.console import drafts, forms, responses
from pchwatch_hub.api.context import hub_of
from pchwatch_hub.rules.records import Token
from pchwatch_hub.services import incidents, invalidation

router = APIRouter(tags=["pages"], default_response_class=HTMLResponse)


@router.post("/incidents/{incident}/repair")
async def repair_incident(request: Request, incident: str) -> Response:
    """Cure the incident on every worker that it concerns, and go to that repair's page."""
    token, _ = await _signed_form(request)
    return await _repair(
        request, token, Invalidation(incident=parameters.incident_number(incident))
    )


@router.post("/workers/{worker}/repair")
async def repair_worker(request: Request, worker: str) -> Response:
    """Repair whatever is wrong on the worker, and go to that repair's page."""
    token, _ = await _signed_form(request)
    return await _repair(request, token, Invalidation(worker))


@router.post("/incidents/{incident}/acknowledge")
async def acknowledge(request: Request, incident: str) -> Response:
    """Acknowledge the incident, with the form field `note`."""
    token, form = await _signed_form(request)
    number, note = parameters.incident_number(incident), form.get("note", "")
    await hub_of(request).call(incidents.acknowledge, token, number, note, time.time())
    response = responses.see(page := f"/incidents/{number}")
    drafts.keep(response, page, "")
    return response


async def _signed_form(request: Request) -> tuple[Token, dict[str, str]]:
    form = await forms.read(request)
    request.state.note = form.get("note", "")  # for a refusal to keep
    token = await authenticate(request, *OPERATORS, cookie=True)
    forms.require_key(request, form)
    return token, form


async def _repair(request: Request, token: Token, wanted: Invalidation) -> Response:
    hub = hub_of(request)
    plan = await hub.call(invalidation.invalidate, token, wanted, hub.settings, time.time())
    return responses.see(f"/repairs/{plan.id}")
