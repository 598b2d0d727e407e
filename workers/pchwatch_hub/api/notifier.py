"""Wake the long polls of a worker that has a new command, whichever replica stored it."""

import asyncio
import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

from pchwatch_hub.store import commands
from pchwatch_hub.store.connection import Connection, StoreError


class CommandNotifier:
    """A wake-up is only a hint: a poll reads the commands from Redis when it begins, too."""

    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._waiting: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        self.closed = False

    def start(self) -> None:
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._follow_redis, args=(loop,), daemon=True).start()

    def close(self) -> None:
        """End every poll, so that the server can stop at once."""
        self.closed = True
        self._wake(None)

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

    def _wake(self, worker: str | None) -> None:
        for name in list(self._waiting) if worker is None else [worker]:
            for event in self._waiting.get(name, ()):
                event.set()

    def _follow_redis(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self.closed:
            try:
                for worker in commands.announcements(self._redis):
                    loop.call_soon_threadsafe(self._wake, worker)
            except StoreError:
                time.sleep(0.5)
            except RuntimeError:  # the loop has closed
                return
