"""The JSON routes for viewers, operators and admins."""

import time
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from pchwatch.protocol import wire
from pchwatch.protocol.builds import PipelineBuild
from pchwatch.protocol.views import Command, Fleet, Invalidation, Plan
from pchwatch_hub.api import bodies, parameters
from pchwatch_hub.api.auth import OPERATORS, READERS, authenticate
from pchwatch_hub.api.context import hub_of
from pchwatch_hub.api.description import described
from pchwatch_hub.rules.filters import INCIDENT_STATES, AuditFilter, BuildFilter, Filter
from pchwatch_hub.rules.records import Acknowledgement, AuditEntry
from pchwatch_hub.services import builds, fleet, incidents, invalidation, messages
from pchwatch_hub.services import worker as one_worker
from pchwatch_hub.services.builds import BuildPage
from pchwatch_hub.services.incidents import Acknowledging, IncidentDetail, IncidentPage
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.services.worker import WorkerDetail
from pchwatch_hub.store import audit, commands

router = APIRouter(prefix=wire.API, tags=["people"])

_AUDIT_PAGE = 200


class AuditPage(NamedTuple):
    """Entries, newest first. Pass `next` as `before` for older ones."""

    entries: tuple[AuditEntry, ...]
    next: str | None


@router.get("/fleet", **described(Fleet))
async def get_fleet(request: Request) -> Response:
    """Every worker, with its verdicts and open incidents."""
    await authenticate(request, *READERS)
    return bodies.answer(await hub_of(request).look(fleet.status))


@router.get("/workers/{worker}", **described(WorkerDetail))
async def get_worker(request: Request, worker: str) -> Response:
    """One worker: its artefacts, caches, recent builds, the doctor's findings, and incidents."""
    await authenticate(request, *READERS)
    return bodies.answer(await hub_of(request).look(one_worker.detail, worker))


@router.get("/builds", **described(BuildPage, query=(*BuildFilter._fields, "before")))
async def get_builds(request: Request) -> Response:
    """The builds that `pchwatch run` has reported, newest first."""
    await authenticate(request, *READERS)
    wanted = parameters.filter_in(request, BuildFilter, "before")
    before = parameters.time_in(request, "before")
    return bodies.answer(await hub_of(request).call(builds.page, wanted, before))


@router.get("/builds/{build}", **described(PipelineBuild))
async def get_build(request: Request, build: str) -> Response:
    """One of them."""
    await authenticate(request, *READERS)
    return bodies.answer(await hub_of(request).call(builds.find, build))


@router.get("/incidents", **described(IncidentPage, query=(*Filter._fields, "before")))
async def get_incidents(request: Request) -> Response:
    """Open and past incidents."""
    await authenticate(request, *READERS)
    wanted = parameters.filter_in(request, Filter, "before", state=INCIDENT_STATES)
    before = parameters.number_in(request, "before")
    return bodies.answer(await hub_of(request).call(incidents.page, wanted, before))


@router.get("/incidents/{incident}", **described(IncidentDetail))
async def get_incident(request: Request, incident: str) -> Response:
    """One incident, with its timeline and the other holders of its PCH."""
    await authenticate(request, *READERS)
    number = parameters.incident_number(incident)
    return bodies.answer(await hub_of(request).look(incidents.detail, number))


@router.post("/incidents/{incident}/acknowledgement", **described(Acknowledgement, Acknowledging))
async def post_acknowledgement(request: Request, incident: str) -> Response:
    """Say that the incident has been seen. It stays open, and its alert goes on."""
    token = await authenticate(request, *OPERATORS)
    note = messages.decode(Acknowledging, await bodies.read(request), strict=True).note
    about = (token, parameters.incident_number(incident), note, time.time())
    return bodies.answer(await hub_of(request).call(incidents.acknowledge, *about))


@router.post("/invalidations", **described(Plan, takes=Invalidation))
async def post_invalidation(request: Request) -> Response:
    """Ask agents to repair. An operator reaches only the workers granted to its token."""
    hub = hub_of(request)
    token = await authenticate(request, *OPERATORS)
    wanted = messages.decode(Invalidation, await bodies.read(request), strict=True)
    about = (token, wanted, hub.settings, time.time())
    return bodies.answer(await hub.call(invalidation.invalidate, *about))


@router.get("/plans/{plan}", **described(Plan))
async def get_plan(request: Request, plan: str) -> Response:
    """How far an invalidation has got, with the commands that have come of it since."""
    await authenticate(request, *READERS)
    return bodies.answer(await hub_of(request).look(invalidation.progress, plan))


@router.get("/commands/{command}", **described(Command))
async def get_command(request: Request, command: str) -> Response:
    """How far a command has got, and its result."""
    await authenticate(request, *READERS)
    found = await hub_of(request).call(commands.get, command)
    if found is None:
        raise Problem("not-found", f"there is no command {command[:40]!r}")
    return bodies.answer(found)


@router.get("/audit", **described(AuditPage, query=AuditFilter._fields))
async def get_audit(request: Request, before: str | None = None) -> Response:
    """Who asked for what, and what came of it. For admins."""
    await authenticate(request, "admin")
    wanted, before = parameters.audit_filter_in(request), parameters.audit_position(before)
    entries, position = await hub_of(request).call(audit.read, wanted, _AUDIT_PAGE, before)
    return bodies.answer(AuditPage(tuple(entries), position))
