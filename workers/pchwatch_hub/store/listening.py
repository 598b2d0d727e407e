"""When the hub could last take reports. An agent is not silent for the time that it could not."""

from pchwatch_hub.store import keys
from pchwatch_hub.store.connection import Redis, Script

_GAP_SECONDS = 5.0
_SETTLED_SECONDS = 60.0  # by when every agent has tried again, so that an outage is really over

_NOTE = Script("""
local now, gap, settled = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local at, ended = unpack(redis.call('HMGET', LISTENING, 'at', 'outage-end'))
if at and now - at > gap then
    if not ended or at - ended > settled then redis.call('HSET', LISTENING, 'outage-start', at) end
    redis.call('HSET', LISTENING, 'outage-end', ARGV[1])
end
if not at or now > tonumber(at) then redis.call('HSET', LISTENING, 'at', ARGV[1]) end
""")


def note(redis: Redis, now: float) -> None:
    """Each process that serves calls it every second or so."""
    _NOTE(redis, now, _GAP_SECONDS, _SETTLED_SECONDS)


def silent_before(redis: Redis, silent_after: float, now: float) -> float:
    """An agent that was last heard before then is silent. An outage gives each its time anew."""
    stored = redis.hmget(keys.LISTENING, "at", "outage-start", "outage-end")
    at, start, end = (float(each or 0) for each in stored)
    if at and now - at > _GAP_SECONDS:
        start, end = at if at - end > _SETTLED_SECONDS else start, now
    return (start if now - end < silent_after else now) - silent_after
