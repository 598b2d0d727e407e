"""Other programs' processes. Those of other users may not be visible."""

import contextlib
import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

import psutil

from pchwatch.util.files import read_bytes


class Running(NamedTuple):
    pid: int
    name: str
    cwd: str
    arguments: list[str]


def named(names: Collection[str], outside_sessions: Collection[int] = ()) -> Iterator[Running]:
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if (name := _name_of(pid)) in names and os.getsid(pid) not in outside_sessions:
                process = psutil.Process(pid)
                yield Running(pid, name, process.cwd(), process.cmdline()[1:])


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
