"""The environment that a process was started with."""

import contextlib
import os

from pchwatch.util.files import read_bytes

# Set for all that we start in a tree, so that no pchwatch takes it for a build.
HELPER_VARIABLE = "_PCHWATCH_HELPER"


def environment_of(pid: int | str) -> dict[str, str]:
    entries = os.fsdecode(read_bytes(f"/proc/{pid}/environ")).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])


def given_environment() -> dict[str, str]:
    """Ours, less the LC_CTYPE that Python adds where no locale is set: ccache's key covers it."""
    variables = dict(os.environ)
    if variables.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        with contextlib.suppress(OSError):
            if (given := environment_of("self").get("LC_CTYPE")) is None:
                del variables["LC_CTYPE"]
            else:
                variables["LC_CTYPE"] = given
    return variables
