"""The remote stores that have kept this process waiting, and are left out for a while."""

import math
import time

from pchwatch.caches.ccache.asked import Asked
from pchwatch.formats import ccache_stores
from pchwatch.util.masking import store_names

_FROZEN_SECONDS = 300  # for which a store that timed out is not tried again

_timed_out_at: dict[tuple[str, ...], float] = {}  # by time.monotonic


def note_log(asked: Asked, logged: bytes) -> None:
    """Of one call of ours."""
    if (stores := _stores_of(asked)) and ccache_stores.has_waited_in_vain(logged, stores):
        _timed_out_at[stores] = time.monotonic()


def is_frozen(asked: Asked) -> bool:
    return time.monotonic() < _timed_out_at.get(_stores_of(asked), -math.inf) + _FROZEN_SECONDS


def _stores_of(asked: Asked) -> tuple[str, ...]:
    return tuple(store_names(asked.value("remote_storage")))
