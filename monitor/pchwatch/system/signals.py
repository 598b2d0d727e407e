"""What this process does when it is told to end."""

import signal
from collections.abc import Callable


def interrupt_when_told_to_end() -> None:
    """SIGTERM and SIGHUP raise KeyboardInterrupt, so that work in hand is undone."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def on_terminate(action: Callable[[], object], or_interrupt: bool = False) -> None:
    for number in (signal.SIGTERM, signal.SIGINT) if or_interrupt else (signal.SIGTERM,):
        signal.signal(number, lambda *_: action())
