"""Follow the log of a compiler cache, and sort what it says into compiles and PCHs."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from pchwatch.builds.discover import root_around
from pchwatch.builds.recorded import is_a_probe, output_of, pch_made_by
from pchwatch.caches import credentials
from pchwatch.caches import registry as caches
from pchwatch.caches.base import Logs
from pchwatch.ledger.builds import Compiles
from pchwatch.model.record import COMPILE_VARIABLES, Compile, Origin
from pchwatch.system.endpoints import open_without_waiting
from pchwatch.system.users import others_can_write, owner_of, speaks_for_all
from pchwatch.util.errors import describe
from pchwatch.util.files import Canonical, is_within, stamp_or_none

_CHUNK = 1 << 18
_MAX_USER_COMMANDS = 8


class FollowedLog:
    def __init__(self, logs: Logs, path: str, backlog: int = 0) -> None:
        """Reading begins `backlog` bytes before the present end."""
        self.path = path
        self.trouble: str | None = None
        self._reader = logs.open_shared()
        found = stamp_or_none(path)
        self._identity = found.identity if found else None
        self.offset = max(0, found.size - backlog) if found else 0

    def read(self) -> Iterator[Compile]:
        """What was added since the last call. A log that was replaced or cut is read again."""
        if (found := stamp_or_none(self.path)) is None:
            return
        if found.identity != self._identity or found.size < self.offset:
            self._identity, self.offset = found.identity, 0
        is_trusted = partial(may_be_replayed, owner_of(self.path))
        try:
            if not os.path.isfile(self.path) or others_can_write(self.path):
                self.trouble = (
                    f"{self.path} is not read: it must be a file that only its owner can write"
                )
                return
            with open_without_waiting(self.path) as file:
                file.seek(self.offset)
                while self.offset < found.size and (data := file.read(_CHUNK)):
                    self.offset += len(data)
                    yield from filter(is_trusted, self._reader.feed(data))
        except OSError as error:
            self.trouble = f"cannot read {describe(error)}"
            return
        yield from filter(is_trusted, self._reader.flush())
        self.trouble = self._reader.trouble()


def may_be_replayed(author: int | None, call: Compile) -> bool:
    """A recorded command may be run again, with the rights of its tree's owner."""
    if author is None or speaks_for_all(author):
        return author is not None
    made = pch_made_by(call) or os.path.join(call.cwd, output_of(call) or "")
    return all(owner_of(each) == author for each in (call.cwd, os.path.dirname(made)))


class LoggedObject(NamedTuple):
    started_at: float
    cwd: str
    path: str  # canonical
    seconds: float
    standing: str
    words: str  # joined by zero bytes, which takes a fraction of a list's memory


class Tally:
    """One build's compiles."""

    def __init__(self) -> None:
        self.compiles = Compiles()
        self.pchs: dict[str, Compile] = {}
        self.directories: set[str] = set()
        self.results_by_cache: Counter[tuple[str, str, str]] = (
            Counter()
        )  # name, `counted_by`, result
        self.has_used_a_pch = False
        self.has_compile_errors = False
        self.crashed: Compile | None = None
        self._earlier_pchs: list[Compile] = []  # that a later compile has replaced
        self._objects: list[LoggedObject] = []
        self._canonical = Canonical()

    def add(self, call: Compile) -> None:
        self.compiles.add(call)
        self.directories.add(call.cwd)
        self.results_by_cache[call.cache, call.counted_by, call.result] += 1
        self.has_used_a_pch = self.has_used_a_pch or bool(call.pch)
        if call.result == "failed":
            self.crashed = call if call.has_crashed else self.crashed
            self.has_compile_errors |= not (call.has_crashed or is_a_probe(call))
            return
        if pch := pch_made_by(call):
            self._earlier_pchs += [self.pchs[pch]] if pch in self.pchs else []
            self.pchs[pch] = call
        elif output := output_of(call):
            cwd, path = sys.intern(call.cwd), self._canonical(call.cwd, output)
            words = "\0".join(call.words)
            self._objects.append(
                LoggedObject(call.started_at, cwd, path, call.seconds, call.standing, words)
            )

    def objects_by_tree(self) -> dict[str, dict[str, LoggedObject]]:
        """By canonical path. Outside every known tree, a compile's directory stands for one."""
        root_of = cache(lambda cwd: root_around(cwd) or cwd)
        found: dict[str, dict[str, LoggedObject]] = {}
        for each in self._objects:
            found.setdefault(root_of(each.cwd), {})[each.path] = each
        return found

    def results(self) -> dict[str, list[Compile | LoggedObject]]:
        """The compiles of each output, PCHs too, in their order. By canonical path."""
        found: dict[str, list[Compile | LoggedObject]] = {}
        for call in (*self._earlier_pchs, *self.pchs.values()):
            found.setdefault(pch_made_by(call) or "", []).append(call)
        for each in self._objects:
            found.setdefault(each.path, []).append(each)
        return found

    def seconds_of_hits(self) -> dict[str, float]:
        """By the canonical path of the output."""
        hits = {path: each.seconds for path, each in self.pchs.items() if each.result == "hit"}
        return hits | {e.path: e.seconds for e in self._objects if e.standing == "hit"}

    def objects_in(self, root: str) -> list[str]:
        return [each.path for each in self._objects if is_within(each.cwd, root)]

    def with_users(self, origin: Origin) -> Origin:
        """GCC finds a PCH with no flag, so any later compile in its directory may have used it."""
        if (call := origin.compile) is None:
            return origin
        name = os.path.basename(call.output.partition(".gch")[0].removesuffix(".pch"))
        later = [each for each in self._objects if each.started_at >= call.started_at]
        naming = re.compile(rf"[/\0]{re.escape(name)}(?:\.[gp]ch)?\0")
        named = [each for each in later if naming.search(each.words)]
        users = dict.fromkeys(named + [each for each in later if each.cwd == call.cwd])
        commands = [
            (e.cwd, *e.words.split("\0")) for e in (named or list(users))[:_MAX_USER_COMMANDS]
        ]
        return origin._replace(users=[each.path for each in users], user_commands=commands)


def kept_of(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that go on record. A cache's log is not among its settings for a replay."""
    logs = {name for each in caches.logs().values() for name in each.variables}
    names = {*COMPILE_VARIABLES, *caches.kept_variables(environment)} - logs
    kept = {name: value for name, value in environment.items() if name in names}
    for name, value in kept.items():
        credentials.note(name, value)
    return {name: credentials.masked(name, value) for name, value in kept.items()}


def assignments_in(arguments: Sequence[str]) -> list[str]:
    """The variables on make's command line."""
    return [word for word in arguments if word.partition("=")[1] and not word.startswith("-")]
