"""Send the judging tasks for stored reports, off the request's path and many workers to a task."""

import queue
import threading
import time

from pchwatch_hub.tasks.app import Tasks

_LEAST_PAUSE_SECONDS = 0.2
_ROUTINE_PAUSE_SECONDS = 0.5  # more, unless bad news comes


class Dispatcher:
    """What dies with this process is no loss: the periodic task finds unjudged reports."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._workers: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._has_urgent = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def judge_soon(self, workers: list[str], is_urgent: bool) -> None:
        for worker in workers:
            self._workers.put(worker)
        if is_urgent:
            self._has_urgent.set()

    def _run(self) -> None:
        while True:
            workers = [self._workers.get()]
            self._has_urgent.clear()
            workers += [self._workers.get() for _ in range(self._workers.qsize())]
            self._tasks.judge_soon(workers)
            if len(workers) > 1 or not self._workers.empty():
                time.sleep(_LEAST_PAUSE_SECONDS)
                self._has_urgent.wait(_ROUTINE_PAUSE_SECONDS)
