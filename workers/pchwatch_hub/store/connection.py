"""Connect to Redis so that a dead or frozen one is an error within seconds."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NewType, TypeAlias
from urllib.parse import quote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError
from redis.retry import Retry

from pchwatch.util.errors import PchwatchError
from pchwatch.util.secrets import read_secret
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.store import keys

TIMEOUT_SECONDS = 3.0

# redis-py types every reply as "a value or an awaitable", which no caller can use.
Redis: TypeAlias = Any
# The same client outside this package, where the type checker lets nobody call it.
Connection = NewType("Connection", object)

StoreError = redis.RedisError
StoreTimeout = redis.TimeoutError


def redis_url(settings: HubSettings) -> str:
    """The URL with the password in it. No message shows either."""
    try:
        parts = urlsplit(str(settings.redis).strip())
        database = parts.path.strip("/") or "0"
        usable = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not database.isdecimal():
        raise PchwatchError("--redis: must be redis://HOST:PORT/DB, or rediss:// for TLS")
    password = settings.redis_password and settings.redis_password.rstrip("\r\n")
    if not password and settings.redis_password_file:
        password = read_secret(settings.redis_password_file)
    if password:
        host = parts.netloc.rpartition("@")[2]
        parts = parts._replace(netloc=f"{parts.username or ''}:{quote(password, safe='')}@{host}")
    if parts.scheme == "rediss" and "ssl_cert_reqs" not in parts.query:
        # Celery would not check the certificate otherwise.
        parts = parts._replace(query=f"{parts.query}&ssl_cert_reqs=required".lstrip("&"))
    return parts._replace(path=f"/{database}").geturl()


def where(settings: HubSettings) -> str:
    return urlsplit(str(settings.redis)).netloc.rpartition("@")[2]


def connect(settings: HubSettings) -> Connection:
    try:
        client = redis.Redis.from_url(
            redis_url(settings),
            protocol=2,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
        client.connection_pool.make_connection()  # checks the URL's options, without connecting
    except (TypeError, ValueError, redis.RedisError) as error:
        raise PchwatchError(f"--redis: {error}") from None
    return Connection(client)


@contextlib.contextmanager
def session(settings: HubSettings) -> Iterator[Connection]:
    """For a short command, in which a failure of Redis is one line."""
    client: Redis = connect(settings)
    try:
        with client:
            yield client
    except StoreError as error:
        raise PchwatchError(f"cannot use Redis at {where(settings)}: {error}") from None


@contextlib.contextmanager
def transaction(client: Redis) -> Iterator[Connection]:
    """What the block writes to it takes effect at its end, all or nothing."""
    with client.pipeline() as queued:
        yield queued
        queued.execute()


def ping(client: Redis) -> None:
    client.ping()


def is_durable(client: Redis) -> bool:
    return bool(client.info("persistence").get("aof_enabled"))


class Script:
    """Lua, for a step that must be atomic. It sees each name of `keys` as a constant."""

    def __init__(self, body: str) -> None:
        names = [name for name in vars(keys) if name.isupper() and name in body]
        self.source = "".join(f"local {n} = '{getattr(keys, n)}'\n" for n in names) + body
        self._sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def __call__(self, client: Redis, *arguments: str | bytes | float) -> Any:
        try:
            return client.evalsha(self._sha, 0, *arguments)
        except NoScriptError:
            return client.eval(self.source, 0, *arguments)

    def queue(self, transaction: Redis, *arguments: str | bytes | float) -> None:
        """By source: inside MULTI, a forgotten script would fail while the rest went through."""
        transaction.eval(self.source, 0, *arguments)


def names(replies: Sequence[bytes]) -> list[str]:
    return [each.decode() for each in replies]
