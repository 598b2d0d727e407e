"""Work that waits for other programs, on several threads."""

import threading
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from pchwatch.system.process import Supervisor

_T = TypeVar("_T")
_R = TypeVar("_R")


class _Abandoned(BaseException):
    pass


def in_parallel(
    work: Callable[[_T, Supervisor], _R], items: Iterable[_T], jobs: int
) -> Generator[_R, None, None]:
    """Results as they come. An item is taken only when a thread is free for it.

    If the caller is interrupted, the supervisor ends the programs that are still running.
    """
    from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

    abandoned = threading.Event()

    def supervise(_: int) -> None:
        if abandoned.is_set():
            raise _Abandoned

    running: set[Future[_R]] = set()
    left = iter(items)
    with ThreadPoolExecutor(jobs) as pool:
        try:
            done: set[Future[_R]] = set()
            while True:
                while len(running) < jobs and (item := next(left, None)) is not None:
                    running.add(pool.submit(work, item, supervise))
                yield from (each.result() for each in done)
                if not running:
                    return
                done, running = wait(running, return_when=FIRST_COMPLETED)
        finally:
            abandoned.set()
