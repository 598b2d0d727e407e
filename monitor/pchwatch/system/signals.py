"""What this process does when it is told to end."""

import os
import signal
import threading
from collections.abc import Callable, Iterable

ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class ToldToEnd(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def interrupt_when_told_to_end() -> None:
    """The first signal of ENDING raises, and later ones let the work in hand be undone."""

    def interrupt(number: int, _: object) -> None:
        _handle(ENDING, lambda *_: None)
        raise ToldToEnd(number)

    _handle(ENDING, interrupt)


def ask_to_end(pid: int) -> None:
    os.kill(pid, signal.SIGTERM)


def overlook_user_signals() -> None:
    """They are meant for a command of ours, which may be over or yet to start."""
    _handle((signal.SIGUSR1, signal.SIGUSR2), lambda *_: None)


def _handle(numbers: Iterable[int], handler: Callable[[int, object], None]) -> None:
    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def on_terminate(action: Callable[[], object]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: action())


def on_end_in_thread(action: Callable[[], object]) -> None:
    """At SIGTERM or SIGINT. A plain handler waits for the main thread, which sleeps on if the
    kernel gave the signal to another.
    """
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)

    def wait() -> None:
        os.read(reading, 1)
        action()

    threading.Thread(target=wait, name="signals", daemon=True).start()
