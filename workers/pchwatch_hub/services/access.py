"""Whose is this secret, and what may its holder do?"""

import hmac
import logging
from collections.abc import Sequence

from pchwatch.protocol.wire import checked_name
from pchwatch.util.errors import PchwatchError
from pchwatch_hub.rules.records import Role, Token
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import tokens
from pchwatch_hub.store.connection import Connection

log = logging.getLogger(__name__)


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


def identify_each(
    redis: Connection, settings: HubSettings, secrets: Sequence[str | None]
) -> list[Token | None]:
    found = tokens.find_each(redis, [tokens.digest(secret or "") for secret in secrets])
    return [
        token or (identify(redis, settings, secret) if secret else None)
        for secret, token in zip(secrets, found, strict=True)
    ]


def with_role(token: Token | None, secret: str | None, roles: Sequence[Role]) -> Token:
    """`token` is what `secret` was found to be."""
    if token is None and secret is None:
        raise Problem("unauthenticated", "a token is needed, as `Authorization: Bearer TOKEN`")
    if token is None:
        raise Problem("unauthenticated", "the token is unknown or revoked")
    if token.role not in roles:
        needed = " or ".join(roles)
        raise Problem("forbidden", f"this needs the role {needed}; {token.name!r} is {token.role}")
    return token


def as_agent(token: Token | None, secret: str | None, worker: str) -> Token:
    token = with_role(token, secret, ("agent", "admin"))
    if not token.reaches(worker):
        own = token.workers[0]
        raise Problem("forbidden", f"this token speaks for the worker {own!r}, not {worker!r}")
    try:
        checked_name(worker)
    except PchwatchError as error:
        raise Problem("not-found", str(error)) from None
    return token
