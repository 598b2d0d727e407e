"""Exclusive locks on files of our own. They leave nothing behind when a process dies."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

from pchwatch.system.claims import USING, claim, holders

_TRIES = 10


@contextlib.contextmanager
def locked(path: str, wait: bool = False) -> Iterator[bool]:
    """Hold the lock if it can be had, and say whether it could."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        tries = 0
        while wait or (tries := tries + 1) <= _TRIES:  # `is_locked` holds it for an instant
            with contextlib.ExitStack() as stack:
                if (held := _try(descriptor, fcntl.LOCK_EX)) is None:
                    stack.enter_context(claim(path, USING))
                    held = holders(path, USING) <= {os.getpid()}
                if held:
                    yield True
                    return
            time.sleep(0.005 + os.urandom(1)[0] / 25_000)
        yield False
    finally:
        os.close(descriptor)


def is_locked(path: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    try:
        held = _try(descriptor, fcntl.LOCK_SH)
        return bool(holders(path, USING)) if held is None else not held
    finally:
        os.close(descriptor)


def _try(descriptor: int, kind: int) -> bool | None:
    """None: this file system cannot lock it, as on NFS."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True
