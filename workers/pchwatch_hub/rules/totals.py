"""A worker's totals of the builds that the hub counts, since their ledgers do not last. Pure."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from pchwatch.model.misses import CAUSES, REPORTED_WAYS, RESULTS
from pchwatch.model.state import MAX_STORES, CacheUse, TreeState
from pchwatch.model.stores import OUTCOMES, StoreUse

MAX_BUILDERS = 300
_COUNTED_AS = "/"  # which keeps them apart from the totals of a ledger's builder
_OPERATIONS = [f"{kind} {outcome}" for kind, outcomes in OUTCOMES.items() for outcome in outcomes]

_N = TypeVar("_N", int, float)


class Totals(NamedTuple):
    use: CacheUse
    at: float  # of its last build
    is_recurring: bool = False


ByBuilder = Mapping[str, Totals]


def with_build(totals: ByBuilder, builder: str, use: CacheUse, at: float) -> ByBuilder:
    """Where there are too many builders, a name that was used once goes first."""
    old = totals.get(builder)
    new = Totals((old.use if old else CacheUse()).plus(_known_of(use)), at, old is not None)
    others = {name: each for name, each in totals.items() if name != builder}
    if len(others) >= MAX_BUILDERS:
        del others[min(others, key=lambda name: (others[name].is_recurring, others[name].at))]
    return {**others, builder: new}


def without_old(totals: ByBuilder, since: float) -> ByBuilder:
    return {name: each for name, each in totals.items() if each.at >= since}


def as_trees(totals: ByBuilder) -> tuple[TreeState, ...]:
    """With no path and no files, so that all which adds up a builder's trees takes them in."""
    return tuple(
        TreeState("", name, use=each.use._replace(counted_as=_COUNTED_AS))
        for name, each in totals.items()
    )


def _known_of(use: CacheUse) -> CacheUse:
    """Totals last, so they must not gather whatever words are sent."""
    stores = (
        StoreUse(e.store, 0, 0, _only(e.operations, *_OPERATIONS), _only(e.waits, *OUTCOMES))
        for e in use.stores[:MAX_STORES]
    )
    return CacheUse(
        compiles=_only(use.compiles, *RESULTS),
        misses=_only(use.misses, *CAUSES),
        seconds=_only(use.seconds, *CAUSES),
        verified=_only(use.verified, *REPORTED_WAYS),
        seconds_saved=use.seconds_saved,
        stores=tuple(stores),
        unverified=use.unverified,
    )


def _only(counts: Mapping[str, _N], *names: str) -> dict[str, _N]:
    return {name: count for name, count in counts.items() if name in names}
