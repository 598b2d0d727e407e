"""The packs of one project in one cache: those that are read, and those that are being made."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pchwatch.model.receipt import CompileReceipt, Pack
from pchwatch.receipts import shelf
from pchwatch.receipts.compare import PackComparison
from pchwatch.receipts.disk import Disk
from pchwatch.receipts.make import Draft, PackMaker
from pchwatch.receipts.recipes import Described
from pchwatch.receipts.shelf import Stored
from pchwatch.receipts.stores import Stores
from pchwatch.util.errors import FormatError

_MOST_IN_USE = 8  # batches, beyond which their receipts that still hold are gathered into one


class Found(NamedTuple):
    stored: Stored
    comparison: PackComparison
    receipt: CompileReceipt

    @property
    def source(self) -> str:
        return self.comparison.placed(self.receipt.source)

    def inputs(self) -> Iterable[tuple[str, str]]:
        return self.comparison.recorded_inputs_of(self.receipt)


class Project:
    def __init__(self, stores: Stores, names: Sequence[str], disk: Disk) -> None:
        """It is written under the first name. Earlier builds may have known it by the others."""
        self._stores, self._name, self._disk = stores, names[0], disk
        self._unread = [(stores.local, each) for each in names]
        self._unread += [(stores.remote, each) for each in names]
        self._index: dict[bytes, tuple[Stored, ...]] = {}
        self._ranks: dict[Stored, int] = {}  # in our own local shelf; beyond its end if elsewhere
        self._opened: dict[int, dict[str, list[Found]]] = {}
        self._used: list[tuple[Found, Described]] = []
        self._maker = PackMaker(disk)
        self._made: list[Pack] = []
        self._read_next()

    def receipts_of(self, output: str, source: str, may_fetch: bool) -> Iterator[Found]:
        """Another shelf is read only when the caller asks for more."""
        seen = 0
        while True:
            holders = self._index.get(shelf.key_of(output), ())
            for stored in holders[seen:]:
                yield from (
                    e for e in self._open(stored).get(output, ()) if e.receipt.source == source
                )
            seen = len(holders)
            if not (may_fetch and self._unread):
                return
            self._read_next()

    def note_use(self, found: Found, described: Described) -> None:
        self._used.append((found, described))

    def add(self, draft: Draft) -> bool:
        if self._maker.is_outdated():
            self._finish_pack()
        return self._maker.add(draft)

    def settle(self) -> None:
        """Before the disk changes again."""
        self._maker.settle()

    def save(self, verified_at_ns: int) -> None:
        """Batches in use go to the front, so that those which are dropped are the idle ones."""
        used = {found.stored: None for found, _ in self._used}
        if len(used) > _MOST_IN_USE:
            used = {}
            for (stored, comparison, receipt), described in self._used:
                inputs = comparison.inputs_of(receipt)
                if not self.add(Draft(receipt, described, inputs, verified_at_ns)):
                    used[stored] = None
        self._finish_pack()
        is_near_the_end = any(self._ranks[each] > shelf.MAX_BATCHES // 2 for each in used)
        if self._made or is_near_the_end:
            first = [shelf.stored(self._made), *used] if self._made else list(used)
            self._stores.save(self._name, first, is_new=bool(self._made))

    def _finish_pack(self) -> None:
        if pack := self._maker.finish():
            self._made.append(pack)
        self._maker = PackMaker(self._disk)

    def _read_next(self) -> None:
        read, name = self._unread.pop(0)
        is_own = not self._ranks and read == self._stores.local and name == self._name
        for rank, stored in enumerate(read(name)):
            if stored not in self._ranks:
                self._ranks[stored] = rank if is_own else shelf.MAX_BATCHES
                alone = (stored,)
                for key in stored.indexed():
                    self._index[key] = self._index.get(key, ()) + alone

    def _open(self, stored: Stored) -> dict[str, list[Found]]:
        if id(stored) not in self._opened:
            by_output = self._opened[id(stored)] = {}
            with contextlib.suppress(FormatError):
                for pack in stored.opened():
                    comparison = PackComparison(pack, self._disk)
                    for each in pack.receipts:
                        found = Found(stored, comparison, each)
                        by_output.setdefault(each.output, []).append(found)
        return self._opened[id(stored)]
