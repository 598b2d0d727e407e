"""Start a server that outlives us, and follow what it writes to its standard error.

One that we start writes to a pipe that never makes it wait. With no reader its lines are lost, so
nothing grows after we have ended. Another process can open the pipe again through /proc.
"""

import contextlib
import fcntl
import os
import select
import signal
import stat
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

_PIPE_BYTES = 1 << 20
_SHARE_THAT_FILLS_A_PIPE = 0.4  # it holds whole pages, and each may be only half used


class Written(NamedTuple):
    data: bytes
    may_have_gaps: bool
    is_open: bool


class ErrorStream:
    """Raises OSError if it is a pipe that another of us reads, since each line goes to only one."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._room = descriptor, 0
        try:
            if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._room = fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ)
            else:
                os.lseek(descriptor, 0, os.SEEK_END)
        except OSError:
            self.close()
            raise

    @classmethod
    def of(cls, pid: int) -> "ErrorStream":
        return cls(os.open(error_path_of(pid), os.O_RDONLY | os.O_NONBLOCK))

    def read(self) -> Written:
        """All that is there."""
        parts, is_open = [], True
        with contextlib.suppress(BlockingIOError):
            while part := os.read(self._descriptor, _PIPE_BYTES):
                parts.append(part)
            is_open = not self._room
        data = b"".join(parts)
        return Written(data, 0 < _SHARE_THAT_FILLS_A_PIPE * self._room < len(data), is_open)

    def wait(self, seconds: float) -> bool:
        """Says whether there is something to read."""
        waiting = select.poll()
        waiting.register(self._descriptor, select.POLLIN)
        return seconds > 0 and bool(waiting.poll(seconds * 1000))

    def close(self) -> None:
        os.close(self._descriptor)


class Started:
    """In the root directory and a session of its own, as a daemon puts itself. Raises OSError."""

    def __init__(self, program: str, environment: Mapping[str, str], umask: int) -> None:
        reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with contextlib.ExitStack() as undoing, open(writing, "wb") as errors:
            with contextlib.suppress(OSError):
                fcntl.fcntl(reading, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            self.stream = ErrorStream(reading)
            undoing.callback(self.stream.close)
            self._child = subprocess.Popen(
                [program],
                cwd="/",
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
                umask=umask,
                # While a step runs, we block every signal.
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()),
            )
            undoing.pop_all()
        self.pid = self._child.pid

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
        self.stream.close()


def error_path_of(pid: int) -> str:
    return f"/proc/{pid}/fd/2"


def is_listening_at(pid: int, address: str) -> bool:
    """Whether that process has any TCP port open, or the Unix socket at this path."""
    import psutil

    with contextlib.suppress(psutil.Error):
        sockets = psutil.Process(pid).net_connections("all")
        return any(e.status == psutil.CONN_LISTEN or str(e.laddr) == address for e in sockets)
    return False
