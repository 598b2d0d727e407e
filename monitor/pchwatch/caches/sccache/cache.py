"""sccache as a `Cache`: its statistics, its modes, and what its key covers."""

import contextlib
import os
import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from pchwatch.caches.base import Advisor, Breakage, Cache, Calls, Carrier, Mode, Overwriter, Usage
from pchwatch.caches.lookup import Lookup
from pchwatch.caches.sccache import server, settings
from pchwatch.caches.sccache.advice import Advice
from pchwatch.caches.sccache.calls import SccacheCalls
from pchwatch.caches.sccache.carrier import SccacheCarrier
from pchwatch.caches.sccache.lookup import SccacheLookup
from pchwatch.caches.sccache.repair import Overwriting
from pchwatch.model.command import Variables
from pchwatch.model.misses import Counts
from pchwatch.model.record import Compile
from pchwatch.model.state import CacheStats
from pchwatch.system.users import other_owner
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.masking import masked_text

_KEPT = {
    f"SCCACHE_{name}"
    for name in ("DIR", "CONF", "CACHE_SIZE", "DIRECT", "EXTRAFILES", "SERVER_PORT", "SERVER_UDS")
} | {"SCCACHE_C_CUSTOM_CACHE_BUSTER", "SCCACHE_BASEDIRS", "SCCACHE_LOCAL_RW_MODE"}
_UNREADABLE = (PchwatchError, OSError, ValueError, LookupError, TypeError, AttributeError)
_ERRORS = ("cache_errors", "cache_timeouts", "cache_read_errors", "cache_write_errors")
_REFUSALS = {
    "compile_fails": "the compile failed",
    "non_cacheable_compilations": "not cacheable",
    "forced_recaches": "SCCACHE_RECACHE is set",
}
_RUST = "Rust"
_REFUSALS_OF_RUST = r"crate-type|incremental|missing (?:input|output_dir|emit|crate_name)|.*--emit"


class Sccache(Cache):
    name = "sccache"
    may_start_server = True

    @classmethod
    def kept_variables(cls, names: Collection[str]) -> Collection[str]:
        """Many of its other variables hold the credentials of a remote store."""
        return _KEPT.intersection(names)

    @classmethod
    def new_calls(cls) -> Calls:
        return SccacheCalls()

    @classmethod
    def lookup_of(cls, call: Compile) -> Lookup:
        return SccacheLookup(call)

    @classmethod
    def drop_copies(cls, name: str, keys: Sequence[str]) -> bool:
        """The name may also be that of its server. A running one takes a lost file for a miss."""
        if not os.path.isdir(name) and (process := server.process_at(name)):
            name = settings.settings_of(process.environment).directory
        valid = (key for key in keys if re.fullmatch(r"[0-9a-f]{64}", key))
        found = list(filter(os.path.isfile, (os.path.join(name, *key[:2], key) for key in valid)))
        for path in found:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        return bool(found)

    def carrier(self) -> Carrier | None:
        """A server for another user's store would have that user's variables, and our rights."""
        is_ours = not (self.root and other_owner(self.root))
        return SccacheCarrier(self.program if is_ours else None, self._server.environment())

    def statistics(self) -> CacheStats | None:
        """None while no server runs: it exits when idle, and its counters go with it."""
        if not self._server.is_running():
            return None
        try:
            answer = self._server.statistics()
            store = settings.settings_of(self._server.environment()).store

            def total(*names: str) -> int:
                return sum(_count(answer["stats"].get(name, 0)) for name in names)

            return CacheStats(
                self.name,
                self._server.name,
                hits=total("cache_hits"),
                misses=total("cache_misses"),
                errors=total(*_ERRORS),
                uncacheable=total("requests_not_cacheable", "non_cacheable_compilations"),
                size_bytes=answer.get("cache_size"),
                limit_bytes=answer.get("max_cache_size"),
                stores=(store,) if store else (),
            )
        except _UNREADABLE:
            return CacheStats(self.name, self._server.name, up=False)

    def counts(self) -> Counts | None:
        if not self._server.is_running():
            return Counts(self._server.name)
        try:
            return _counts_in(self._server.name, self._server.statistics()["stats"])
        except _UNREADABLE:
            return None

    def breakage(self, crashed: Compile | None, environment: Mapping[str, str]) -> Breakage | None:
        why = next(iter(crashed.notes), "") if crashed else self._why_no_server_starts(environment)
        past_it = settings.variables_of_a_stand_in(settings.new_stand_in(), environment)
        return Breakage(why, past_it, "without its store") if why else None

    def _why_no_server_starts(self, environment: Mapping[str, str]) -> str:
        if not self.program or self._server.is_running():
            return ""
        try:
            with server.private(self.program, environment):
                return ""
        except (PchwatchError, OSError) as error:
            return f"its server did not start: {describe(error)}"

    def is_set_up(self) -> bool:
        found = settings.settings_of(self._server.environment())
        return bool(found.store) or os.path.isdir(found.directory)

    def command_past_it(self) -> str:
        """No variable keeps it from putting the options in another order."""
        text, start = self.command.text, self.command.program_start
        word = f"{shlex.quote(self.command.cache or '')} "
        if word not in text[start : self.command.span[1]]:  # as where it poses as the compiler
            return super().command_past_it()
        return text[:start] + text[start:].replace(word, "", 1)

    def variables(self, mode: Mode) -> Variables:
        return {"SCCACHE_RECACHE": "1"} if mode == "overwrite" else {}

    def key_omits(self, usage: Usage) -> bool:
        return True

    @cached_property
    def overwriter(self) -> Overwriter:
        return Overwriting(self, self._server)

    @cached_property
    def advisor(self) -> Advisor:
        return Advice(self.command, self._server)

    @cached_property
    def _server(self) -> server.Server:
        return server.Server(self.program, self.command.variables, self.root)


def _counts_in(name: str, stats: Any) -> Counts:
    spent = stats["compiler_write_duration"]
    apart = Counter({e: stats[f"cache_{e}"]["counts"].get(_RUST, 0) for e in ("hits", "misses")})
    refusals = {words: _count(stats[counter]) for counter, words in _REFUSALS.items()}
    for why, count in stats["not_cached"].items():
        if re.fullmatch(_REFUSALS_OF_RUST, why):
            apart["not cacheable"] += int(count)
        else:
            refusals[masked_text(why)] = int(count)
    return Counts(
        name,
        _count(stats["cache_hits"]) - apart["hits"],
        max(0, _count(stats["cache_misses"]) - apart["misses"] - stats["forced_recaches"]),
        spent["secs"] + spent["nanos"] / 1e9,
        sum(_count(stats.get(counter, 0)) for counter in _ERRORS),
        refusals,
        +apart,
    )


def _count(value: Any) -> int:
    """A counter is a number, or a number for each language."""
    return int(sum(value["counts"].values()) if isinstance(value, dict) else value)
