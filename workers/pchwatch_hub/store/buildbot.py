"""How far the Buildbot master has been read, and when."""

from collections.abc import Mapping
from typing import NamedTuple

from pchwatch.protocol import codec
from pchwatch_hub.store import keys
from pchwatch_hub.store.connection import Redis


class Cursor(NamedTuple):
    """Builds do not finish in the order of their ids, so the open ones are kept by name."""

    url: str
    last: int  # every build up to this id is dealt with, or pending
    pending: Mapping[str, int] = {}  # id -> failed attempts to read it
    failing: tuple[str, ...] = ()  # "builder id/worker id", until their next good build


def cursor(redis: Redis) -> Cursor | None:
    stored = redis.hget(keys.BUILDBOT, "cursor")
    return codec.loads(Cursor, stored) if stored else None


def save_cursor(transaction: Redis, moved: Cursor) -> None:
    transaction.hset(keys.BUILDBOT, "cursor", codec.dumps(moved))


def expect_polls(redis: Redis, expected: bool) -> None:
    if expected:
        redis.hsetnx(keys.BUILDBOT, "polled_at", 0)
    else:
        redis.hdel(keys.BUILDBOT, "polled_at")


def note_poll(redis: Redis, now: float) -> None:
    redis.hset(keys.BUILDBOT, "polled_at", now)


def polled_at(redis: Redis) -> float | None:
    """None if no master is polled, and 0 if no poll has succeeded yet."""
    stored = redis.hget(keys.BUILDBOT, "polled_at")
    return None if stored is None else float(stored)
