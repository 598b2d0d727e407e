"""A static library: a magic line, then members, each a header of 60 bytes and its data."""

from collections.abc import Iterator
from typing import BinaryIO

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"  # it names its members, and does not hold them
_HEADER_BYTES = 60


def members(stream: BinaryIO) -> Iterator[tuple[int, int]]:
    """The offset and size of each member's data, as far as the file is sound."""
    at = len(MAGIC) if stream.read(len(MAGIC)) == MAGIC else 0
    while at and (header := stream.read(_HEADER_BYTES))[48:58].strip().isdigit():
        size, at = int(header[48:58]), at + _HEADER_BYTES
        # BSD puts a long name in front of the data.
        digits = header[3:16].strip() if header.startswith(b"#1/") else b""
        name = min(int(digits), size) if digits.isdigit() else 0
        yield at + name, size - name
        at = stream.seek(at + size + size % 2)
