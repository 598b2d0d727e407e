"""The records of workers and incidents, and which agents have fallen silent."""

from collections.abc import Iterable, Mapping, Sequence

from pchwatch.protocol import codec
from pchwatch_hub.rules.agents import CLASH_SECONDS
from pchwatch_hub.rules.records import AuditEntry, IncidentRecord, Summary, WorkerRecord
from pchwatch_hub.store import audit, inbox, keys
from pchwatch_hub.store.connection import Redis, Script, names

# A silent agent's stream counts as broken, so that it sends its whole state when it returns.
_MARK_SILENT = Script("""
local fallen, back = {}, {}
for _, worker in ipairs(redis.call('SMEMBERS', SILENT)) do
    if tonumber(redis.call('ZSCORE', HEARD, worker) or 0) > tonumber(ARGV[1]) then
        redis.call('SREM', SILENT, worker)
        table.insert(back, worker)
    end
end
for _, worker in ipairs(redis.call('ZRANGEBYSCORE', HEARD, '-inf', ARGV[1])) do
    if redis.call('SADD', SILENT, worker) == 1 then
        table.insert(fallen, worker)
        local streams = cjson.decode(redis.call('HGET', LINK .. worker, 'streams') or '[]')
        if #streams > 0 then
            streams[#streams].whole = false
            redis.call('HSET', LINK .. worker, 'streams', cjson.encode(streams))
        end
    end
end
return {fallen, back}
""")

# At least the milliseconds since 2026 began, so that a Redis that has lost its data, or gone back
# to a backup, gives no id twice.
_NEW_INCIDENT_ID = Script("""
local time = redis.call('TIME')
local least = (time[1] - 1767225600) * 1000 + math.floor(time[2] / 1000)
local id = math.max(least, tonumber(redis.call('GET', LAST_INCIDENT) or 0) + 1)
redis.call('SET', LAST_INCIDENT, string.format('%.0f', id))
return id
""")

_CLAIM_UPKEEP = Script("""
local due = redis.call('ZRANGEBYSCORE', UPKEEP, '-inf', ARGV[1], 'LIMIT', 0, 100)
for _, worker in ipairs(due) do redis.call('ZADD', UPKEEP, ARGV[1] + 600, worker) end
return due
""")

_decoded: dict[bytes, Summary] = {}


def record(redis: Redis, worker: str) -> WorkerRecord | None:
    stored = redis.get(keys.WORKER + worker)
    return codec.loads(WorkerRecord, stored) if stored else None


def incident(redis: Redis, incident: int) -> IncidentRecord | None:
    stored = redis.get(f"{keys.INCIDENT}{incident}")
    return codec.loads(IncidentRecord, stored) if stored else None


def new_incident_id(redis: Redis) -> int:
    return int(_NEW_INCIDENT_ID(redis))


def save_incidents(
    transaction: Redis, changed: Mapping[int, IncidentRecord], dropped: Iterable[int]
) -> None:
    for number, each in changed.items():
        transaction.set(f"{keys.INCIDENT}{number}", codec.dumps(each))
    for number in dropped:
        transaction.delete(f"{keys.INCIDENT}{number}")


def has_room_for(redis: Redis, worker: str, limit: int) -> bool:
    return bool(redis.hexists(keys.SUMMARIES, worker) or redis.hlen(keys.SUMMARIES) < limit)


def summaries(redis: Redis) -> list[Summary]:
    """Only those that have changed since the last call are decoded."""
    global _decoded
    known = _decoded
    _decoded = found = {
        text: known.get(text) or codec.loads(Summary, text) for text in redis.hvals(keys.SUMMARIES)
    }
    return list(found.values())


def heard(redis: Redis) -> dict[str, float]:
    return {name.decode(): at for name, at in redis.zrange(keys.HEARD, 0, -1, withscores=True)}


def clashing(redis: Redis, now: float) -> set[str]:
    """The workers under whose name two agents report."""
    return set(names(redis.zrangebyscore(keys.CLASHES, now - CLASH_SECONDS, "+inf")))


def save(transaction: Redis, judged: Sequence[tuple[WorkerRecord, Summary, float]]) -> None:
    """Each with the time of its next upkeep."""
    if judged:
        records = {keys.WORKER + each.state.worker: codec.dumps(each) for each, _, _ in judged}
        briefs = {each.state.worker: codec.dumps(each) for _, each, _ in judged}
        transaction.mset(records)
        transaction.hset(keys.SUMMARIES, mapping=briefs)
        transaction.zadd(keys.UPKEEP, {each.state.worker: at for each, _, at in judged})


def delete(transaction: Redis, worker: str) -> None:
    # Set first: deleting a key that is not there would not abort a rival transaction.
    transaction.set(keys.WORKER + worker, "")
    transaction.delete(keys.WORKER + worker)
    inbox.ask_for_whole_state(transaction, worker)
    transaction.hdel(keys.SUMMARIES, worker)
    transaction.zrem(keys.UPKEEP, worker)
    transaction.zrem(keys.HEARD, worker)
    transaction.zrem(keys.CLASHES, worker)
    transaction.hdel(keys.LINK + worker, "agents")
    transaction.srem(keys.SILENT, worker)


def notice_silence(redis: Redis, now: float, silent_after: float) -> list[str]:
    """Returns the agents that have just fallen silent."""
    fallen, back = map(names, _MARK_SILENT(redis, now - silent_after))
    for action, workers in (("agent-silent", fallen), ("agent-back", back)):
        for worker in workers:
            audit.write(redis, AuditEntry(now, "hub", action, worker=worker))
    return fallen


def claim_upkeep(redis: Redis, now: float) -> list[str]:
    return names(_CLAIM_UPKEEP(redis, now))
