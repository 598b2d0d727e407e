"""Slow work, one job at a time on its own thread. Results come back on the agent's thread."""

import logging
import threading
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

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def check_for_stop(self, _session: int = 0) -> None:
        if self._stopping.is_set():
            raise Stopping

    def join(self) -> None:
        if self._thread:
            self._thread.join(_JOIN_SECONDS)
