"""The processes below one of our own. Where /proc does not list children, none is seen."""

import contextlib
import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pchwatch.system.environment import environment_of
from pchwatch.util.files import read_bytes


class Descendant(NamedTuple):
    pid: int
    name: str
    program: str
    cwd: str
    arguments: list[str]
    environment: dict[str, str]


def named(top: int, names: Collection[str]) -> Iterator[Descendant]:
    """Parents come before their children, and `top` itself counts."""
    pids = [top]
    for pid in pids:
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            for thread in os.listdir(f"/proc/{pid}/task"):
                pids += map(int, read_bytes(f"/proc/{pid}/task/{thread}/children").split())
            if (name := os.fsdecode(read_bytes(f"/proc/{pid}/comm")).rstrip("\n")) in names:
                program, cwd = (os.readlink(f"/proc/{pid}/{link}") for link in ("exe", "cwd"))
                words = os.fsdecode(read_bytes(f"/proc/{pid}/cmdline")).split("\0")[1:-1]
                environment = environment_of(pid)
                # A child keeps its parent's name for the moment between its fork and its exec.
                if environment and os.readlink(f"/proc/{pid}/exe") == program:
                    yield Descendant(pid, name, program, cwd, words, environment)
