"""Connect to Redis so that a dead or frozen one is an error within seconds."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NewType, TypeAlias
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import NoScriptError
from redis.retry import Retry
from redis.sentinel import Sentinel

from pchwatch.util.errors import PchwatchError
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.store import keys
from pchwatch_hub.store.address import Address, address_in, where

TIMEOUT_SECONDS = 3.0
_SENTINEL_SECONDS = 1.0

# redis-py types every reply as "a value or an awaitable", which no caller can use.
Redis: TypeAlias = Any
# The same client outside this package, where the type checker lets nobody call it.
Connection = NewType("Connection", object)

StoreError = redis.RedisError
StoreTimeout = redis.TimeoutError


def connect(settings: HubSettings) -> Connection:
    address = address_in(settings)
    try:
        if address.sentinels:
            options = _options() | _in_url(address)
            del options["host"]
            is_tls = bool(options.pop("connection_class", None))
            sentinels = Sentinel(address.sentinels, sentinel_kwargs=_sentinel_options(address))
            client = sentinels.master_for(address.master, ssl=is_tls, **options)
        else:
            client = redis.Redis.from_url(address.url, **_options())
        client.connection_pool.make_connection()  # checks the URL's options, without connecting
    except (TypeError, ValueError, redis.RedisError) as error:
        raise PchwatchError(f"--redis: {error}") from None
    return Connection(client)


def celery_broker(settings: HubSettings) -> dict[str, Any]:
    """The same Redis, as Celery's settings name it."""
    address = address_in(settings)
    transport: dict[str, Any] = {
        "global_keyprefix": keys.CELERY,
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
        "socket_keepalive": True,
        "health_check_interval": 5,  # or a master that has hung is followed for a minute
        "priority_steps": [0],
        "max_retries": 0,  # for a producer; the consumer retries for ever
    }
    if not address.sentinels:
        return {"broker_url": address.url, "broker_transport_options": transport}
    parts = urlsplit(address.url)
    user = "".join(parts.netloc.rpartition("@")[:2])
    hosts = (f"[{host}]:{n}" if ":" in host else f"{host}:{n}" for host, n in address.sentinels)
    transport |= {"master_name": address.master, "sentinel_kwargs": _sentinel_options(address)}
    return {
        "broker_url": [f"sentinel://{user}{host}{parts.path}" for host in hosts],
        "broker_transport_options": transport,
        "broker_use_ssl": _tls_options(address) or None,
    }


def _in_url(address: Address) -> dict[str, Any]:
    return dict(parse_url(address.url))  # type: ignore[no-untyped-call]


def _options() -> dict[str, Any]:
    return {
        "protocol": 2,
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
        "retry": Retry(NoBackoff(), 0),
    }


def _sentinel_options(address: Address) -> dict[str, Any]:
    """A short time-out, since the next Sentinel may answer."""
    waits = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_SECONDS)
    tls = _tls_options(address)
    return {**_options(), **waits, "password": address.sentinel_password, "ssl": bool(tls), **tls}


def _tls_options(address: Address) -> dict[str, Any]:
    return {name: each for name, each in _in_url(address).items() if name.startswith("ssl_")}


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


def close(client: Redis) -> None:
    client.close()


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

    def many(self, client: Redis, calls: Sequence[Sequence[str | bytes | float]]) -> list[Any]:
        """In one round trip, and so with one wait for Redis's disk."""

        def attempt() -> list[Any]:
            with client.pipeline(transaction=False) as queued:
                for arguments in calls:
                    queued.execute_command("EVALSHA", self._sha, 0, *arguments)
                replies: list[Any] = queued.execute()
                return replies

        try:
            return attempt()
        except NoScriptError:
            client.script_load(self.source)
            return attempt()

    def queue(self, transaction: Redis, *arguments: str | bytes | float) -> None:
        """By source: inside MULTI, a forgotten script would fail while the rest went through."""
        transaction.eval(self.source, 0, *arguments)


def names(replies: Sequence[bytes]) -> list[str]:
    return [each.decode() for each in replies]
