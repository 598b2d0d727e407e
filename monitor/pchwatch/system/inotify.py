"""The kernel's queue of file events, read on request. watchdog's thread would read it late."""

import contextlib
import os
import struct
from collections.abc import Iterator

_EVENT = struct.Struct("iIII")  # the watch, the mask, a cookie, and the length of the name
_CHUNK = 1 << 16


class Inotify:
    """Raises OSError where the kernel refuses."""

    def __init__(self) -> None:
        import ctypes

        self._libc, self._errno = ctypes.CDLL(None, use_errno=True), ctypes.get_errno
        self._queue = self._checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, path: str, mask: int) -> int:
        """Returns the number of the watch, which is the same for every path to one file."""
        return self._checked(self._libc.inotify_add_watch(self._queue, os.fsencode(path), mask))

    def events(self) -> Iterator[tuple[int, int, str]]:
        """All so far: the watch, the mask, and the name within a watched directory."""
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._queue, _CHUNK):
                at = 0
                while at < len(data):
                    watch, mask, _, size = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + size
                    yield watch, mask, os.fsdecode(data[at - size : at].rstrip(b"\0"))

    def close(self) -> None:
        os.close(self._queue)

    def _checked(self, result: int) -> int:
        if result < 0:
            raise OSError(self._errno(), f"inotify: {os.strerror(self._errno())}")
        return result
