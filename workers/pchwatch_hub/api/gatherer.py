"""Serve together the agents' requests that have come meanwhile.

Bad news goes first. Next is what `run` sends, since it waits only briefly and has no spool.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from typing import NamedTuple

from pchwatch.protocol.wire import MAX_BODY_BYTES
from pchwatch_hub.api.dispatcher import Dispatcher
from pchwatch_hub.api.threads import RedisThreads
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.services import intake
from pchwatch_hub.services.intake import Answer, Arrival
from pchwatch_hub.services.problems import Problem

log = logging.getLogger(__name__)

_AT_ONCE = 200
_GATHER_SECONDS = 0.25


class _Queued(NamedTuple):
    arrival: Arrival
    since: float
    answer: "asyncio.Future[Answer]"


class Gatherer:
    def __init__(self, threads: RedisThreads, settings: HubSettings, tasks: Dispatcher) -> None:
        self._threads = threads
        self._settings = settings
        self._tasks = tasks
        self._urgent: deque[_Queued] = deque()
        self._of_runs: deque[_Queued] = deque()
        self._routine: deque[_Queued] = deque()
        self._has_work = asyncio.Event()
        self._cannot_wait = asyncio.Event()
        self._serving_since: float | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    def submit(self, arrival: Arrival) -> "asyncio.Future[Answer]":
        queued = _Queued(arrival, time.monotonic(), asyncio.get_running_loop().create_future())
        ordinary = self._of_runs if arrival.kind in intake.KINDS_OF_RUN else self._routine
        (self._urgent if arrival.is_urgent else ordinary).append(queued)
        self._has_work.set()
        if arrival.is_urgent or len(self._routine) >= _AT_ONCE:
            self._cannot_wait.set()
        return queued.answer

    @property
    def backlog_seconds(self) -> float:
        """How long the oldest request has waited that did not fit into the group being served."""
        if self._routine and self._serving_since:
            return max(self._serving_since - self._routine[0].since, 0)
        return 0

    async def _run(self) -> None:
        while await self._has_work.wait():
            group = self._next_group()
            self._serving_since = time.monotonic()
            for queued, answer in zip(group, await self._answers(group), strict=True):
                if not queued.answer.done():
                    queued.answer.set_result(answer)
            self._serving_since = None
            if len(group) > 1:  # a lone caller is not kept waiting for others
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._cannot_wait.wait(), _GATHER_SECONDS)

    def _next_group(self) -> list[_Queued]:
        group: list[_Queued] = []
        size = 0
        while (queue := self._first_queue()) and size < MAX_BODY_BYTES:
            group.append(queue.popleft())
            size += max(len(group[-1].arrival.body), MAX_BODY_BYTES // _AT_ONCE)
        if not self._first_queue():
            self._has_work.clear()
            self._cannot_wait.clear()
        else:
            self._cannot_wait.set()
        return group

    def _first_queue(self) -> deque[_Queued]:
        return self._urgent or self._of_runs or self._routine

    async def _answers(self, group: list[_Queued]) -> list[Answer]:
        arrivals = [each.arrival for each in group]
        try:
            answers, to_judge = await self._threads.call(intake.take, self._settings, arrivals)
        except Problem as problem:
            return [problem] * len(group)
        except Exception:
            if len(group) > 1:  # so that one agent's request cannot fail the others'
                return [(await self._answers([each]))[0] for each in group]
            log.exception("cannot serve a request of %r", arrivals[0].worker)
            return [Problem("unavailable", "the hub has failed on this request; see its log", 30)]
        self._tasks.judge_soon(to_judge, any(each.is_urgent for each in arrivals))
        return answers
