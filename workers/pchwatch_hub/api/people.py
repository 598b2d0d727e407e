"""The JSON routes for viewers, operators and admins."""

import time
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from pchwatch.protocol import wire
from pchwatch.protocol.views import Command, Fleet, Invalidation, Plan
from pchwatch_hub.api import bodies
from pchwatch_hub.api.auth import READERS, authenticate
from pchwatch_hub.api.context import hub_of
from pchwatch_hub.api.description import described
from pchwatch_hub.rules.records import AuditEntry
from pchwatch_hub.services import fleet, invalidation, messages
from pchwatch_hub.services.fleet import IncidentDetail
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import audit, commands

router = APIRouter(prefix=wire.API, tags=["people"])

_AUDIT_PAGE = 200


class AuditPage(NamedTuple):
    """Entries, newest first. Pass `next` as `before` for older ones."""

    entries: tuple[AuditEntry, ...]
    next: str | None


# Parameters are plain text, so that no validation answers before authentication has.


@router.get("/fleet", **described(Fleet))
async def get_fleet(request: Request) -> Response:
    """Every worker, with its verdicts and open incidents."""
    hub = hub_of(request)
    await authenticate(request, *READERS)
    return bodies.answer(await hub.call(fleet.status, hub.settings.silent_after, time.time()))


@router.get("/incidents/{incident}", **described(IncidentDetail))
async def get_incident(request: Request, incident: str) -> Response:
    """One incident, with its timeline and the other holders of its PCH."""
    await authenticate(request, *READERS)
    return bodies.answer(await find_incident(request, incident))


@router.post("/invalidations", **described(Plan, takes=Invalidation))
async def post_invalidation(request: Request) -> Response:
    """Ask agents to repair. An operator reaches only the workers granted to its token."""
    hub = hub_of(request)
    token = await authenticate(request, "operator", "admin")
    wanted = messages.decode(Invalidation, await bodies.read(request), strict=True)
    ttl = hub.settings.command_ttl
    return bodies.answer(await hub.call(invalidation.invalidate, token, wanted, time.time(), ttl))


@router.get("/commands/{command}", **described(Command))
async def get_command(request: Request, command: str) -> Response:
    """How far a command has got, and its result."""
    await authenticate(request, *READERS)
    found = await hub_of(request).call(commands.get, command)
    if found is None:
        raise Problem("not-found", f"there is no command {command[:40]!r}")
    return bodies.answer(found)


@router.get("/audit", **described(AuditPage))
async def get_audit(request: Request, before: str | None = None) -> Response:
    """Who asked for what, and what came of it. For admins."""
    await authenticate(request, "admin")
    if before is not None and (
        not audit.POSITION.fullmatch(before) or int(before.split("-")[0]) < 1
    ):
        raise Problem("invalid", "before must be the `next` of an earlier answer")
    entries, position = await hub_of(request).call(audit.read, _AUDIT_PAGE, before)
    return bodies.answer(AuditPage(tuple(entries), position))


async def find_incident(request: Request, text: str) -> IncidentDetail:
    is_number = text.isascii() and text.isdecimal() and len(text) < 19
    detail = await hub_of(request).call(fleet.incident_detail, int(text)) if is_number else None
    if detail is None:
        raise Problem("not-found", f"there is no incident {text[:40]}; it may have been forgotten")
    return detail
