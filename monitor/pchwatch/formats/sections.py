"""What the readers of object files return. Nothing in it depends on a table's numbering."""

from typing import NamedTuple

from pchwatch.util.errors import FormatError

# Where in its section, of which type, against which symbol or section, and what is added.
Relocation = tuple[int, int, bytes, int]


class Section(NamedTuple):
    name: bytes
    attributes: tuple[int, ...]
    data: bytes
    relocations: list[Relocation]


class Symbol(NamedTuple):
    name: bytes
    section: bytes  # its name. A number in brackets stands for one that is no real section
    attributes: tuple[int, ...]


class ObjectFile(NamedTuple):
    machine: tuple[int, ...]
    sections: list[Section]
    symbols: list[Symbol]


class Names:
    """A table of zero-ended names. A small file must not unfold into a huge one."""

    def __init__(self, table: bytes) -> None:
        self._table = table
        self._known: dict[int, bytes] = {}
        self._room = 64 * len(table) + 4096

    def at(self, offset: int) -> bytes:
        if offset not in self._known:
            self._known[offset] = self._table[offset : self._table.index(0, offset)]
            self._room -= len(self._known[offset])
            if self._room < 0:
                raise FormatError("its names overlap beyond reason")
        return self._known[offset]


class Pieces:
    """Cuts ranges out of a file. Together they cannot be much longer than the file."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._room = 2 * len(data)

    def cut(self, start: int, size: int) -> bytes:
        self._room -= size
        if self._room < 0 or (size and start + size > len(self._data)):
            raise FormatError("truncated, or its parts overlap")
        return self._data[start : start + size]
