"""The note that a step leaves in a tree when a cure was not followed by a rebuild.

The artefacts are right from then on, so nothing else would keep a later step from passing with the
old program. It lies in the tree, since the later step may have another ledger.
"""

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pchwatch.protocol import codec
from pchwatch.util.atomic import replacing
from pchwatch.util.errors import FormatError
from pchwatch.util.files import read_if_present, stamp_or_none

NAME = ".pchwatch-unmade"


class Unmade(NamedTuple):
    step: str  # a hash of its command and its directory
    groups: tuple[Mapping[str, str], ...]  # paths and versions. One file of each has to change


def leave_note(root: str, step: str, groups: Iterable[Iterable[str]]) -> None:
    """What an earlier note still asks for is kept. Raises PchwatchError."""
    earlier = unmade_in(root)
    every = [*(earlier.groups if earlier else ()), *filter(None, map(_versions, groups))]
    if every:
        with replacing(os.path.join(root, NAME)) as file:
            file.write(codec.dumps(Unmade(step, tuple(every))))


def unmade_in(root: str) -> Unmade | None:
    """What is left of the note there. One that asks for nothing more is removed."""
    path = os.path.join(root, NAME)
    if (stored := read_if_present(path)) is None:
        return None
    try:
        note = codec.loads(Unmade, stored)
    except FormatError:
        return Unmade("", (_versions([path]),))
    left = [now for each in note.groups if (now := _versions(each)) and now.items() <= each.items()]
    if not left:
        with contextlib.suppress(OSError):
            os.unlink(path)
    return note._replace(groups=tuple(left)) if left else None


def _versions(paths: Iterable[str]) -> dict[str, str]:
    return {path: found.version for path in paths if (found := stamp_or_none(path))}
