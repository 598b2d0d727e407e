"""The stored form of one project's batches, the most recently used first. Each is one job's packs.

    magic    "pchwatch receipts 1\\n"
    then, for each batch:
    sizes    three unsigned 32-bit numbers, little-endian: those of the last three parts
    check    CRC-32 of those parts
    outputs  the first 8 bytes of each receipt's output digest
    sources  4 bytes for each of the ways in which a miss may look for a receipt
    body     a list of each `Pack` as JSON, compressed by zlib

The two indexes let a reader pass over the batches that know nothing of its files. Whoever can write
to the cache can write this, so it has limits, and a batch that is damaged is as good as absent.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from pchwatch.model.receipt import CompileReceipt, Pack
from pchwatch.protocol import codec
from pchwatch.util.errors import FormatError
from pchwatch.util.files import hash_words

VERSION = 1
MAX_BYTES = 16 << 20
MAX_BATCHES = 128
_MAGIC = b"pchwatch receipts %d\n" % VERSION
_HEAD = struct.Struct("<IIII")
_OF_AN_OUTPUT, _OF_A_SOURCE = 8, 4
_MAX_JSON_BYTES = 128 << 20


class Stored(NamedTuple):
    outputs: bytes
    sources: bytes
    body: bytes

    def keys_of_outputs(self) -> Iterator[bytes]:
        return _cut(self.outputs, _OF_AN_OUTPUT)

    def keys_of_sources(self) -> Iterator[bytes]:
        return _cut(self.sources, _OF_A_SOURCE)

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


def key_of(output: str) -> bytes:
    return bytes.fromhex(output[: 2 * _OF_AN_OUTPUT])


def keys_of_source(pack: Pack, receipt: CompileReceipt) -> list[bytes]:
    """Its name with its flags, with its content, and alone."""
    name, recipe = receipt.source.rpartition("/")[2], pack.recipes[receipt.recipe]
    ways = (recipe.flags + recipe.preprocessing, pack.files.get(receipt.source, ""), "")
    return [bytes.fromhex(hash_words([ascii(name), each]))[:_OF_A_SOURCE] for each in ways]


def stored(packs: Sequence[Pack]) -> Stored:
    receipts = [(pack, each) for pack in packs for each in pack.receipts]
    outputs = {key_of(each.output) for _, each in receipts}
    sources = {key for pack, each in receipts for key in keys_of_source(pack, each)}
    body = zlib.compress(codec.dumps(packs), 3)
    return Stored(b"".join(sorted(outputs)), b"".join(sorted(sources)), body)


def read(data: bytes) -> list[Stored]:
    """The batches that are whole."""
    batches, at = list[Stored](), len(_MAGIC)
    for _ in range(MAX_BATCHES) if data.startswith(_MAGIC) and len(data) <= MAX_BYTES else ():
        if at + _HEAD.size > len(data):
            break
        *sizes, check = _HEAD.unpack_from(data, at)
        bounds = list(accumulate(sizes, initial=at + _HEAD.size))
        if (at := bounds[-1]) <= len(data) and zlib.crc32(data[bounds[0] : at]) == check:
            batches.append(Stored(*(data[start:end] for start, end in pairwise(bounds))))
    return batches


def written(batches: Iterable[Stored]) -> bytes:
    """Each once, and as many as there is room for."""
    parts, size = [_MAGIC], len(_MAGIC)
    for batch in list(dict.fromkeys(batches))[:MAX_BATCHES]:
        whole = b"".join(batch)
        part = _HEAD.pack(*map(len, batch), zlib.crc32(whole)) + whole
        if size + len(part) <= MAX_BYTES:
            parts.append(part)
            size += len(part)
    return b"".join(parts)


def _cut(data: bytes, size: int) -> Iterator[bytes]:
    return (data[at : at + size] for at in range(0, len(data), size))
