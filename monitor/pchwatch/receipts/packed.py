"""A receipt's inputs, as their places among its pack's files."""

import base64
import zlib
from array import array
from collections.abc import Iterable
from itertools import accumulate, pairwise

from pchwatch.util.errors import FormatError

_MAX_INPUTS = 1 << 20


def packed(places: Iterable[int]) -> str:
    """The steps from each to the next, which are small and repeat."""
    steps = (after - before for before, after in pairwise([0, *sorted(places)]))
    return base64.b64encode(zlib.compress(array("I", steps), 1)).decode()


def unpacked(text: str) -> list[int]:
    try:
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(base64.b64decode(text), 4 * _MAX_INPUTS)
        if unpacker.eof:
            return list(accumulate(array("I", data)))
    except (ValueError, zlib.error):
        pass
    raise FormatError("a receipt's list of inputs is damaged")
