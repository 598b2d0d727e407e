"""Learn which of some files any process opens."""

import contextlib
from collections.abc import Iterable, Iterator

from pchwatch.system.inotify import Inotify

_IN_OPEN, _IN_ONESHOT = 0x20, 0x80000000


@contextlib.contextmanager
def noting_opens(paths: Iterable[str]) -> Iterator[set[str]]:
    """The set is filled as the block ends. Without inotify it stays empty."""
    opened: set[str] = set()
    try:
        queue = Inotify() if (paths := list(paths)) else None
    except OSError:
        queue = None
    if queue is None:
        yield opened
        return
    with contextlib.closing(queue):
        watches = {}
        for path in paths:
            with contextlib.suppress(OSError):
                watches[queue.add(path, _IN_OPEN | _IN_ONESHOT)] = path
        yield opened
        opened.update(watches[watch] for watch, mask, _ in queue.events() if mask & _IN_OPEN)
