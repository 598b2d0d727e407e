"""What a GCC PCH recorded of its inputs, on 64-bit little-endian hosts.

Nothing points to these parts, so they are found by searching back from the end of the file:

    names    u64 count, then for each: u64 length, path        (a count of 0 without -MD or -MMD)
    table    u64 count, u64 any-once-only, then sorted entries of u64 size, MD5, u64 once-only
    trailer  u32 __COUNTER__, u64 count of pushed macros, those, and what newer versions append

The table is sorted by its bytes, so names and entries cannot be paired without reading the files.
"""

import os
import re
import struct
from typing import BinaryIO, NamedTuple

from pchwatch.util.errors import FormatError

MAGIC = b"gpch"
UNFINISHED_MAGIC = b"gpcW"
MAX_TAIL_BYTES = 16 << 20

_HEADER_BYTES = 24
_KNOWN_VERSION = b"014"
_LANGUAGES = {b"C": "c", b"+": "c++", b"o": "objective-c", b"O": "objective-c++"}
_ENTRY = struct.Struct("<Q16sQ")
_TRAILER_BYTES = 12
_ROOM_FOR_NEWER_VERSIONS = 4096
_MAX_PATH = 4096
_PUSHED_MACRO = re.compile(rb"..\0{6}[^\0]\0{7}[A-Za-z_$]", re.S)  # count, name's length, name
_FIRST_ENTRY = re.compile(rb"\0{5}[\0\1]\0{7}(?=....\0{4}(?!\0{4}).{16}[\0\1]\0{7})", re.S)


class FileDigest(NamedTuple):
    size: int
    md5: bytes
    once_only: bool


class GccPch(NamedTuple):
    language: str
    identity: str  # the compiler's checksum; another compiler refuses the PCH
    entries: list[FileDigest]
    names: list[str]  # relative to where the compiler ran


def read(stream: BinaryIO, file_size: int) -> GccPch:
    stream.seek(0)
    header = stream.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        raise FormatError("truncated")
    if header[4:5] not in _LANGUAGES or header[5:8] != _KNOWN_VERSION:
        raise FormatError(f"of an unknown format: {header[:8]!r}")
    for window in (1 << 16, 1 << 20, MAX_TAIL_BYTES):
        stream.seek(max(_HEADER_BYTES, file_size - window))
        if found := _search(stream.read(window)):
            return GccPch(_LANGUAGES[header[4:5]], f"gcc {header[8:].hex()}", *found)
        if window >= file_size:
            break
    raise FormatError("truncated, or of an unknown layout: it does not end in a table of inputs")


def _search(tail: bytes) -> tuple[list[FileDigest], list[str]] | None:
    position = 0
    while match := _FIRST_ENTRY.search(tail, position):
        position = match.start() + 1
        start = match.start() - 3
        if start < 8:
            continue
        entries = _table(tail, start)
        names = _names(tail, start) if entries else None
        # A list of names leaves no doubt. Without one, the heap dump before it has lookalikes.
        if entries and names is not None and (names or all(map(_looks_like_md5, entries))):
            return entries, names
    return None


def _looks_like_md5(entry: FileDigest) -> bool:
    return entry.md5.count(0) <= 4 and len(set(entry.md5)) >= 9


def _table(tail: bytes, start: int) -> list[FileDigest] | None:
    count, any_once_only = struct.unpack_from("<QQ", tail, start)
    first = start + 16
    end = first + count * _ENTRY.size
    if not _trailer_is_whole(tail, end):
        return None
    entries, previous = [], b""
    for position in range(first, end, _ENTRY.size):
        raw = tail[position : position + _ENTRY.size]
        size, md5, once_only = _ENTRY.unpack(raw)
        if raw < previous or size >> 32 or once_only > 1:
            return None
        entries.append(FileDigest(size, md5, bool(once_only)))
        previous = raw
    return entries if any_once_only == any(entry.once_only for entry in entries) else None


def _trailer_is_whole(tail: bytes, start: int) -> bool:
    extra = len(tail) - start - _TRAILER_BYTES
    if extra < 0:
        return False
    if struct.unpack_from("<Q", tail, start + 4)[0]:
        return _PUSHED_MACRO.match(tail, start + 4) is not None
    if extra < 8:
        return extra == 0
    # Newer versions append their `#pragma GCC diagnostic` history and stack, behind two counts.
    history, stack = struct.unpack_from("<II", tail, start + _TRAILER_BYTES)
    return bool(0 <= extra - (8 + 16 * history + 4 * stack) <= _ROOM_FOR_NEWER_VERSIONS)


def _names(tail: bytes, end: int) -> list[str] | None:
    """Read the list backwards: a path holds no zero byte, and its length ends in six."""
    names: list[str] = []
    while end >= 8:
        if tail[end - 1] == 0:
            (count,) = struct.unpack_from("<Q", tail, end - 8)
            return names[::-1] if count == len(names) else None
        start = tail.rfind(b"\0", max(0, end - _MAX_PATH), end) + 1
        if start < 8 or struct.unpack_from("<Q", tail, start - 8)[0] != end - start:
            return None
        names.append(os.fsdecode(tail[start:end]))
        end = start - 8
    return None
