"""Notice that the hub is not keeping up, so that routine reports can be told to come back."""

import asyncio
import contextlib
import logging
import random
import time

from pchwatch_hub.api.gatherer import Gatherer
from pchwatch_hub.api.threads import RedisThreads
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import inbox, listening, schedule
from pchwatch_hub.store.connection import Connection

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.15
_LATE_SECONDS = 1.5
_UNJUDGED_SECONDS = 3.0
_UNJUDGED_WORKERS = 200
_CELERY_GONE_SECONDS = 30.0
_RETRY_SECONDS = (5, 25)  # they vary, so that the fleet does not come back all at once
_LOG_SECONDS = 60.0


class Overload:
    def __init__(self, threads: RedisThreads, gatherer: Gatherer) -> None:
        self._threads = threads
        self._gatherer = gatherer
        self._caught_up_at = time.monotonic()
        self._is_judging_behind = False
        self._refused = 0
        self._log_at = 0.0

    def start(self) -> None:
        self._tasks = [asyncio.create_task(job()) for job in (self._follow_loop, self._ask_redis)]

    def refusal(self) -> Problem | None:
        """For a report that can wait."""
        now = time.monotonic()
        waited = max(now - self._caught_up_at, self._gatherer.backlog_seconds)
        if waited < _LATE_SECONDS and not self._is_judging_behind:
            return None
        self._refused += 1
        if now >= self._log_at:
            self._log_at = now + _LOG_SECONDS
            log.warning("overloaded: routine reports are told to come back later")
        message = "the hub is overloaded and takes only urgent reports; send this again later"
        return Problem("overloaded", message, random.randint(*_RETRY_SECONDS))

    async def _follow_loop(self) -> None:
        """One late timer is a pause. Only late ones, for over a second, are too much work."""
        while True:
            due = time.monotonic() + _TICK_SECONDS
            await asyncio.sleep(_TICK_SECONDS)
            if time.monotonic() - due < _TICK_SECONDS:
                self._caught_up_at = time.monotonic()

    async def _ask_redis(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            refused, self._refused = self._refused, 0
            is_behind = False
            with contextlib.suppress(Problem):
                is_behind = await self._threads.call(_count_and_ask, refused, time.time())
            self._is_judging_behind = is_behind


def _count_and_ask(redis: Connection, refused: int, now: float) -> bool:
    """Whether judging is behind. If it has stopped, Redis is the best place for reports to wait."""
    listening.note(redis, now)
    if refused:
        inbox.count(redis, "overloaded", refused)
    if inbox.count_waiting_since(redis, now - _UNJUDGED_SECONDS) < _UNJUDGED_WORKERS:
        return False
    return now - schedule.last_run(redis) < _CELERY_GONE_SECONDS
