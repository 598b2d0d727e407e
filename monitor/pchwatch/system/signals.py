"""What this process does when it is told to end."""

import os
import signal
from collections.abc import Callable


def interrupt_when_told_to_end() -> None:
    """SIGTERM and SIGHUP raise KeyboardInterrupt, so that work in hand is undone."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def on_terminate(action: Callable[[], object]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: action())


def on_end_in_thread(action: Callable[[], object]) -> None:
    """At SIGTERM or SIGINT. A plain handler waits for the main thread, which sleeps on if the
    kernel gave the signal to another.
    """
    import threading

    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)

    def wait() -> None:
        os.read(reading, 1)
        action()

    threading.Thread(target=wait, name="signals", daemon=True).start()
