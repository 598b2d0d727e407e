"""The files as they are now, as receipts name them. Each is read once, or again if it changes."""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from pchwatch.formats import includes
from pchwatch.receipts.places import Places
from pchwatch.system.changes import Changes
from pchwatch.util.files import Stamp, hash_file, read_bytes, stamp_or_none
from pchwatch.util.memo import Memo

DIGEST_DIGITS = 24  # of a digest that is kept
_LARGE_BYTES = 1 << 20  # for which a remembered hash is quicker than the file
_ASKS_WHERE_IT_IS = rb"__builtin_(?:LINE|COLUMN|FILE|source_location)"


class Text(NamedTuple):
    """What a source or a header asks for, whatever its conditions."""

    names: frozenset[str] = frozenset()
    quoted: frozenset[str] = frozenset()  # those that are looked for beside it first
    is_opaque: bool = False  # it may read files whose names cannot be seen in it
    embeds: bool = False
    assembles: bool = False
    asks_where_it_is: bool = False  # in a way that the preprocessor leaves to the compiler
    asks_for_its_function: bool = False
    probed: frozenset[str] = frozenset()  # the names of which it asks whether they exist
    probes_unseen: bool = False  # it may ask that of any other
    uses_time: bool = False


class _Listing(NamedTuple):
    entries: set[str]
    headers: set[str]  # a compiler passes by a directory with such a name, but GCC takes NAME.gch


class Disk:
    def __init__(
        self, root: str, hash_of: Callable[[str, Stamp], str], changes: Changes | None = None
    ) -> None:
        """With `changes`, it can follow a build that is under way."""
        self.news: list[str] = []  # the paths that have changed since they mattered to someone
        self._hash_of, self._changes = hash_of, changes
        self._parts: set[str] = set()  # of the names that were looked for
        places = Places(root)
        self.root, self.placed = root, places.placed
        self.portable, self.portable_flag = places.portable, places.portable_flag
        stamps, digests, texts = Memo(self._stamp), Memo(self._digest), Memo(self._text)
        reals = Memo(self._real)
        self.stamp, self.digest = stamps.__getitem__, digests.__getitem__
        self.text, self.real = texts.__getitem__, reals.__getitem__
        self._of_files: tuple[dict[str, Any], ...] = (stamps, digests, texts, reals)
        self._listings = Memo(self._listing)

    def refresh(self) -> set[str]:
        """Forget what has changed. Returns each changed entry of the directories that it knows."""
        assert self._changes
        entries, directories = self._changes.take()
        if tops := tuple(f"{each}/" for each in directories):
            for memo in (*self._of_files, self._listings):
                for path in [each for each in memo if f"{each}/".startswith(tops)]:
                    self.news.append(path)
                    del memo[path]
        for path in entries:
            place, _, name = path.rpartition("/")
            known = [memo.pop(path) for memo in self._of_files if path in memo]
            if known or name.removesuffix(".gch") in self._parts:
                self.news.append(path)
            if listing := self._listings.get(place):
                _list_again(listing, place, name)
        return entries

    def forget(self, path: str) -> None:
        """To spare memory."""
        for memo in self._of_files:
            memo.pop(path, None)

    def changed_at(self, path: str) -> float:
        found = self.stamp(path)
        return found.ctime_ns if found else float("inf")

    def holds(self, directory: str, name: str) -> bool:
        """Whether a search there would end, at a header or at its precompiled form."""
        self.note_names([name])
        place, _, last = os.path.join(directory, name).rpartition("/")
        return last in self._listings[place].headers

    def found_in(self, directory: str, names: "Names") -> set[str]:
        found: set[str] = set()
        for place, lasts in names.below(self._listings[directory.rstrip("/")].entries):
            present = lasts & self._listings[os.path.join(directory, place).rstrip("/")].headers
            found.update(place + each for each in present)
        return found

    def note_names(self, names: Iterable[str]) -> None:
        """Headers of these names are looked for, so that it is news if one comes or goes."""
        if self._changes:
            self._parts.update("/".join(names).split("/"))

    def _watch(self, path: str) -> None:
        if self._changes:
            self._changes.watch_entry(path)

    def _stamp(self, path: str) -> Stamp | None:
        self._watch(path)
        return stamp_or_none(path)

    def _real(self, path: str) -> str:
        self._watch(path)
        return os.path.realpath(path)

    def _digest(self, path: str) -> str:
        """Empty unless it is a plain file that can be read. A pack may name anything."""
        try:
            self._watch(path)
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return ""
            if status.st_size > _LARGE_BYTES and (found := self.stamp(path)):
                return self._hash_of(path, found)[:DIGEST_DIGITS]
            return hash_file(path, size=status.st_size)[:DIGEST_DIGITS]
        except (OSError, ValueError):
            return ""

    def _text(self, path: str) -> Text:
        try:
            data = read_bytes(path) if self.digest(path) else b""
        except OSError:
            return Text(is_opaque=True)
        named = includes.named_in(data)
        embeds = b"embed" in data and bool(re.search(rb"#[ \t]*embed\b|__has_embed", data))
        is_opaque = includes.COMPUTED in named or embeds or bool(re.search(rb"#[ \t]*import", data))
        return Text(
            frozenset(each.name for each in named if each.name),
            frozenset(each.name for each in named if each.name and each.is_quoted),
            is_opaque,
            embeds,
            includes.may_assemble_files(data),
            b"__builtin_" in data and bool(re.search(_ASKS_WHERE_IT_IS, data)),
            b"__PRETTY_FUNCTION__" in data,
            frozenset(each.name for each in named if each.is_probe),
            includes.probes_unseen_names(data),
            includes.uses_time(data),
        )

    def _listing(self, directory: str) -> _Listing:
        if self._changes:
            self._changes.watch_directory(directory)
        try:
            with os.scandir(directory or "/") as listing:
                entries = {each.name: each.is_file() for each in listing}
        except (OSError, ValueError):
            entries = {}
        headers = {name for name, is_file in entries.items() if is_file}
        headers.update(name[:-4] for name in entries if name.endswith(".gch"))
        return _Listing(set(entries), headers)


