"""Would an #include, or a __has_include, now find a file that the PCH's compile did not read?

No record shows the places where a compiler looked in vain. So the search is repeated here, with no
compiler and no regard for conditions. What it turns up is a candidate, for a compiler to confirm.
"""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from pchwatch.checks.observation import is_system
from pchwatch.formats import includes
from pchwatch.model.command import CompileCommand
from pchwatch.util.files import Snapshot, Stamp, stamp_or_none

if TYPE_CHECKING:
    from pchwatch.compilers.syntax import Syntax

Places = tuple[str, ...]


class Candidate(NamedTuple):
    found: str  # a real path
    hidden: str | None  # the input that it would take the place of
    asker: str


class Search:
    """Lives for one pass, so that PCHs that share their headers and directories share the work."""

    def __init__(self, files: Snapshot) -> None:
        self.searched: dict[str, Stamp | None] = {}
        self._files = files
        self._first = cache(self._search)
        self._own: set[str] = set()
        self._of_system: set[str] = set()
        self._system_names: dict[str, list[str]] = {}  # by directory
        self._names: dict[str, frozenset[str]] = {}
        self._rivals: dict[tuple[str, str], frozenset[str]] = {}

    def candidates(
        self,
        inputs: Sequence[str],
        listed: Sequence[str],
        command: CompileCommand,
        syntax: "Syntax",
    ) -> list[Candidate]:
        """`listed` is what the build says was read. It can hold files that were only asked for."""
        quoted, plain = (
            tuple(os.path.normpath(os.path.join(command.cwd, each)) for each in part)
            for part in syntax.search_path(command)
        )
        everywhere = quoted + plain
        read = set(inputs)
        for new_input in read - self._own - self._of_system:
            self._sort(new_input)
        # Reading the system's headers takes long, and is needed only if a project has their names.
        has_rival = any(
            not self._rivals_in(top, directory).isdisjoint(names)
            for top in everywhere
            if not is_system(f"{top}/")
            for directory, names in self._system_names.items()
        )
        found: dict[str, Candidate] = {}
        for asker in sorted(read if has_rival else read & self._own):
            directory = asker.rpartition("/")[0]
            for each in self._named_by(asker, inputs, everywhere):
                places = everywhere if each.is_quoted else plain
                path = self._resolve(each, directory, places)
                if path and path not in read and not (each.is_probe and path in listed):
                    for new in self._weigh(path, each, asker, inputs, places):
                        found.setdefault(new.found, new)
        return list(found.values())

    def _sort(self, path: str) -> None:
        directory, _, name = path.rpartition("/")
        if directory in self._system_names or is_system(path):
            self._system_names.setdefault(directory, []).append(name)
            self._of_system.add(path)
        else:
            self._own.add(path)

    def _named_by(
        self, asker: str, inputs: Sequence[str], places: Places
    ) -> list[includes.Include]:
        named = self._files.digest(asker, includes.named_in) if self._files[asker] else []
        if includes.COMPUTED not in named[-1:]:
            return named
        paths = list(map(os.path.normpath, inputs))
        names = (p[len(top) + 1 :] for top in places for p in paths if p.startswith(f"{top}/"))
        return [*named[:-1], *(includes.COMPUTED._replace(name=name) for name in names)]

    def _resolve(self, include: includes.Include, directory: str, places: Places) -> str | None:
        """Where the search ends, unless that is in one of the compiler's built-in directories."""
        if include.is_next:
            return self._first(include.name, _behind(directory, places))
        beside = self._first(include.name, (directory,)) if include.is_quoted else None
        return beside or self._first(include.name, places)

    def _weigh(
        self,
        path: str,
        include: includes.Include,
        asker: str,
        inputs: Sequence[str],
        places: Places,
    ) -> Iterator[Candidate]:
        name = os.path.basename(path)
        namesakes = [each for each in inputs if each.endswith(f"/{name}")]
        real = os.path.realpath(path)
        if not os.path.isfile(real) or real in map(os.path.realpath, namesakes):
            return
        # Only an input that this very search could have reached can be hidden from it.
        reachable = {os.path.realpath(os.path.join(each, include.name)) for each in places}
        hidden = (
            each
            for each in namesakes
            if os.path.realpath(each) in reachable
            or (is_system(each) and each.endswith(f"/{include.name}"))
        )
        if old := next(hidden, None):
            yield Candidate(real, os.path.realpath(old), asker)
        elif include.is_probe and not is_system(real):
            yield Candidate(real, None, asker)

    def _search(self, name: str, places: Places) -> str | None:
        for place in places:
            if name.partition("/")[0] in self._names_in(place) or name.startswith((".", "/")):
                path = os.path.join(place, name)
                directory, _, last = path.rpartition("/")
                if last in self._names_in(directory):
                    return path
        return None

    def _rivals_in(self, top: str, directory: str) -> frozenset[str]:
        """The names of the files that `top` offers in place of those of a system directory."""
        if (top, directory) not in self._rivals:
            parts, names = directory.split("/"), self._names_in(top)
            tails = ("/".join(parts[at:]) for at, part in enumerate(parts) if part in names)
            self._rivals[top, directory] = names.union(
                *(self._names_in(f"{top}/{t}") for t in tails)
            )
        return self._rivals[top, directory]

    def _names_in(self, directory: str) -> frozenset[str]:
        if directory not in self._names:
            if not is_system(f"{directory}/"):
                self.searched[directory] = stamp_or_none(directory)
            try:
                self._names[directory] = frozenset(os.listdir(directory))
            except OSError:
                self._names[directory] = frozenset()
        return self._names[directory]


def _behind(directory: str, places: Places) -> Places:
    within = (at for at, place in enumerate(places) if f"{directory}/".startswith(f"{place}/"))
    # A file of the system's that is in none of them goes on among the built-in directories.
    return places[next(within, len(places) if is_system(f"{directory}/") else -1) + 1 :]
