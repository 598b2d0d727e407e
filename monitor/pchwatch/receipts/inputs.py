"""All the files that a compile has read, where its depfile lists only some of them or is gone.

Every #include is followed to every file that it could find, whatever its conditions. That gives too
many rather than too few, and one too many only costs a cheap proof when it changes.
"""

import os
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from pchwatch.builds.shell import expanded
from pchwatch.checks.scratch import open_sandbox
from pchwatch.compilers import registry as compilers
from pchwatch.receipts.disk import Disk, News
from pchwatch.receipts.recipes import Described
from pchwatch.receipts.subjects import Subject
from pchwatch.util.errors import PchwatchError

_BASES = (".gch", ".pch", ".pcm", ".gcm", ".modmap")


class Read(NamedTuple):
    paths: Set[str] = frozenset()  # none if they cannot be told
    is_exact: bool = True


class Inputs:
    def __init__(self, root: str, disk: Disk) -> None:
        self._root, self._disk, self._news = root, disk, News(disk)
        self._searches: dict[tuple[str, ...], _Search] = {}

    def of(self, subject: Subject, described: Described, listed: Sequence[str]) -> Read:
        """`listed` is what the compiler said, if that is still known."""
        command, source = described.command, subject.source
        syntax = compilers.by_command(command).syntax
        paths = (os.path.join(command.cwd, each) for each in listed if not each.endswith(_BASES))
        known = {source, *(each for each in paths if not each.endswith("/mapper"))}
        if listed and syntax.listing(command) == "all":
            return Read(known)
        if self._news.take():
            self._searches.clear()
        if (search := self._searches.get(described.directories)) is None:
            search = _Search(self._disk, described.directories)
            self._searches[described.directories] = search
        forced = (path for name in described.forced for path in search.finds(command.cwd, name))
        reached = search.reached_from([*known, *forced])
        if any(self._disk.text(each).is_opaque for each in reached):
            return self.asked_of_the_compiler(subject)
        return Read(reached, is_exact=False)

    def asked_of_the_compiler(self, subject: Subject) -> Read:
        """This takes as long as preprocessing."""
        if (command := subject.command()) is None:
            return Read()
        try:
            command = expanded(command, self._root)
            with open_sandbox(self._root, command, is_proof=True) as sandbox:
                read = set(sandbox.files_read(compilers.by_command(command).syntax))
        except (PchwatchError, OSError):
            return Read()
        embeds = any(self._disk.text(each).embeds for each in read)
        return Read() if embeds else Read({subject.source, *read})


class _Search:
    """Of the compiles that share a search path."""

    def __init__(self, disk: Disk, directories: Sequence[str]) -> None:
        self._disk = disk
        self._directories = directories
        self._on_the_path: dict[str, list[str]] = {}
        self._edges: dict[str, list[str]] = {}
        self._reached: dict[str, frozenset[str]] = {}

    def finds(self, beside: str | None, name: str) -> list[str]:
        if name not in self._on_the_path:
            self._on_the_path[name] = self._in(self._directories, name)
        return self._on_the_path[name] + (self._in([beside], name) if beside else [])

    def reached_from(self, starts: Iterable[str]) -> set[str]:
        """What each header leads to is remembered, since many sources include the same ones."""
        found: set[str] = set()
        for start in starts:
            for header in self._next(start) if start not in found else ():
                if header not in found:
                    found |= self._closure(header)
            found.add(start)
        return found

    def _closure(self, header: str) -> frozenset[str]:
        if header not in self._reached:
            found, queue = {header}, [header]
            while queue:
                for each in self._next(queue.pop()):
                    if each in self._reached:
                        found |= self._reached[each]
                    elif each not in found:
                        found.add(each)
                        queue.append(each)
            self._reached[header] = frozenset(found)
        return self._reached[header]

    def _next(self, path: str) -> list[str]:
        if path not in self._edges:
            text, beside = self._disk.text(path), os.path.dirname(path)
            self._edges[path] = [
                found
                for name in text.names
                for found in self.finds(beside if name in text.quoted else None, name)
            ]
        return self._edges[path]

    def _in(self, directories: Iterable[str], name: str) -> list[str]:
        paths = (os.path.join(each, name) for each in directories if self._disk.holds(each, name))
        # A name that climbs would else give one file ever longer paths.
        settled = (self._disk.real(each) if "./" in name else each for each in paths)
        return [each for each in settled if self._disk.stamp(each)]
