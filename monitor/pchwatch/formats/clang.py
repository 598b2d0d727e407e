"""What a clang PCH recorded of its inputs. docs/formats.md gives the limits.

The control block (15) holds the input files (16) and the options (17), which newer versions write
without the search path. The AST is block 8. An input with no hash has all ones there in clang 14,
and zero in clang 22. The paths of a relocatable PCH start at its build's `-isysroot`.
"""

import os
from functools import lru_cache
from typing import BinaryIO, NamedTuple

from pchwatch.formats.bitstream import (
    BLOB,
    FIRST_ABBREVIATION,
    FIXED,
    LITERAL,
    VBR,
    Block,
    Extent,
    entries,
    leading_abbreviations,
    top_level_blocks,
)
from pchwatch.util.errors import FormatError

MAGIC = b"CPCH"
MAX_CONTROL_BYTES = 32 << 20
# Clang 23 writes 39. The number rises with changes to the AST, which is not read, and LLVM's bots
# run unreleased compilers: so a near version is trusted if every record has a known shape.
_NEWEST_PLAUSIBLE_FORMAT = 63

_AST, _CONTROL, _INPUT_FILES, _OPTIONS, _UNHASHED_CONTROL = 8, 15, 16, 17, 19
_METADATA = 1
_DIRECTORY = 4  # with a blob. From clang 16 on, that number is a record with none
_INPUT_FILE, _INPUT_FILE_HASH = 1, 2
_FILE_RECORD, _HASH_RECORD = FIRST_ABBREVIATION, FIRST_ABBREVIATION + 1
_HASH_LAYOUT = [(LITERAL, _INPUT_FILE_HASH), (FIXED, 32), (FIXED, 32)]
# Id, size and mtime; flags, whose number has grown; and in newer versions the name's length.
_INPUT_SHAPES = ("vvvff", "vvvfff", "vvvfffv", "vvvffffv")
_FROM_MEMORY = 0b11  # the flags `overridden` and `transient`
_BLOB_LENGTH_WIDTH = 6
_MAX_PATH = 32_768
_WINDOW_BYTES = 40
_MAX_KNOWN = 4096
_ALL_ONES = 2**64 - 1
_MORE_THAN_FILES = "of an unknown layout: there is more among its inputs than files"

# An input's size and mtime, whether it is virtual, and the lengths of its name and of its blob.
_Numbers = tuple[int, int, bool, int, int]


class Input(NamedTuple):
    path: str
    size: int
    mtime: int  # 0 under -fno-pch-timestamp
    hash: int | None
    virtual: bool  # its text came from memory, not from the file


class ClangPch(NamedTuple):
    major: int
    identity: str  # a compiler with another identity refuses the PCH
    relocatable: bool  # relative paths start at the -isysroot
    inputs: list[Input]
    options: bytes  # language, target, search and preprocessor options, undecoded
    ast: Extent
    format: int
    directory_bytes: int = 0  # of the path into which it was written, where it records that


def read(stream: BinaryIO, file_size: int) -> ClangPch:
    blocks = {extent.id: extent for extent in top_level_blocks(stream, file_size)}
    if not {_AST, _CONTROL, _UNHASHED_CONTROL} <= blocks.keys():
        raise FormatError("truncated, or of an unknown layout: a block is missing")
    control = blocks[_CONTROL]
    if control.size > MAX_CONTROL_BYTES:
        raise FormatError(f"its control block exceeds the limit of {MAX_CONTROL_BYTES >> 20} MiB")
    stream.seek(control.start)
    metadata, branch, directory, options, inputs = None, b"", b"", b"", None
    for entry in entries(Block(control.id, control.width, stream.read(control.size))):
        if not isinstance(entry, Block):
            if entry[0][0] == _METADATA:
                metadata, branch = entry[0], entry[1] or b""
            elif entry[0][0] == _DIRECTORY:
                directory = entry[1] or b""
        elif entry.id == _OPTIONS:
            options = entry.body
        elif entry.id == _INPUT_FILES:
            inputs = _inputs(entry)
    if metadata is None or len(metadata) < 6 or not inputs:
        raise FormatError("of an unknown layout: no version or no list of inputs")
    _, format_major, _, major, _, relocatable = metadata[:6]
    if format_major > _NEWEST_PLAUSIBLE_FORMAT:
        raise FormatError(f"of an unknown format: version {format_major}, from clang {major}")
    identity = f"clang {major} {branch.decode(errors='replace')}".strip()
    identity += f", format {format_major}"
    about = (major, identity, bool(relocatable), inputs, options)
    return ClangPch(*about, blocks[_AST], format_major, len(directory))


_Record = tuple[Input, _Numbers | None, int, int]  # and the next one's numbers, bits and span


