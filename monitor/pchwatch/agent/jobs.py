"""Slow work, one job at a time on its own thread. Results come back on the agent's thread."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

_JOIN_SECONDS = 10
_T = TypeVar("_T")
Post = Callable[[Callable[[], None]], None]

log = logging.getLogger("pchwatch")


class Stopping(BaseException):
    """Raised inside a job when the agent is told to end."""


class JobRunner:
    def __init__(self, name: str, post: Post, stopping: threading.Event) -> None:
        self.busy = False
        self._name = name
        self._post = post
        self._stopping = stopping
        self._thread: threading.Thread | None = None

    def start(self, work: Callable[[], _T], then: Callable[[_T | None], None]) -> None:
        """`then` gets None if the work raised."""

        def run() -> None:
            result = None
            try:
                result = work()
            except Stopping:
                return
            except Exception:
                log.exception("%s failed", self._name)
            self._post(lambda: finish(result))

        def finish(result: _T | None) -> None:
            self.busy = False
            then(result)

        self.busy = True
        self._thread = threading.Thread(target=run, name=self._name, daemon=True)
        self._thread.start()

    def wait_for_agent(self, work: Callable[[], None]) -> None:
        """From inside a job: have the agent's thread do this."""
        done = threading.Event()

        def run() -> None:
            work()
            done.set()

        self._post(run)
        done.wait()

    def check_for_stop(self, _session: int = 0) -> None:
        if self._stopping.is_set():
            raise Stopping

    def join(self, meanwhile: Callable[[], None]) -> None:
        """The job may be waiting for the agent's thread."""
        deadline = time.monotonic() + _JOIN_SECONDS
        while self._thread and self._thread.is_alive() and time.monotonic() < deadline:
            meanwhile()
            self._thread.join(0.02)
