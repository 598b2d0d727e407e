"""Was a PCH built from another checkout? A cache that ignores absolute paths serves such ones."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from pchwatch.model.evidence import Difference
from pchwatch.util.files import Snapshot, read_bytes

_TELLS_COPIES_APART = (b"pragma once", b"__FILE__")


def differences(
    inputs: Sequence[str], expected: Sequence[str], files: Snapshot
) -> list[Difference]:
    """`expected` is what this tree's compile reads, and `inputs` what the PCH says that it read."""
    read = {found.identity for path in inputs if (found := files[path])}
    found_differences = []
    for path in dict.fromkeys(expected):
        if (found := files[path]) and found.identity not in read:
            name = f"/{os.path.basename(path)}"
            others = [each for each in inputs if each.endswith(name) and files[each]]
            if others:
                other = max(others, key=partial(_shared_tail, os.path.realpath(path)))
                found_differences.append(
                    Difference(path, "checkout", os.path.realpath(other), None)
                )
    return found_differences


def are_twins(found: Sequence[Difference]) -> bool:
    """Whether it makes no difference, at present, which of each pair of files is read."""
    texts = ((read_bytes(str(each.input)), read_bytes(str(each.recorded))) for each in found)
    return all(a == b and not any(mark in a for mark in _TELLS_COPIES_APART) for a, b in texts)


def _shared_tail(one: str, other: str) -> int:
    pairs = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
