"""The fleet's ledger: which PCH bytes were seen with which inputs, and who has them now."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from pchwatch_hub.rules.sightings import Sighting, Standing, short
from pchwatch_hub.store import keys
from pchwatch_hub.store.connection import Redis, Script, names
from pchwatch_hub.store.inbox import POST_LUA

# A worker pays for the pairs that stand in its name: beyond its share, its oldest go.
_EVICT_LUA = """
local function evict(worker, pairs)
    for _, pair in ipairs(pairs) do
        local pch, inputs = string.match(pair, '(%x+)/(%x+)')
        local entry = redis.call('HGET', PCH .. pch, inputs)
        if entry and string.match(entry, '^%d %S+ (.*)') == worker then
            redis.call('HDEL', PCH .. pch, inputs)
        end
        redis.call('ZREM', SIGHTED .. worker, pair)
    end
end
"""

_RECORD = Script(
    POST_LUA
    + _EVICT_LUA
    + """
local worker, now, share, too_old, nudge = unpack(ARGV, 1, 5)
local changed, pchs, count = {}, {}, 0
for index = 6, #ARGV, 2 do
    local pair, standing = ARGV[index], tonumber(ARGV[index + 1])
    local pch, inputs = string.match(pair, '(%x+)/(%x+)')
    local entry = redis.call('HGET', PCH .. pch, inputs)
    local before, first_seen, author = -1, now, nil
    if entry then
        before, first_seen, author = string.match(entry, '^(%d) (%S+) (.*)')
        before = tonumber(before)
    end
    local retracted = author == worker and before == 2 and standing == 1
    if standing > before or retracted then
        redis.call('HSET', PCH .. pch, inputs, standing .. ' ' .. first_seen .. ' ' .. worker)
        author = worker
        changed[pch] = standing == 2 or retracted or redis.call('HLEN', PCH .. pch) > 1
            or changed[pch]
    end
    if author == worker then redis.call('ZADD', SIGHTED .. worker, now, pair) end
    redis.call('SADD', HOLDERS .. pch, worker)
    pchs[pch], count = true, count + 1
end
local found, to_wake, nudged = {}, {}, {[worker] = true}
for pch in pairs(pchs) do
    table.insert(found, {pch, redis.call('HGETALL', PCH .. pch)})
    for _, holder in ipairs(changed[pch] and redis.call('SMEMBERS', HOLDERS .. pch) or {}) do
        if not nudged[holder] and post(holder, nudge, now) then table.insert(to_wake, holder) end
        nudged[holder] = true
    end
end
evict(worker, redis.call('ZRANGE', SIGHTED .. worker, 0, -1 - math.max(tonumber(share), count)))
evict(worker, redis.call('ZRANGEBYSCORE', SIGHTED .. worker, '-inf', too_old))
return {found, to_wake}
"""
)

_FORGET = Script(_EVICT_LUA + "evict(ARGV[1], redis.call('ZRANGE', SIGHTED .. ARGV[1], 0, -1))")


class Consulted(NamedTuple):
    sightings: dict[str, dict[str, Sighting]]  # of the worker's PCHs: PCH -> inputs -> sighting
    to_wake: list[str]  # other holders that need a task


def record(
    redis: Redis,
    seen: Mapping[str, Mapping[str, Standing]],
    now: float,
    share: int,
    max_age: float,
) -> dict[str, Consulted]:
    """Enter each worker's pairs, and nudge other holders whose verdict may change. Idempotent."""
    shared = (f"{now:.3f}", share, now - max_age, f'{{"at":{now:.3f}}}')
    calls = [
        (worker, *shared, *(part for pair, each in pairs.items() for part in (pair, int(each))))
        for worker, pairs in seen.items()
    ]
    return {
        worker: Consulted(
            {
                pch.decode(): {
                    inputs.decode(): _sighting(entry)
                    for inputs, entry in zip(fields[::2], fields[1::2], strict=True)
                }
                for pch, fields in found
            },
            names(to_wake),
        )
        for worker, (found, to_wake) in zip(seen, _RECORD.many(redis, calls), strict=True)
    }


def _sighting(entry: bytes) -> Sighting:
    standing, first_seen, worker = entry.decode().split(" ", 2)
    return Sighting(Standing(int(standing)), float(first_seen), worker)


def update_holdings(
    transaction: Redis, worker: str, gained: Iterable[str], lost: Collection[str]
) -> None:
    for pch in gained:
        transaction.sadd(keys.HOLDERS + pch, worker)
    for pch in lost:
        transaction.srem(keys.HOLDERS + pch, worker)


def holders(redis: Redis, pch_hash: str) -> list[str]:
    return sorted(names(redis.smembers(keys.HOLDERS + short(pch_hash))))


def forget(transaction: Redis, worker: str) -> None:
    _FORGET.queue(transaction, worker)
