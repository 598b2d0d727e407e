"""What the searches for headers could find: which names are files, in which directories."""

import os
from collections.abc import Collection, Iterable, Mapping

from pchwatch.receipts.disk import Disk, Names, places_near
from pchwatch.receipts.recipes import Described

Table = dict[str, tuple[int, ...]]  # by directory, the places of some of the names


class Surroundings:
    """Of all the compiles in a pack that is being made."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._inputs: set[str] = set()
        self._searched: set[str] = set()  # for every name
        self._every = Names()
        self._asked: dict[str, Names] = {}  # by directory: what its own files look for in it
        self._opaque: set[str] = set()  # directories with a file that may ask for any input
        self._has_framework = False
        self._found: dict[str, set[str]] = {}
        self._changed_at: dict[tuple[str, str], float] = {}  # of those that were found
        self._latest = 0.0  # of those times
        self._new_inputs: set[str] = set()  # these three wait for the next look
        self._new_places: set[str] = set()
        self._forced: dict[str, set[str]] = {}  # by working directory

    def unknown(self, inputs: Iterable[str]) -> set[str]:
        return set(inputs) - self._inputs

    def add(self, described: Described, new_inputs: set[str]) -> None:
        self._inputs |= new_inputs
        self._new_inputs |= new_inputs
        self._new_places.update(e for e in described.directories if e not in self._searched)
        self._forced.setdefault(described.command.cwd, set()).update(described.forced)

    def look(self) -> None:
        """For each name and each directory that is new."""
        disk, asked, old_places = self._disk, self._forced, set(self._searched)
        self._searched |= self._new_places
        hidden = self._hidden_names()
        for path in self._new_inputs:
            asked.setdefault(os.path.dirname(path), set()).update(disk.text(path).quoted)
        for place in self._opaque if hidden else ():
            asked.setdefault(place, set()).update(hidden)
        texts = map(disk.text, self._new_inputs)
        new = self._every.add(hidden.union(*asked.values(), *(each.names for each in texts)))
        disk.note_names(new)
        for place, names in asked.items():
            if added := self._asked.setdefault(place, Names()).add(names):
                self._look_in([place], Names(added))
        self._look_in(old_places if new else (), Names(new))
        self._look_in(self._new_places, self._every)
        self._new_inputs, self._new_places, self._forced = set(), set(), {}

    def changed_since(self, time_ns: float) -> Mapping[tuple[str, str], float]:
        """The files that a search finds now, but may not have when a compile began."""
        times = self._changed_at.items() if self._latest >= time_ns else ()
        return {key: at for key, at in times if at >= time_ns}

    def have_changed(self, news: Collection[str]) -> bool:
        return any(
            self._found[place]
            != self._disk.found_in(
                place, self._every if place in self._searched else self._asked[place]
            )
            for place in places_near(news, self._found, self._every)
        )

    def tables(self) -> tuple[tuple[str, ...], Table, Table]:
        """As a `Pack` holds them: its names, those that are asked for, and those that are found."""
        numbers = {name: at for at, name in enumerate(sorted(self._every.all))}

        def numbered(by_place: Mapping[str, set[str]]) -> Table:
            return {
                self._disk.portable(place): tuple(sorted(map(numbers.__getitem__, own)))
                for place, own in by_place.items()
                if own
            }

        asked = {place: names.all for place, names in self._asked.items()}
        return tuple(numbers), numbered(asked), numbered(self._found)

    def _look_in(self, places: Iterable[str], names: Names) -> None:
        for place in places:
            found = self._disk.found_in(place, names)
            self._found.setdefault(place, set()).update(found)
            for name in found:
                if stamp := self._disk.stamp(os.path.join(place, name)):
                    self._changed_at[place, name] = stamp.ctime_ns
                    self._latest = max(self._latest, stamp.ctime_ns)

    def _hidden_names(self) -> set[str]:
        """A macro, an #import or a framework may have named an input in any of these ways."""
        disk, new, before = self._disk, self._new_inputs, (len(self._opaque), self._has_framework)
        self._opaque.update(os.path.dirname(each) for each in new if disk.text(each).is_opaque)
        self._has_framework |= any(".framework/" in each for each in new)
        if not (self._opaque or self._has_framework):
            return set()
        is_as_before = before == (len(self._opaque), self._has_framework) and not self._new_places
        tops, names = set(map(disk.real, self._searched)), set()
        for path in new if is_as_before else self._inputs:
            place, name = os.path.split(path)
            place = disk.real(place)
            while place != "/":
                if place in tops:
                    names.add(name)
                place, last = os.path.split(place)
                name = f"{last}/{name}"
        return names


def sought(
    disk: Disk, described: Described, inputs: Collection[str], files: Iterable[tuple[str, str]]
) -> list[str]:
    """Of these directories and names, the paths at which a compile of these inputs may look."""
    texts = {path: disk.text(path) for path in inputs}
    names = set(described.forced).union(*(each.names for each in texts.values()))
    opaque = {os.path.dirname(path) for path, text in texts.items() if text.is_opaque}
    found = []
    for place, name in files:
        is_of_an_input = (opaque or ".framework/" in name) and any(
            disk.real(each).endswith(f"/{name}") or each.endswith(f"/{name}") for each in inputs
        )
        if name in names or is_of_an_input:
            beside = (text for path, text in texts.items() if os.path.dirname(path) == place)
            is_beside = place in opaque or any(name in text.quoted for text in beside)
            is_forced = place == described.command.cwd and name in described.forced
            if is_beside or is_forced or place in described.directories:
                found.append(os.path.join(place, name))
    return found
