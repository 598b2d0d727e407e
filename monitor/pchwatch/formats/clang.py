"""What a clang PCH recorded of its inputs. docs/formats.md gives the layout."""

import os
from typing import BinaryIO, NamedTuple

from pchwatch.errors import FormatError
from pchwatch.formats.bitstream import Block, Extent, entries, top_level_blocks

MAGIC = b"CPCH"
MAX_CONTROL_BYTES = 32 << 20
# Clang 23 writes 39. The number rises with changes to the AST, which is not read, and LLVM's bots
# run unreleased compilers: so a near version is trusted if every record has a known shape.
_NEWEST_PLAUSIBLE_FORMAT = 63

_AST, _CONTROL, _INPUT_FILES, _OPTIONS, _UNHASHED_CONTROL = 8, 15, 16, 18, 19
_METADATA = 1
_INPUT_FILE, _INPUT_FILE_HASH = 1, 2
_NO_HASH = (0, 2**64 - 1)  # older versions write all ones
# Operand counts, with the code: id, size, mtime, overridden, transient, then what versions added.
_PLAIN_LAYOUTS = (6, 7)
_TWO_NAME_LAYOUTS = (8, 9)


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


def _inputs(block: Block) -> list[Input]:
    inputs: list[Input] = []
    files: list[tuple[list[int], bytes]] = []
    hashes: dict[int, int] = {}
    for entry in entries(block):
        if isinstance(entry, Block):
            continue
        values, blob = entry
        if values[0] == _INPUT_FILE and blob:
            files.append((values, blob))
        elif values[0] == _INPUT_FILE_HASH and len(values) == 3:
            if (value := values[1] | values[2] << 32) not in _NO_HASH:
                hashes[len(files)] = value
        else:
            raise FormatError(f"of an unknown layout: record {values[0]} among its inputs")
    for number, (values, name) in enumerate(files, 1):
        if len(values) in _TWO_NAME_LAYOUTS and 0 < values[-1] <= len(name):
            name = name[: values[-1]]  # as requested; a name that an overlay gave it may follow
        elif len(values) not in _PLAIN_LAYOUTS:
            raise FormatError(f"of an unknown layout: an input has {len(values) - 1} operands")
        if values[1] != number or b"\0" in name:
            raise FormatError("of an unknown layout: its inputs are not numbered paths")
        virtual = bool(values[4] or values[5])
        inputs.append(Input(os.fsdecode(name), values[2], values[3], hashes.get(number), virtual))
    return inputs
