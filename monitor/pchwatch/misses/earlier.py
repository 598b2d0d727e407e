"""Which earlier result in a cache a compile is compared with, even after its checkout has moved."""

import os
import re
from collections.abc import Callable, Iterable, Sequence

from pchwatch.model.misses import UNKNOWN_HASH, Entry

Move = tuple[str, str]  # from one directory to another


def earlier_of(
    entries: Sequence[Entry], namesakes: Callable[[Entry], Sequence[Entry]]
) -> list[Entry | None]:
    """`namesakes` have a source of the same name, and the latest comes first."""
    # An edited source is followed to another checkout only if an unedited one has gone there too.
    witnessed = {
        move_of(old.source, new.source)
        for new in entries
        for old in namesakes(new)
        if old.source != new.source and old.source_hash == new.source_hash != UNKNOWN_HASH
        if _is_same_output(old, new)
    }
    return [_best(new, namesakes(new), witnessed) for new in entries]


def _best(new: Entry, namesakes: Iterable[Entry], witnessed: set[Move]) -> Entry | None:
    def is_its_own(old: Entry) -> bool:
        if old.cache != new.cache:
            return (old.source, old.output) == (new.source, new.output)
        if new.result_key and old.result_key == new.result_key:
            return True
        if old.source == new.source:
            hashes = {old.source_hash, new.source_hash} - {UNKNOWN_HASH}
            is_edited = len(hashes) == 2  # which explains a miss even if its target was renamed
            return is_edited or _is_same_output(old, new) or old.flags_hash == new.flags_hash
        return move_of(old.source, new.source) in witnessed and _is_same_output(old, new)

    def likeness(old: Entry) -> tuple[bool, ...]:
        """A tree may take turns at two configurations, and each is compared with itself."""
        return (
            old.cache == new.cache,
            old.result_key == new.result_key,
            bool(new.key) and old.key == new.key,
            old.source == new.source,
            old.flags_hash == new.flags_hash,
            old.output == new.output,
            _is_same_output(old, new),
        )

    return max(filter(is_its_own, namesakes), key=likeness, default=None)


def _is_same_output(old: Entry, new: Entry) -> bool:
    return old.output.removeprefix(old.cwd) == new.output.removeprefix(new.cwd)


def move_of(old: str, new: str) -> Move:
    """The directories in front of the longest ending that both paths have."""
    while True:
        (old_top, old_last), (new_top, new_last) = os.path.split(old), os.path.split(new)
        if old_last != new_last or "/" in (old_top, new_top) or not old_last:
            return old, new
        old, new = old_top, new_top


class Moves:
    """Rewrites an earlier compile's paths to where those files are now."""

    def __init__(self, old: Entry, new: Entry) -> None:
        pairs = [(old.source, new.source), (old.cwd, new.cwd)]
        self.found = dict(move_of(*pair) for pair in pairs if pair[0] != pair[1])
        self._new = dict(self.found)
        if old.source != new.source:
            before, after = move_of(old.source, new.source)
            relative = os.path.relpath(before, old.cwd), os.path.relpath(after, new.cwd)
            self._new |= {relative[0]: relative[1]} if relative[0].strip("./") else {}
            # A build tree that has stayed may lie inside the old checkout.
            self._new.setdefault(old.cwd, new.cwd)
        places = "|".join(map(re.escape, sorted(self._new, key=len, reverse=True)))
        self._pattern = rf"(?<![/.])(?:{places})(?![\w.+-])"

    def applied(self, text: str) -> str:
        if not self._new:
            return text
        return re.sub(self._pattern, lambda found: self._new[found[0]], text)
