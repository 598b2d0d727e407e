"""The records of workers, and which agents have fallen silent."""

from collections.abc import Sequence

from pchwatch.model.details import Details
from pchwatch.protocol import codec
from pchwatch_hub.rules.agents import CLASH_SECONDS
from pchwatch_hub.rules.records import AuditEntry, Summary, WorkerRecord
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

_CLAIM_UPKEEP = Script("""
local due = redis.call('ZRANGEBYSCORE', UPKEEP, '-inf', ARGV[1], 'LIMIT', 0, 100)
for _, worker in ipairs(due) do redis.call('ZADD', UPKEEP, ARGV[1] + 600, worker) end
return due
""")

_decoded: dict[bytes, Summary] = {}


def record(redis: Redis, worker: str) -> WorkerRecord | None:
    stored = redis.get(keys.WORKER + worker)
    return codec.loads(WorkerRecord, stored) if stored else None


def details(redis: Redis, worker: str) -> Details:
    return codec.loads(Details, redis.get(keys.DETAILS + worker) or b"{}")


def save_details(transaction: Redis, worker: str, known: Details) -> None:
    transaction.set(keys.DETAILS + worker, codec.dumps(known))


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


def summary(redis: Redis, worker: str) -> Summary | None:
    stored = redis.hget(keys.SUMMARIES, worker)
    return codec.loads(Summary, stored) if stored else None


def heard_at(redis: Redis, worker: str) -> float | None:
    at: float | None = redis.zscore(keys.HEARD, worker)
    return at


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
    transaction.delete(keys.WORKER + worker, keys.DETAILS + worker)
    inbox.ask_for_whole_state(transaction, worker)
    transaction.hdel(keys.SUMMARIES, worker)
    transaction.zrem(keys.UPKEEP, worker)
    transaction.zrem(keys.HEARD, worker)
    transaction.zrem(keys.CLASHES, worker)
    transaction.hdel(keys.LINK + worker, "agents")
    transaction.srem(keys.SILENT, worker)


def notice_silence(redis: Redis, now: float, silent_before: float) -> list[str]:
    """Returns the agents that have just fallen silent."""
    fallen, back = map(names, _MARK_SILENT(redis, silent_before))
    for action, workers in (("agent-silent", fallen), ("agent-back", back)):
        for worker in workers:
            audit.write(redis, AuditEntry(now, "hub", action, worker=worker))
    return fallen


def claim_upkeep(redis: Redis, now: float) -> list[str]:
    return names(_CLAIM_UPKEEP(redis, now))
