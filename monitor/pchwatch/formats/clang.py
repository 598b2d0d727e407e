"""What a clang PCH recorded of its inputs. docs/formats.md gives the layout."""

import sys
from typing import BinaryIO, NamedTuple

from pchwatch.errors import FormatError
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

MAGIC = b"CPCH"
MAX_CONTROL_BYTES = 32 << 20
# Clang 23 writes 39. The number rises with changes to the AST, which is not read, and LLVM's bots
# run unreleased compilers: so a near version is trusted if every record has a known shape.
_NEWEST_PLAUSIBLE_FORMAT = 63

_AST, _CONTROL, _INPUT_FILES, _OPTIONS, _UNHASHED_CONTROL = 8, 15, 16, 18, 19
_METADATA = 1
_INPUT_FILE, _INPUT_FILE_HASH = 1, 2
_FILE_RECORD, _HASH_RECORD = FIRST_ABBREVIATION, FIRST_ABBREVIATION + 1
_HASH_LAYOUT = [(LITERAL, _INPUT_FILE_HASH), (FIXED, 32), (FIXED, 32)]
# Id, size and mtime; flags, whose number has grown; and in newer versions the name's length.
_INPUT_SHAPES = ("vvvff", "vvvfff", "vvvfffv", "vvvffffv")
_FROM_MEMORY = 0b11  # the flags `overridden` and `transient`
_BLOB_LENGTH_WIDTH = 6
_WINDOW_BYTES = 48
_ALL_ONES = 2**64 - 1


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


def read(stream: BinaryIO, file_size: int) -> ClangPch:
    blocks = {extent.id: extent for extent in top_level_blocks(stream, file_size)}
    if not {_AST, _CONTROL, _UNHASHED_CONTROL} <= blocks.keys():
        raise FormatError("truncated, or of an unknown layout: a block is missing")
    control = blocks[_CONTROL]
    if control.size > MAX_CONTROL_BYTES:
        raise FormatError(f"its control block exceeds the limit of {MAX_CONTROL_BYTES >> 20} MiB")
    stream.seek(control.start)
    metadata, branch, options, inputs = None, b"", b"", None
    for entry in entries(Block(control.id, control.width, stream.read(control.size))):
        if not isinstance(entry, Block):
            if entry[0][0] == _METADATA:
                metadata, branch = entry[0], entry[1] or b""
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
    return ClangPch(major, identity, bool(relocatable), inputs, options, blocks[_AST])


def _input_layout(block: Block) -> tuple[list[tuple[int, int, int]], int]:
    """For each number in an input's record: its width, its mask, and its continuation bit."""
    layouts, start = leading_abbreviations(block)
    if len(layouts) != 2 or layouts[1] != _HASH_LAYOUT:
        raise FormatError("of an unknown layout: its inputs are not files and their hashes")
    code, *operands, blob = layouts[0]
    shape = "".join({VBR: "v", FIXED: "f"}.get(kind, "?") for kind, _ in operands)
    if code != (LITERAL, _INPUT_FILE) or blob[0] != BLOB or shape not in _INPUT_SHAPES:
        raise FormatError(f"of an unknown layout: an input has the operands {shape}")
    flag_bits = sum(width for kind, width in operands if kind == FIXED)
    widths = [width for kind, width in operands if kind == VBR] + [_BLOB_LENGTH_WIDTH]
    fields = [(width, (1 << width - 1) - 1, 1 << width - 1) for width in widths]
    fields.insert(3, (flag_bits, (1 << flag_bits) - 1, 0))
    return fields, start


def _inputs(block: Block) -> list[Input]:
    """The hot loop of `check`. All that lies between two paths is read as one integer."""
    fields, position = _input_layout(block)
    data, id_width, id_mask = block.body, block.width, (1 << block.width) - 1
    from_bytes, encoding = int.from_bytes, sys.getfilesystemencoding()
    inputs: list[Input] = []
    path, size, mtime, flags = "", 0, 0, 0
    while True:
        start = position >> 3
        window = from_bytes(data[start : start + _WINDOW_BYTES], "little") >> (position & 7)
        if path:
            if window & id_mask != _HASH_RECORD:
                raise FormatError("of an unknown layout: an input has no hash record")
            content = window >> id_width & _ALL_ONES
            known = None if content in (0, _ALL_ONES) else content  # older versions write ones
            inputs.append(Input(path, size, mtime, known, flags & _FROM_MEMORY != 0))
            window >>= id_width + 64
            position += id_width + 64
        if window & id_mask != _FILE_RECORD:
            break
        window >>= id_width
        position += id_width
        values = []
        for width, mask, more in fields:
            value, shift = window & mask, width - 1
            while window & more:
                window >>= width
                position += width
                value |= (window & mask) << shift
                shift += width - 1
            window >>= width
            position += width
            values.append(value)
        number, size, mtime, flags = values[:4]
        start, length = (position + 31) >> 5 << 2, values[-1]
        position = (start + length + 3) >> 2 << 5
        # Newer versions may follow the requested name with the one that an overlay gave the file.
        name = data[start : start + min(values[4], length)]
        if number != len(inputs) + 1 or not name or 0 in name or start + length > len(data):
            raise FormatError("of an unknown layout: its inputs are not numbered paths")
        path = name.decode(encoding, "surrogateescape")
    if window & id_mask or len(data) * 8 - position > 64:
        raise FormatError("of an unknown layout: there is more among its inputs than files")
    return inputs
