"""Relocatable ELF files, of either width and byte order. GCC's compiled modules are such too."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from pchwatch.formats.sections import Names, ObjectFile, Pieces, Relocation, Section, Symbol
from pchwatch.util.errors import FormatError

MAGIC = b"\x7fELF"

_SYMBOLS, _RELA, _NO_BITS, _REL, _GROUP, _SYMBOL_SECTIONS = 2, 4, 8, 9, 17, 18
_OF_A_SECTION, _OF_A_FILE = 3, 4  # types of symbol
_FIRST_RESERVED, _ESCAPED = 0xFF00, 0xFFFF  # section numbers
_TABLE_NAMES = (b"", b".strtab", b".shstrtab")


class _Header(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def read(data: bytes, is_wanted: Callable[[bytes], bool]) -> ObjectFile:
    """The sections whose names are wanted, and the symbols that lie in no other."""
    try:
        return _File(data).read(is_wanted)
    except (struct.error, IndexError, ValueError, OverflowError):
        raise FormatError("a damaged ELF file") from None


class _File:
    def __init__(self, data: bytes) -> None:
        self._pieces = Pieces(data)
        self._is_wide, self._order = data[4] == 2, "<" if data[5] == 1 else ">"
        self._word = word = "Q" if self._is_wide else "I"
        top = struct.unpack_from(f"{self._order}HHI3{word}I6H", data, 16)
        self._machine = (*data[4:8], top[1], top[6])
        start, count, names = top[5], top[11], top[12]
        layout = struct.Struct(f"{self._order}II4{word}II2{word}")
        # Numbers too large for the file's header are in that of section 0.
        first = _Header(*layout.unpack_from(data, start))
        table = self._pieces.cut(start, (count or first.size) * layout.size)
        self._headers = [_Header(*each) for each in layout.iter_unpack(table)]
        strings = Names(self._data(self._headers[first.link if names == _ESCAPED else names]))
        self._names = [strings.at(each.name) for each in self._headers]

    def read(self, is_wanted: Callable[[bytes], bool]) -> ObjectFile:
        tables = (_SYMBOLS, _RELA, _REL, _GROUP, _SYMBOL_SECTIONS)
        sections = {
            number: Section(name, (h.type, h.flags, h.size, h.alignment), self._data(h), [])
            for number, (name, h) in enumerate(zip(self._names, self._headers, strict=True))
            if h.type not in tables and name not in _TABLE_NAMES and is_wanted(name)
        }
        symbols, targets = self._symbols(sections)
        for header in self._headers:
            if header.type in (_REL, _RELA) and header.info in sections:
                sections[header.info].relocations.extend(self._relocations(header, targets))
        return ObjectFile(self._machine, list(sections.values()), symbols)

    def _symbols(self, sections: dict[int, Section]) -> tuple[list[Symbol], list[bytes]]:
        """Those to show, and what a relocation means by each number."""
        by_type = {each.type: each for each in self._headers}
        if (table := by_type.get(_SYMBOLS)) is None:
            return [], []
        names = Names(self._data(self._headers[table.link]))
        escaped = self._data(by_type[_SYMBOL_SECTIONS]) if _SYMBOL_SECTIONS in by_type else b""
        layout = self._order + ("IBBHQQ" if self._is_wide else "IIIBBH")
        symbols, targets = [], []
        for number, row in enumerate(struct.iter_unpack(layout, self._data(table))):
            info, other, home, value, size = row[1:] if self._is_wide else (*row[3:], *row[1:3])
            is_placed = 0 < home < _FIRST_RESERVED or home == _ESCAPED
            if home == _ESCAPED:
                (home,) = struct.unpack_from(f"{self._order}I", escaped, 4 * number)
            place = self._names[home] if is_placed else b"[%d]" % home
            targets.append(names.at(row[0]) or place)
            if info & 15 not in (_OF_A_SECTION, _OF_A_FILE) and (not is_placed or home in sections):
                symbols.append(Symbol(targets[-1], place, (info, other, value, size)))
        return symbols, targets

    def _relocations(self, header: _Header, targets: list[bytes]) -> list[Relocation]:
        layout = f"{self._order}{3 if header.type == _RELA else 2}{self._word}"
        bits = 32 if self._is_wide else 8
        return [
            (offset, info & (1 << bits) - 1, targets[info >> bits], sum(addend))
            for offset, info, *addend in struct.iter_unpack(layout, self._data(header))
        ]

    def _data(self, header: _Header) -> bytes:
        return b"" if header.type == _NO_BITS else self._pieces.cut(header.offset, header.size)
