"""What every command prints with: JSON, lines of text, colour and progress."""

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
    print(f"pchwatch: {printable(text)}", file=sys.stderr, flush=True)


def progress(text: str) -> None:
    """Show what is under way, on a terminal only. An empty text clears the line."""
    if _is_terminal(sys.stderr.isatty()):
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        print(f"\r\033[K{printable(text)[: width - 1]}", end="", file=sys.stderr, flush=True)


def _is_terminal(isatty: bool) -> bool:
    return isatty and os.environ.get("TERM") != "dumb"
