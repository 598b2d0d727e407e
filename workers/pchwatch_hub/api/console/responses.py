"""A page, a redirect after a form, and what a browser is shown in place of an error."""

import base64
import hashlib
import re
from typing import Any
from urllib.parse import quote, unquote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from pchwatch_hub.api import bodies
from pchwatch_hub.api.auth import SESSION_COOKIE
from pchwatch_hub.api.console import forms, templates
from pchwatch_hub.services.problems import Problem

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
    }
    response = HTMLResponse(templates.render(template, shared | values), status, _HEADERS)
    if notice:
        response.delete_cookie(_NOTICE_COOKIE)
    return response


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
        return see(again, str(problem))
    if problem.status == 401:
        notice = {"notice": str(problem)} if is_form else {}
        response = page(request, "login.html", 401, next=wanted, **notice)
    else:
        response = page(request, "problem.html", problem.status, problem=problem, next=wanted)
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
