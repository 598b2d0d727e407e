"""The token or the session that a request carries."""

from fastapi import Request

from pchwatch_hub.api.context import hub_of
from pchwatch_hub.rules.records import Role, Token
from pchwatch_hub.services import access
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import tokens

SESSION_COOKIE = "pchwatch_session"
READERS: tuple[Role, ...] = ("viewer", "operator", "admin")
OPERATORS: tuple[Role, ...] = ("operator", "admin")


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
