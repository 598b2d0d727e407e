"""Other programs' processes. Those of other users may not be visible."""

import contextlib
import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pchwatch.system.environment import HELPER_VARIABLE, environment_of
from pchwatch.util.files import is_within, read_bytes, stamp_or_none

_MAX_PROGRAM_BYTES = 32 << 20
_MAX_PROGRAMS = 256
_searched: dict[object, bool] = {}


class Running(NamedTuple):
    pid: int
    name: str
    cwd: str
    arguments: list[str]

    def program_holds(self, texts: tuple[bytes, ...]) -> bool:
        """Whether its executable has any of these in it, whatever that file is called."""
        path = f"/proc/{self.pid}/exe"
        if (found := stamp_or_none(path)) is None or found.size > _MAX_PROGRAM_BYTES:
            return False
        if (found, texts) not in _searched:
            try:
                program = read_bytes(path)
            except OSError:
                return False
            if stamp_or_none(path) != found:  # it has just started another program
                return self.program_holds(texts)
            if len(_searched) > _MAX_PROGRAMS:
                _searched.clear()
            _searched[found, texts] = any(text in program for text in texts)
        return _searched[found, texts]

    def is_helper(self) -> bool:
        """Whether some pchwatch started it, to look or to repair."""
        try:
            return HELPER_VARIABLE in environment_of(self.pid)
        except OSError:
            return False

    def has_ended(self) -> bool:
        """One that is ending shows no environment and no program."""
        return not os.path.exists(f"/proc/{self.pid}/exe")


def within_or_named(
    directory: str, names: Collection[str], outside_sessions: Collection[int] = ()
) -> Iterator[Running]:
    """A repair asks this 20 times a second, and psutil would take far longer."""
    for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
        with contextlib.suppress(OSError):
            cwd = os.readlink(f"/proc/{pid}/cwd")
            name = os.fsdecode(read_bytes(f"/proc/{pid}/comm")).rstrip("\n")
            is_wanted = name in names or is_within(cwd, directory)
            if is_wanted and os.getsid(pid) not in outside_sessions:
                words = os.fsdecode(read_bytes(f"/proc/{pid}/cmdline")).split("\0")[1:-1]
                yield Running(pid, name, cwd, words)


def own_line() -> set[int]:
    """This process, its parent, and so on up. They wait for us, so none is a rival."""
    line = [os.getpid()]
    with contextlib.suppress(OSError):
        while parent := int(read_bytes(f"/proc/{line[-1]}/stat").rpartition(b")")[2].split()[1]):
            line.append(parent)
    return set(line)


def is_open_for_writing(path: str) -> bool:
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if any(each.path == path and each.mode != "r" for each in process.open_files()):
                return True
    return False
