"""Learn which of some files any process opens. watchdog can too, but is slow to import."""

import contextlib
import os
import struct
from collections.abc import Iterable, Iterator

_IN_OPEN, _IN_ONESHOT = 0x20, 0x80000000
_EVENT = struct.Struct("iIII")  # watch, mask, cookie, and a name's length that is 0 for a file


@contextlib.contextmanager
def noting_opens(paths: Iterable[str]) -> Iterator[set[str]]:
    """The set is filled as the block ends. Without inotify it stays empty."""
    opened: set[str] = set()
    if not (paths := list(paths)):
        yield opened
        return
    import ctypes

    libc = ctypes.CDLL(None)
    start = getattr(libc, "inotify_init1", None)
    if not start or (queue := start(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
        yield opened
        return
    try:
        mask = ctypes.c_uint32(_IN_OPEN | _IN_ONESHOT)
        watches = {libc.inotify_add_watch(queue, os.fsencode(path), mask): path for path in paths}
        yield opened
        with contextlib.suppress(BlockingIOError):
            events = _EVENT.iter_unpack(os.read(queue, 4096 + 2 * _EVENT.size * len(watches)))
            opened.update(watches[watch] for watch, kind, _, _ in events if kind & _IN_OPEN)
    finally:
        os.close(queue)
