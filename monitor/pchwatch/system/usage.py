"""What this process takes of the machine."""

import os
import resource
import time
from typing import NamedTuple

from pchwatch.util.files import read_bytes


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
