"""The records of pipelines and stores, and the queue of the builds that they have yet to count.

Several workers may build one pipeline, so it cannot be written where a worker is judged. One
transaction at a time takes from the queue, and so each build counts once.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from redis.exceptions import WatchError

from pchwatch.protocol import codec
from pchwatch.util.errors import FormatError
from pchwatch_hub.rules.pipelines import History, Pipeline
from pchwatch_hub.rules.records import FleetHistory, TrendItem
from pchwatch_hub.rules.stores import Store
from pchwatch_hub.store import keys
from pchwatch_hub.store.connection import Connection, Redis, Script

log = logging.getLogger(__name__)

T = TypeVar("T")

_AT_ONCE = 500

_FORGET = Script("""
for _, key in ipairs(ARGV) do
    for _, entry in ipairs(redis.call('ZRANGE', BUILDS_OF .. key, 0, -1)) do
        redis.call('DEL', BUILD .. string.match(entry, '^%S+'))
    end
    redis.call('DEL', BUILDS_OF .. key)
    redis.call('HDEL', PIPELINES, key)
    redis.call('HDEL', HISTORIES, key)
end
""")

_decoded: dict[bytes, Pipeline] = {}


def post(transaction: Redis, item: TrendItem) -> None:
    transaction.rpush(keys.TREND_QUEUE, codec.dumps(item))


def consume(redis: Redis, count: Callable[[Connection, list[TrendItem]], None]) -> bool:
    """`count` queues its writes. True if more may wait. A rival that was quicker sees to that."""
    with redis.pipeline() as transaction:
        transaction.watch(keys.TREND_TURN)
        waiting = redis.lrange(keys.TREND_QUEUE, 0, _AT_ONCE - 1)
        transaction.multi()
        count(transaction, list(_readable(waiting)))
        transaction.ltrim(keys.TREND_QUEUE, len(waiting), -1)
        transaction.incr(keys.TREND_TURN)
        try:
            transaction.execute()
        except WatchError:
            return False
    return len(waiting) == _AT_ONCE


def _readable(waiting: Iterable[bytes]) -> Iterator[TrendItem]:
    for raw in waiting:
        try:
            yield codec.loads(TrendItem, raw)
        except FormatError as error:
            log.error("cannot count a build in its pipeline: %s", error)


def depth(redis: Redis) -> int:
    return int(redis.llen(keys.TREND_QUEUE))


def sizes(redis: Redis) -> tuple[int, int]:
    """How many pipelines there are, and how many stores."""
    return redis.hlen(keys.PIPELINES), redis.hlen(keys.STORES)


def all_pipelines(redis: Redis) -> dict[str, Pipeline]:
    """Only those that have changed since the last call are decoded."""
    global _decoded
    known, stored = _decoded, redis.hgetall(keys.PIPELINES)
    _decoded = found = {e: known.get(e) or codec.loads(Pipeline, e) for e in stored.values()}
    return {key.decode(): found[text] for key, text in stored.items()}


def pipelines(redis: Redis, wanted: Collection[str]) -> dict[str, Pipeline]:
    return _some(redis, keys.PIPELINES, Pipeline, wanted)


def histories(redis: Redis, wanted: Collection[str]) -> dict[str, History]:
    return _some(redis, keys.HISTORIES, History, wanted)


def stores(redis: Redis, wanted: Collection[str]) -> dict[str, Store]:
    return _some(redis, keys.STORES, Store, wanted)


def all_stores(redis: Redis) -> dict[str, Store]:
    return {key.decode(): codec.loads(Store, e) for key, e in redis.hgetall(keys.STORES).items()}


def fleet_history(redis: Redis) -> FleetHistory:
    return codec.loads(FleetHistory, redis.get(keys.FLEET_HISTORY) or b"{}")


def save_pipelines(
    transaction: Redis,
    changed: Mapping[str, Pipeline],
    their_histories: Mapping[str, History],
    fleet: FleetHistory,
) -> None:
    _save(transaction, keys.PIPELINES, changed)
    _save(transaction, keys.HISTORIES, their_histories)
    transaction.set(keys.FLEET_HISTORY, codec.dumps(fleet))


def save_stores(transaction: Redis, changed: Mapping[str, Store]) -> None:
    _save(transaction, keys.STORES, changed)


def forget(transaction: Redis, pipeline_keys: Iterable[str], store_keys: Iterable[str]) -> None:
    _FORGET.queue(transaction, *pipeline_keys)
    for key in store_keys:
        transaction.hdel(keys.STORES, key)


def _some(redis: Redis, name: str, kind: type[T], wanted: Collection[str]) -> dict[str, T]:
    stored = zip(wanted, redis.hmget(name, list(wanted)) if wanted else (), strict=True)
    return {key: codec.loads(kind, text) for key, text in stored if text}


def _save(transaction: Redis, name: str, changed: Mapping[str, object]) -> None:
    if changed:
        transaction.hset(name, mapping={key: codec.dumps(each) for key, each in changed.items()})
