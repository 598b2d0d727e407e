"""Which earlier result in a cache a compile is compared with, even after its checkout has moved."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pchwatch.misses.moves import Move, move_of
from pchwatch.model.misses import UNKNOWN_HASH, Entry, Given


class Shelved(NamedTuple):
    """An earlier compile of a source with the same name, as its receipt tells of it."""

    entry: Entry
    is_this_projects: bool  # for certain
    is_elsewhere: bool  # see `Whose`
    has_our_flags: bool
    is_of_our_job: bool
    given: Callable[[Given], Given | None]  # from the compile that it is compared with


def earlier_of(
    entries: Sequence[Entry], namesakes: Callable[[Entry], Sequence[Entry]]
) -> list[Entry | None]:
    """Of a ledger's. `namesakes` have a source of the same name, and the latest comes first."""
    witnessed = _witnessed((old, new) for new in entries for old in namesakes(new))

    def best(new: Entry) -> Entry | None:
        own = (old for old in namesakes(new) if _is_its_own(old, new, witnessed))
        return max(own, key=lambda old: _likeness(old, new), default=None)

    return list(map(best, entries))


def nearest_of(compiles: Sequence[tuple[Entry, Sequence[Shelved]]]) -> list[Shelved | None]:
    """Of the receipts that come with each, the latest first."""
    witnessed = _witnessed((old.entry, new) for new, shelved in compiles for old in shelved)

    def best(new: Entry, shelved: Sequence[Shelved]) -> Shelved | None:
        own = (
            old
            for old in shelved
            if _is_its_own(old.entry, new, witnessed)
            or (old.is_this_projects and _is_same_output(old.entry, new))
        )
        return max(own, key=lambda old: _nearness(old, new), default=None)

    return [best(*each) for each in compiles]


def _witnessed(pairs: Iterable[tuple[Entry, Entry]]) -> set[Move]:
    """An edited source is followed to another checkout only if an unedited one went there too."""
    return {
        move_of(old.source, new.source)
        for old, new in pairs
        if old.source != new.source and old.source_hash == new.source_hash != UNKNOWN_HASH
        if _is_same_output(old, new)
    }


def _is_its_own(old: Entry, new: Entry, witnessed: set[Move]) -> bool:
    if old.cache != new.cache:
        return (old.source, old.output) == (new.source, new.output)
    if new.result_key and old.result_key == new.result_key:
        return True
    if old.source == new.source:
        hashes = {old.source_hash, new.source_hash} - {UNKNOWN_HASH}
        is_edited = len(hashes) == 2  # which explains a miss even if its target was renamed
        return is_edited or _is_same_output(old, new) or old.flags_hash == new.flags_hash
    return move_of(old.source, new.source) in witnessed and _is_same_output(old, new)


def _likeness(old: Entry, new: Entry) -> tuple[bool, ...]:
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


def _nearness(old: Shelved, new: Entry) -> tuple[bool, ...]:
    """Another machine's compile of this very source shows a hit that could have been had."""
    has_our_source = old.entry.source_hash == new.source_hash
    return (
        old.entry.result_key == new.result_key,
        old.is_elsewhere and has_our_source,
        bool(new.key) and old.entry.key == new.key,
        old.has_our_flags,
        old.is_of_our_job,
        _is_same_output(old.entry, new),
        old.entry.source == new.source,
    )


def _is_same_output(old: Entry, new: Entry) -> bool:
    return old.output.removeprefix(old.cwd) == new.output.removeprefix(new.cwd)
