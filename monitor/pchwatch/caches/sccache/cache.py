"""sccache as a `Cache`: its statistics, its modes, and what its key covers."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from pchwatch.caches.base import Advisor, Cache, Mode, Overwriter, Usage
from pchwatch.caches.sccache.advice import Advice
from pchwatch.caches.sccache.repair import Overwriting
from pchwatch.caches.sccache.server import Server
from pchwatch.model.command import Variables
from pchwatch.model.misses import Counts
from pchwatch.model.state import CacheStats
from pchwatch.util.errors import PchwatchError
from pchwatch.util.masking import masked_text

_KEPT = {
    f"SCCACHE_{name}"
    for name in ("DIR", "CONF", "CACHE_SIZE", "DIRECT", "EXTRAFILES", "SERVER_PORT", "SERVER_UDS")
} | {"SCCACHE_C_CUSTOM_CACHE_BUSTER"}
_UNREADABLE = (PchwatchError, OSError, ValueError, LookupError, TypeError, AttributeError)
_ERRORS = ("cache_errors", "cache_timeouts", "cache_read_errors", "cache_write_errors")
_REFUSALS = {"compile_fails": "the compile failed", "non_cacheable_compilations": "not cacheable"}


class Sccache(Cache):
    name = "sccache"
    may_start_server = True

    @classmethod
    def kept_variables(cls, names: Collection[str]) -> Collection[str]:
        """Many of its other variables hold the credentials of a remote store."""
        return _KEPT.intersection(names)

    def statistics(self) -> CacheStats | None:
        """None while no server runs: it exits when idle, and its counters go with it."""
        if not (server := Server(self)).is_running():
            return None
        try:
            answer = server.statistics()

            def total(*names: str) -> int:
                return sum(_count(answer["stats"].get(name, 0)) for name in names)

            return CacheStats(
                self.name,
                server.name,
                hits=total("cache_hits"),
                misses=total("cache_misses"),
                errors=total(*_ERRORS),
                uncacheable=total("requests_not_cacheable", "non_cacheable_compilations"),
                size_bytes=answer.get("cache_size"),
                limit_bytes=answer.get("max_cache_size"),
            )
        except _UNREADABLE:
            return CacheStats(self.name, server.name, up=False)

    def counts(self) -> Counts | None:
        if not (server := Server(self)).is_running():
            return Counts(server.name)
        try:
            stats = server.statistics()["stats"]
            spent = stats["compiler_write_duration"]
            refusals = {
                **{masked_text(why): int(count) for why, count in stats["not_cached"].items()},
                **{words: _count(stats[name]) for name, words in _REFUSALS.items()},
            }
            return Counts(
                server.name,
                _count(stats["cache_hits"]),
                _count(stats["cache_misses"]),
                spent["secs"] + spent["nanos"] / 1e9,
                sum(_count(stats.get(name, 0)) for name in _ERRORS),
                refusals,
            )
        except _UNREADABLE:
            return None

    def variables(self, mode: Mode) -> Variables:
        return {"SCCACHE_RECACHE": "1"} if mode == "overwrite" else {}

    def key_omits(self, usage: Usage) -> bool:
        return True

    @cached_property
    def overwriter(self) -> Overwriter:
        return Overwriting(self)

    @cached_property
    def advisor(self) -> Advisor:
        return Advice(self.command)


def _count(value: Any) -> int:
    """A counter is a number, or a number for each language."""
    return int(sum(value["counts"].values()) if isinstance(value, dict) else value)
