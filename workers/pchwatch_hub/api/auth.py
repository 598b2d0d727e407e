"""Who is asking, and may they?"""

import hmac
import logging

from fastapi import Request

from pchwatch.protocol.wire import checked_name
from pchwatch.util.errors import PchwatchError
from pchwatch_hub.api.context import hub_of
from pchwatch_hub.rules.records import Role, Token
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import tokens
from pchwatch_hub.store.connection import Connection

log = logging.getLogger(__name__)

SESSION_COOKIE = "pchwatch_session"
READERS: tuple[Role, ...] = ("viewer", "operator", "admin")


def identify(redis: Connection, settings: HubSettings, secret: str) -> Token | None:
    """If Redis has lost its tokens, first put back those that the settings hold."""
    digest = tokens.digest(secret)
    if token := tokens.find(redis, digest):
        return token
    if settings.tokens_file and not tokens.were_restored(redis):
        try:
            tokens.restore(redis, tokens.read_backup(settings.tokens_file))
        except PchwatchError as error:
            log.error("cannot restore the tokens: %s", error)
    if settings.admin_token and hmac.compare_digest(digest, tokens.digest(settings.admin_token)):
        tokens.ensure_first_admin(redis, secret)
    return tokens.find(redis, digest)


async def authenticate(request: Request, *roles: Role, cookie: bool = False) -> Token:
    """The cookie counts only for pages, which change nothing; so no request can be forged."""
    return await hub_of(request).call(_authorise, request, roles, cookie)


def authorise_agent(redis: Connection, request: Request) -> Token:
    """For the worker that the URL names."""
    worker = request.path_params["worker"]
    token = _authorise(redis, request, ("agent", "admin"), cookie=False)
    if not token.reaches(worker):
        own = token.workers[0]
        raise Problem("forbidden", f"this token speaks for the worker {own!r}, not {worker!r}")
    try:
        checked_name(worker)
    except PchwatchError as error:
        raise Problem("not-found", str(error)) from None
    return token


def _authorise(redis: Connection, request: Request, roles: tuple[Role, ...], cookie: bool) -> Token:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        token = identify(redis, hub_of(request).settings, secret.strip())
        why = "the token is unknown or revoked"
    elif cookie and (session := request.cookies.get(SESSION_COOKIE)):
        token, why = tokens.find_by_session(redis, session), "the session has ended"
    else:
        token, why = None, "a token is needed, as `Authorization: Bearer TOKEN`"
    if token is None:
        raise Problem("unauthenticated", why)
    if token.role not in roles:
        needed = " or ".join(roles)
        raise Problem("forbidden", f"this needs the role {needed}; {token.name!r} is {token.role}")
    return token
