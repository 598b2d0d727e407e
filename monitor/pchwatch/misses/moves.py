"""Where an earlier compile's files are now, if its checkout or a package of headers has moved."""

import os
import re
from collections.abc import Iterator

from pchwatch.model.misses import Given

Move = tuple[str, str]  # from one directory to another

_NAMES_A_DIRECTORY = r"(?s)(?:-I|-isystem|-iquote|-idirafter|-F) ?(.+)"
_MADE_UP = r"[\da-f]{8}[^/]*$|(?:^|/)(?:pip-[a-z-]+|\.?tmp\.?)\w{6,}$"  # as by Conan, pip or mktemp


def move_of(old: str, new: str) -> Move:
    """The directories in front of the longest ending that both paths have."""
    while True:
        (old_top, old_last), (new_top, new_last) = os.path.split(old), os.path.split(new)
        if old_last != new_last or "/" in (old_top, new_top) or not old_last:
            return old, new
        old, new = old_top, new_top


class Moves(dict[str, str]):
    """From a text with an earlier compile's paths, to the same with the present ones.

    The compiles that have moved alike share one.
    """

    def __init__(self, old: Given, new: Given) -> None:
        before, now = old.entry, new.entry
        pairs = [(before.source, now.source), (before.cwd, now.cwd)]
        self.of_the_checkout = dict(move_of(*pair) for pair in pairs if pair[0] != pair[1])
        places = dict(self.of_the_checkout)
        if before.source != now.source:
            was, is_now = move_of(before.source, now.source)
            relative = os.path.relpath(was, before.cwd), os.path.relpath(is_now, now.cwd)
            places |= {relative[0]: relative[1]} if relative[0].strip("./") else {}
            # A build tree that has stayed may lie inside the old checkout.
            places.setdefault(before.cwd, now.cwd)
        self._use(places)
        self.of_packages = dict(self._packages(old, new))
        self._use(places | self.of_packages)

    def __missing__(self, text: str) -> str:
        self[text] = moved = self._applied(text)
        return moved

    @property
    def has_any(self) -> bool:
        return bool(self._places)

    def _use(self, places: dict[str, str]) -> None:
        names = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
        self._places, self._pattern = places, rf"(?<![/.])(?:{names})(?![\w.+-])"

    def _applied(self, text: str) -> str:
        if not self._places:
            return text
        return re.sub(self._pattern, lambda found: self._places[found[0]], text)

    def _packages(self, old: Given, new: Given) -> Iterator[Move]:
        """Directories of headers that have made-up names, or else hold the very same files."""
        earlier, present = _directories_of(old), _directories_of(new)
        moved = list(map(self._applied, earlier))
        was = [each for each, to in zip(earlier, moved, strict=True) if not {each, to} & {*present}]
        now = [each for each in present if each not in (*earlier, *moved)]
        for before, after in map(move_of, was, now) if len(was) == len(now) else ():
            is_made_up = re.search(_MADE_UP, before) and re.search(_MADE_UP, after)
            if is_made_up or _is_copy(old, new, before, after):
                yield before, after


def key_of_moves(old: Given, new: Given) -> object:
    """Equal for pairs of compiles that have moved alike."""
    before, now = old.entry, new.entry
    checkout = before.source != now.source and move_of(before.source, now.source)
    return checkout, before.cwd, now.cwd, before.flags_hash, now.flags_hash


def _directories_of(given: Given) -> list[str]:
    return [found[1] for each in given.flags if (found := re.fullmatch(_NAMES_A_DIRECTORY, each))]


def _is_copy(old: Given, new: Given, before: str, after: str) -> bool:
    read = {each for each in old.inputs or () if f" {before}/" in each}
    moved = {each.replace(f" {before}/", f" {after}/") for each in read}
    return bool(read) and moved.issubset(new.inputs or ())
