"""The packs of one project in one cache: those that are read, and those that are being made."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from pchwatch.builds.base import Tree
from pchwatch.model.misses import Given
from pchwatch.model.receipt import CompileReceipt, Pack
from pchwatch.receipts import shelf
from pchwatch.receipts.asking import stamps_in
from pchwatch.receipts.compare import PackComparison
from pchwatch.receipts.disk import Disk
from pchwatch.receipts.make import Draft, PackMaker
from pchwatch.receipts.recipes import Described
from pchwatch.receipts.requests import Asked, PackRequests
from pchwatch.receipts.shelf import Stored
from pchwatch.receipts.stores import Stores
from pchwatch.util.errors import FormatError
from pchwatch.util.memo import Memo

_MOST_IN_USE = 8  # batches, beyond which their receipts that still hold are gathered into one
_BATCHES_FOR_A_MISS = 3  # that are opened for each way of looking, with this run's own


class Opened:
    """One pack."""

    def __init__(self, pack: Pack, project: "Project", stored: Stored, disk: Disk) -> None:
        self.pack, self.project, self.stored, self.root = pack, project, stored, disk.root
        self.requests = PackRequests(pack)
        self._disk = disk

    @cached_property
    def comparison(self) -> PackComparison:
        return PackComparison(self.pack, self._disk)

    def each(self) -> Iterator["Found"]:
        return (Found(self, at) for at in range(len(self.pack.receipts)))


class Found(NamedTuple):
    """One receipt. Each method raises one of SELF_CONTRADICTION for one that no pchwatch made."""

    opened: Opened
    at: int

    @property
    def receipt(self) -> CompileReceipt:
        return self.opened.pack.receipts[self.at]

    @property
    def comparison(self) -> PackComparison:
        return self.opened.comparison

    def asked(self) -> Asked | None:
        return self.opened.requests.asked(self.at)

    def with_inputs(self, given: Given) -> Given:
        return self.opened.requests.with_inputs(given, self.receipt, self.opened.root)


class Project:
    def __init__(self, stores: Stores, names: Sequence[str], disk: Disk, tree: Tree) -> None:
        """It is written under the first name. Earlier builds may have known it by the others."""
        self._stores, self._name, self._disk = stores, names[0], disk
        self._unread = [(stores.local, each) for each in names]
        self._unread += [(stores.remote, each) for each in names]
        self._index: dict[bytes, tuple[Stored, ...]] = {}
        self._ranks: dict[Stored, int] = {}  # in our own local shelf; beyond its end if elsewhere
        self._open = Memo(self._packs_in)
        self._by_output = Memo(partial(self._grouped, lambda each: each.output))
        self._by_name = Memo(partial(self._grouped, _name_of))
        self._used: list[tuple[Found, Described]] = []
        self._new_maker = partial(PackMaker, disk, partial(stamps_in, tree))
        self._maker = self._new_maker()
        self._made: list[Pack] = []
        self.new: list[Opened] = []  # what `save` has kept, or would have in a cache that took it
        self._read_next()

    def receipts_of(self, output: str, source: str, may_fetch: bool) -> Iterator[Found]:
        """Another shelf is read only when the caller asks for more."""
        seen = 0
        while True:
            holders = self._index.get(shelf.key_of(output), ())
            for stored in holders[seen:]:
                found = self._by_output[stored].get(output, ())
                yield from (each for each in found if each.receipt.source == source)
            seen = len(holders)
            if not (may_fetch and self._unread):
                return
            self._read_next()

    def namesakes_of(self, found: Found) -> list[Found]:
        """Receipts of a source with that name, from the few batches that are most likely to fit."""
        keys = shelf.keys_of_source(found.opened.pack, found.receipt)
        batches = (e for key in keys for e in self._sources.get(key, [])[:_BATCHES_FOR_A_MISS])
        name = _name_of(found.receipt)
        return [e for batch in dict.fromkeys(batches) for e in self._by_name[batch].get(name, ())]

    @property
    def has_served(self) -> bool:
        """Whether its receipts have verified a hit, which shows that they are this project's."""
        return bool(self._used)

    def note_use(self, found: Found, described: Described) -> None:
        self._used.append((found, described))

    def add(self, draft: Draft) -> bool:
        if self._maker.is_outdated():
            self._finish_pack()
        return self._maker.add(draft)

    def draft_of(self, output: str) -> Draft | None:
        """One of this look's own, if the disk is still as it was then."""
        draft = self._maker.draft_of(output)
        if draft and self._maker.is_outdated():
            self._finish_pack()
            return None
        return draft

    def settle(self) -> None:
        """Before the disk changes again."""
        self._maker.settle()

    def save(self, verified_at_ns: int) -> None:
        """Batches in use go to the front, so that those which are dropped are the idle ones."""
        used = {found.opened.stored: None for found, _ in self._used}
        if len(used) > _MOST_IN_USE:
            used = {}
            for found, described in self._used:
                inputs = found.comparison.inputs_of(found.receipt)
                if not self.add(
                    Draft(found.receipt, described, inputs, verified_at_ns, found.asked())
                ):
                    used[found.opened.stored] = None
        self._finish_pack()
        is_near_the_end = any(self._ranks[each] > shelf.MAX_BATCHES // 2 for each in used)
        new = [shelf.stored(self._made)] if self._made else []
        self.new = [Opened(pack, self, new[0], self._disk) for pack in self._made]
        if new or is_near_the_end:
            self._stores.save(self._name, [*new, *used], is_new=bool(new))

    def _finish_pack(self) -> None:
        if pack := self._maker.finish():
            self._made.append(pack)
        self._maker = self._new_maker()

    def _read_next(self) -> None:
        read, name = self._unread.pop(0)
        is_own = not self._ranks and read == self._stores.local and name == self._name
        for rank, stored in enumerate(read(name)):
            if stored not in self._ranks:
                self._ranks[stored] = rank if is_own else shelf.MAX_BATCHES
                alone = (stored,)
                for key in stored.keys_of_outputs():
                    self._index[key] = self._index.get(key, ()) + alone

    @cached_property
    def _sources(self) -> dict[bytes, list[Stored]]:
        """The index of every shelf, with the latest batch first."""
        while self._unread:
            self._read_next()
        found: dict[bytes, list[Stored]] = {}
        for stored in self._ranks:
            for key in stored.keys_of_sources():
                found.setdefault(key, []).append(stored)
        return found

    def _packs_in(self, stored: Stored) -> list[Opened]:
        with contextlib.suppress(FormatError):
            return [Opened(pack, self, stored, self._disk) for pack in stored.opened()]
        return []

    def _grouped(
        self, key_of: Callable[[CompileReceipt], str], stored: Stored
    ) -> dict[str, list[Found]]:
        groups: dict[str, list[Found]] = {}
        for found in (each for opened in self._open[stored] for each in opened.each()):
            groups.setdefault(key_of(found.receipt), []).append(found)
        return groups


def _name_of(receipt: CompileReceipt) -> str:
    return receipt.source.rpartition("/")[2]
