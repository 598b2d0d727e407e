"""Threads on which a route may use Redis."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store.connection import Connection, StoreError, StoreTimeout

log = logging.getLogger(__name__)

T = TypeVar("T")


class RedisThreads:
    def __init__(self, redis: Connection, count: int) -> None:
        self._redis = redis
        self._threads = ThreadPoolExecutor(count)
        self._frozen_until = 0.0
        self._complaint = ""

    async def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run `work(redis, *arguments)` on a thread. Any trouble with Redis becomes a 503."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self._guarded, work, arguments)

    def _guarded(self, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        unavailable = Problem("unavailable", "the hub cannot use Redis; try again", retry_after=1)
        # Else requests queue for threads that each wait out the time-out, and answer in minutes.
        if time.monotonic() < self._frozen_until:
            raise unavailable
        try:
            result = work(self._redis, *arguments)
        except StoreError as error:
            if isinstance(error, StoreTimeout):
                self._frozen_until = time.monotonic() + 1
            if str(error) != self._complaint:
                self._complaint = str(error)
                log.error("cannot use Redis: %s", error)
            raise unavailable from None
        self._complaint = ""
        return result
