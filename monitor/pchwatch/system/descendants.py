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
    called: str  # the word before its arguments


def below(top: int) -> Iterator[int]:
    """Parents come before their children, and `top` itself counts."""
    pids = [top]
    for pid in pids:
        pids += children(pid)
        yield pid


def children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):  # it has ended, or is another user's
        for thread in os.listdir(f"/proc/{pid}/task"):
            found += map(int, read_bytes(f"/proc/{pid}/task/{thread}/children").split())
    return found


def is_alive(pid: int) -> bool:
    """One that has ended has no program any more, though its parent has not waited for it."""
    return os.path.exists(f"/proc/{pid}/cwd") or os.path.exists(f"/proc/{pid}/exe")


def shares_our(pid: int, *namespaces: str) -> bool:
    with contextlib.suppress(OSError):
        return all(
            os.path.samefile(f"/proc/{pid}/ns/{e}", f"/proc/self/ns/{e}") for e in namespaces
        )
    return False


def running(top: int, program: str) -> Iterator[int]:
    """Those of a program with this name. Not their children, which run it too until their exec."""
    pids = [top]
    for pid in pids:
        with contextlib.suppress(OSError):
            if os.path.basename(os.readlink(f"/proc/{pid}/exe")) == program:
                yield pid
                continue
        pids += children(pid)


def named(top: int, names: Collection[str]) -> Iterator[Descendant]:
    return filter(None, (described(pid, names) for pid in below(top)))


def described(pid: int, names: Collection[str] | None = None) -> Descendant | None:
    """None if it cannot be looked at, or has none of these names."""
    with contextlib.suppress(OSError):
        name = os.fsdecode(read_bytes(f"/proc/{pid}/comm")).rstrip("\n")
        if names is None or name in names:
            program, cwd = (os.readlink(f"/proc/{pid}/{link}") for link in ("exe", "cwd"))
            words = os.fsdecode(read_bytes(f"/proc/{pid}/cmdline")).split("\0")
            environment = environment_of(pid)
            # A child keeps its parent's name for the moment between its fork and its exec.
            if environment and os.readlink(f"/proc/{pid}/exe") == program:
                return Descendant(pid, name, program, cwd, words[1:-1], environment, words[0])
    return None
