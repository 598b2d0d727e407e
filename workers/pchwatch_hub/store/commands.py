"""Commands for agents. One is offered at every poll until it has a result, or expires."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from pchwatch.protocol import codec
from pchwatch.protocol.views import Command
from pchwatch.protocol.wire import Order, Orders
from pchwatch_hub.rules.records import AuditEntry, InboxItem, Note
from pchwatch_hub.store import audit, inbox, keys
from pchwatch_hub.store.connection import Redis, names

IN_PLAN = "command:"  # and an id: a field of the plan's hash
MAX_UNFINISHED = 400  # for one worker
_KEPT_SECONDS = 7 * 24 * 3600  # after its deadline; the audit log remembers longer
_FIELDS = ("asked", "delivered", "ended")
_QUIET_SECONDS = 5
_GRACE_SECONDS = 3600  # for a repair that began just before its deadline


def create(transaction: Redis, command: Command) -> None:
    key = keys.COMMAND + command.id
    transaction.hset(key, "asked", codec.dumps(command))
    kept = _KEPT_SECONDS if command.kind == "invalidate" else 2 * _GRACE_SECONDS
    transaction.expire(key, int(command.expires_at - command.created_at + kept))
    transaction.sadd(keys.UNFINISHED + command.worker, command.id)
    transaction.zadd(keys.DEADLINES, {f"{command.id} {command.worker}": command.expires_at})
    transaction.publish(keys.ORDERS_CHANNEL, command.worker)
    if command.plan:
        transaction.hset(keys.PLAN + command.plan, IN_PLAN + command.id, 1)
    if command.kind == "invalidate":
        _audit(transaction, command, command.created_at, "asked", command.in_words())
        what = "the removal of the local copy" if command.keys else "a repair"
        _note(transaction, command, command.created_at, f"{command.requested_by} asked for {what}")


def get(redis: Redis, command_id: str) -> Command | None:
    return _command(*redis.hmget(keys.COMMAND + command_id, *_FIELDS))


def get_each(redis: Redis, ids: Sequence[str]) -> list[Command]:
    with redis.pipeline(transaction=False) as reads:
        for each in ids:
            reads.hmget(keys.COMMAND + each, *_FIELDS)
        return list(filter(None, (_command(*fields) for fields in reads.execute())))


def _command(asked: bytes | None, delivered: bytes | None, ended: bytes | None) -> Command | None:
    if asked is None:
        return None
    command = codec.loads(Command, ended or asked)
    return command._replace(state="delivered") if delivered and not ended else command


def have_unfinished(redis: Redis, workers: Sequence[str]) -> list[bool]:
    with redis.pipeline(transaction=False) as reads:
        for worker in workers:
            reads.exists(keys.UNFINISHED + worker)
        return list(map(bool, reads.execute()))


def count_unfinished(redis: Redis, worker: str) -> int:
    return int(redis.scard(keys.UNFINISHED + worker))


def announcements(redis: Redis) -> Iterator[str | None]:
    """The worker of each new command. None: any worker may have one that went unannounced.

    It ends when Redis stops answering, which a connection that died quietly would never show.
    """
    with redis.pubsub() as channel:
        channel.subscribe(keys.ORDERS_CHANNEL)
        pinged = False
        while (message := channel.get_message(timeout=_QUIET_SECONDS)) or not pinged:
            if pinged := not message:
                channel.ping()
            elif message["type"] == "subscribe":
                yield None
            elif message["type"] == "message":
                yield message["data"].decode(errors="replace")


def deliver(redis: Redis, worker: str, taken: Collection[str], now: float) -> Orders:
    ids = names(redis.smembers(keys.UNFINISHED + worker))
    found = get_each(redis, [each for each in ids if each not in taken])
    orders = []
    for command in sorted(found, key=lambda each: each.created_at):
        if command.expires_at > now:
            redis.hsetnx(keys.COMMAND + command.id, "delivered", now)
            what = (command.tree, command.pchs, command.everything)
            kind = "drop-copies" if command.keys else command.kind
            orders.append(Order(command.id, kind, *what, command.expires_at - now, command.keys))
    return Orders(tuple(orders), tuple(ids))


def end(transaction: Redis, command: Command, now: float) -> None:
    """Store a command in its final state."""
    key = keys.COMMAND + command.id
    transaction.hset(key, "ended", codec.dumps(command))
    transaction.expire(key, _KEPT_SECONDS if command.kind == "invalidate" else 1)
    _unlist(transaction, command.id, command.worker)
    if command.kind == "invalidate":
        _audit(transaction, command, now, command.state, outcome(command))


def outcome(command: Command) -> str:
    counts = Counter(each.outcome for each in command.repairs)
    tally = ", ".join(f"{count} {name}" for name, count in counts.items())
    trouble = next((each.message for each in command.repairs if each.outcome != "repaired"), None)
    nothing = "it holds no local copy" if command.keys else "nothing to repair"
    return command.message or (f"{tally}: {trouble}" if trouble else tally) or nothing


def expire(redis: Redis, now: float) -> None:
    for member in names(redis.zrangebyscore(keys.DEADLINES, "-inf", now, start=0, num=500)):
        command_id, worker = member.split(" ", 1)
        _expire_one(redis, command_id, worker, now)


def _expire_one(redis: Redis, command_id: str, worker: str, now: float) -> None:
    def attempt(transaction: Redis) -> None:
        command = get(transaction, command_id)
        transaction.multi()
        if command is None or command.is_finished:
            _unlist(transaction, command_id, worker)
        elif command.state == "delivered" and now < command.expires_at + _GRACE_SECONDS:
            member = f"{command_id} {worker}"
            transaction.zadd(keys.DEADLINES, {member: command.expires_at + _GRACE_SECONDS})
        else:
            why = "never fetched it" if command.state == "queued" else "never gave a result"
            end(transaction, command._replace(state="expired", message=f"the agent {why}"), now)
            _note(transaction, command, now, f"The repair expired: the agent {why}")

    redis.transaction(attempt, keys.COMMAND + command_id)


def _unlist(transaction: Redis, command_id: str, worker: str) -> None:
    transaction.srem(keys.UNFINISHED + worker, command_id)
    transaction.zrem(keys.DEADLINES, f"{command_id} {worker}")


def _audit(transaction: Redis, command: Command, at: float, step: str, detail: str) -> None:
    action = f"invalidate-{step}"
    where = (command.worker, command.id, command.plan or None)
    entry = AuditEntry(at, command.requested_by, action, detail, *where, command.incidents)
    audit.write(transaction, entry)


def _note(transaction: Redis, command: Command, at: float, text: str) -> None:
    if command.incidents:
        inbox.post_within(
            transaction,
            command.worker,
            InboxItem(at, note=Note(command.incidents, text, command.plan)),
        )
