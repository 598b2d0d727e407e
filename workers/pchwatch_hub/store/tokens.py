"""Tokens and browser sessions, stored by their SHA-256.

A secret is 256 random bits, so a slow hash would add nothing. A revoked token stays as a record,
so that no backup or setting can bring it back.
"""

import hashlib
import secrets
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from pchwatch.protocol import codec
from pchwatch.util.errors import FormatError, PchwatchError, describe
from pchwatch.util.files import read_at_most
from pchwatch_hub.rules.records import ROLES, AuditEntry, Token
from pchwatch_hub.store import audit, keys
from pchwatch_hub.store.connection import Redis

FIRST_ADMIN = "first-admin"
SESSION_SECONDS = 30 * 24 * 3600
_CONSOLE = "pchwatch-hub"

_MAX_BACKUP_BYTES = 16 << 20


class Backup(NamedTuple):
    schema: int
    tokens: Mapping[str, Token]


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


def find(redis: Redis, secret_digest: str) -> Token | None:
    return _in_force(redis.hget(keys.TOKENS, secret_digest))


def find_each(redis: Redis, secret_digests: Sequence[str]) -> list[Token | None]:
    return list(map(_in_force, redis.hmget(keys.TOKENS, secret_digests)))


@lru_cache(maxsize=20_000)
def _in_force(stored: bytes | None) -> Token | None:
    token = codec.loads(Token, stored) if stored else None
    return token if token and token.revoked_at is None else None


def every(redis: Redis) -> dict[str, Token]:
    stored = redis.hgetall(keys.TOKENS)
    return {key.decode(): codec.loads(Token, text) for key, text in stored.items()}


def add(redis: Redis, token: Token) -> str:
    """Returns the secret, which nothing else will ever show."""
    secret = "pchw_" + secrets.token_urlsafe(32)

    def attempt(transaction: Redis) -> None:
        if _named(transaction, token.name):
            raise PchwatchError(f"there is a token named {token.name!r} already; revoke it first")
        transaction.multi()
        _store(transaction, digest(secret), token)

    redis.transaction(attempt, keys.TOKENS)
    return secret


def revoke(redis: Redis, name: str) -> None:
    def attempt(transaction: Redis) -> None:
        if not (found := _named(transaction, name)):
            raise PchwatchError(f"there is no token named {name!r}")
        transaction.multi()
        _revoke(transaction, found)

    redis.transaction(attempt, keys.TOKENS)


def ensure_first_admin(redis: Redis, secret: str) -> None:
    """Idempotent. A new secret revokes the one before it."""

    def attempt(transaction: Redis) -> None:
        if not transaction.hexists(keys.TOKENS, digest(secret)):
            earlier = _named(transaction, FIRST_ADMIN)
            transaction.multi()
            _revoke(transaction, earlier)
            _store(transaction, digest(secret), Token(FIRST_ADMIN, "admin", time.time()))

    redis.transaction(attempt, keys.TOKENS)


def export(redis: Redis) -> bytes:
    return codec.dumps(Backup(1, every(redis))) + b"\n"


def read_backup(path: str) -> Backup:
    """A file that is not there yet, or is empty, holds no tokens."""
    try:
        text = read_at_most(path, _MAX_BACKUP_BYTES)
        backup = codec.loads(Backup, text) if text.strip() else Backup(1, {})
    except FileNotFoundError:
        return Backup(1, {})
    except OSError as error:
        raise PchwatchError(describe(error)) from None
    except FormatError as error:
        raise PchwatchError(f"{path}: not an export of tokens: {error}") from None
    if backup.schema != 1:
        raise PchwatchError(f"{path}: has schema {backup.schema}; upgrade pchwatch to read it")
    if roles := {token.role for token in backup.tokens.values()} - set(ROLES):
        raise PchwatchError(f"{path}: not an export of tokens: there is no role {min(roles)!r}")
    return backup


def restore(redis: Redis, backup: Backup) -> None:
    """Add the tokens that Redis lacks. What it has, revocations included, stands."""
    with redis.pipeline() as transaction:
        for key, token in backup.tokens.items():
            transaction.hsetnx(keys.TOKENS, key, codec.dumps(token))
        transaction.set(keys.TOKENS_RESTORED, time.time())
        transaction.execute()


def were_restored(redis: Redis) -> bool:
    return bool(redis.exists(keys.TOKENS_RESTORED))


def open_session(redis: Redis, secret_digest: str) -> str:
    session = secrets.token_urlsafe(32)
    redis.set(keys.SESSION + digest(session), secret_digest, ex=SESSION_SECONDS)
    return session


def find_by_session(redis: Redis, session: str) -> Token | None:
    secret_digest = redis.get(keys.SESSION + digest(session))
    return find(redis, secret_digest.decode()) if secret_digest else None


def close_session(redis: Redis, session: str) -> None:
    redis.delete(keys.SESSION + digest(session))


def _named(redis: Redis, name: str) -> dict[str, Token]:
    return {key: t for key, t in every(redis).items() if t.name == name and t.revoked_at is None}


def _store(transaction: Redis, key: str, token: Token) -> None:
    transaction.hset(keys.TOKENS, key, codec.dumps(token))
    detail = " ".join([f"{token.name}: {token.role}", *token.workers])
    audit.write(transaction, AuditEntry(token.created_at, _CONSOLE, "token-added", detail))


def _revoke(transaction: Redis, tokens: Mapping[str, Token]) -> None:
    now = time.time()
    for key, token in tokens.items():
        transaction.hset(keys.TOKENS, key, codec.dumps(token._replace(revoked_at=now)))
        audit.write(transaction, AuditEntry(now, _CONSOLE, "token-revoked", token.name))
