"""What this process takes of the machine."""

import contextlib
import ctypes
import gc
import os
import resource
import time
from typing import NamedTuple

from pchwatch.util.files import read_bytes

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # from glibc's malloc.h


class Usage(NamedTuple):
    virtual_bytes: int
    resident_bytes: int
    cpu_seconds: float
    open_files: int
    most_open_files: int


def usage() -> Usage:
    virtual, resident = map(int, read_bytes("/proc/self/statm").split()[:2])
    return Usage(
        virtual * resource.getpagesize(),
        resident * resource.getpagesize(),
        time.process_time(),
        len(os.listdir("/proc/self/fd")),
        resource.getrlimit(resource.RLIMIT_NOFILE)[0],
    )


def keep_memory_small() -> None:
    """For a process that mostly waits. Its threads share one heap, and big buffers are returned."""
    gc.set_threshold(700)
    with contextlib.suppress(AttributeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 1 << 16)
