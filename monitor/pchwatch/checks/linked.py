"""The programs and libraries that may rest on a wrong artefact, where no manifest says which do."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator

from pchwatch.formats import ar, elf
from pchwatch.util.files import Stamp, hash_file, stamp_or_none

_PROGRAM_MAGICS = (elf.MAGIC, b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class Linked:
    """Made before a cure, and asked after the build has run again."""

    def __init__(
        self,
        tops: Collection[str],
        pchs: Collection[str] = (),
        objects: Collection[str] = (),
        gone_since_ns: int = 0,
    ) -> None:
        """`gone_since_ns` stands for the time of a wrong file that is no longer there."""
        stamps = {path: found for path in (*pchs, *objects) if (found := stamp_or_none(path))}
        self._tops = tops
        self._since_ns = min((each.mtime_ns for each in stamps.values()), default=gone_since_ns)
        self._before = dict(self._present()) if stamps or gone_since_ns else {}
        wrong = {(stamps[path].size, hash_file(path)) for path in stamps.keys() & objects}
        self._holders = [path for path in self._before if _holds_one_of(path, wrong)]

    def not_remade(self) -> list[list[str]]:
        """Groups of files, of each of which the build should have made at least one again.

        An archive that holds one of the objects is a group. So are all files, if none was linked.
        """
        now = dict(self._present()) if self._before else {}
        kept = sorted(path for path in now if now[path] == self._before.get(path))
        holders = [[each] for each in self._holders if each in kept]
        return holders or ([kept] if kept and len(kept) == len(now) else [])

    def _present(self) -> Iterator[tuple[str, Stamp]]:
        for top in self._tops:
            for place, _, names in os.walk(top):
                for path in (f"{place}/{name}" for name in names):
                    found = stamp_or_none(path)
                    if found and found.mtime_ns >= self._since_ns and _is_linked(path):
                        yield path, found


def _is_linked(path: str) -> bool:
    with contextlib.suppress(OSError):
        if stat.S_ISREG(mode := os.lstat(path).st_mode):
            with open(path, "rb") as file:
                head = file.read(len(ar.MAGIC))
            is_program = bool(mode & stat.S_IXUSR) and head.startswith(_PROGRAM_MAGICS)
            return is_program or head in (ar.MAGIC, ar.THIN_MAGIC)
    return False


def _holds_one_of(path: str, objects: Collection[tuple[int, str]]) -> bool:
    """The objects are given by their size and hash."""
    sizes = {size for size, _ in objects}
    with contextlib.suppress(OSError), open(path, "rb") as file:
        alike = (each for each in ar.members(file) if each[1] in sizes)
        return any((size, hash_file(path, at, size)) in objects for at, size in alike)
    return False
