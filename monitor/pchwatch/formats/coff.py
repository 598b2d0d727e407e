"""COFF object files, as compilers for Windows write them, with or without /bigobj."""

import base64
import struct
from collections.abc import Callable

from pchwatch.formats.sections import Names, ObjectFile, Pieces, Section, Symbol
from pchwatch.util.errors import FormatError

_BIG = b"\0\0\xff\xff"
# A file begins with its machine: x86, x86-64, ARM, ARM64 or ARM64EC.
MAGICS = (b"\x4c\x01", b"\x64\x86", b"\xc4\x01", b"\x64\xaa", b"\x41\xa6", _BIG)

_SECTION = struct.Struct("<8s6I2HI")
_RELOCATION = struct.Struct("<IIH")
_MANY_RELOCATIONS = 1 << 24  # a section's flag: the first relocation holds their count
_OF_A_FILE = 103  # a symbol's class


def read(data: bytes, is_wanted: Callable[[bytes], bool]) -> ObjectFile:
    """The sections whose names are wanted, and the symbols that lie in no other."""
    try:
        return _read(data, is_wanted)
    except (struct.error, LookupError, ValueError):
        raise FormatError("a damaged COFF file") from None


def _read(data: bytes, is_wanted: Callable[[bytes], bool]) -> ObjectFile:
    is_big, pieces = data.startswith(_BIG), Pieces(data)
    top = struct.Struct("<6xH36xIII" if is_big else "<HH4xII4x")
    machine, count, symbols_at, symbol_count = top.unpack_from(data)
    entry = struct.Struct("<8sIiHBB" if is_big else "<8sIHHBB")
    table = pieces.cut(symbols_at, symbol_count * entry.size)
    strings = Names(data[symbols_at + len(table) :])
    headers = list(_SECTION.iter_unpack(pieces.cut(top.size, count * _SECTION.size)))
    names = [_section_name(each[0].rstrip(b"\0"), strings) for each in headers]
    wanted = list(map(is_wanted, names))

    symbols, targets, number = [], {}, 0
    while number < symbol_count:
        short, value, home, kind, storage, extra = entry.unpack_from(table, number * entry.size)
        is_long = short.startswith(bytes(4))
        name = strings.at(int.from_bytes(short[4:], "little")) if is_long else short.rstrip(b"\0")
        targets[number], is_placed = name, 0 < home <= count
        if storage != _OF_A_FILE and (not is_placed or wanted[home - 1]):
            place = names[home - 1] if is_placed else b"[%d]" % home
            symbols.append(Symbol(name, place, (value, kind, storage)))
        number += 1 + extra

    sections = []
    for name, is_kept, header in zip(names, wanted, headers, strict=True):
        _, _, _, size, start, relocations_at, _, length, _, flags = header
        if not is_kept:
            continue
        if flags & _MANY_RELOCATIONS:
            length = max(0, _RELOCATION.unpack_from(data, relocations_at)[0] - 1)
            relocations_at += _RELOCATION.size
        rows = _RELOCATION.iter_unpack(pieces.cut(relocations_at, length * _RELOCATION.size))
        relocations = [(offset, kind, targets[symbol], 0) for offset, symbol, kind in rows]
        content = pieces.cut(start, size) if start else b""
        sections.append(Section(name, (flags, size), content, relocations))
    return ObjectFile((machine,), sections, symbols)


def _section_name(short: bytes, strings: Names) -> bytes:
    """A long one is an offset among the strings: `/` and decimal, or `//` and base 64."""
    if short.startswith(b"//"):
        return strings.at(int.from_bytes(base64.b64decode(b"AA" + short[2:])))
    return strings.at(int(short[1:])) if short.startswith(b"/") else short
