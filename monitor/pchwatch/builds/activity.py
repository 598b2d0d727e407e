"""Is a build running in a tree? Build tools hold no lock, so the process table has to tell."""

import contextlib
import os
from collections.abc import Collection

import psutil

from pchwatch.util.files import is_within, read_bytes

_BUILD_TOOLS = frozenset({"ninja", "ninja-build", "samu", "make", "gmake", "cmake", "meson"})


def running_build(root: str, own_sessions: Collection[int] = ()) -> str | None:
    """A build tool at work in the tree, in words. Other users' processes may not be visible."""
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            name = _name_of(pid)
            if name not in _BUILD_TOOLS or os.getsid(pid) in own_sessions:
                continue
            process = psutil.Process(pid)
            if is_within(process.cwd(), root) or (name == "cmake" and _names(process, root)):
                return f"{name} (process {process.pid})"
    return None


def is_open_for_writing(path: str) -> bool:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if any(each.path == path and each.mode != "r" for each in process.open_files()):
                return True
    return False


def _name_of(pid: int) -> str:
    """A repair asks this of every process 20 times a second, and psutil takes far longer."""
    if not psutil.LINUX:
        return psutil.Process(pid).name()
    return os.fsdecode(read_bytes(f"/proc/{pid}/comm")).rstrip("\n")


def _names(process: psutil.Process, root: str) -> bool:
    """`cmake -B DIR` and `cmake --build DIR` stay in the directory that they started in."""
    words = (word.removeprefix("-B") for word in process.cmdline()[1:])
    return any(os.path.realpath(os.path.join(process.cwd(), word)) == root for word in words)
