"""Put receipts together into a pack."""

import base64
import os
import zlib
from array import array
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from pchwatch.model.receipt import CompileReceipt, Pack, Recipe
from pchwatch.receipts.disk import Disk, Names
from pchwatch.receipts.recipes import Described
from pchwatch.util.errors import FormatError
from pchwatch.util.files import stamp_or_none

_MAX_INPUTS = 1 << 20


class Draft(NamedTuple):
    """A receipt before it has its place in a pack."""

    receipt: CompileReceipt
    described: Described
    inputs: Collection[str]
    since_ns: float  # when the compile began. Whatever has changed since then voids it


class PackMaker:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._places: dict[str, int] = {}  # of the files
        self._recipes: dict[Recipe, int] = {}
        self._searched: set[str] = set()
        self._drafts: list[tuple[CompileReceipt, Described, float]] = []
        self._inputs: set[str] = set()
        self._changed_at = cache(disk.changed_at)
        self._is_usable = cache(lambda e: bool(disk.digest(e)) and not disk.text(e).assembles)

    def add(self, draft: Draft) -> None:
        """It is left out if a file that it rests on has changed since, or cannot be read."""
        described, inputs = draft.described, draft.inputs
        others = (*described.programs, *described.files)
        if not all(map(self._is_usable, inputs)) or not all(map(self._disk.digest, others)):
            return
        if max(map(self._changed_at, (*inputs, *others))) >= draft.since_ns:
            return
        for path in (*sorted(set(inputs).difference(self._places)), *others):
            self._places.setdefault(path, len(self._places))
        self._inputs.update(inputs)
        self._searched.update(described.directories)
        receipt = draft.receipt._replace(
            recipe=self._recipes.setdefault(described.recipe, len(self._recipes)),
            inputs=packed(map(self._places.__getitem__, inputs)),
        )
        self._drafts.append((receipt, described, draft.since_ns))

    def finish(self) -> Pack | None:
        """None if it would hold no receipt."""
        disk, paths = self._disk, list(self._places)
        asked = self._asked_beside()
        names = set().union(*asked.values(), *(disk.text(each).names for each in self._inputs))
        names |= self._names_of_inputs()
        every = Names(names)
        found = {place: disk.found_in(place, Names(own)) for place, own in asked.items()}
        found |= {place: disk.found_in(place, every) for place in self._searched}
        late = self._late(found)
        # Looked at again, since its digest was taken some time after its stamp.
        moved = {at for at, path in enumerate(paths) if stamp_or_none(path) != disk.stamp(path)}
        receipts = tuple(
            receipt
            for receipt, described, since_ns in self._drafts
            if not (late or moved) or self._holds(receipt, described, since_ns, paths, late, moved)
        )
        numbers = {name: at for at, name in enumerate(sorted(names))}

        def numbered(by_place: Mapping[str, set[str]]) -> dict[str, tuple[int, ...]]:
            return {
                disk.portable(place): tuple(sorted(map(numbers.__getitem__, own)))
                for place, own in by_place.items()
                if own
            }

        files = {disk.portable(path): disk.digest(path) for path in paths}
        if not receipts or len(files) != len(paths):
            return None
        recipes = tuple(self._recipes)
        return Pack(files, tuple(numbers), numbered(asked), numbered(found), recipes, receipts)

    def _asked_beside(self) -> dict[str, set[str]]:
        asked: dict[str, set[str]] = {}
        for path in self._inputs:
            asked.setdefault(os.path.dirname(path), set()).update(self._disk.text(path).quoted)
        for _, described, _ in self._drafts:
            asked.setdefault(described.command.cwd, set()).update(described.forced)
        opaque = {os.path.dirname(e) for e in self._inputs if self._disk.text(e).is_opaque}
        for place in opaque:
            asked[place] |= self._names_of_inputs()
        return asked

    def _names_of_inputs(self) -> set[str]:
        """A macro, an #import or a framework may have named an input in any of these ways."""
        if not any(self._disk.text(each).is_opaque for each in self._inputs) and not any(
            ".framework/" in each for each in self._inputs
        ):
            return set()
        tops, names = set(map(self._disk.real, self._searched)), set()
        for path in self._inputs:
            place, name = os.path.split(path)
            place = self._disk.real(place)
            while place != "/":
                if place in tops:
                    names.add(name)
                place, last = os.path.split(place)
                name = f"{last}/{name}"
        return names

    def _late(self, found: Mapping[str, set[str]]) -> dict[tuple[str, str], float]:
        """The files that a search finds now, but may not have when some compile ran."""
        earliest = min((since_ns for _, _, since_ns in self._drafts), default=0)
        times = {
            (place, name): self._changed_at(path)
            for place, names in found.items()
            for name in names
            if self._disk.stamp(path := os.path.join(place, name))
        }
        return {key: at for key, at in times.items() if at >= earliest}

    def _holds(
        self,
        receipt: CompileReceipt,
        described: Described,
        since_ns: float,
        paths: list[str],
        late: Mapping[tuple[str, str], float],
        moved: set[int],
    ) -> bool:
        places = unpacked(receipt.inputs)
        others = map(self._places.__getitem__, (*described.programs, *described.files))
        if not moved.isdisjoint((*places, *others)):
            return False
        after = [key for key, at in late.items() if at >= since_ns]
        inputs = [paths[at] for at in places]
        return not after or not sought(self._disk, described, inputs, after)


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


def packed(places: Iterable[int]) -> str:
    """The steps from each to the next, which are small and repeat."""
    steps = (after - before for before, after in pairwise([0, *sorted(places)]))
    return base64.b64encode(zlib.compress(array("I", steps), 1)).decode()


def unpacked(text: str) -> list[int]:
    try:
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(base64.b64decode(text), 4 * _MAX_INPUTS)
        if unpacker.eof:
            return list(accumulate(array("I", data)))
    except (ValueError, zlib.error):
        pass
    raise FormatError("a receipt's list of inputs is damaged")
