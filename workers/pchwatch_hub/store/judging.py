"""The transaction in which the inboxes of some workers are judged."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from redis.exceptions import WatchError

from pchwatch.protocol import codec
from pchwatch.util.errors import FormatError
from pchwatch_hub.rules.agents import CLASH_SECONDS, Agents, Heard
from pchwatch_hub.rules.records import InboxItem, WorkerRecord
from pchwatch_hub.store import inbox, keys
from pchwatch_hub.store.connection import Connection, Redis, Script, names

log = logging.getLogger(__name__)

_ITEMS_AT_ONCE = 100  # of one worker
_BYTES_AT_ONCE = 16 << 20  # past which the other workers wait for another task

_READ = Script("""
local found, room = {}, tonumber(ARGV[2])
for index = 3, #ARGV do
    local worker = ARGV[index]
    local items = room > 0 and redis.call('LRANGE', INBOX .. worker, 0, ARGV[1] - 1) or {}
    for _, item in ipairs(items) do room = room - #item end
    table.insert(found, #items == 0 and {items} or {
        items,
        redis.call('GET', WORKER .. worker),
        redis.call('ZSCORE', HEARD, worker),
        redis.call('HGET', LINK .. worker, 'agents'),
        redis.call('ZSCORE', CLASHES, worker),
    })
end
return found
""")


class Waiting(NamedTuple):
    worker: str
    items: list[InboxItem]
    record: WorkerRecord | None
    heard_at: float | None
    agents: Agents


class Overtaken(Exception):
    """A rival task has judged one of these workers meanwhile, and nothing was written."""


def consume_inboxes(
    redis: Redis,
    workers: Sequence[str],
    now: float,
    judge: Callable[[Connection, list[Waiting]], None],
) -> list[str]:
    """`judge` queues its writes, which take effect only together with the items' removal.

    Returns the workers for whom more waits in the inbox.
    """
    with redis.pipeline() as transaction:
        transaction.watch(*(keys.WORKER + worker for worker in workers))
        replies = _READ(redis, _ITEMS_AT_ONCE, _BYTES_AT_ONCE, *workers)
        read = dict(zip(workers, replies, strict=True))
        transaction.multi()
        waiting = [_waiting(transaction, w, now, *found) for w, found in read.items() if found[0]]
        judge(transaction, waiting)
        inbox.consume(transaction, {worker: found[0] for worker, found in read.items()}, now)
        try:
            return names(transaction.execute()[-1])
        except WatchError:
            raise Overtaken from None


def _waiting(
    transaction: Redis,
    worker: str,
    now: float,
    raw_items: list[bytes],
    stored: bytes | None,
    heard_at: bytes | None,
    heard: bytes | None,
    clash_at: bytes | None,
) -> Waiting:
    record = codec.loads(WorkerRecord, stored) if stored else None
    items = list(_readable(transaction, worker, raw_items))
    clash = now - float(clash_at or 0) < CLASH_SECONDS
    agents = Agents(codec.loads(tuple[Heard, ...], heard) if heard else (), clash)
    return Waiting(worker, items, record, float(heard_at) if heard_at else None, agents)


def _readable(transaction: Redis, worker: str, raw_items: list[bytes]) -> Iterator[InboxItem]:
    for raw in raw_items:
        try:
            yield codec.loads(InboxItem, raw)
        except FormatError as error:
            log.error("cannot read a report of %r; asking for its whole state: %s", worker, error)
            inbox.count(transaction, "unjudged")
            inbox.ask_for_whole_state(transaction, worker)
