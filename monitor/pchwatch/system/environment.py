"""The environment that a process was started with."""

import contextlib
import os
from collections.abc import Mapping

from pchwatch.util.files import read_bytes

# Set for all that we start in a tree, so that no pchwatch takes it for a build.
HELPER_VARIABLE = "_PCHWATCH_HELPER"
# Of a variable that `run` has replaced: a line each for its name, its new value and any old one.
_REPLACED = "_PCHWATCH_REPLACED"


def environment_of(pid: int | str) -> dict[str, str]:
    entries = os.fsdecode(read_bytes(f"/proc/{pid}/environ")).split("\0")
    return _restored(dict(entry.split("=", 1) for entry in entries if "=" in entry[1:]))


def given_environment() -> dict[str, str]:
    """Ours, less the LC_CTYPE that Python adds where no locale is set: ccache's key covers it."""
    variables = _restored(dict(os.environ))
    if variables.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        with contextlib.suppress(OSError):
            if (given := environment_of("self").get("LC_CTYPE")) is None:
                del variables["LC_CTYPE"]
            else:
                variables["LC_CTYPE"] = given
    return variables


def laid_over(environment: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """None takes a variable away."""
    return {name: value for name, value in {**environment, **changes}.items() if value is not None}


def replacing(name: str, old: str | None, new: str) -> dict[str, str]:
    """Variables that give a step the new value, while the readers here still see the old one."""
    return {name: new, _REPLACED: "\n".join([name, new] if old is None else [name, new, old])}


def _restored(environment: dict[str, str]) -> dict[str, str]:
    name, _, values = environment.get(_REPLACED, "").partition("\n")
    new, was_set, old = values.partition("\n")
    if environment.get(name) != new:
        return environment
    return laid_over(environment, {name: old if was_set else None})