class Names:
    """Names of headers, grouped so that a directory is asked for all of them in a few steps."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.all: set[str] = set()
        self._groups: dict[str, dict[str, set[str]]] = {}  # by first part, then by directory
        self.add(names)

    def add(self, names: Iterable[str]) -> set[str]:
        """Returns those that are new."""
        new = set(names) - self.all
        self.all |= new
        for name in new:
            place, slash, last = name.rpartition("/")
            first = place.partition("/")[0]
            first = "" if first in (".", "..") else first
            self._groups.setdefault(first, {}).setdefault(place + slash, set()).add(last)
        return new

    def below(self, entries: set[str]) -> Iterable[tuple[str, set[str]]]:
        """Those that may lie below a directory with these entries."""
        for first in self._groups.keys() & entries | self._groups.keys() & {""}:
            yield from self._groups[first].items()


class News:
    """What has changed on a disk, for one reader of it."""

    def __init__(self, disk: Disk) -> None:
        self._all = disk.news
        self._read = len(disk.news)

    def take(self) -> list[str]:
        """Since the last call."""
        start, self._read = self._read, len(self._all)
        return self._all[start:]


def places_near(news: Collection[str], places: Iterable[str], names: Names) -> list[str]:
    """Those of the directories in which a search for these names may now end otherwise."""
    if not names.all.isdisjoint(news):  # a header that is named by its whole path
        return list(places)
    around = set()
    for path in news:
        while path not in around:
            around.add(path)
            path = path.rpartition("/")[0]
    return [each for each in places if each.rstrip("/") in around]


def _list_again(listing: _Listing, directory: str, name: str) -> None:
    for each in {name, name.removesuffix(".gch")}:
        path = f"{directory}/{each}"
        listing.entries.discard(each)
        listing.headers.discard(each)
        if os.path.lexists(path):
            listing.entries.add(each)
        if os.path.isfile(path) or os.path.lexists(f"{path}.gch"):
            listing.headers.add(each)
