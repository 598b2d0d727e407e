"""Put receipts together into a pack."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from pchwatch.model.receipt import CompileReceipt, Pack, Recipe, Requests
from pchwatch.protocol import codec
from pchwatch.receipts.disk import Disk, News
from pchwatch.receipts.packed import packed, unpacked
from pchwatch.receipts.recipes import Described
from pchwatch.receipts.requests import Asked
from pchwatch.receipts.surroundings import Surroundings, sought
from pchwatch.util.files import Stamp, stamp_or_none


class Draft(NamedTuple):
    """A receipt before it has its place in a pack."""

    receipt: CompileReceipt
    described: Described
    inputs: Collection[str]
    since_ns: float  # when the compile began. Whatever has changed since then voids it
    asked: Asked | None
    read_now: Callable[[], Collection[str]] | None = None  # asks the preprocessor. Empty: it failed


class PackMaker:
    """All of a pack's receipts hold for one state of the disk."""

    def __init__(self, disk: Disk, stamps_in: Callable[[str], tuple[str, ...]]) -> None:
        self._stamps_in = stamps_in
        self._stamped: dict[str, tuple[str, ...]] = {}  # by their portable paths
        self._disk, self._news = disk, News(disk)
        self._places: dict[str, int] = {}  # of the files
        self._files: dict[str, str] = {}  # their digests, by their portable paths
        self._stamps: dict[str, Stamp | None] = {}
        self._changed_at: dict[str, float] = {}
        self._moved: set[int] = set()  # the places of those that changed as they were read
        self._recipes: dict[Recipe, int] = {}
        self._surroundings = Surroundings(disk)
        self._by_output: dict[str, Draft] = {}
        self._hidden: dict[object, bool] = {}
        self._unsettled: list[Draft] = []
        self._unsettled_files: list[str] = []
        self._settled: list[Draft] = []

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
        headers = (each for each in unknown if disk.portable(each) != draft.receipt.source)
        self._stamped |= {disk.portable(e): found for e in headers if (found := self._stamps_in(e))}
        self._surroundings.add(described, unknown)
        receipt = draft.receipt._replace(
            recipe=self._recipes.setdefault(described.recipe, len(self._recipes)),
            inputs=packed(map(self._places.__getitem__, inputs)),
        )
        self._by_output[receipt.output] = draft._replace(receipt=receipt, inputs=())
        self._unsettled.append(self._by_output[receipt.output])
        return True

    def draft_of(self, output: str) -> Draft | None:
        """The last that was added for an output with this digest."""
        if (draft := self._by_output.get(output)) is None:
            return None
        paths = list(self._places)
        return draft._replace(inputs=[paths[at] for at in unpacked(draft.receipt.inputs)])

    def settle(self) -> None:
        """Take all that the new receipts still need from the disk. Once for many is cheaper."""
        drafts, self._unsettled = self._unsettled, []
        if not drafts:
            return
        self._surroundings.look()
        late = self._surroundings.changed_since(min(each.since_ns for each in drafts))
        # Looked at again, since its digest was taken some time after its stamp.
        moved = (e for e in self._unsettled_files if stamp_or_none(e) != self._stamps[e])
        self._moved.update(map(self._places.__getitem__, moved))
        self._unsettled_files = []
        if late or self._moved:
            paths = list(self._places)
            drafts = [each for each in drafts if self._holds(each, paths, late)]
        self._settled += drafts

    def finish(self) -> Pack | None:
        """None if it would hold no receipt."""
        self.settle()
        if not self._settled or len(self._files) != len(self._places):
            return None
        tables = self._surroundings.tables()
        receipts = tuple(each.receipt for each in self._settled)
        requests = codec.dumps(_numbered([each.asked for each in self._settled])).decode()
        return Pack(self._files, *tables, tuple(self._recipes), receipts, self._stamped, requests)

    def _holds(self, draft: Draft, paths: list[str], late: Mapping[tuple[str, str], float]) -> bool:
        places, described = unpacked(draft.receipt.inputs), draft.described
        others = map(self._places.__getitem__, (*described.programs, *described.files))
        if not self._moved.isdisjoint((*places, *others)):
            return False
        after = [key for key, at in late.items() if at >= draft.since_ns]
        inputs = [paths[at] for at in places]
        found = set(sought(self._disk, described, inputs, after)) if after else ()
        looked_for = [each for each in after if os.path.join(*each) in found]
        return not looked_for or self._is_hidden(draft, inputs, looked_for)

    def _is_hidden(
        self, draft: Draft, inputs: Sequence[str], late: Sequence[tuple[str, str]]
    ) -> bool:
        """Whether its inputs hide these new files, as when a project installs its own headers.

        Compiles that find the same names from the same directories share one answer.
        """
        names = {name for _, name in late}
        namesakes = {name: [e for e in inputs if e.endswith(f"/{name}")] for name in names}
        if not (draft.read_now and all(namesakes.values())):
            return False
        askers = (e for e in inputs if not names.isdisjoint(self._disk.text(e).names))
        places = frozenset(map(os.path.dirname, askers))
        key = (draft.described.recipe, places, frozenset(chain(*namesakes.values(), late)))
        if key not in self._hidden:
            read = set(map(self._disk.real, draft.read_now()))
            new = (self._disk.real(os.path.join(*each)) for each in late)
            self._hidden[key] = bool(read) and read.isdisjoint(new)
        return self._hidden[key]


def _numbered(asked: Sequence[Asked | None]) -> Requests:
    askers = {id(each.asker): each.asker for each in asked if each}
    places = {key: at for at, key in enumerate(askers)}
    requests = (each and each.request._replace(asker=places[id(each.asker)]) for each in asked)
    return Requests(tuple(askers.values()), tuple(requests))
