"""A log as a CI system saved it -> blocks of UTF-8 with no colour codes, NULs or CRs."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from pchwatch.util.errors import FormatError
from pchwatch.util.text import without_bom

BLOCK_BYTES = 256 * 1024
_SAMPLE_BYTES = 8192

_ARCHIVES = {
    b"PK\x03\x04": "zip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\x00": "xz",
    b"BZh91AY": "bzip2",
}
_NOT_IN_TEXT = bytes([*range(1, 7), *range(16, 27), *range(28, 32)])
_LONGEST_ESCAPE = 2048
_ESCAPE = re.compile(
    rb"\x1b(?:\[[0-?]{0,64}+[@-~](?!ha:/)"  # colours and cursor movement
    rb"|\[8mha:[^\x1b\n]{0,2000}"  # Jenkins hides its annotations in concealed text
    rb"|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)"  # GCC's hyperlinks
    rb"|\([0-B])"
)


def clean_blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    blocks = _without_escapes(_as_utf8(_unpacked(chunks)))
    seen_text = False
    for block in blocks:
        if not seen_text and block.strip():
            _refuse_binary(block[:_SAMPLE_BYTES])
            seen_text = True
        yield block
    if not seen_text:
        raise FormatError("the log is empty: it holds no text")


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            if (chunk := next(self._chunks, None)) is None:
                return 0
            self._rest = memoryview(chunk)
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size


def _unpacked(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Blocks of one size, so that the result cannot depend on how the caller cut its chunks."""
    stream = io.BufferedReader(_ChunkStream(chunks))
    head = stream.read(BLOCK_BYTES)
    blocks = chain([head], iter(lambda: stream.read(BLOCK_BYTES), b""))
    for magic, name in _ARCHIVES.items():
        if head.startswith(magic):
            raise FormatError(f"this is a binary {name} file, not a text log: unpack it first")
    if not head.startswith(b"\x1f\x8b"):
        yield from blocks
        return
    try:
        with gzip.GzipFile(fileobj=io.BufferedReader(_ChunkStream(blocks))) as unpacked:
            yield from iter(lambda: unpacked.read(BLOCK_BYTES), b"")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FormatError(
            f"the gzip data is cut short or damaged ({error}); "
            "to read what is left, use: zcat FILE | pchwatch triage -"
        ) from None


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """With no byte order mark it stays as it is: the wordings know what other encodings give."""
    head = next(blocks, b"")
    if (encoding := json.detect_encoding(head)) not in ("utf-16", "utf-32"):
        return chain([without_bom(head)], blocks)
    return map(str.encode, codecs.iterdecode(chain([head], blocks), encoding, "replace"))


def _without_escapes(blocks: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for block in blocks:
        # Dropping NULs also recovers UTF-16 with no mark, as PowerShell appends it to a log.
        text = held + block.replace(b"\0", b"").replace(b"\r", b"\n")
        unfinished = max(text.rfind(b"\n") + 1, len(text) - _LONGEST_ESCAPE)
        cut = text.find(b"\x1b", unfinished)
        text, held = (text, b"") if cut < 0 else (text[:cut], text[cut:])
        yield _ESCAPE.sub(b"", text) if b"\x1b" in text else text
    yield _ESCAPE.sub(b"", held)


def _refuse_binary(sample: bytes) -> None:
    odd = len(sample) - len(sample.translate(None, _NOT_IN_TEXT))
    if odd > len(sample) * 0.3 or (odd >= 16 and odd > len(sample) * 0.04):
        raise FormatError("this is a binary file, not a text log")
