"""How far an audit goes."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple


class Scope(NamedTuple):
    """What to prove, beyond what the screen flags."""

    everything: bool = False
    until: float = 0.0  # by time.monotonic: no other proof starts later
    only: Collection[str] = ()  # these alone, flagged or not
    trusts_compiles_since: float = math.inf  # what the build itself compiled since needs no proof
    trusts_proofs_since: float = math.inf
    suspects_hits_since: float = math.inf  # a step that began then has failed
    is_for_hits: bool = False  # the budget goes to what came from a cache, in random order
    is_unbounded: bool = False  # one of those was wrong already, so the budget does not hold
    spends_if_built_since: float = -math.inf  # and only in a tree with a file as new as this
    proves_cached_pchs: bool = False  # that nothing else verifies
    trusts_receipts: bool = True
    skips_outdated: bool = False  # those of an older compiler, which the build is to make again
    may_guess: bool = False  # see `Units`
    jobs: int = 1
    background: bool = False
    gives_way: Callable[[], bool] = lambda: False
