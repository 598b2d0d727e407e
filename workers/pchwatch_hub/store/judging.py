"""The transaction in which a worker's inbox is judged."""

import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

from redis.exceptions import WatchError

from pchwatch.protocol import codec
from pchwatch.util.errors import FormatError
from pchwatch_hub.rules.agents import CLASH_SECONDS, Agents, Heard
from pchwatch_hub.rules.records import InboxItem, WorkerRecord
from pchwatch_hub.store import inbox, keys
from pchwatch_hub.store.connection import Connection, Redis

log = logging.getLogger(__name__)

_ITEMS_AT_ONCE = 100


class Waiting(NamedTuple):
    items: list[InboxItem]
    record: WorkerRecord | None
    heard_at: float | None
    agents: Agents


def consume_inbox(
    redis: Redis, worker: str, now: float, judge: Callable[[Connection, Waiting], list[str]]
) -> list[str]:
    """`judge` queues its writes, which take effect only together with the items' removal.

    Returns the workers that `judge` returned, and this one if more waits in its inbox.
    """
    with redis.pipeline() as transaction:
        transaction.watch(keys.WORKER + worker)
        with redis.pipeline(transaction=False) as reads:
            reads.get(keys.WORKER + worker)
            reads.lrange(keys.INBOX + worker, 0, _ITEMS_AT_ONCE - 1)
            reads.zscore(keys.HEARD, worker)
            reads.hget(keys.LINK + worker, "agents")
            reads.zscore(keys.CLASHES, worker)
            stored, raw_items, heard_at, heard, clash_at = reads.execute()
        transaction.multi()
        to_wake = []
        if raw_items:
            record = codec.loads(WorkerRecord, stored) if stored else None
            items = list(_readable(transaction, worker, raw_items))
            clash = now - (clash_at or 0) < CLASH_SECONDS
            agents = Agents(codec.loads(tuple[Heard, ...], heard or b"[]"), clash)
            to_wake = judge(transaction, Waiting(items, record, heard_at, agents))
        inbox.consume(transaction, worker, raw_items, now)
        try:
            has_more = transaction.execute()[-1]
        except WatchError:
            has_more = False  # a rival task has judged these items, and sees to the rest
    return [*to_wake, worker] if has_more else to_wake


def _readable(transaction: Redis, worker: str, raw_items: list[bytes]) -> Iterator[InboxItem]:
    for raw in raw_items:
        try:
            yield codec.loads(InboxItem, raw)
        except FormatError as error:
            log.error("cannot read a report of %r; asking for its whole state: %s", worker, error)
            inbox.count(transaction, "unjudged")
            inbox.ask_for_whole_state(transaction, worker)
