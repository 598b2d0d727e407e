"""Keep the programs that open one file from being seen to end, until we let each go.

We hold a lease on the file, so the kernel has such a program wait in `open`, and wakes us. We trace
it and give up the lease, for that on a new file of the same name. The program runs on, and the
kernel stops it as it exits. Whatever goes wrong, and if we die, it simply is not held.
"""

import contextlib
import ctypes
import fcntl
import os
import re
import signal
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from pchwatch.system import descendants
from pchwatch.system.descendants import Descendant
from pchwatch.util.files import read_bytes

NAME = "pchwatch-gate"
_DETACH, _GET_EVENT_MESSAGE, _SEIZE, _INTERRUPT = 17, 0x4201, 0x4206, 0x4207
_STOP_AT_EXEC_AND_EXIT = 0x10 | 0x40
_AT_EXIT = 6  # the event of a stop
_ANY_CHILD = 0x40000000
_LOOKS_FOR_A_SLEEPER, _NAP_SECONDS = 3, 0.0001


class Content(Protocol):
    """Of a gate that stands in for another file."""

    def read(self) -> bytes: ...

    def follow(self, descriptor: int) -> None:
        """Takes over one of the gate's earlier files, which a program writes or has written."""


class Gate:
    """SIGCHLD says when there may be something to do. Raises OSError if there are no leases."""

    def __init__(self, file: str, spelled: str, content: Content | None = None) -> None:
        """`spelled` is that file as the programs are told it. With `content`, they read it."""
        self.path, self._file, self._content = spelled, file, content
        self._kind = fcntl.F_WRLCK if content else fcntl.F_RDLCK
        self.held: dict[int, Descendant] = {}
        self._ptrace = ctypes.CDLL(None).ptrace
        self._ptrace.argtypes = [ctypes.c_long] * 4
        self._stopped: set[int] = set()  # as they exit
        self._lease: int | None = self._new_lease()

    def take_arrivals(
        self, top: int, wants: Callable[[Descendant], bool] = lambda _: True, program: str = ""
    ) -> None:
        """`top` is our child, which we must be free to wait for, and so never hold.

        `wants` sees each that waits, and says whether to hold it. One that is about to wait would
        slip through, so with `program` it sees all that run that, perhaps more than once.
        """
        old = self._lease
        if old is None or not (self._hand_over_a_new_file(old) or _lease_on(old) != self._kind):
            return
        try:
            self._lease = None
            with contextlib.suppress(OSError):
                self._lease = self._new_lease()
                pids = descendants.running(top, program) if program else _waiting_for_a_lease(top)
                for process in map(descendants.described, set(pids) - self.held.keys()):
                    if (
                        process
                        and self._was_told(process)
                        and wants(process)
                        and process.pid != top
                    ):
                        self._hold(process)
                self._fill(old)
                if self._content and _lease_on(old) == fcntl.F_UNLCK:  # which a writer asks for
                    self._content.follow(os.dup(old))
        finally:
            _give_up(old)

    def exiting(self) -> list[Descendant]:
        """Those that have done all their work. They wait for `release`."""
        for pid in self.held.keys() - self._stopped:
            self._wait_for(pid, os.WNOHANG)
        return [self.held[pid] for pid in self._stopped]

    def status_of(self, pid: int) -> int | None:
        """Of one that is exiting, in the form that `wait` gives."""
        status = ctypes.c_ulong()
        is_known = self._ptrace(_GET_EVENT_MESSAGE, pid, 0, ctypes.addressof(status)) == 0
        return status.value if is_known else None

    def release(self, pid: int, with_signal: int = 0) -> None:
        del self.held[pid]
        self._stopped.discard(pid)
        if self._ptrace(_DETACH, pid, 0, with_signal) < 0:  # it was killed, and its parent waits
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, _ANY_CHILD)

    def close(self) -> None:
        if self._lease is not None:
            self._hand_over_a_new_file(self._lease)
            _give_up(self._lease)
            self._lease = None
        for pid in self.held.keys() - self._stopped:
            self._ptrace(_INTERRUPT, pid, 0, 0)
            self._wait_for(pid, 0)
        for pid in list(self.held):
            self.release(pid)

    def _hand_over_a_new_file(self, lease: int) -> bool:
        """One that an editor such as `sed -i` has put in its place. Says whether there was one."""
        with contextlib.suppress(OSError):
            if self._content and not os.path.samestat(os.fstat(lease), os.stat(self._file)):
                self._content.follow(os.open(self._file, os.O_RDONLY | os.O_NONBLOCK))
                return True
        return False

    def _was_told(self, process: Descendant) -> bool:
        return any(self.path in each for each in process.environment.values())

    def _hold(self, process: Descendant) -> None:
        if self._ptrace(_SEIZE, process.pid, 0, _STOP_AT_EXEC_AND_EXIT) == 0:
            self.held[process.pid] = process

    def _fill(self, descriptor: int) -> None:
        if self._content:
            os.ftruncate(descriptor, os.pwrite(descriptor, self._content.read(), 0))

    def _wait_for(self, pid: int, flags: int) -> None:
        """One that stops for any other reason than its exit is let go."""
        found, state = os.waitpid(pid, flags | _ANY_CHILD)
        if found and not os.WIFSTOPPED(state):
            del self.held[pid]
        elif found and state >> 16 == _AT_EXIT:
            self._stopped.add(pid)
        elif found:
            self.release(pid, 0 if state >> 16 else os.WSTOPSIG(state))

    def _new_lease(self) -> int:
        access = os.O_RDWR if self._content else os.O_RDONLY
        descriptor = os.open(f"{self._file}.new", os.O_CREAT | os.O_EXCL | access, 0o600)
        try:
            self._fill(descriptor)
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGCHLD)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, self._kind)
            os.rename(f"{self._file}.new", self._file)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor


def is_a_gate(path: str) -> bool:
    return os.path.basename(path) == NAME


def _lease_on(descriptor: int) -> int:
    """While a program waits, this is the kind that the lease has to give way to."""
    return fcntl.fcntl(descriptor, fcntl.F_GETLEASE)


def _give_up(lease: int) -> None:
    """Closing is not enough while a new child of ours has a copy of the descriptor."""
    with contextlib.suppress(OSError):  # the kernel has taken it back, after 45 seconds
        fcntl.fcntl(lease, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    os.close(lease)


def _waiting_for_a_lease(top: int) -> Iterable[int]:
    """The kernel's own list takes it some 15 ms to make, so it is the last resort."""
    for _ in range(_LOOKS_FOR_A_SLEEPER):
        if found := list(filter(_is_waiting_for_a_lease, descendants.below(top))):
            return found
        time.sleep(_NAP_SECONDS)  # it wakes us before it goes to sleep, perhaps on its own core
    return map(int, re.findall(rb"BREAKER +\w+ +(\d+)", read_bytes("/proc/locks")))


def _is_waiting_for_a_lease(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return read_bytes(f"/proc/{pid}/wchan").startswith(b"__break_lease")
    return False
