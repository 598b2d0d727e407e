""".ninja_log: a line for each finished edge, with start, end, mtime, output and command hash."""

import os
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

_MASK = 2**64 - 1
_SLACK_NS = 5 * 10**9  # edges that run side by side are logged a little out of order
_HEADER = re.compile(rb"# ninja log v(\d{1,4})\r?\n")
_LINE = re.compile(rb"\d+\t\d+\t(-?\d{1,20})\t[^\t\n]*\t([0-9a-f]{1,16})\r?\n")


class LogEntry(NamedTuple):
    mtime_ns: int
    command_hash: int


def find(log: bytes, output: str) -> LogEntry | None:
    """The last whole line about an output."""
    needle = b"\t" + os.fsencode(output) + b"\t"
    end = len(log)
    while (position := log.rfind(needle, 0, end)) >= 0:
        end = log.rfind(b"\n", 0, position) + 1
        if line := _LINE.match(log, end):
            return LogEntry(int(line[1]), int(line[2], 16))
    return None


def is_only_entry(log: bytes, output: str, written_ns: int) -> bool:
    """Whether the log shows that an output was built exactly once.

    Compacting the log drops older lines, but shuffles the rest: later outputs then come before it.
    """
    before, *after = log.split(b"\t" + os.fsencode(output) + b"\t")
    earlier = (int(line[1]) for line in _LINE.finditer(before))
    return len(after) == 1 and all(mtime < written_ns + _SLACK_NS for mtime in earlier)


def command_hasher(log: bytes) -> Callable[[bytes], int] | None:
    """The hash function of this log's version, if it is known."""
    return {5: _murmur64a, 6: _murmur64a, 7: _rapidhash}.get(version(log))


def version(log: bytes) -> int:
    """0 if there is no log."""
    header = _HEADER.match(log)
    return int(header[1]) if header else 0


def _murmur64a(data: bytes) -> int:
    multiplier = 0xC6A4A7935BD1E995
    whole = len(data) & ~7
    state = 0xDECAFBADDECAFBAD ^ len(data) * multiplier & _MASK
    for word in struct.unpack_from(f"<{whole // 8}Q", data):
        word = word * multiplier & _MASK
        state = (state ^ (word ^ word >> 47) * multiplier) * multiplier & _MASK
    if whole < len(data):
        state = (state ^ int.from_bytes(data[whole:], "little")) * multiplier & _MASK
    state = (state ^ state >> 47) * multiplier & _MASK
    return state ^ state >> 47


def _rapidhash(data: bytes) -> int:
    """The first version of rapidhash, which ninja 1.13 uses and no library still offers."""
    secrets = (0x2D358DCCAA6C78A5, 0x8BB84B93962EACC9, 0x4B33A62ED433D4A3)
    size = len(data)

    def fold(a: int, b: int) -> int:
        return (a * b & _MASK) ^ (a * b >> 64)

    def word(at: int, width: int = 8) -> int:
        return int.from_bytes(data[at : at + width], "little")

    seed = 0xBDD89AA982704029
    seed ^= fold(seed ^ secrets[0], secrets[1]) ^ size
    if size > 16:
        done = size - size % 48 if size > 48 else 0
        runners = [seed] * 3
        for at in range(0, done, 16):
            runner = at // 16 % 3
            runners[runner] = fold(word(at) ^ secrets[runner], word(at + 8) ^ runners[runner])
        seed = runners[0] ^ runners[1] ^ runners[2]
        if size - done > 16:
            seed = fold(word(done) ^ secrets[2], word(done + 8) ^ seed ^ secrets[1])
        if size - done > 32:
            seed = fold(word(done + 16) ^ secrets[2], word(done + 24) ^ seed)
        a, b = word(size - 16), word(size - 8)
    elif size >= 4:
        step = (size & 24) >> (size >> 3)
        a = word(0, 4) << 32 | word(size - 4, 4)
        b = word(step, 4) << 32 | word(size - 4 - step, 4)
    else:
        a, b = (data[0] << 56 | data[size >> 1] << 32 | data[-1] if size else 0), 0
    product = (a ^ secrets[1]) * (b ^ seed)
    return fold(product & _MASK ^ secrets[0] ^ size, product >> 64 ^ secrets[1])
