"""Put receipts together into a pack."""

import base64
import zlib
from array import array
from collections.abc import Collection, Iterable, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

from pchwatch.model.receipt import CompileReceipt, Pack, Recipe
from pchwatch.receipts.disk import Disk, News
from pchwatch.receipts.recipes import Described
from pchwatch.receipts.surroundings import Surroundings, sought
from pchwatch.util.errors import FormatError
from pchwatch.util.files import Stamp, stamp_or_none

_MAX_INPUTS = 1 << 20


class Draft(NamedTuple):
    """A receipt before it has its place in a pack."""

    receipt: CompileReceipt
    described: Described
    inputs: Collection[str]
    since_ns: float  # when the compile began. Whatever has changed since then voids it


class PackMaker:
    """All of a pack's receipts hold for one state of the disk."""

    def __init__(self, disk: Disk) -> None:
        self._disk, self._news = disk, News(disk)
        self._places: dict[str, int] = {}  # of the files
        self._files: dict[str, str] = {}  # their digests, by their portable paths
        self._stamps: dict[str, Stamp | None] = {}
        self._changed_at: dict[str, float] = {}
        self._moved: set[int] = set()  # the places of those that changed as they were read
        self._recipes: dict[Recipe, int] = {}
        self._surroundings = Surroundings(disk)
        self._unsettled: list[tuple[CompileReceipt, Described, float]] = []
        self._unsettled_files: list[str] = []
        self._receipts: list[CompileReceipt] = []

    def is_outdated(self) -> bool:
        """Whether the disk has left that state."""
        news = self._news.take()
        changed = (self._disk.stamp(e) != self._stamps[e] for e in news if e in self._stamps)
        return bool(news) and (any(changed) or self._surroundings.have_changed(news))

    def add(self, draft: Draft) -> bool:
        """It is left out if a file that it rests on has changed since, or cannot be read."""
        disk, described, inputs = self._disk, draft.described, draft.inputs
        others, unknown = (
            (*described.programs, *described.files),
            self._surroundings.unknown(inputs),
        )
        new = {e: disk.changed_at(e) for e in (*sorted(unknown), *others) if e not in self._places}
        if not all(map(disk.digest, new)) or any(disk.text(each).assembles for each in unknown):
            return False
        known = filter(None, map(self._changed_at.get, (*inputs, *others)))
        if max((*new.values(), *known)) >= draft.since_ns:
            return False
        self._changed_at |= new
        self._unsettled_files += new
        for path in new:
            self._places[path], self._stamps[path] = len(self._places), disk.stamp(path)
            self._files[disk.portable(path)] = disk.digest(path)
        self._surroundings.add(described, unknown)
        receipt = draft.receipt._replace(
            recipe=self._recipes.setdefault(described.recipe, len(self._recipes)),
            inputs=packed(map(self._places.__getitem__, inputs)),
        )
        self._unsettled.append((receipt, described, draft.since_ns))
        return True

    def settle(self) -> None:
        """Take all that the new receipts still need from the disk. Once for many is cheaper."""
        drafts, self._unsettled = self._unsettled, []
        if not drafts:
            return
        self._surroundings.look()
        late = self._surroundings.changed_since(min(since_ns for _, _, since_ns in drafts))
        # Looked at again, since its digest was taken some time after its stamp.
        moved = (e for e in self._unsettled_files if stamp_or_none(e) != self._stamps[e])
        self._moved.update(map(self._places.__getitem__, moved))
        self._unsettled_files = []
        if late or self._moved:
            paths = list(self._places)
            drafts = [each for each in drafts if self._holds(*each, paths, late)]
        self._receipts += [receipt for receipt, _, _ in drafts]

    def finish(self) -> Pack | None:
        """None if it would hold no receipt."""
        self.settle()
        if not self._receipts or len(self._files) != len(self._places):
            return None
        tables = self._surroundings.tables()
        return Pack(self._files, *tables, tuple(self._recipes), tuple(self._receipts))

    def _holds(
        self,
        receipt: CompileReceipt,
        described: Described,
        since_ns: float,
        paths: list[str],
        late: Mapping[tuple[str, str], float],
    ) -> bool:
        places = unpacked(receipt.inputs)
        others = map(self._places.__getitem__, (*described.programs, *described.files))
        if not self._moved.isdisjoint((*places, *others)):
            return False
        after = [key for key, at in late.items() if at >= since_ns]
        inputs = [paths[at] for at in places]
        return not after or not sought(self._disk, described, inputs, after)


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
