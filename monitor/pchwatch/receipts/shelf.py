"""The stored form of one project's batches, the most recently used first. Each is one job's packs.

    magic    "pchwatch receipts 1\\n"
    then, for each batch:
    sizes    two unsigned 32-bit numbers, little-endian: those of the index and of the body
    check    CRC-32 of the index and the body
    index    the first 8 bytes of each receipt's output digest
    body     a list of each `Pack` as JSON, compressed by zlib

The index lets a reader pass over the batches that know nothing of its outputs. Whoever can write to
the cache can write this, so it has limits, and a batch that is damaged is as good as absent.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pchwatch.model.receipt import Pack
from pchwatch.protocol import codec
from pchwatch.util.errors import FormatError

VERSION = 1
MAX_BYTES = 16 << 20
MAX_BATCHES = 128
_MAGIC = b"pchwatch receipts %d\n" % VERSION
_HEAD = struct.Struct("<III")
_INDEXED = 8
_MAX_JSON_BYTES = 128 << 20


class Stored(NamedTuple):
    outputs: bytes  # the index
    body: bytes

    def indexed(self) -> Iterator[bytes]:
        return (self.outputs[at : at + _INDEXED] for at in range(0, len(self.outputs), _INDEXED))

    def opened(self) -> tuple[Pack, ...]:
        """Raises FormatError."""
        unpacker = zlib.decompressobj()
        try:
            text = unpacker.decompress(self.body, _MAX_JSON_BYTES)
        except zlib.error as error:
            raise FormatError(f"a batch of receipts is damaged: {error}") from None
        if not unpacker.eof:
            raise FormatError("a batch of receipts is cut short or too large")
        return codec.loads(tuple[Pack, ...], text)


def key_of(digest: str) -> bytes:
    return bytes.fromhex(digest[: 2 * _INDEXED])


def stored(packs: Sequence[Pack]) -> Stored:
    index = b"".join(sorted({key_of(each.output) for pack in packs for each in pack.receipts}))
    return Stored(index, zlib.compress(codec.dumps(packs), 3))


def read(data: bytes) -> list[Stored]:
    """The batches that are whole."""
    batches, at = list[Stored](), len(_MAGIC)
    for _ in range(MAX_BATCHES) if data.startswith(_MAGIC) and len(data) <= MAX_BYTES else ():
        if at + _HEAD.size > len(data):
            break
        index_size, body_size, check = _HEAD.unpack_from(data, at)
        start, at = at + _HEAD.size, at + _HEAD.size + index_size + body_size
        if at <= len(data) and zlib.crc32(data[start:at]) == check:
            batches.append(Stored(data[start : start + index_size], data[start + index_size : at]))
    return batches


def written(batches: Iterable[Stored]) -> bytes:
    """Each once, and as many as there is room for."""
    parts, size = [_MAGIC], len(_MAGIC)
    for index, body in list(dict.fromkeys(batches))[:MAX_BATCHES]:
        part = _HEAD.pack(len(index), len(body), zlib.crc32(index + body)) + index + body
        if size + len(part) <= MAX_BYTES:
            parts.append(part)
            size += len(part)
    return b"".join(parts)
