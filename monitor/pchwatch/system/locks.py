"""Advisory locks on a file or directory. They leave nothing behind when a process dies."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

_TRIES = 10


@contextlib.contextmanager
def locked(path: str, wait: bool = False) -> Iterator[bool]:
    """Hold the lock if it can be had, and say whether it could."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if wait:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        for _ in range(_TRIES):  # `is_locked` holds it for an instant
            if held := _try(descriptor, fcntl.LOCK_EX):
                break
            time.sleep(0.01)
        yield held
    finally:
        os.close(descriptor)


def is_locked(path: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    try:
        return not _try(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def _try(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # NFS cannot lock a directory
        pass
    return True
