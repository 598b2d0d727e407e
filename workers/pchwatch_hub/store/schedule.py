"""Which replica sends or runs a periodic task, and when one last ran."""

import contextlib
import threading
from collections.abc import Iterator

from pchwatch_hub.store import keys
from pchwatch_hub.store.connection import Redis, StoreError

_LOCK_SECONDS = 15


def claim_turn(redis: Redis, task: str, seconds: float) -> bool:
    """True for one caller in each such interval."""
    return bool(redis.set(keys.LEASE + task, 1, nx=True, px=int(seconds * 1000)))


@contextlib.contextmanager
def alone(redis: Redis, job: str) -> Iterator[bool]:
    """A short lock, renewed while the job lives, so that a killed one holds up no other."""
    lock = redis.lock(keys.LEASE + job, timeout=_LOCK_SECONDS, thread_local=False)
    if not lock.acquire(blocking=False):
        yield False
        return
    finished = threading.Event()

    def renew() -> None:
        while not finished.wait(_LOCK_SECONDS / 3):
            with contextlib.suppress(StoreError):
                lock.reacquire()

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield True
    finally:
        finished.set()
        with contextlib.suppress(StoreError):
            lock.release()


def note_run(redis: Redis, now: float) -> None:
    redis.set(keys.LAST_TASK, now)


def last_run(redis: Redis) -> float:
    return float(redis.get(keys.LAST_TASK) or 0)
