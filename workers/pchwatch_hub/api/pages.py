"""The web pages, for whoever follows an alert from a phone. They run no script."""

import base64
import hashlib
import re
import time
from collections import Counter
from datetime import UTC, datetime
from importlib import resources
from typing import Any
from urllib.parse import parse_qs

import jinja2
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup

from pchwatch.util.text import pasteable, plural, printable
from pchwatch_hub.api import bodies
from pchwatch_hub.api.auth import READERS, SESSION_COOKIE, authenticate
from pchwatch_hub.api.context import hub_of
from pchwatch_hub.api.people import find_incident
from pchwatch_hub.services import access, fleet
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import inbox, tokens

router = APIRouter(tags=["pages"], default_response_class=HTMLResponse)

_PAGE = re.compile(r"/(incidents/[0-9]{1,18})?")
_STYLE = resources.files("pchwatch_hub").joinpath("templates/style.css").read_text()
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _ago(at: float) -> str:
    seconds = max(time.time() - at, 0)
    for size, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= size:
            return f"{plural(int(seconds // size), unit)} ago"
    return f"{plural(int(seconds), 'second')} ago"


def _utc(at: float) -> str:
    try:
        return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    except (ValueError, OverflowError, OSError):
        return str(at)


def _shown(value: Any) -> Any:
    """Every value passes through here, so a stray byte or a control character is visible."""
    return printable(value) if type(value) is str else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("pchwatch_hub"),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(ago=_ago, utc=_utc, plural=plural, pasteable=pasteable)
_templates.globals["style"] = Markup(_STYLE)


@router.get("/")
async def fleet_page(request: Request) -> Response:
    """The fleet at a glance."""
    hub = hub_of(request)
    token = await authenticate(request, *READERS, cookie=True)
    status = await hub.call(fleet.status, hub.settings.silent_after, time.time())
    tally = Counter(worker.health for worker in status.workers)
    return _page("fleet.html", user=token.name, fleet=status, tally=tally)


@router.get("/incidents/{incident}")
async def incident_page(request: Request, incident: str) -> Response:
    """One incident: what differs, what happened, who else has it, and what to run."""
    token = await authenticate(request, *READERS, cookie=True)
    detail = await find_incident(request, incident)
    remote_fix = fleet.remote_fix(_own_url(request), detail.incident.id)
    return _page("incident.html", user=token.name, detail=detail, remote_fix=remote_fix)


@router.post("/login")
async def sign_in(request: Request) -> Response:
    """Trade a token, in the form field `token`, for a cookie that opens the pages."""
    hub = hub_of(request)
    form = parse_qs((await bodies.read(request, 8192)).decode(errors="replace"))
    secret, wanted = form.get("token", [""])[0].strip(), form.get("next", ["/"])[0]
    request.state.next = wanted if _PAGE.fullmatch(wanted) else "/"
    token = await hub.call(access.identify, hub.settings, secret)
    if token is None:
        raise Problem("unauthenticated", "that token is unknown or revoked")
    if token.role not in READERS:
        raise Problem("forbidden", "an agent's token cannot sign in; ask for a viewer's")
    (wait,) = await hub.call(inbox.throttle, [(f"login:{token.name}", 20)])
    if wait:
        raise Problem("throttled", "too many sign-ins with this token; wait a minute", wait)
    response = RedirectResponse(request.state.next, 303)
    response.set_cookie(
        SESSION_COOKIE,
        await hub.call(tokens.open_session, tokens.digest(secret)),
        max_age=tokens.SESSION_SECONDS,
        secure=_own_url(request).startswith("https:"),
        httponly=True,
        samesite="lax",  # "strict" would not send it on a link from a pager
    )
    return response


@router.post("/logout")
async def sign_out(request: Request) -> Response:
    """End the cookie's session."""
    response = RedirectResponse("/", 303)
    if session := request.cookies.get(SESSION_COOKIE):
        await hub_of(request).call(tokens.close_session, session)
        response.delete_cookie(SESSION_COOKIE)
    return response


def serves(request: Request) -> bool:
    path = request.scope["path"]
    return path in ("/", "/login", "/logout") or path.startswith("/incidents/")


def refusal(request: Request, problem: Problem, headers: dict[str, str]) -> Response:
    if problem.status not in (401, 403):
        return _page("problem.html", problem.status, headers, user=None, message=str(problem))
    wanted = getattr(request.state, "next", request.scope["path"])
    tried = request.method == "POST" or problem.status == 403
    message = str(problem) if tried else None
    return _page("login.html", problem.status, headers, user=None, next=wanted, message=message)


def _own_url(request: Request) -> str:
    """As the browser sees it, also behind a proxy that ends TLS."""
    forwarded = request.headers.get("X-Forwarded-Proto") == "https"
    return f"{'https' if forwarded else request.url.scheme}://{request.url.netloc}"


def _page(
    template: str, status: int = 200, headers: dict[str, str] | None = None, **values: Any
) -> Response:
    text = _templates.get_template(template).render(values)
    return HTMLResponse(text, status, {**_HEADERS, **(headers or {})})
