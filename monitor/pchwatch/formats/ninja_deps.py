""".ninja_deps, read without ninja: its own tools cut off a record that is still being written.

    header  "# ninjadeps\\n", i32 version (4)
    record  u32 size, with the top bit set for a dependency record, then
      path          the path, zero-padded to 4 bytes, then the complement of its id
      dependencies  i32 output id, i64 the output's mtime in ns, i32 input ids

Paths are numbered in order. An output's last record wins. A torn or damaged tail is ignored, as
ninja ignores it.
"""

import os
import struct
from array import array
from collections.abc import Collection, Iterator
from typing import BinaryIO, NamedTuple

from pchwatch.util.errors import FormatError

_MAGIC = b"# ninjadeps\n"
_HEADER_BYTES = 16
_IS_DEPENDENCIES = 1 << 31
_MAX_RECORD = (1 << 19) - 1
_CHUNK = 1 << 20
_TWO_WORDS = struct.Struct("<Ii")


class Dependencies(NamedTuple):
    mtime_ns: int
    inputs: list[str]


def read(stream: BinaryIO, outputs: Collection[str]) -> dict[str, Dependencies]:
    """The records of the named outputs. Memory grows with the number of paths, not of records."""
    return dict(each(stream, outputs))


def each(stream: BinaryIO, outputs: Collection[str]) -> Iterator[tuple[str, Dependencies]]:
    header = stream.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        return
    if not header.startswith(_MAGIC):
        raise FormatError("not a ninja deps log")
    if (version := int.from_bytes(header[-4:], "little")) != 4:
        raise FormatError(f"a ninja deps log of unknown version {version}")
    offsets, latest, _, _ = _scan(stream, {os.fsencode(output) for output in outputs})
    names = _Paths(stream, offsets)
    for output, record in latest.items():
        mtime, *ids = struct.unpack_from(f"<q{len(record) // 4 - 3}I", record, 4)
        try:
            inputs = list(map(names.__getitem__, ids))
        except IndexError:
            continue
        yield os.fsdecode(output), Dependencies(mtime, inputs)


class _Paths(dict[int, str]):
    """By id, each read when it is first needed."""

    def __init__(self, stream: BinaryIO, offsets: "array[int]") -> None:
        self._stream, self._offsets = stream, offsets

    def __missing__(self, number: int) -> str:
        self._stream.seek(self._offsets[number])
        size = int.from_bytes(self._stream.read(4), "little")
        self[number] = path = os.fsdecode(self._stream.read(max(0, size - 4)).partition(b"\0")[0])
        return path


def addition(stream: BinaryIO, output: str, record: Dependencies) -> bytes:
    """What to append, so that this is the output's record. Nothing, behind a damaged tail."""
    names = list(dict.fromkeys(map(os.fsencode, [output, *record.inputs])))
    offsets, _, known, end = _scan(stream, set(names))
    if end != stream.seek(0, os.SEEK_END) or 8 + 4 * len(names) > _MAX_RECORD:
        return b""
    ids, parts = {name: number for number, name in known.items()}, []
    for number, name in enumerate([name for name in names if name not in ids], len(offsets)):
        ids[name], padded = number, name + bytes(-len(name) % 4)
        parts.append(struct.pack(f"<I{len(padded)}si", len(padded) + 4, padded, ~number))
    made, *inputs = (ids[name] for name in names)
    size = _IS_DEPENDENCIES | 12 + 4 * len(inputs)
    parts.append(struct.pack(f"<Iiq{len(inputs)}i", size, made, record.mtime_ns, *inputs))
    return b"".join(parts)


def _scan(
    stream: BinaryIO, wanted: set[bytes]
) -> tuple["array[int]", dict[bytes, bytes], dict[int, bytes], int]:
    """Where each path record starts; the wanted paths' last records, and ids; the sound length."""
    offsets = array("q")
    wanted_ids: dict[int, bytes] = {}
    latest: dict[bytes, bytes] = {}
    wanted_sizes = {(len(name) + 3 & ~3) + 4 for name in wanted}
    unpack = _TWO_WORDS.unpack_from
    base = _HEADER_BYTES
    while True:
        stream.seek(base)
        chunk = stream.read(_CHUNK)
        position, length = 0, len(chunk)
        while position + 8 <= length:
            word, output = unpack(chunk, position)
            size = word & ~_IS_DEPENDENCIES
            if size & 3 or not (8 if word == size else 12) <= size <= _MAX_RECORD:
                return offsets, latest, wanted_ids, base + position
            end = position + 4 + size
            if end > length:
                break
            if word != size:
                if output in wanted_ids:
                    latest[wanted_ids[output]] = chunk[position + 4 : end]
            elif unpack(chunk, end - 8)[1] != ~len(offsets):
                return offsets, latest, wanted_ids, base + position
            else:
                if size in wanted_sizes:
                    name = chunk[position + 4 : end - 4].rstrip(b"\0")
                    if name in wanted:
                        wanted_ids[len(offsets)] = name
                offsets.append(base + position)
            position = end
        if position == 0:
            return offsets, latest, wanted_ids, base + position
        base += position
