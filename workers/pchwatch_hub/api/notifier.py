"""Wake the long polls of a worker that has a new command, whichever replica stored it."""

import asyncio
import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

from redis import RedisError

from pchwatch_hub.store import keys
from pchwatch_hub.store.connection import Redis


class CommandNotifier:
    """A ring is only a hint: a poll reads the commands from Redis when it begins, too."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._waiting: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        self.closed = False

    def start(self) -> None:
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._listen, args=(loop,), daemon=True).start()

    def close(self) -> None:
        """End every poll, so that the server can stop at once."""
        self.closed = True
        self._ring(None)

    @contextlib.contextmanager
    def listen(self, worker: str) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        self._waiting[worker].add(event)
        try:
            yield event
        finally:
            self._waiting[worker].remove(event)
            if not self._waiting[worker]:
                del self._waiting[worker]

    def _ring(self, worker: str | None) -> None:
        for name in list(self._waiting) if worker is None else [worker]:
            for event in self._waiting.get(name, ()):
                event.set()

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self.closed:
            try:
                with self._redis.pubsub() as channel:
                    channel.subscribe(keys.ORDERS_CHANNEL)
                    while not self.closed:
                        if message := channel.get_message(timeout=30):
                            # Rings were missed while there was no subscription.
                            missed = message["type"] == "subscribe"
                            worker = None if missed else message["data"].decode(errors="replace")
                            loop.call_soon_threadsafe(self._ring, worker)
            except RedisError:
                time.sleep(0.5)
            except RuntimeError:  # the loop has closed
                return
