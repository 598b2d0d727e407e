"""The token or the session that a request carries."""

import hmac
import ipaddress

from fastapi import Request

from pchwatch.system.users import host_name
from pchwatch_hub.api.context import hub_of
from pchwatch_hub.rules.records import Role, Token
from pchwatch_hub.services import access
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import tokens

SESSION_COOKIE = "pchwatch_session"
READERS: tuple[Role, ...] = ("viewer", "operator", "admin")
OPERATORS: tuple[Role, ...] = ("operator", "admin")
_OF_A_PROXY = ("forwarded", "x-forwarded-", "x-real-ip", "via")  # how their headers begin


def secret_in(request: Request) -> str | None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


async def authenticate(request: Request, *roles: Role, cookie: bool = False) -> Token:
    """A route that takes the cookie and changes something must also check the form's key."""
    hub, secret, token = hub_of(request), secret_in(request), None
    if secret is not None:
        token = await hub.call(access.identify, hub.settings, secret)
    elif cookie and (session := request.cookies.get(SESSION_COOKIE)):
        token = await hub.call(tokens.find_by_session, session)
        if token is None:
            raise Problem("unauthenticated", "the session has ended")
    request.state.user = token if token and token.role in READERS else None
    return access.with_role(token, secret, roles)


async def admit_scrape(request: Request) -> None:
    """The metrics name each worker's owner."""
    settings, secret = hub_of(request).settings, secret_in(request)
    if settings.metrics_auth is False or (settings.metrics_auth is None and _is_local(request)):
        return
    if secret and settings.metrics_token:
        digests = map(tokens.digest, (secret, settings.metrics_token))
        if hmac.compare_digest(*digests):
            return
    await authenticate(request, *READERS)


def _is_local(request: Request) -> bool:
    """A proxy on this machine connects from loopback too, but shows in the headers."""
    if any(name.startswith(_OF_A_PROXY) for name in request.headers):
        return False
    try:
        asked_for = request.url.hostname or ""
    except ValueError:
        return False
    is_this_machine = asked_for in ("localhost", host_name().lower()) or _is_loopback(asked_for)
    return is_this_machine and request.client is not None and _is_loopback(request.client.host)


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified
