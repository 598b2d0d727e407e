"""Run a build step as if pchwatch were not there: same streams, same signals, same status."""

import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_ENDING = _FORWARDED - {signal.SIGUSR1, signal.SIGUSR2}


class Ended(NamedTuple):
    status: int  # negative: the signal that killed it
    cancelled: bool  # someone asked it to stop


def run_step(
    command: Sequence[str], environment: Mapping[str, str], observe: Callable[[int], float] | None
) -> Ended:
    """Raises OSError if the command cannot be started.

    While it runs, `observe` is called with its process id, and returns the seconds to wait.
    """
    awaited = {each for each in _FORWARDED if signal.getsignal(each) != signal.SIG_IGN}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {*awaited, signal.SIGCHLD})
    try:
        # Python ignores these two, and a child would inherit that.
        defaults = (signal.SIGPIPE, signal.SIGXFSZ)
        pid = os.posix_spawnp(
            command[0], list(command), environment, setsigmask=before, setsigdef=defaults
        )
        cancelled = False
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            received = signal.sigtimedwait(
                {*awaited, signal.SIGCHLD}, observe(pid) if observe else 60
            )
            if received and received.si_signo != signal.SIGCHLD:
                cancelled = cancelled or received.si_signo in _ENDING
                # A terminal's Ctrl-C has no sender, and has reached the child already.
                if received.si_pid or received.si_signo not in (signal.SIGINT, signal.SIGQUIT):
                    os.kill(pid, received.si_signo)
        while late := signal.sigtimedwait(awaited, 0):
            cancelled = cancelled or late.si_signo in _ENDING
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    status = os.waitstatus_to_exitcode(ended[1])
    return Ended(status, cancelled or status < 0)


def exit_like(status: int) -> int:
    """Die of the signal that the step died of, or return its status."""
    if status < 0:
        sys.stderr.flush()
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status
