"""Each incident's record, the index by which they are browsed, and their acknowledgements."""

from collections.abc import Iterable, Mapping, Sequence

from pchwatch.protocol import codec
from pchwatch_hub.rules.records import Acknowledgement, IncidentRecord
from pchwatch_hub.store import keys
from pchwatch_hub.store.connection import Redis, Script

# At least the milliseconds since 2026 began, so that a Redis that has lost its data, or gone back
# to a backup, gives no id twice.
_NEW_ID = Script("""
local time = redis.call('TIME')
local least = (time[1] - 1767225600) * 1000 + math.floor(time[2] / 1000)
local id = math.max(least, tonumber(redis.call('GET', LAST_INCIDENT) or 0) + 1)
redis.call('SET', LAST_INCIDENT, string.format('%.0f', id))
return id
""")

_MAX_NOTES = 50
_ACKNOWLEDGE = Script("""
local before = redis.call('HGET', ACKNOWLEDGED, ARGV[1])
if before then
    redis.call('RPUSH', NOTES .. ARGV[1], before)
    redis.call('LTRIM', NOTES .. ARGV[1], 0 - ARGV[3], -1)
end
redis.call('HSET', ACKNOWLEDGED, ARGV[1], ARGV[2])
""")


def get(redis: Redis, number: int) -> IncidentRecord | None:
    stored = redis.get(f"{keys.INCIDENT}{number}")
    return codec.loads(IncidentRecord, stored) if stored else None


def new_id(redis: Redis) -> int:
    return int(_NEW_ID(redis))


def save(transaction: Redis, changed: Mapping[int, IncidentRecord], dropped: Iterable[int]) -> None:
    for number, each in changed.items():
        transaction.set(f"{keys.INCIDENT}{number}", codec.dumps(each))
        transaction.zadd(keys.INDEX, {number: number})
    for number in dropped:
        transaction.delete(f"{keys.INCIDENT}{number}", f"{keys.NOTES}{number}")
        transaction.zrem(keys.INDEX, number)
        transaction.hdel(keys.ACKNOWLEDGED, number)


def older(redis: Redis, before: int | None, count: int) -> tuple[list[IncidentRecord], int | None]:
    """The newest first, and the id to go on from."""
    if not redis.exists(keys.INDEXED):
        _index_those_of_earlier_releases(redis)
    start = "+inf" if before is None else f"({before}"
    ids = list(map(int, redis.zrevrangebyscore(keys.INDEX, start, "-inf", start=0, num=count)))
    stored = redis.mget([f"{keys.INCIDENT}{number}" for number in ids]) if ids else []
    found = [codec.loads(IncidentRecord, each) for each in stored if each]
    return found, ids[-1] if len(ids) == count else None


def _index_those_of_earlier_releases(redis: Redis) -> None:
    names = redis.scan_iter(keys.INCIDENT + "*", count=10_000)
    if ids := [int(name.rpartition(b":")[2]) for name in names]:
        redis.zadd(keys.INDEX, {number: number for number in ids})
    redis.set(keys.INDEXED, 1)


def acknowledge(transaction: Redis, number: int, said: Acknowledgement) -> None:
    _ACKNOWLEDGE.queue(transaction, number, codec.dumps(said), _MAX_NOTES)


def earlier_acknowledgements(redis: Redis, number: int) -> tuple[Acknowledgement, ...]:
    """All but the latest, oldest first."""
    stored = redis.lrange(f"{keys.NOTES}{number}", 0, -1)
    return tuple(codec.loads(Acknowledgement, each) for each in stored)


def acknowledgements(redis: Redis, numbers: Sequence[int]) -> dict[int, Acknowledgement]:
    stored = zip(numbers, redis.hmget(keys.ACKNOWLEDGED, numbers) if numbers else (), strict=True)
    return {number: codec.loads(Acknowledgement, each) for number, each in stored if each}
