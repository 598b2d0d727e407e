"""Send the judging tasks for stored reports, off the request's path and many workers to a task."""

import queue
import threading
import time

from pchwatch_hub.tasks.app import Tasks

_GATHER_SECONDS = 0.4


class Dispatcher:
    """What dies with this process is no loss: the periodic task finds unjudged reports."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._workers: queue.SimpleQueue[str] = queue.SimpleQueue()

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def judge_soon(self, workers: list[str]) -> None:
        for worker in workers:
            self._workers.put(worker)

    def _run(self) -> None:
        while True:
            workers = [self._workers.get()]
            workers += [self._workers.get() for _ in range(self._workers.qsize())]
            self._tasks.judge_soon(workers)
            if len(workers) > 1 or not self._workers.empty():
                time.sleep(_GATHER_SECONDS)
