"""Each invalidation as a whole: what was asked, and the commands that have come of it."""

import contextlib
from collections.abc import Collection, Iterator

from pchwatch.protocol import codec
from pchwatch.protocol.views import Plan
from pchwatch_hub.rules.records import InboxItem, StoreCured
from pchwatch_hub.store import commands, inbox, keys
from pchwatch_hub.store.connection import Redis

_KEPT_SECONDS = 10 * 24 * 3600  # longer than a cure stands
_LOCK_SECONDS = 30
_OWED = "owed:"  # and a worker that has yet to act on the news of a cured store


def create(transaction: Redis, plan: Plan, cured_workers: Collection[str]) -> None:
    asked, workers = codec.dumps(plan._replace(commands=())), codec.dumps(tuple(cured_workers))
    transaction.hset(keys.PLAN + plan.id, mapping={"asked": asked, "workers": workers})
    transaction.expire(keys.PLAN + plan.id, _KEPT_SECONDS)


def get(redis: Redis, plan_id: str) -> Plan | None:
    fields = redis.hgetall(keys.PLAN + plan_id)
    if b"asked" not in fields:
        return None
    names = [name.decode() for name in fields]
    ids = [
        name.removeprefix(commands.IN_PLAN) for name in names if name.startswith(commands.IN_PLAN)
    ]
    found = sorted(commands.get_each(redis, ids), key=lambda each: (each.created_at, each.worker))
    is_over = all(e.is_finished for e in found) and not any(n.startswith(_OWED) for n in names)
    # A command that ended while they were read may have led to more.
    is_settled = is_over and redis.hgetall(keys.PLAN + plan_id) == fields
    return codec.loads(Plan, fields[b"asked"])._replace(
        commands=tuple(found), is_settled=is_settled, forgotten=len(ids) - len(found)
    )


@contextlib.contextmanager
def asking(redis: Redis, request: str) -> Iterator[None]:
    """One at a time, so that a double click finds the plan of its first half."""
    with redis.lock(f"{keys.LEASE}asking:{request}", _LOCK_SECONDS, 0.02, True, _LOCK_SECONDS):
        yield


def last_asked(redis: Redis, request: str) -> str | None:
    stored: bytes | None = redis.get(keys.ASKED + request)
    return stored.decode() if stored else None


def note_asked(transaction: Redis, request: str, plan_id: str) -> None:
    transaction.set(keys.ASKED + request, plan_id, ex=_KEPT_SECONDS)


def announce(redis: Redis, transaction: Redis, news: StoreCured, by: str, now: float) -> None:
    """Tell the plan's other workers, once."""
    key = keys.PLAN + news.plan
    workers, is_told = redis.hmget(key, "workers", "told")
    if workers and not is_told:
        transaction.hset(key, "told", 1)
        for worker in set(codec.loads(tuple[str, ...], workers)) - {by}:
            transaction.hset(key, _OWED + worker, 1)
            inbox.post_within(transaction, worker, InboxItem(now, store_cured=news))


def note_told(transaction: Redis, plan_id: str, worker: str) -> None:
    transaction.hdel(keys.PLAN + plan_id, _OWED + worker)
