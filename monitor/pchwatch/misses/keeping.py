"""Keep in the ledger what each result in a cache was given, for later builds."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from pchwatch.ledger.builds import Compiles
from pchwatch.ledger.entries import Entries, Kept, id_of
from pchwatch.model.misses import Entry, Given
from pchwatch.model.receipt import Held
from pchwatch.model.record import Compile
from pchwatch.receipts.asking import Logged, logged_of
from pchwatch.util.files import Canonical, stamp_or_none

_KEPT_AT_ONCE = 1000


class VouchedHits:
    """A build's hits that receipts have verified. They may be all of a large build."""

    def __init__(self, compiles: Compiles, receipts: Mapping[str, Held]) -> None:
        self._compiles, self._receipts = compiles, receipts
        self._canonical = Canonical()

    def receipt_of(self, call: Compile) -> Held | None:
        is_hit = self._receipts and call.result == "hit"
        return self._receipts.get(self._canonical(call.cwd, call.output)) if is_hit else None

    def each(self) -> Iterator[tuple[Logged, Held]]:
        for call in self._compiles.each() if self._receipts else ():
            if (held := self.receipt_of(call)) and (logged := logged_of(call)):
                yield logged, held

    def keep(self, entries: Entries, build: int, given_of: Callable[[Logged, Held], Given]) -> None:
        """A part at a time, to spare memory."""
        vouched = self.each()
        while part := list(islice(vouched, _KEPT_AT_ONCE)):
            keys = [id_of(logged.entry) for logged, _ in part]
            known, kept, used_again = entries.entries(keys), [], []
            for key, (logged, held) in zip(keys, part, strict=True):
                if is_plain_hit(logged, known.get(key)):
                    used_again.append(key)
                else:
                    kept.append(as_kept(logged, given_of(logged, held)))
            entries.save(build, kept, used_again)


def added_bytes(entries: Entries, compiles: Iterable[Logged]) -> Counter[str]:
    """By cache: the size of those of their results that are not on record."""
    found, results = Counter[str](), set()
    for each in compiles:
        if each.lookup.is_kept and each.entry.result_key not in results:
            results.add(each.entry.result_key)
            found[each.entry.cache] += 0 if entries.entry(id_of(each.entry)) else _size_of(each)
    return found


def is_plain_hit(logged: Logged, known: Entry | None) -> bool:
    """Its inputs are those on record, so they need not be looked at."""
    new = logged.entry
    is_same_place = bool(known and (known.source, known.output) == (new.source, new.output))
    return is_same_place and logged.lookup.is_direct_hit and not logged.may_be_a_base


def as_kept(logged: Logged, given: Given) -> Kept:
    stored_at = logged.call.started_at + logged.call.seconds
    if logged.lookup.is_kept:
        return Kept(given, _size_of(logged), stored_at)
    return Kept(given._replace(entry=given.entry._replace(result_key="")), 0, stored_at)


def _size_of(logged: Logged) -> int:
    """In whole blocks. If the cache has dropped its files already, the output's size stands in."""
    found = list(map(stamp_or_none, logged.lookup.files))
    found = found if found and all(found) else [stamp_or_none(logged.entry.output), None]
    return sum(-(-(each.size if each else 1) // 4096) * 4096 for each in found)
