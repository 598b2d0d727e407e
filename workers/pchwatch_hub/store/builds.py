"""The builds that `pchwatch run` reports, and the index by which they are listed.

A build is stored as it is accepted, so its page is there when its link is printed. What it adds to
its pipeline and its worker is queued in the same step.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pchwatch.protocol import codec
from pchwatch.protocol.builds import PipelineBuild
from pchwatch_hub.rules.pipelines import MAX_BUILDS, Pipeline, key_of
from pchwatch_hub.rules.records import InboxItem, TrendItem
from pchwatch_hub.rules.sightings import short
from pchwatch_hub.store import inbox, keys
from pchwatch_hub.store.connection import Redis, Script

_DIGITS = 8  # of the hashes of a branch and a worker, which follow a build's id in the index

_ACCEPT = Script(
    inbox.POST_LUA
    + inbox.IS_FULL_LUA
    + """
local worker, now, limit, most, id, build, at, entry, key, pipeline, trend, item = unpack(ARGV)
if is_full(worker, limit) then return false end
if not redis.call('SET', BUILD .. id, build, 'NX') then
    redis.call('HINCRBY', OUTCOMES, 'duplicate', 1)
    return 0
end
for _, old in ipairs(redis.call('ZRANGE', BUILDS_OF .. key, 0, 0 - most)) do
    redis.call('ZREM', BUILDS_OF .. key, old)
    redis.call('DEL', BUILD .. string.match(old, '^%S+'))
end
redis.call('ZADD', BUILDS_OF .. key, at, entry)
redis.call('HSETNX', PIPELINES, key, pipeline)
redis.call('RPUSH', TREND_QUEUE, trend)
redis.call('HINCRBY', OUTCOMES, 'accepted', 1)
return post(worker, item, now) and 1 or 0
"""
)

# Once a page is full, only the builds after its last one are read from the next pipeline.
_NEWEST = Script("""
local before, count, pattern = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local found, floor = {}, '-inf'
for index = 4, #ARGV do
    local key = BUILDS_OF .. ARGV[index]
    local entries = redis.call('ZREVRANGEBYSCORE', key, before, floor, 'WITHSCORES')
    local had = #found
    for at = 1, #entries, 2 do
        local id = string.match(entries[at], pattern)
        if id then table.insert(found, {tonumber(entries[at + 1]), entries[at + 1], id}) end
    end
    if #found > had then table.sort(found, function(a, b) return a[1] > b[1] end) end
    while #found > count do table.remove(found) end
    if #found == count then floor = found[count][2] end
end
for index, each in ipairs(found) do found[index] = redis.call('GET', BUILD .. each[3]) end
return found
""")


class Arrived(NamedTuple):
    build: PipelineBuild
    for_its_pipeline: TrendItem
    for_its_worker: InboxItem


def accept(redis: Redis, arrivals: Sequence[Arrived], now: float) -> list[bool | None]:
    """Whether each one's worker needs a judging task. None: too much of its waits already."""
    calls: list[list[str | bytes | float]] = []
    for build, trend_item, inbox_item in arrivals:
        entry = f"{build.id} {_tag(build.branch)} {_tag(build.worker)}"
        pipeline = Pipeline(build.project, build.builder)
        calls.append([build.worker, now, inbox.MAX_BACKLOG_BYTES, MAX_BUILDS])
        calls[-1] += [build.id, codec.dumps(build), build.started_at, entry]
        calls[-1] += [key_of(build.project, build.builder), codec.dumps(pipeline)]
        calls[-1] += [codec.dumps(trend_item), codec.dumps(inbox_item)]
    return [None if reply is None else bool(reply) for reply in _ACCEPT.many(redis, calls)]


def get(redis: Redis, build_id: str) -> PipelineBuild | None:
    stored = redis.get(keys.BUILD + build_id)
    return codec.loads(PipelineBuild, stored) if stored else None


def newest(
    redis: Redis,
    pipelines: Sequence[str],
    count: int,
    before: float | None = None,
    branch: str = "",
    worker: str = "",
) -> list[PipelineBuild]:
    """It is quickest with the pipelines that were built last at the front."""
    tags = (_tag(each) if each else "%S+" for each in (branch, worker))
    start = "+inf" if before is None else f"({before!r}"
    stored = _NEWEST(redis, start, count, f"^(%S+) {' '.join(tags)}$", *pipelines)
    return [codec.loads(PipelineBuild, each) for each in stored if each]


def _tag(name: str) -> str:
    return short(name)[:_DIGITS]
