"""Hold a pack against the disk: its tables once, then only the compiles that a change bears on."""

import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pchwatch.model.evidence import Difference, Field
from pchwatch.model.receipt import CompileReceipt, Pack
from pchwatch.receipts.disk import Disk, Names, News, places_near
from pchwatch.receipts.packed import unpacked
from pchwatch.receipts.recipes import Described
from pchwatch.receipts.surroundings import sought
from pchwatch.util.errors import FormatError

SELF_CONTRADICTION = (FormatError, LookupError, ValueError)  # what a pack may cause


class Compared(NamedTuple):
    differences: tuple[Difference, ...] = ()  # that can be named
    differs_in_text: bool = False  # in what the preprocessor reads, finds or is told
    differs_otherwise: bool = False

    @property
    def matches(self) -> bool:
        return not (self.differs_in_text or self.differs_otherwise)


class PackComparison:
    """Raises one of SELF_CONTRADICTION for a pack that no pchwatch has made."""

    def __init__(self, pack: Pack, disk: Disk) -> None:
        self.pack = pack
        self._disk = disk
        self._news: News | None = None  # until the first look
        self._of_recipes: dict[tuple[int, int], tuple[Described, list[Difference]]] = {}
        self._paths = [sys.intern(disk.placed(each)) for each in pack.files]
        self._digests = dict(zip(self._paths, pack.files.values(), strict=True))
        self._every = Names()
        self._asked: dict[str, tuple[Names, set[str]]] = {}  # by directory, with those it had
        self._changed: set[str] = set()
        self._came_or_went: list[tuple[str, str]] = []  # directories and names

    def inputs_of(self, receipt: CompileReceipt) -> list[str]:
        return [self._paths[at] for at in unpacked(receipt.inputs)]

    def compare(
        self, receipt: CompileReceipt, now: Described, is_same_base: Callable[[str, str], bool]
    ) -> Compared:
        """`is_same_base` holds a PCH or a module, by its path, against a recorded digest."""
        self._look()
        then, placed = self.pack.recipes[receipt.recipe], self._disk.placed
        if (key := (receipt.recipe, id(now))) not in self._of_recipes:
            # It is kept with the answer, or another could get its id.
            self._of_recipes[key] = now, self._of_the_recipe(receipt, now)
        others = list(self._of_recipes[key][1])
        others += [
            _named(placed(path), "module" if path.endswith((".pcm", ".gcm")) else "untracked")
            for path, digest in receipt.bases.items()
            if not is_same_base(placed(path), digest)
        ]
        text = []
        if self._changed or self._came_or_went:
            inputs = self.inputs_of(receipt)
            for path in (
                sought(self._disk, now, inputs, self._came_or_went) if self._came_or_went else ()
            ):
                text.append(_named(path, "new" if self._disk.stamp(path) else "missing"))
            text += [
                _named(path, "untracked" if self._disk.stamp(path) else "missing")
                for path in sorted(self._changed.intersection(inputs))
            ]
        recipe = now.recipe
        is_told_otherwise = (then.preprocessing, then.directories) != (
            recipe.preprocessing,
            recipe.directories,
        )
        is_told_otherwise |= bool(receipt.epoch) and receipt.epoch != now.epoch
        return Compared(
            (*others, *text),
            bool(text) or is_told_otherwise or receipt.probes_unseen,
            bool(others) or (then.flags, then.files) != (recipe.flags, recipe.files),
        )

    def has_same_files(
        self, receipt: CompileReceipt, is_same_base: Callable[[str, str], bool]
    ) -> bool:
        """A quick look, which gives up if any header of the pack has come or gone."""
        if receipt.probes_unseen:
            return False
        self._look()
        recipe, placed = self.pack.recipes[receipt.recipe], self._disk.placed
        if self._changed:
            paths = (*self.inputs_of(receipt), *map(placed, (*recipe.programs, *recipe.files)))
            if not self._changed.isdisjoint(paths):
                return False
        bases = receipt.bases.items()
        return not self._came_or_went and all(is_same_base(placed(p), was) for p, was in bases)

    def _of_the_recipe(self, receipt: CompileReceipt, now: Described) -> list[Difference]:
        then, recipe = self.pack.recipes[receipt.recipe], now.recipe
        compiler = self._disk.placed(recipe.compiler)
        found = []
        if then.processor != recipe.processor and then.flags == recipe.flags:
            found.append(Difference(compiler, "processor", receipt.made_on or None, None))
        files = zip((*now.files, *now.programs), (*recipe.files, *recipe.programs), strict=True)
        for path, portable in files:
            if self.pack.files.get(portable) != self._disk.digest(path):
                found.append(_named(path, "untracked" if path in now.files else "compiler"))
        is_other_tool = (then.toolchain, then.programs) != (recipe.toolchain, recipe.programs)
        if not found and is_other_tool and then.flags == recipe.flags:
            found.append(_named(compiler, "compiler"))
        return found

    def _look(self) -> None:
        """At everything the first time, and later at what has changed."""
        if self._news is None:
            self._read_tables()
            self._news = News(self._disk)
            self._compare_tables(self._paths, self._asked)
        elif news := self._news.take():
            self._of_recipes.clear()
            self._compare_tables(news, places_near(news, self._asked, self._every))

    def _read_tables(self) -> None:
        pack, placed = self.pack, self._disk.placed
        self._disk.note_names(self._every.add(pack.names))
        asked = {place: Names(pack.names[at] for at in own) for place, own in pack.asked.items()}
        asked |= {place: self._every for recipe in pack.recipes for place in recipe.directories}
        for place, names in asked.items():
            self._asked[placed(place)] = names, {pack.names[at] for at in pack.found.get(place, ())}

    def _compare_tables(self, paths: Iterable[str], places: Iterable[str]) -> None:
        disk, digests = self._disk, self._digests
        paths, places = digests.keys() & paths, set(places)
        self._changed -= paths
        self._changed.update(e for e in paths if not digests[e] or disk.digest(e) != digests[e])
        self._came_or_went = [each for each in self._came_or_went if each[0] not in places]
        for place in sorted(places):
            names, then = self._asked[place]
            self._came_or_went += [(place, e) for e in sorted(then ^ disk.found_in(place, names))]


def _named(path: str, field: Field) -> Difference:
    return Difference(path, field, None, None)
