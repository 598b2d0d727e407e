"""Run a build step as if pchwatch were not there: same streams, same signals, same status."""

import contextlib
import ctypes
import errno
import os
import resource
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple, NoReturn

from pchwatch.system.signals import ENDING
from pchwatch.util.files import read_bytes

_AWAITED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_STOPPING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_SET_PARENT_DEATH_SIGNAL = 1

_LIBC = ctypes.CDLL(None)
_SIGNAL_SET_BYTES = 128


class Ended(NamedTuple):
    status: int  # negative: the signal that killed it
    cancelled: bool  # someone asked it to stop


def run_step(
    command: Sequence[str], environment: Mapping[str, str], observe: Callable[[int], float] | None
) -> Ended:
    """Raises OSError if the command cannot be started.

    While it runs, `observe` is called with its process id, and returns the seconds to wait.
    """
    ending = _ending_signals()
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        pid = _start(command, environment, before, on_child == signal.SIG_IGN)
        with contextlib.closing(_GroupMember()) as member:
            status, cancelled = _wait(pid, member, observe, ending)
        while late := _next_signal(0):
            if late in ending and not cancelled:  # the step was over, so it is ours
                status = -late
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return Ended(status, cancelled or status < 0)


def is_asked_to_end() -> bool:
    """For `observe`, during which signals wait."""
    return not _ending_signals().isdisjoint(signal.sigpending())


def _ending_signals() -> set[int]:
    return {each for each in ENDING if signal.getsignal(each) != signal.SIG_IGN}


def exit_like(status: int) -> int:
    """Die of the signal that the step died of, or return its status."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the step's
        _take_default_action(-status)
    return status if status >= 0 else 128 - status


def input_rewinder() -> Callable[[], None]:
    """What puts standard input back to where it is now, if it is a file."""
    try:
        offset = os.lseek(0, 0, os.SEEK_CUR)
    except OSError:
        return lambda: None

    def rewind() -> None:
        os.lseek(0, offset, os.SEEK_SET)

    return rewind


def _start(
    command: Sequence[str], environment: Mapping[str, str], mask: Iterable[int], no_children: bool
) -> int:
    parent = os.getpid()
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            _LIBC.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)  # the one that we cannot pass on
            if os.getppid() == parent:
                for number in _AWAITED:
                    # Python ignores these two, and a child would inherit that.
                    is_pythons = number in (signal.SIGPIPE, signal.SIGXFSZ)
                    if is_pythons or callable(signal.getsignal(number)):
                        signal.signal(number, signal.SIG_DFL)
                signal.signal(signal.SIGCHLD, signal.SIG_IGN if no_children else signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                _execute(command, environment)
        except (OSError, ValueError) as error:
            os.write(writing, bytes([getattr(error, "errno", errno.ENOENT)]))
        finally:
            os._exit(127)
    os.close(writing)
    with open(reading, "rb") as failure:
        if code := failure.read():
            os.waitpid(pid, 0)
            raise OSError(code[0], os.strerror(code[0]))
    return pid


def _execute(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script with no `#!` line, which `env` and `nice` hand to the shell.
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], environment)


def _wait(
    pid: int, member: "_GroupMember", observe: Callable[[int], float] | None, ending: set[int]
) -> Ended:
    cancelled, stop_with = False, None
    while True:
        found, state = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
        if found and not os.WIFSTOPPED(state):
            return Ended(os.waitstatus_to_exitcode(state), cancelled)
        if stop_with and _is_stopped(pid):  # so that the shell sees its job stop
            _take_default_action(stop_with)
            signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
            stop_with = None
        pause = 60.0
        try:
            pause = observe(pid) if observe else pause
        except Exception:  # no fault of ours may leave the step alone
            observe = None
        if (number := _next_signal(pause)) and number != signal.SIGCHLD:
            cancelled = cancelled or number in ending
            stop_with = number if number in _STOPPING else stop_with
            if not member.has_had(number) or os.getpgid(pid) != os.getpgrp():
                with contextlib.suppress(PermissionError):  # it runs as another user
                    os.kill(pid, number)


def _next_signal(seconds: float) -> int:
    """0 if none comes. Python's own sigtimedwait makes one up if we are stopped past its time."""
    timeout = (ctypes.c_long * 2)(*divmod(int(seconds * 10**9), 10**9))
    return max(0, int(_LIBC.sigtimedwait(_awaited_set(), None, timeout)))


@cache
def _awaited_set() -> object:
    signals = ctypes.create_string_buffer(_SIGNAL_SET_BYTES)
    for number in _AWAITED:
        _LIBC.sigaddset(signals, int(number))
    return signals


def _is_stopped(pid: int) -> bool:
    return read_bytes(f"/proc/{pid}/stat").rpartition(b")")[2].split()[0] == b"T"


def _take_default_action(number: int) -> None:
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)


class _GroupMember:
    """An idle process that shows whether a signal went to our whole process group.

    The step has then had it already, as after Ctrl-C, and must not get it twice.
    """

    def __init__(self) -> None:
        self._input, self._held_open = os.pipe()
        self._pid = self._start()

    def has_had(self, number: int) -> bool:
        status = read_bytes(f"/proc/{self._pid}/status") if self._pid else b"ShdPnd: 0"
        if not int(status.partition(b"ShdPnd:")[2].split()[0], 16) >> (number - 1) & 1:
            return False
        # A pending signal cannot be taken away from outside.
        old, self._pid = self._pid, self._start()
        self._end(old)
        return True

    def close(self) -> None:
        self._end(self._pid)
        os.close(self._input)
        os.close(self._held_open)

    def _start(self) -> int:
        streams = [(os.POSIX_SPAWN_DUP2, self._input, number) for number in (0, 1, 2)]
        try:
            return os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=streams)
        except OSError:
            return 0

    @staticmethod
    def _end(pid: int) -> None:
        if pid:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
