"""What every command prints with: JSON, lines of text, colour and progress."""

import contextlib
import os
import sys
from typing import Any

from pchwatch.util.text import printable

SCHEMA = 1
_COLOURS = {"red": 31, "green": 32, "yellow": 33, "blue": 34}


def print_json(**fields: Any) -> None:
    import json

    print(json.dumps({"schema": SCHEMA, **fields}, indent=2 if sys.stdout.isatty() else None))


def say(text: str = "", label: str = "", colour: str | None = None) -> None:
    """Print one line, behind an optional coloured label. Control characters come out escaped."""
    line = printable(text).encode(sys.stdout.encoding, "backslashreplace")
    if colour and _is_terminal(sys.stdout.isatty()) and not os.environ.get("NO_COLOR"):
        label = f"\033[1;{_COLOURS[colour]}m{label}\033[0m"
    print(label + line.decode(sys.stdout.encoding))


def warn(text: str) -> None:
    _to_stderr(f"pchwatch: {printable(text)}\n")


def progress(text: str) -> None:
    """Show what is under way, on a terminal only. An empty text clears the line."""
    if _is_terminal(sys.stderr.isatty()):
        with contextlib.suppress(OSError):
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            _to_stderr(f"\r\033[K{printable(text)[: width - 1]}")


def open_closed_streams() -> None:
    """Or the next file that we open would get what we print. A child still finds them closed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _to_stderr(text: str) -> None:
    """Past Python's buffer, which would fail once more at exit, and change the status."""
    with contextlib.suppress(OSError):
        os.write(sys.stderr.fileno(), text.encode(sys.stderr.encoding, "backslashreplace"))


def _is_terminal(isatty: bool) -> bool:
    return isatty and os.environ.get("TERM") != "dumb"
