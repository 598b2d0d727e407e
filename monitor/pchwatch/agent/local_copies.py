"""This machine's copies of what a shared store holds. They can be dropped with no tree at hand."""

import contextlib
import logging
import os
from collections.abc import Iterable, Sequence

from pchwatch.caches import registry as caches
from pchwatch.model.state import CacheStats, RepairResult
from pchwatch.protocol import codec, wire
from pchwatch.util.atomic import replacing
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import read_bytes

_DROPPED = "its copy of the bad entry is removed, so the next build asks the shared store"

log = logging.getLogger("pchwatch")


class LocalCopies:
    """Caches with a shared store are kept in a file, as only a tree could name them again."""

    def __init__(self, state_dir: str) -> None:
        self.caches: tuple[CacheStats, ...] = ()
        self._path = os.path.join(state_dir, "shared-caches.json")
        with contextlib.suppress(OSError, PchwatchError):
            known = codec.loads(tuple[CacheStats, ...], read_bytes(self._path))
            self.caches = tuple(each for each in known if os.path.isdir(each.name))

    def learn(self, stats: Iterable[CacheStats]) -> None:
        known = {each.name: each for each in self.caches}
        known |= {e.name: CacheStats(e.kind, e.name, stores=e.stores) for e in stats if e.up}
        found = tuple(each for each in known.values() if each.stores)[-wire.MAX_CACHES :]
        if found != self.caches:
            self.caches = found
            try:
                with replacing(self._path) as file:
                    file.write(codec.dumps(found))
            except PchwatchError as error:
                log.warning("cannot note which caches share a store: %s", error)

    def drop(self, keys: Sequence[str]) -> list[RepairResult] | None:
        """One result for each cache that held a copy. None: no cache with a store is known."""
        results = []
        for each in (known := self.caches):
            try:
                if caches.kind_of(each.kind).drop_copies(each.name, keys):
                    results.append(RepairResult(each.name, "unverified", _DROPPED))
            except OSError as error:
                results.append(RepairResult(each.name, "failed", describe(error)))
        return results if known else None
