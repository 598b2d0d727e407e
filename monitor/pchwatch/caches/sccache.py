"""sccache, whose every command starts a server if none is running. Asking must not."""

import contextlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pchwatch.caches.base import Cache, Hole, Mode, Overwritten, Replay, Usage
from pchwatch.caches.lookup import Counts
from pchwatch.model.command import Variables
from pchwatch.model.findings import Finding, Project
from pchwatch.model.state import CacheStats
from pchwatch.system.endpoints import is_listening
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.util.errors import PchwatchError
from pchwatch.util.masking import masked_text

_ASK_SECONDS = 10
_STOP_SECONDS = 30
_KEPT = {
    f"SCCACHE_{name}"
    for name in ("DIR", "CONF", "CACHE_SIZE", "DIRECT", "EXTRAFILES", "SERVER_PORT", "SERVER_UDS")
} | {"SCCACHE_C_CUSTOM_CACHE_BUSTER"}
_UNREADABLE = (PchwatchError, OSError, ValueError, LookupError, TypeError, AttributeError)
_DEFAULT_PORT = "4226"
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
        if not self._is_running():
            return None
        address = self._name()
        try:
            answer = self._stats()

            def total(*names: str) -> int:
                return sum(_count(answer["stats"].get(name, 0)) for name in names)

            return CacheStats(
                self.name,
                address,
                hits=total("cache_hits"),
                misses=total("cache_misses"),
                errors=total(*_ERRORS),
                uncacheable=total("requests_not_cacheable", "non_cacheable_compilations"),
                size_bytes=answer.get("cache_size"),
                limit_bytes=answer.get("max_cache_size"),
            )
        except _UNREADABLE:
            return CacheStats(self.name, address, up=False)

    def counts(self) -> Counts | None:
        if not self._is_running():
            return Counts(self._name())
        try:
            stats = self._stats()["stats"]
            spent = stats["compiler_write_duration"]
            refusals = {
                **{masked_text(why): int(count) for why, count in stats["not_cached"].items()},
                **{words: _count(stats[name]) for name, words in _REFUSALS.items()},
            }
            return Counts(
                self._name(),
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

    @contextlib.contextmanager
    def repairing(self) -> Iterator[None]:
        was_running = self._is_running()
        try:
            yield
        finally:
            # A server with our environment must not stay on to serve the next build.
            if not was_running and self.program and self._is_running():
                self._tell(_STOP_SECONDS, "--stop-server")

    def overwrite(self, replay: Replay, usage: Usage) -> Overwritten:
        is_pch = usage.kind == "pch"
        is_the_builds = not is_pch and replay.run(self.command.text) == replay.proof
        replay.run(self.command.with_environment(self.variables("overwrite")))
        replay.keep()
        if not is_pch:
            not_held = f"the sccache reached from here did not hold that {usage.noun}"
            return Overwritten(None if is_the_builds else not_held, is_the_builds)
        why = "sccache gives both versions of a header one key, so the fault can come back"
        return Overwritten(why)

    def advice(self, usage: Usage, project: Project) -> Iterator[Finding]:
        yield Finding(
            "sccache-pch",
            "error",
            "sccache keys a PCH by its preprocessed text, which leaves out macro definitions. "
            "After an edit to a macro it serves the old PCH. No setting of sccache prevents that: "
            "build without the PCH, compile it without sccache, or use ccache in depend mode.",
            project.disabling_pchs() or "# take sccache out of the PCH's compile command",
        )

    def closing(self, hole: Hole, files: Sequence[str]) -> str | None:
        if hole == "new-header":
            is_off = (self.command.variables.get("SCCACHE_DIRECT") or "").lower() in (
                "false",
                "off",
                "0",
            )
            return None if is_off else "# or start sccache's server with SCCACHE_DIRECT=false"
        named = "# list the files that it misses, by absolute path, in SCCACHE_EXTRAFILES"
        return (
            ""
            if hole == "module"
            else None
            if self.command.variables.get("SCCACHE_EXTRAFILES")
            else named
        )

    def _address(self) -> tuple[str | None, str]:
        """The server's Unix socket, and the port that counts if there is none."""
        variables = {**os.environ, **self.command.variables}
        port = variables.get("SCCACHE_SERVER_PORT") or _DEFAULT_PORT
        return variables.get("SCCACHE_SERVER_UDS"), port

    def _name(self) -> str:
        socket, port = self._address()
        return socket or f"127.0.0.1:{port}"

    def _stats(self) -> Any:
        return json.loads(self._tell(_ASK_SECONDS, "--show-stats", "--stats-format=json"))

    def _is_running(self) -> bool:
        socket, port = self._address()
        if socket:
            return is_listening(socket.replace("\\x00", "\0", 1))
        return port.isdecimal() and is_listening(int(port))

    def _tell(self, seconds: float, *words: str) -> str:
        command, variables = [self.program or self.name, *words], self.command.variables
        return run_for_tree(self.root, command, "/", variables, time_limit(seconds)).stdout


CACHE = Sccache


def _count(value: Any) -> int:
    """A counter is a number, or a number for each language."""
    return int(sum(value["counts"].values()) if isinstance(value, dict) else value)