def _input_widths(block: Block) -> tuple[tuple[int, ...], int]:
    """The widths of an input's id, size, mtime, flags and lengths, and where the records start."""
    layouts, start = leading_abbreviations(block)
    if len(layouts) != 2 or layouts[1] != _HASH_LAYOUT:
        raise FormatError("of an unknown layout: its inputs are not files and their hashes")
    code, *operands, blob = layouts[0]
    shape = "".join({VBR: "v", FIXED: "f"}.get(kind, "?") for kind, _ in operands)
    if code != (LITERAL, _INPUT_FILE) or blob[0] != BLOB or shape not in _INPUT_SHAPES:
        raise FormatError(f"of an unknown layout: an input has the operands {shape}")
    widths = [width for kind, width in operands if kind == VBR]
    flag_bits = sum(width for kind, width in operands if kind == FIXED)
    return (*widths[:3], flag_bits, *widths[3:], _BLOB_LENGTH_WIDTH), start


def _inputs(block: Block) -> list[Input]:
    """The hot loop of `check`. All that lies between two paths is read as one integer."""
    widths, position = _input_widths(block)
    data, layout = block.body, (block.width, *widths)
    inputs: list[Input] = []
    at = position >> 5 << 2
    following, bits = _file_record(data[at : at + _WINDOW_BYTES], position & 31, layout)
    known = _known_records(layout)
    span = _span(following, bits)
    while following:
        # The bytes from one window to the next decide all, except where the first record starts.
        record = data[at : at + span + _WINDOW_BYTES]
        if not inputs or (found := known.get(record)) is None:
            found = _whole_record(record, following, bits, layout)
            if inputs and len(known) < _MAX_KNOWN:
                known[record] = found
        at += span
        each, following, bits, span = found
        inputs.append(each)
    if not 0 < (len(data) - at) * 8 - bits <= 64:
        raise FormatError(_MORE_THAN_FILES)
    return inputs


def _file_record(data: bytes, skip: int, layout: tuple[int, ...]) -> tuple[_Numbers | None, int]:
    """The numbers of the record that begins `skip` bits in, and where they end. None: no more."""
    kind_width, id_width = layout[:2]
    window = int.from_bytes(data, "little") >> skip
    if (kind := window & (1 << kind_width) - 1) != _FILE_RECORD:
        if kind:
            raise FormatError(_MORE_THAN_FILES)
        return None, skip
    window >>= kind_width
    position = skip + kind_width + id_width
    while window & 1 << id_width - 1:
        window >>= id_width
        position += id_width
    numbers, bits = _numbers(window >> id_width, layout[1:])
    return numbers, position + bits


@lru_cache(maxsize=4)
def _known_records(layout: tuple[int, ...]) -> dict[bytes, _Record]:
    """A tree's PCHs share most of their headers, so most records have been read before."""
    return {}


def _span(numbers: _Numbers | None, bits: int) -> int:
    """The bytes from a window's start to the end of the path that its record announces."""
    return (((bits + 31) >> 5 << 2) + numbers[-1] + 3) & ~3 if numbers else 0


def _whole_record(data: bytes, numbers: _Numbers, bits: int, layout: tuple[int, ...]) -> _Record:
    size, mtime, virtual, name_length, _ = numbers
    name, after = data[(bits + 31) >> 5 << 2 :][:name_length], data[_span(numbers, bits) :]
    window, kind_width = int.from_bytes(after, "little"), layout[0]
    if window & (1 << kind_width) - 1 != _HASH_RECORD:
        raise FormatError("of an unknown layout: an input has no hash record")
    following, bits = _file_record(after, kind_width + 64, layout)
    each = _input(name, size, mtime, window >> kind_width & _ALL_ONES, virtual)
    return each, following, bits, _span(following, bits)


def _numbers(window: int, widths: tuple[int, ...]) -> tuple[_Numbers, int]:
    """With the bits that they take."""
    values, bits = [], 0
    for index, width in enumerate(widths[1:]):
        mask = (1 << width) - 1
        payload = mask if index == 2 else mask >> 1  # the flags have a fixed width
        value = shift = 0
        while (chunk := window & mask) > payload:
            value |= (chunk & payload) << shift
            window, bits, shift = window >> width, bits + width, shift + width - 1
        values.append(value | chunk << shift)
        window, bits = window >> width, bits + width
    # Newer versions may follow the requested name with the one that an overlay gave the file.
    name_length = min(values[3], values[-1])
    return (values[0], values[1], values[2] & _FROM_MEMORY != 0, name_length, values[-1]), bits


def _input(name: bytes, size: int, mtime: int, content: int, virtual: bool) -> Input:
    if not 0 < len(name) <= _MAX_PATH or 0 in name:
        raise FormatError("of an unknown layout: an input has no path")
    known = None if content in (0, _ALL_ONES) else content  # older versions write all ones
    return Input(os.fsdecode(name), size, mtime, known, virtual)
