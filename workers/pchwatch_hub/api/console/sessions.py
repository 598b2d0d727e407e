"""Signing in and out."""

import asyncio
import contextlib

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from pchwatch_hub.api.auth import READERS, SESSION_COOKIE, authenticate
from pchwatch_hub.api.console import forms, responses
from pchwatch_hub.api.context import Hub, hub_of
from pchwatch_hub.services import access
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import inbox, tokens

router = APIRouter(tags=["pages"], default_response_class=HTMLResponse)

_SIGN_INS_A_MINUTE = 20
_MAX_UNCLOSED = 1000
_unclosed: set[asyncio.Task[None]] = set()


@router.get("/login")
async def sign_in_page(request: Request) -> Response:
    """The form. It does not send on whoever is signed in, since that would trap the Back button."""
    with contextlib.suppress(Problem):
        await authenticate(request, *READERS, cookie=True)
    wanted = responses.own_path(request.query_params.get("next", "/"))
    return responses.page(request, "login.html", next=wanted)


@router.post("/login")
async def sign_in(request: Request) -> Response:
    """Trade a token, in the form field `token`, for a cookie that opens the pages."""
    hub, form = hub_of(request), await forms.read(request)
    secret = form.get("token", "").strip()
    request.state.next = responses.own_path(form.get("next", "/"))
    token = await hub.call(access.identify, hub.settings, secret)
    if token is None:
        raise Problem("unauthenticated", "that token is unknown or revoked")
    if token.role not in READERS:
        raise Problem("forbidden", "an agent's token cannot sign in; ask for a viewer's")
    (wait,) = await hub.call(inbox.throttle, [(f"login:{token.name}", _SIGN_INS_A_MINUTE)])
    if wait:
        raise Problem("throttled", "too many sign-ins with this token; wait a minute", wait)
    if earlier := request.cookies.get(SESSION_COOKIE):
        await hub.call(tokens.close_session, earlier)
    response = responses.see(request.state.next)
    response.set_cookie(
        SESSION_COOKIE,
        await hub.call(tokens.open_session, tokens.digest(secret)),
        max_age=tokens.SESSION_SECONDS,
        secure=responses.own_url(request).startswith("https:"),
        httponly=True,
        samesite="lax",  # "strict" would not send it on a link from a pager
    )
    return response


@router.post("/logout")
async def sign_out(request: Request) -> Response:
    """End the cookie's session. The browser loses the cookie even if Redis is away."""
    forms.require_own_site(request)
    hub, response = hub_of(request), responses.see("/")
    if session := request.cookies.get(SESSION_COOKIE):
        response.delete_cookie(SESSION_COOKIE)
        try:
            await hub.call(tokens.close_session, session)
        except Problem:
            if len(_unclosed) < _MAX_UNCLOSED:
                _unclosed.add(task := asyncio.create_task(_close_when_redis_is_back(hub, session)))
                task.add_done_callback(_unclosed.discard)
    return response


async def _close_when_redis_is_back(hub: Hub, session: str) -> None:
    """So that a copy of the cookie is of no use either."""
    while True:
        await asyncio.sleep(1)
        with contextlib.suppress(Problem):
            return await hub.call(tokens.close_session, session)
