"""Run a step with only what Windows and macOS have too."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence

_BITS = 32  # of a status on Windows


def run_step(command: Sequence[str]) -> int:
    """Its status, negative for a signal. Ctrl-C reaches it by itself, and it decides what to do."""
    # Windows would look in its own directories before PATH, and would find no .bat or .cmd.
    program = shutil.which(command[0]) or command[0]
    signal.signal(signal.SIGINT, lambda *_: None)
    steps: list[subprocess.Popen[bytes]] = []
    signal.signal(signal.SIGTERM, lambda *_: steps[0].terminate() if steps else sys.exit(143))
    steps.append(subprocess.Popen([program, *command[1:]], close_fds=False))
    return steps[0].wait()


def exit_like(status: int) -> int:
    """Die of the signal that the step died of, or return its status as `sys.exit` takes it."""
    if status < 0:
        if -status in (signal.SIGINT, signal.SIGTERM):
            signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        return 128 - status
    return status - (1 << _BITS) if status >> (_BITS - 1) else status
