"""The files as they are now, as receipts name them. Each is read once."""

import os
import re
import stat
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from pchwatch.formats import includes
from pchwatch.util.files import Stamp, hash_file, read_bytes, stamp_or_none

DIGITS = 24  # of a digest that is kept
_LARGE_BYTES = 1 << 20  # for which a remembered hash is quicker than the file


class Text(NamedTuple):
    """What a source or a header asks for, whatever its conditions."""

    names: frozenset[str] = frozenset()
    quoted: frozenset[str] = frozenset()  # those that are looked for beside it first
    is_opaque: bool = False  # it may read files whose names cannot be seen in it
    embeds: bool = False
    assembles: bool = False


class Disk:
    def __init__(self, root: str, hash_of: Callable[[str, Stamp], str]) -> None:
        self._hash_of = hash_of
        self._tops: list[str] = []
        while root != "/":
            self._tops.append(root)
            root = os.path.dirname(root)
        self._top = re.compile(
            "|".join(f"({re.escape(e)})(?![^/=:,])" for e in self._tops) or "(?!)"
        )
        self.stamp = cache(stamp_or_none)
        self.digest = cache(self._digest)
        self.text = cache(self._text)
        self.files_in = cache(self._files_in)
        self.real = cache(os.path.realpath)

    def portable(self, path: str) -> str:
        found = self._top.match(path)
        return _numbered(found) + path[found.end() :] if found else path

    def portable_flag(self, flag: str) -> str:
        """Only to be compared: it cannot be turned back."""
        return self._top.sub(_numbered, flag)

    def placed(self, portable: str) -> str:
        """Empty if this tree has no such place."""
        if not portable.startswith("<"):
            return portable
        number, _, rest = portable[1:].partition(">")
        is_known = number.isdecimal() and len(number) < 4 and int(number) < len(self._tops)
        return self._tops[int(number)] + rest if is_known else ""

    def changed_at(self, path: str) -> float:
        found = self.stamp(path)
        return found.ctime_ns if found else float("inf")

    def holds(self, directory: str, name: str) -> bool:
        """Whether a search there would end, at a header or at its precompiled form."""
        place, _, last = os.path.join(directory, name).rpartition("/")
        return last in self.files_in(place)

    def found_in(self, directory: str, names: "Names") -> set[str]:
        found: set[str] = set()
        for place, lasts in names.below(_entries(directory)):
            present = lasts & self.files_in(os.path.join(directory, place).rstrip("/"))
            found.update(place + each for each in present)
        return found

    def _digest(self, path: str) -> str:
        """Empty unless it is a plain file that can be read. A pack may name anything."""
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return ""
            found = self.stamp(path) if status.st_size > _LARGE_BYTES else None
            return (self._hash_of(path, found) if found else hash_file(path))[:DIGITS]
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
        )

    def _files_in(self, directory: str) -> frozenset[str]:
        """A compiler passes by a directory with a header's name, but GCC takes `NAME.gch`."""
        try:
            with os.scandir(directory or "/") as listing:
                entries = list(listing)
            files = [each.name for each in entries if each.is_file()]
        except (OSError, ValueError):
            return frozenset()
        return frozenset([*files, *(e.name[:-4] for e in entries if e.name.endswith(".gch"))])


class Names:
    """Names of headers, grouped so that a directory is asked for all of them in a few steps."""

    def __init__(self, names: Iterable[str]) -> None:
        self._groups: dict[str, dict[str, set[str]]] = {}  # by first part, then by directory
        for name in names:
            place, slash, last = name.rpartition("/")
            first = place.partition("/")[0]
            first = "" if first in (".", "..") else first
            self._groups.setdefault(first, {}).setdefault(place + slash, set()).add(last)

    def below(self, entries: set[str]) -> Iterable[tuple[str, set[str]]]:
        """Those that may lie below a directory with these entries."""
        for first in self._groups.keys() & {"", *entries}:
            yield from self._groups[first].items()


def _numbered(top: re.Match[str]) -> str:
    return f"<{(top.lastindex or 1) - 1}>"


def _entries(directory: str) -> set[str]:
    try:
        return set(os.listdir(directory))
    except (OSError, ValueError):
        return set()
