"""Each worker's inbox: the durable queue between the API and the judging task.

A Celery message only says whose inbox to read. So a lost message loses nothing, since the periodic
task sends another, and a repeated or late one finds the inbox empty.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from pchwatch.protocol import codec
from pchwatch.protocol.wire import Batch, Receipt
from pchwatch_hub.rules.agents import GONE_SECONDS
from pchwatch_hub.rules.records import InboxItem
from pchwatch_hub.store import keys
from pchwatch_hub.store.connection import Redis, Script, names

Outcome = Literal[
    "accepted", "duplicate", "invalid", "too-large", "throttled", "overloaded", "unjudged"
]

MAX_BACKLOG_BYTES = 8 * 1024 * 1024
_MAX_AGE_SECONDS = 7 * 24 * 3600

# True if no task is on its way to this worker yet.
POST_LUA = """
local function post(worker, item, now)
    redis.call('RPUSH', INBOX .. worker, item)
    redis.call('HINCRBY', LINK .. worker, 'backlog', #item)
    return redis.call('ZADD', WAITING, 'NX', now, worker) == 1
end
"""

IS_FULL_LUA = """
local function is_full(worker, limit)
    return tonumber(redis.call('HGET', LINK .. worker, 'backlog') or 0) > tonumber(limit)
end
"""

_POST = Script(POST_LUA + "return post(ARGV[1], ARGV[2], ARGV[3])")

# `streams` holds the recent streams, the current one last: an id, the highest number accepted,
# and whether every number up to that one arrived. `agents` holds the last one heard last. It is a
# clash if an agent speaks again after another has, or a replaced stream goes on.
_ACCEPT = Script(
    POST_LUA
    + """
local worker, now, limit, at_stream, at_sequence, agent, sent_at, gone, urgent = unpack(ARGV, 1, 9)
local link = redis.call('HMGET', LINK .. worker, 'streams', 'backlog', 'agents')
if #ARGV > 9 and tonumber(link[2] or 0) > tonumber(limit) then return false end
local streams = cjson.decode(link[1] or '[]')
local function find(id)
    for index, stream in ipairs(streams) do
        if stream.id == id then return stream, index == #streams end
    end
end
local accepted, duplicates, wake = 0, 0, false
for index = 10, #ARGV, 3 do
    local id, sequence = ARGV[index], tonumber(ARGV[index + 1])
    local stream, current = find(id)
    if not stream then
        stream, current = {id = id, mark = 0, whole = true, sent_at = tonumber(sent_at)}, true
        table.insert(streams, stream)
        if #streams > 32 then table.remove(streams, 1) end
    end
    if sequence > stream.mark and current then
        stream.whole = stream.whole and sequence == stream.mark + 1
        stream.mark = sequence
        wake = post(worker, ARGV[index + 2], now) or wake
        accepted = accepted + 1
    else
        duplicates = duplicates + 1
    end
end
if accepted > 0 then
    redis.call('HSET', LINK .. worker, 'streams', cjson.encode(streams))
    redis.call('HINCRBY', OUTCOMES, 'accepted', accepted)
    if urgent == '1' then redis.call('SADD', URGENT, worker) end
end
if duplicates > 0 then redis.call('HINCRBY', OUTCOMES, 'duplicate', duplicates) end
local stream, current = find(at_stream)
local complete = current and stream.whole and stream.mark == tonumber(at_sequence)
if complete then redis.call('ZADD', HEARD, now, worker) end
local rival = stream and not current
local clash = rival and tonumber(sent_at) > (streams[#streams].sent_at or math.huge)
if agent ~= '' then
    local agents, own = cjson.decode(link[3] or '[]'), {id = agent, since = tonumber(now)}
    for index, each in ipairs(agents) do
        if each.id == agent then
            if now - each.last <= tonumber(gone) then
                own.since, clash = each.since, clash or index < #agents
            end
            table.remove(agents, index)
            break
        end
    end
    own.last = tonumber(now)
    table.insert(agents, own)
    if #agents > 16 then table.remove(agents, 1) end
    redis.call('HSET', LINK .. worker, 'agents', cjson.encode(agents))
end
if clash then redis.call('ZADD', CLASHES, now, worker) end
return {accepted, duplicates, complete and 0 or 1, rival and 1 or 0, wake and 1 or 0}
"""
)

_ACCEPT_SNAPSHOT = Script(
    POST_LUA
    + IS_FULL_LUA
    + """
local worker, item, now, limit, urgent = unpack(ARGV)
if is_full(worker, limit) then return false end
if urgent == '1' then redis.call('SADD', URGENT, worker) end
redis.call('HINCRBY', OUTCOMES, 'accepted', 1)
return post(worker, item, now) and 1 or 0
"""
)

_CONSUME = Script("""
local now, left = ARGV[1], {}
for index = 2, #ARGV, 3 do
    local worker, count, size = unpack(ARGV, index, index + 2)
    redis.call('LTRIM', INBOX .. worker, count, -1)
    if redis.call('EXISTS', INBOX .. worker) == 0 then
        redis.call('HDEL', LINK .. worker, 'backlog')
        redis.call('ZREM', WAITING, worker)
        redis.call('SREM', URGENT, worker)
    else
        redis.call('HINCRBY', LINK .. worker, 'backlog', 0 - size)  -- Redis refuses -0
        redis.call('ZADD', WAITING, now, worker)
        table.insert(left, worker)
    end
end
return left
""")

_OVERDUE = Script("""
local late = redis.call('ZRANGEBYSCORE', WAITING, '-inf', ARGV[1], 'LIMIT', 0, 1000)
for _, worker in ipairs(late) do redis.call('ZADD', WAITING, ARGV[2], worker) end
return late
""")

_DEPTH = Script("""
local depth = 0
for _, worker in ipairs(redis.call('ZRANGE', WAITING, 0, -1)) do
    depth = depth + redis.call('LLEN', INBOX .. worker)
end
return depth
""")

_OLDEST = Script("""
local found = {}
for _, worker in ipairs(redis.call('ZRANGE', WAITING, 0, -1)) do
    local item = redis.call('LINDEX', INBOX .. worker, 0) or ''
    table.insert(found, {worker, string.match(item, '^{"at":([%d.]+)') or '0'})
end
return found
""")

_COUNT_REQUESTS = Script("""
local waits = {}
for index = 1, #ARGV, 2 do
    local key = RATE .. ARGV[index]
    local count = redis.call('INCR', key)
    if count == 1 then redis.call('EXPIRE', key, 60) end
    local is_over = count > tonumber(ARGV[index + 1])
    table.insert(waits, is_over and math.max(redis.call('TTL', key), 1) or 0)
end
return waits
""")


class Delivery(NamedTuple):
    worker: str
    batch: Batch
    owner: str | None
    is_urgent: bool


class SnapshotDelivery(NamedTuple):
    worker: str
    item: InboxItem
    is_urgent: bool


class Acceptance(NamedTuple):
    receipt: Receipt
    needs_task: bool


def accept(redis: Redis, deliveries: Sequence[Delivery], now: float) -> list[Acceptance | None]:
    """Store each batch's new reports. None: too much of that worker's waits already."""
    calls = []
    for worker, batch, owner, is_urgent in deliveries:
        arguments: list[str | bytes | float] = [worker, now, MAX_BACKLOG_BYTES]
        arguments += [batch.stream, batch.sequence, batch.agent, batch.sent_at]
        arguments += [GONE_SECONDS, int(is_urgent)]
        for report in batch.reports:
            age = min(max(batch.sent_at - report.at, 0), _MAX_AGE_SECONDS)
            item = InboxItem(now - age, report=report, owner=owner, agent=batch.agent)
            arguments += [report.stream, report.sequence, codec.dumps(item)]
        calls.append(arguments)
    return [reply and _acceptance(*reply) for reply in _ACCEPT.many(redis, calls)]


def _acceptance(accepted: int, duplicates: int, resync: int, rival: int, wake: int) -> Acceptance:
    return Acceptance(Receipt(accepted, duplicates, bool(resync), bool(rival)), bool(wake))


def accept_snapshots(redis: Redis, deliveries: Sequence[SnapshotDelivery]) -> list[bool | None]:
    """Whether each one's worker needs a judging task. None: too much of its waits already."""
    calls = [
        (worker, codec.dumps(item), item.at, MAX_BACKLOG_BYTES, int(is_urgent))
        for worker, item, is_urgent in deliveries
    ]
    return [None if each is None else bool(each) for each in _ACCEPT_SNAPSHOT.many(redis, calls)]


def claim_urgent(redis: Redis, most: int) -> list[str]:
    """What a dying caller loses is only their place at the front."""
    return names(redis.spop(keys.URGENT, most))


def count_waiting_since(redis: Redis, at: float) -> int:
    """Workers whose task was sent before then."""
    return int(redis.zcount(keys.WAITING, "(0", at))


def post(redis: Redis, worker: str, item: InboxItem) -> bool:
    """True if the caller should send a judging task."""
    return bool(_POST(redis, worker, codec.dumps(item), item.at))


def post_within(transaction: Redis, worker: str, item: InboxItem) -> None:
    """The periodic task sends the judging task."""
    _POST.queue(transaction, worker, codec.dumps(item), 0)


def consume(transaction: Redis, judged: Mapping[str, Sequence[bytes]], now: float) -> None:
    """Queue the removal of these items. Its reply names the workers for whom more has come."""
    parts = ((worker, len(items), sum(map(len, items))) for worker, items in judged.items())
    _CONSUME.queue(transaction, now, *(each for part in parts for each in part))


def claim_overdue(redis: Redis, sent_before: float, now: float) -> list[str]:
    """Workers whose task seems lost. The caller sends another."""
    return names(_OVERDUE(redis, sent_before, now))


def depth(redis: Redis) -> int:
    return int(_DEPTH(redis))


def oldest_items(redis: Redis) -> dict[str, float]:
    return {worker.decode(): float(at) for worker, at in _OLDEST(redis)}


def throttle(redis: Redis, requests: Sequence[tuple[str, int]]) -> list[int]:
    """Count each request against its limit for a minute. Returns the seconds to wait, or 0."""
    return list(_COUNT_REQUESTS(redis, *(each for request in requests for each in request)))


def count(redis: Redis, outcome: Outcome, amount: int = 1) -> None:
    redis.hincrby(keys.OUTCOMES, outcome, amount)


def counts(redis: Redis) -> dict[str, int]:
    return {name.decode(): int(value) for name, value in redis.hgetall(keys.OUTCOMES).items()}


def ask_for_whole_state(transaction: Redis, worker: str) -> None:
    transaction.hdel(keys.LINK + worker, "streams")
