"""Would an #include, or a __has_include, now find a file that a compile did not read?

No record shows the places where a compiler looked in vain. So the search is repeated here, with no
compiler and no regard for conditions. What it turns up is a candidate, for a compiler to confirm.

Few names can be found in more than one place, and only those are searched for. So the cost grows
with the number of distinct headers and directories, and hardly with the number of compiles.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from pchwatch.compilers.syntax import Syntax
from pchwatch.formats import includes
from pchwatch.formats.includes import COMPUTED, Include
from pchwatch.model.command import CompileCommand
from pchwatch.system.paths import is_system
from pchwatch.util.files import Snapshot, Stamp, stamp_or_none

Places = tuple[str, ...]

_DOTS = frozenset(("", ".", ".."))  # how a name can start that no directory lists


class SearchPath(NamedTuple):
    quoted: Places  # for `"quoted"` names alone
    plain: Places
    is_whole: bool = False  # the compiler's built-in directories are among them


class Candidate(NamedTuple):
    found: str  # a real path
    hidden: str | None  # the input that it would take the place of
    asker: str


class Contest(NamedTuple):
    """A search whose result a list of inputs cannot vouch for. All but `asker` are real paths."""

    asker: str
    winner: str
    losers: tuple[str, ...]  # namesakes further along
    is_probe: bool

    def candidate(self, read: Set[str]) -> Candidate | None:
        """Against a compile that read the asker, and these real paths."""
        if self.winner in read:
            return None
        hidden = next((each for each in self.losers if each in read), None)
        return Candidate(self.winner, hidden, self.asker) if hidden or self.is_probe else None


class _RealPaths(dict[str, str]):
    """As os.path.realpath, but each directory is looked at once."""

    def __missing__(self, path: str) -> str:
        directory, _, name = path.rpartition("/")
        if not directory or name in _DOTS or os.path.islink(path):
            self[path] = os.path.realpath(path)
        else:
            self[path] = f"{self[directory].rstrip('/')}/{name}"
        return self[path]


class Search:
    """Lives for one pass, so that compiles that share headers and directories share the work."""

    def __init__(self, files: Snapshot) -> None:
        self.searched: dict[str, Stamp | None] = {}
        self.real: Callable[[str], str] = _RealPaths().__getitem__
        self._files = files
        self._listings: dict[str, frozenset[str]] = {}
        self._named: dict[str, list[Include]] = {}  # by asker
        self._directories: dict[str, str] = {}  # by asker
        self._askers_in: dict[str, set[str]] = {}  # by directory
        self._asked_in: dict[str, set[Include]] = {}  # by the askers' directory
        self._includes: dict[str, set[Include]] = {}  # by name
        self._first_parts: dict[Include, str] = {}
        self._names: dict[str, list[str]] = {}  # by their first part
        self._offers: dict[str, set[str]] = {}  # by directory
        self._tried: dict[tuple[str, str], int] = {}  # names, by directory and first part
        self._beside: dict[str, set[str]] = {}  # by directory: what its own files find in it
        self._probed: set[str] = set()
        self._computing: set[str] = set()
        self._own: set[str] = set()
        self._of_system: set[str] = set()
        self._system_names: dict[str, list[str]] = {}  # by directory
        self._system_paths: dict[str, set[str]] = {}  # by their last part
        self._last_parts: dict[str, str] = {}
        self._rivals: dict[tuple[str, str], frozenset[str]] = {}

    def path_of(
        self, command: CompileCommand, syntax: Syntax, built_in: Sequence[str] | None = None
    ) -> SearchPath:
        quoted, given, own = (
            tuple(dict.fromkeys(self.real(os.path.join(command.cwd, each)) for each in part))
            for part in (*syntax.search_path(command), built_in or ())
        )
        # A compiler ignores an -I for a directory of its own.
        plain = (*(each for each in given if each not in own), *own)
        return SearchPath(quoted, plain, built_in is not None)

    def candidates(
        self, inputs: Sequence[str], listed: Sequence[str], path: SearchPath
    ) -> list[Candidate]:
        """For a PCH. `listed` is what the build says was read, or only asked for."""
        found: dict[str, Candidate] = {}
        if contests := self.contests(set(inputs), path):
            read, asked = set(map(self.real, inputs)), set(map(self.real, listed))
            for contest in contests:
                each = contest.candidate(read)
                if each and (each.hidden or not (is_system(each.found) or each.found in asked)):
                    found.setdefault(each.found, each)
        return list(found.values())

    def contests(self, read: Set[str], path: SearchPath) -> list[Contest]:
        """Those of any of the compiles that share this search path, and together read these."""
        places = tuple(dict.fromkeys(path.quoted + path.plain))
        askers = read if path.is_whole else self._worth_reading(read, places)
        self._learn(askers)
        computing = sorted(self._computing & askers)
        computed = self._as_named_in(read, places) if computing else set()
        unplaced: Set[str] = set() if path.is_whole else read & self._of_system
        beyond = set(map(self._last_parts.__getitem__, unplaced))
        directories = set(map(self._directories.__getitem__, askers))
        names = self._contested(directories, places, beyond)
        asking = [*self._asking_for(names, askers, directories)]
        asking += [
            (each, COMPUTED._replace(name=n)) for each in computing for n in names & computed
        ]
        # A library's <stdlib.h> wraps the system's, which its <cstdlib> reads without the wrapper.
        wrapped = {next(self._finds(*each, path), None) for each in asking if each[1].is_next}
        contests = []
        for asker, include in sorted(asking, key=lambda each: (each[1], each[0])):
            found = [*self._finds(asker, include, path)]
            if found and _last_part(include.name) in beyond:
                namesakes = unplaced & self._system_paths[_last_part(include.name)]
                found += [self.real(e) for e in sorted(namesakes) if e.endswith(f"/{include.name}")]
            winner, *losers = dict.fromkeys([*filter(os.path.isfile, found)] or [""])
            losers = [each for each in losers if not (each in wrapped and is_system(winner))]
            if losers or (winner and include.is_probe):
                contests.append(Contest(asker, winner, tuple(losers), include.is_probe))
        return list(dict.fromkeys(contests))

    def reached_from(self, source: str, path: SearchPath) -> set[str]:
        """For a compile that lists no inputs: the project's files that it may read."""
        reached, queue = {source}, [source]
        for asker in queue:
            self._learn({asker})
            found = (next(self._finds(asker, each, path), None) for each in self._named[asker])
            new = {each for each in found if each and not is_system(each)} - reached
            reached |= new
            queue += new
        return reached

    def _contested(self, directories: set[str], places: Places, beyond: Set[str]) -> set[str]:
        offered: set[str] = set()
        contested: set[str] = set()
        for names in map(self._offered_in, places):
            contested |= offered & names
            offered |= names
        for directory in directories.difference(places):
            beside = self._beside.get(directory, set())
            contested |= beside & offered
            contested |= beside & self._probed
            contested.update(each for each in beside if beyond and _last_part(each) in beyond)
        contested.update(each for each in offered if beyond and _last_part(each) in beyond)
        return contested | (offered & self._probed)

    def _finds(self, asker: str, include: Include, path: SearchPath) -> Iterator[str]:
        """Every file of that name, in the order of the search."""
        directory = asker.rpartition("/")[0]
        places = path.quoted + path.plain if include.is_quoted or include.is_next else path.plain
        if include.is_next:
            places = _behind(self.real(directory), include.name, places)
        elif include.is_quoted:
            places = (directory, *places)
        for place in places:
            if include.name and self._holds(place, include.name):
                yield self.real(os.path.join(place, include.name))

    def _asking_for(
        self, names: Set[str], askers: Set[str], directories: Set[str]
    ) -> Iterator[tuple[str, Include]]:
        wanted = {include for name in names for include in self._includes[name]}
        for directory in (each for each in directories if wanted & self._asked_in[each]):
            for asker in self._askers_in[directory] & askers:
                yield from ((asker, each) for each in wanted.intersection(self._named[asker]))

    def _learn(self, askers: Set[str]) -> None:
        """A large project has a million #includes, so they are handled in sets."""
        for directory, files in _by_directory(set(askers).difference(self._named)).items():
            self._directories |= dict.fromkeys(files, directory)
            self._askers_in.setdefault(directory, set()).update(files)
            asked: set[Include] = set()
            for asker in files:
                is_there = self._files[asker] is not None
                named = self._files.digest(asker, includes.named_in) if is_there else []
                self._named[asker] = named
                asked.update(named)
                if named and named[-1] is COMPUTED:
                    self._computing.add(asker)
            asked -= self._asked_in.setdefault(directory, {COMPUTED})
            self._asked_in[directory] |= asked
            for include in asked.difference(self._first_parts):
                self._first_parts[include] = include.name.partition("/")[0]
                self._includes_of(include.name).add(include)
                if include.is_probe:
                    self._probed.add(include.name)
            starts, first = self._names_in(directory) | _DOTS if asked else (), self._first_parts
            near = [each.name for each in asked if first[each] in starts and each.is_quoted]
            self._beside.setdefault(directory, set()).update(
                name for name in near if self._holds(directory, name)
            )

    def _includes_of(self, name: str) -> set[Include]:
        if name not in self._includes:
            self._includes[name] = set()
            self._names.setdefault(name.partition("/")[0], []).append(name)
        return self._includes[name]

    def _as_named_in(self, read: Set[str], places: Places) -> set[str]:
        """A macro that names a header may have named any that was read."""
        tops = tuple(f"{each}/" for each in places)
        paths = [self.real(top) + "/" + last for top, _, last in (e.rpartition("/") for e in read)]
        names = {path[len(top) :] for top in tops for path in paths if path.startswith(top)}
        for name in names.difference(self._includes):
            self._includes_of(name)
        return names

    def _offered_in(self, place: str) -> set[str]:
        offered = self._offers.setdefault(place, set())
        for first in self._names.keys() & (self._names_in(place) | _DOTS):
            names, tried = self._names[first], self._tried.get((place, first), 0)
            if tried < len(names):
                offered.update(name for name in names[tried:] if self._holds(place, name))
                self._tried[place, first] = len(names)
        return offered

    def _holds(self, place: str, name: str) -> bool:
        if "/" not in name:
            return name in self._names_in(place) and self._is_file(f"{place}/{name}")
        if name.partition("/")[0] not in self._names_in(place) and name[0] not in "./":
            return False
        directory, _, last = os.path.join(place, name).rpartition("/")
        return last in self._names_in(directory) and self._is_file(f"{directory}/{last}")

    def _is_file(self, path: str) -> bool:
        """A directory may be called `memory` or `string`, and a compiler passes it by."""
        return path.endswith((".h", ".hpp", ".inc")) or os.path.isfile(path)

    def _worth_reading(self, read: Set[str], places: Places) -> Set[str]:
        """The system's headers take long to read, and matter only if a project has their names."""
        for path in read - self._own - self._of_system:
            directory, _, name = path.rpartition("/")
            if directory in self._system_names or is_system(path):
                self._system_names.setdefault(directory, []).append(name)
                self._system_paths.setdefault(name, set()).add(path)
                self._last_parts[path] = name
                self._of_system.add(path)
            else:
                self._own.add(path)
        has_rival = any(
            not self._rivals_in(top, directory).isdisjoint(names)
            for top in places
            if not is_system(f"{top}/")
            for directory, names in self._system_names.items()
        )
        return read if has_rival else read & self._own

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
        if directory not in self._listings:
            if not is_system(f"{directory}/"):
                self.searched[directory] = stamp_or_none(directory)
            try:
                self._listings[directory] = frozenset(os.listdir(directory or "/"))
            except OSError:
                self._listings[directory] = frozenset()
        return self._listings[directory]


def _by_directory(paths: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in paths:
        found.setdefault(path.rpartition("/")[0], []).append(path)
    return found


def _last_part(name: str) -> str:
    return name.rpartition("/")[2]


def _behind(directory: str, name: str, places: Places) -> Places:
    """Where #include_next goes on, from a file in this directory."""
    own = f"{directory}/{_last_part(name)}"
    within = [each for each in places if own.startswith(f"{each}/")]
    if not within:  # a file of the system's goes on among the built-in directories
        return () if is_system(own) else places
    found_in = max(within, key=lambda each: (own == f"{each}/{name}", len(each)))
    return places[places.index(found_in) + 1 :]
