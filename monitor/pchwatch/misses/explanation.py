"""Give each compile that did not hit one cause. There is no I/O here but through `Past`.

Where several things changed, an unavoidable one is the cause, since the hit was lost anyway. So
the seconds of an avoidable cause are what its fix would have saved.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from pchwatch.caches.lookup import Lookup
from pchwatch.misses import wording
from pchwatch.misses.differences import Differences, short_name
from pchwatch.misses.earlier import Shelved, earlier_of, nearest_of
from pchwatch.misses.moves import Moves, key_of_moves
from pchwatch.model.misses import (
    Entry,
    Given,
    Losses,
    Reason,
    grouped,
)
from pchwatch.model.stores import StoreUse, health_of
from pchwatch.util.text import in_bytes

_QUICK_SECONDS = 1


class Past(Protocol):
    def namesakes(self, entry: Entry) -> Sequence[Entry]:
        """The results that caches have held for sources of this name, the latest first."""

    def given(self, entry: Entry) -> Given | None: ...

    def why_made(self, content: str) -> Reason | None:
        """Why the PCH or module with this hash differed from the one before."""

    def used_bytes(self, cache: str) -> int: ...


class Looked(NamedTuple):
    """One compile of the build."""

    lookup: Lookup
    is_hit: bool
    seconds: float
    given: Given | None = None  # None: it is a plain hit, or it makes no file that is known
    shelved: Callable[[], Sequence[Shelved]] = tuple


class Explanation:
    def __init__(self, compiles: Sequence[Looked], past: Past) -> None:
        self._compiles, self._past = compiles, past
        wanted = {
            at: each.given
            for at, each in enumerate(compiles)
            if each.given and (each.given.made or not each.is_hit)
        }
        self._moves: dict[object, Moves] = {}
        self._differences = self._by_the_ledger(wanted)
        self._differences |= self._by_receipts(wanted)
        self._reach = Counter(h for e in self._differences.values() for h in e.changed_headers)
        self._makers = {each.made: at for at, each in wanted.items() if each.made}
        self._has_pchs = any(each.made or each.bases for each in wanted.values())
        self._is_barren = not self._differences and not any(each.is_hit for each in compiles)
        self._whys: dict[int, Reason | None] = {}

    def _by_the_ledger(self, wanted: Mapping[int, Given]) -> dict[int, Differences]:
        earlier = earlier_of([each.entry for each in wanted.values()], self._past.namesakes)
        return {
            at: self._compared(at, old, new)
            for (at, new), entry in zip(wanted.items(), earlier, strict=True)
            if entry and (old := self._past.given(entry))
        }

    def _by_receipts(self, wanted: Mapping[int, Given]) -> dict[int, Differences]:
        """Where the ledger knows nothing, or a receipt can tell more."""
        known, found = self._differences, {}
        due = {at: new for at, new in wanted.items() if at not in known or self._is_open(at)}
        nearest = nearest_of([(new.entry, self._compiles[at].shelved()) for at, new in due.items()])
        for (at, new), shelved in zip(due.items(), nearest, strict=True):
            if shelved is None:
                continue
            has_our_result = shelved.entry.result_key == new.entry.result_key
            is_wanted = at not in known or shelved.is_elsewhere or has_our_result
            if is_wanted and (old := shelved.given(new)):
                differences = self._compared(at, old, new)
                if at not in known or not differences.is_edited:
                    found[at] = differences
        return found

    def _is_open(self, at: int) -> bool:
        """Another machine may have compiled that edit, or a store may have held that result."""
        found = self._differences[at]
        is_dropped = found.old.entry.result_key == found.new.entry.result_key
        return found.is_edited or (is_dropped and bool(self._compiles[at].lookup.stores))

    def _compared(self, at: int, old: Given, new: Given) -> Differences:
        if (key := key_of_moves(old, new)) not in self._moves:
            self._moves[key] = Moves(old, new)
        return Differences(old, new, self._compiles[at].lookup, self._moves[key])

    def reasons(self) -> list[Reason | None]:
        """In the order of the compiles. A hit has none."""
        return [
            None if each.is_hit else each.lookup.refusal() or self._why_missed(at)
            for at, each in enumerate(self._compiles)
        ]

    def losses(self, chosen: Iterable[tuple[int, Reason | None]]) -> Losses:
        """Of the compiles at these places, each with its reason."""
        reasons = dict(chosen)
        lost = [(why, self._compiles[at].seconds) for at, why in reasons.items() if why]
        sharing = Counter(why.fix for why, _ in lost)
        lost = [(_unless_in_vain(why, sharing[why.fix], seconds), seconds) for why, seconds in lost]
        refused = sum(why.id == "uncacheable" for why, _ in lost)
        against = Counter(e.old.entry.build for e in self._differences.values() if not e.old.whose)
        most = max(against, key=against.__getitem__, default=None)
        return Losses(len(reasons) - len(lost), len(lost) - refused, refused, grouped(lost), most)

    def why_made(self, at: int) -> Reason | None:
        """Why this compile's PCH or module is not the earlier one, whether or not it was a hit."""
        if at not in self._whys:
            self._whys[at] = None  # modules that import each other end here
            found, compile_ = self._differences.get(at), self._compiles[at]
            if found and found.old.made == found.new.made:
                self._whys[at] = found.old.why
            elif found:
                is_miss = not compile_.is_hit and not compile_.lookup.refusal()
                self._whys[at] = self._why_missed(at) if is_miss else self._change(found)
        return self._whys[at]

    def _why_missed(self, at: int) -> Reason:
        why, found = self._cause_of_the_miss(at), self._differences.get(at)
        whose = found and found.old.whose
        return why._replace(compared_with=whose.in_words) if whose else why

    def _cause_of_the_miss(self, at: int) -> Reason:
        lookup, given = self._compiles[at].lookup, self._compiles[at].given
        if given is None:
            return Reason("unexplained", "the cache's log does not name its source and output")
        if (found := self._differences.get(at)) is None:
            return lookup.remote_failure() or self._first_seen(given.entry, lookup)
        old, new = found.old.entry, given.entry
        if not new.result_key or old.result_key != new.result_key:
            return self._change(found) or found.unexplained()
        # The result's key does not cover a clang PCH's macros or its inputs' mtimes.
        if not lookup.has_asked_by_result_key and (
            other := self._change(found) or lookup.passed_over(found.name)
        ):
            return other
        if failure := lookup.remote_failure():
            return failure
        whose = found.old.whose
        if shared := [each for each in lookup.stores if whose and each in whose.stores]:
            return _dropped_by(shared[0])
        if old.cache == new.cache:
            return self._evicted(lookup)
        return self._change(found) or found.unexplained()

    def _first_seen(self, entry: Entry, lookup: Lookup) -> Reason:
        if self._is_barren and (why := lookup.without_a_writer()):
            return why
        is_known = any(each.source == entry.source for each in self._past.namesakes(entry))
        how = "for this target" if is_known else "with this cache"
        detail = f"no recorded build has compiled {short_name(entry.source, entry)} {how}"
        return Reason("first-seen", detail + ", and it is read-only" * (not lookup.is_kept))

    def _change(self, found: Differences) -> Reason | None:
        """The surest first. A new compiler also changes headers, and a PCH's headers its users'."""
        command = [*found.of_the_settings(), *found.of_the_flags()]
        command += [*found.of_the_paths(self._has_pchs), *found.of_the_packages()]
        own = [*found.of_the_source(), *found.of_the_compiler()]
        ids: set[str] = {each.id for each in own + command}
        bases = [self._of_a_base(found, path, ids) for path in found.changed_bases]
        headers = sorted(
            found.changed_headers, key=lambda e: (found.can_be_helped(e), -self._reach[e])
        )
        edits = [found.of_a_header(each) for each in headers[:1]]
        reasons = [*own, *filter(None, bases), *edits, *command, *found.of_the_time()]
        reasons = reasons or [*found.of_the_search(), *found.of_lesser_settings()]
        reasons = reasons or [*found.of_the_time(is_last_resort=True)]
        return next((e for e in reasons if not e.avoidable), None) or _all_of(reasons)

    def _of_a_base(self, found: Differences, path: str, own: set[str]) -> Reason | None:
        """None if what changed the PCH or module has changed this compile too, as a flag does."""
        content, name = found.new.bases[path], found.name(path)
        at = self._makers.get(content)
        root = self._past.why_made(content) if at is None else self.why_made(at)
        if root is None:
            detail = f"{name} changed, and no recorded build says why"
            return None if own else Reason("pch-changed", detail, subject=name)
        if root.id in own - {"source-changed"}:
            return None
        because = root.detail.partition(" changed, because ")[2] if root.id == "pch-changed" else ""
        detail = f"{name} changed, because {because or root.detail}"
        subject = root.subject if because else f"{root.id} {root.subject or root.detail}"
        return root._replace(id="pch-changed", detail=detail, subject=subject)

    def _evicted(self, lookup: Lookup) -> Reason:
        used, limit = self._past.used_bytes(lookup.place), lookup.limit_bytes
        sizes = f"the week's builds use {in_bytes(used)}"
        sizes += f", and its limit is {in_bytes(limit)}" if limit else ""
        detail = f"the cache {lookup.place} had the result, and dropped it; {sizes}"
        return Reason("evicted", detail, True, lookup.fix_for_size(used), lookup.place)


def _all_of(reasons: Sequence[Reason]) -> Reason | None:
    """Each alone would lose the hit, so only all their fixes together bring it back."""
    if len(reasons) < 2:
        return next(iter(reasons), None)
    lines = (line for each in reasons for line in (each.fix or "").split("\n"))
    return reasons[0]._replace(
        detail="; also, ".join(each.detail for each in reasons),
        fix="\n".join(dict.fromkeys(lines)),
        subject=" ".join(each.subject for each in reasons),
    )


def _unless_in_vain(why: Reason, compiles: int, seconds: float) -> Reason:
    """A stamp that costs one quick compile already has a small source of its own."""
    is_apart = compiles == 1 and seconds < _QUICK_SECONDS
    return why._replace(fix=wording.without_moving(why.fix)) if why.fix and is_apart else why


def _dropped_by(store: str) -> Reason:
    health = health_of(StoreUse(store, ailments={"dropping": 1}))
    assert health
    return Reason("evicted", health.detail, True, health.fix, store)
