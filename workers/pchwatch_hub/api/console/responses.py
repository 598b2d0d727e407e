"""A page, a redirect after a form, and what a browser is shown in place of an error."""

import base64
import hashlib
import re
import time
from typing import Any
from urllib.parse import quote, unquote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from pchwatch_hub.api import bodies
from pchwatch_hub.api.auth import SESSION_COOKIE
from pchwatch_hub.api.console import drafts, forms, templates
from pchwatch_hub.api.context import hub_of
from pchwatch_hub.services import fleet
from pchwatch_hub.services.problems import Problem

_RETRY_SECONDS = 5
_NOTICE_COOKIE = "pchwatch_notice"
_OWN_PATH = re.compile(r"/(?!/)[!-\[\]-~]{0,4000}")  # to a browser, a backslash is a slash
_STYLE_HASH = base64.b64encode(hashlib.sha256(templates.STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with none at all, a form's Origin would be "null"
    "Cache-Control": "no-store",
}


def page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    notice = unquote(request.cookies.get(_NOTICE_COOKIE, ""))
    shared = {
        "user": getattr(request.state, "user", None),
        "has_session": SESSION_COOKIE in request.cookies and status != 401,
        "form_key": forms.key_for(request),
        "path": request.scope["path"],
        "notice": notice,
        "is_judging": True,
        "reload_after": 0,
    }
    response = HTMLResponse(templates.render(template, shared | values), status, _HEADERS)
    if notice:
        response.delete_cookie(_NOTICE_COOKIE)
    return response


async def live_page(request: Request, template: str, **values: Any) -> Response:
    """It says so if what it shows may be old, and then tries again."""
    is_judging = await hub_of(request).call(fleet.is_judging, time.time())
    seconds = 0 if is_judging else _RETRY_SECONDS
    return page(request, template, is_judging=is_judging, reload_after=seconds, **values)


def see(path: str, notice: str = "") -> Response:
    """A form always ends in a redirect, so that Back and Reload never ask to send it again."""
    response = RedirectResponse(own_path(path), 303)
    if notice:
        text = quote(notice[:300], safe="", errors="replace")
        response.set_cookie(_NOTICE_COOKIE, text, max_age=60, httponly=True, samesite="lax")
    return response


def own_path(path: str) -> str:
    return path if _OWN_PATH.fullmatch(path) else "/"


def own_url(request: Request) -> str:
    """As the browser sees it, also behind a proxy that ends TLS."""
    forwarded = request.headers.get("X-Forwarded-Proto") == "https"
    return f"{'https' if forwarded else request.url.scheme}://{request.url.netloc}"


def is_browser(request: Request) -> bool:
    return "text/html" in request.headers.get("Accept", "")


def refusal(request: Request, problem: Problem) -> Response:
    path, is_form = _path_and_query(request), request.method == "POST"
    # An action's path is that of its page, and one more word.
    wanted = getattr(request.state, "next", path.rpartition("/")[0] or "/" if is_form else path)
    if is_form and is_browser(request):
        again = f"/login?{urlencode({'next': wanted})}" if path == "/login" else wanted
        response = see(again, str(problem))
        if note := getattr(request.state, "note", ""):
            drafts.keep(response, wanted, note)
        return response
    if problem.status == 401:
        notice = {"notice": str(problem)} if is_form else {}
        response = page(request, "login.html", 401, next=wanted, **notice)
    else:
        seconds = max(problem.retry_after, _RETRY_SECONDS) if problem.retry_after else 0
        values = {"problem": problem, "next": wanted, "reload_after": 0 if is_form else seconds}
        response = page(request, "problem.html", problem.status, **values)
    response.headers.update(bodies.headers_for(problem))
    return response


def no_such_page(request: Request, status: int) -> Response:
    path, mark, query = _path_and_query(request).partition("?")
    if request.method == "GET" and path.endswith("/") and path != "/":
        return see(f"{path.rstrip('/')}{mark}{query}")
    problem = Problem("not-found", "there is no page at this address")
    return page(request, "problem.html", status, problem=problem, next="/")


def _path_and_query(request: Request) -> str:
    parts = (request.scope["raw_path"], request.scope["query_string"])
    return own_path(b"?".join(filter(None, parts)).decode(errors="replace"))
