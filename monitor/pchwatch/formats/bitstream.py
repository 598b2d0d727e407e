"""LLVM's bitstream container, as far as clang's control block uses it.

A stream is a magic number and a row of blocks. A block starts on a 32-bit boundary with its id, the
width of its abbreviation ids and its length, so one can be skipped unread. It holds sub-blocks,
records, and abbreviations that describe the layout of later records. Bits fill bytes from the low
end. Abbreviations from the BLOCKINFO block are not supported: clang defines none for these blocks.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from pchwatch.util.errors import FormatError

_END_BLOCK, _ENTER_BLOCK, _DEFINE_ABBREVIATION, _UNABBREVIATED, FIRST_ABBREVIATION = range(5)
LITERAL, FIXED, VBR, _ARRAY, _CHAR6, BLOB = range(6)
_MAX_TOP_LEVEL_BLOCKS = 64
_MAX_OPERANDS = 64

Operand = tuple[int, int]  # encoding, and its width or literal value
Record = tuple[list[int], bytes | None]  # the code and operands, and the blob


class Extent(NamedTuple):
    id: int
    width: int
    start: int
    size: int


class Block(NamedTuple):
    id: int
    width: int
    body: bytes


def top_level_blocks(stream: BinaryIO, file_size: int) -> list[Extent]:
    """Where each block lies. Reads eight bytes a block."""
    extents: list[Extent] = []
    position = 4
    while position < file_size:
        stream.seek(position)
        header = stream.read(8)
        if len(header) < 8:
            raise FormatError("truncated")
        word, words = struct.unpack("<II", header)
        if word & 3 != _ENTER_BLOCK or len(extents) == _MAX_TOP_LEVEL_BLOCKS:
            raise FormatError(f"no block starts at byte {position}")
        extents.append(Extent(word >> 2 & 0xFF, word >> 10 & 0xF, position + 8, words * 4))
        position += 8 + words * 4
    if position > file_size:
        raise FormatError(f"truncated: {file_size} of at least {position} bytes")
    return extents


def entries(block: Block) -> Iterator[Record | Block]:
    """The records and the direct sub-blocks of a block."""
    bits = _Bits(block)
    abbreviations: list[list[Operand]] = []
    while (kind := bits.fixed(block.width)) != _END_BLOCK:
        if kind >= FIRST_ABBREVIATION:
            if kind - FIRST_ABBREVIATION >= len(abbreviations):
                raise FormatError("a record uses an undefined abbreviation")
            yield bits.record(abbreviations[kind - FIRST_ABBREVIATION])
        elif kind == _UNABBREVIATED:
            code = bits.vbr(6)
            yield [code, *(bits.vbr(6) for _ in range(bits.vbr(6)))], None
        elif kind == _DEFINE_ABBREVIATION:
            abbreviations.append(bits.abbreviation())
        else:
            block_id, width = bits.vbr(8), bits.vbr(4)
            words = int.from_bytes(bits.aligned_bytes(4), "little")
            yield Block(block_id, width, bits.aligned_bytes(words * 4))


def leading_abbreviations(block: Block) -> tuple[list[list[Operand]], int]:
    """The layouts that a block begins by defining, and the bit at which its records start."""
    bits = _Bits(block)
    layouts = []
    while bits.fixed(block.width) == _DEFINE_ABBREVIATION:
        layouts.append(bits.abbreviation())
    return layouts, bits.position - block.width


class _Bits:
    """Every read takes at least one bit or fails, so no count can loop past the data."""

    def __init__(self, block: Block) -> None:
        if not 2 <= block.width <= 32:
            raise FormatError("a block has an impossible abbreviation width")
        self.data = block.body
        self.position = 0
        self.end = len(block.body) * 8

    def fixed(self, width: int) -> int:
        position = self.position
        self.position = stop = position + width
        if stop > self.end:
            raise FormatError("a block ends in the middle of a record")
        chunk = int.from_bytes(self.data[position >> 3 : (stop + 7) >> 3], "little")
        return chunk >> (position & 7) & ((1 << width) - 1)

    def vbr(self, width: int) -> int:
        more = 1 << (width - 1)
        value = 0
        for shift in range(0, 64 + width, width - 1):
            chunk = self.fixed(width)
            value |= (chunk & (more - 1)) << shift
            if not chunk & more:
                return value
        raise FormatError("a number is wider than 64 bits")

    def aligned_bytes(self, count: int) -> bytes:
        start = (self.position + 31) >> 5 << 2
        self.position = (start + count + 3) >> 2 << 5
        if self.position > self.end:
            raise FormatError("a length reaches past the end of its block")
        return self.data[start : start + count]

    def abbreviation(self) -> list[Operand]:
        count = self.vbr(5)
        if not 0 < count <= _MAX_OPERANDS:
            raise FormatError(f"an abbreviation has {count} operands")
        layout = []
        for _ in range(count):
            if self.fixed(1):
                layout.append((LITERAL, self.vbr(8)))
            elif (encoding := self.fixed(3)) in (FIXED, VBR):
                width = self.vbr(5)
                if width > 32 or (encoding == VBR and width == 1):
                    raise FormatError(f"an operand is {width} bits wide")
                layout.append((encoding, width) if width else (LITERAL, 0))
            elif encoding in (_ARRAY, _CHAR6, BLOB):
                layout.append((FIXED, 6) if encoding == _CHAR6 else (encoding, 0))
            else:
                raise FormatError(f"unknown operand encoding {encoding}")
        if layout[0][0] in (_ARRAY, BLOB):
            raise FormatError("an abbreviation has no record code")
        return layout

    def record(self, layout: list[Operand]) -> Record:
        values: list[int] = []
        for encoding, width in layout:
            if encoding == BLOB:
                return values, self.aligned_bytes(self.vbr(6))
            if encoding == _ARRAY:
                return values + self._array(layout[-1]), None
            read = {FIXED: self.fixed, VBR: self.vbr}.get(encoding)
            values.append(read(width) if read else width)
        return values, None

    def _array(self, element: Operand) -> list[int]:
        encoding, width = element
        if encoding not in (FIXED, VBR):
            raise FormatError("an array has no element type")
        read = self.fixed if encoding == FIXED else self.vbr
        return [read(width) for _ in range(self.vbr(6))]
