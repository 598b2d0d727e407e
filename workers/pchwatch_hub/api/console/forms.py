"""Read a form, and refuse one that another site has had the browser send."""

import hmac
from urllib.parse import parse_qsl

from fastapi import Request

from pchwatch_hub.api import bodies
from pchwatch_hub.api.auth import SESSION_COOKIE, secret_in
from pchwatch_hub.services.problems import Problem

_MAX_BYTES = 32 * 1024


def key_for(request: Request) -> str:
    """Only a page of this session can know it."""
    session = request.cookies.get(SESSION_COOKIE, "")
    return hmac.digest(session.encode(errors="replace"), b"form", "sha256").hex()


def require_own_site(request: Request) -> None:
    """A browser says where a request comes from. A program says nothing, and is not forged."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    is_own_origin = origin is None or origin.partition("://")[2] == request.url.netloc
    if not (site in ("same-origin", "none") if site else is_own_origin):
        raise Problem("forbidden", "this form was sent from another site, so nothing was done")


async def read(request: Request) -> dict[str, str]:
    require_own_site(request)
    return dict(parse_qsl((await bodies.read(request, _MAX_BYTES)).decode(errors="replace")))


def require_key(request: Request, form: dict[str, str]) -> None:
    has_key = hmac.compare_digest(form.get("key", "").encode(), key_for(request).encode())
    if not has_key and secret_in(request) is None:
        raise Problem("forbidden", "this form is not from your present session; send it again")
