"""How one of sccache's entries is overwritten, and whether that lasts."""

import contextlib
from collections.abc import Iterator

from pchwatch.caches.base import Cache, Overwriter, Overwritten, Replay, Usage
from pchwatch.caches.sccache import server
from pchwatch.caches.sccache.settings import settings_of
from pchwatch.system.users import other_owner
from pchwatch.util.errors import CannotRun

_ONE_KEY = (
    "sccache gives {} one key, so the fault can come back; `pchwatch run` mends it in each job"
)
# A new run of the preprocessor shows these, or they are no compile's result at all.
_CURED_BY_OVERWRITING = {"shadowed", "new", "missing", "damaged", "mtime"}


class Overwriting(Overwriter):
    def __init__(self, cache: Cache, reached: server.Server) -> None:
        self._cache, self._server = cache, reached

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        was_running = self._server.is_running()
        try:
            yield
        finally:
            # A server with our environment must not stay on to serve the next build.
            if not was_running and self._cache.program and self._server.is_running():
                self._server.stop()

    def steps(self, usage: Usage) -> list[str]:
        return [f"run: {self._cache.command_in('overwrite')}"]

    def overwrite(self, replay: Replay, usage: Usage) -> Overwritten:
        is_pch = usage.kind == "pch"
        is_the_builds = not is_pch and replay.run(self._cache.command.text) == replay.known_entry
        stored = replay.run(self._cache.command_in("overwrite"))
        replay.keep()
        found, call = settings_of(self._server.environment()), usage.recorded
        if found.is_read_only:
            return Overwritten("the cache is read-only")
        if is_pch:
            return Overwritten(_ONE_KEY.format("both versions of a header"))
        if call and call.result == "uncacheable":
            return Overwritten(keeps_it=False)
        if call and not is_the_builds:  # another repair may have overwritten the entry already
            then = [
                call.settings.get(each, ("", ""))[1] for each in ("cache_dir", "remote_storage")
            ]
            is_the_builds = then == [found.directory, found.store]
        if not is_the_builds:
            return Overwritten(f"the sccache reached from here did not hold that {usage.noun}")
        keys = (call.entry,) if call and call.entry and found.store else ()
        done = Overwritten(_why_it_cannot_last(replay, usage), True, shared_keys=keys)
        if not found.remote_levels:
            return done
        if not self._overwrite_remote_levels(replay, found.remote_levels, stored):
            refusal = f"the remote store {found.store} did not take the new {usage.noun}"
            return Overwritten(done.doubt or refusal, True)
        caveat = f"other workers may still hold the old {usage.noun} on their disks"
        return done._replace(caveat=caveat)

    def _overwrite_remote_levels(self, replay: Replay, levels: str, wanted: str) -> bool:
        """A chain writes to them in the background, and then answers from its disk."""
        cache = self._cache
        environment = {**self._server.environment(), "SCCACHE_MULTILEVEL_CHAIN": levels}
        if not cache.program or other_owner(cache.root):
            return False
        private = server.private(cache.program, environment)
        with contextlib.suppress(CannotRun), private as (reaching, _):
            replay.run(cache.command.with_environment({**reaching, "SCCACHE_RECACHE": "1"}))
            return replay.run(cache.command.with_environment(reaching)) == wanted
        return False


def _why_it_cannot_last(replay: Replay, usage: Usage) -> str | None:
    if replay.is_a_retry:
        return (
            "an earlier repair was not proven, and sccache may give the wrong result the same key"
        )
    if "output" in replay.fields:
        return _ONE_KEY.format(f"this {usage.noun} and that of another target or directory")
    if not replay.fields <= _CURED_BY_OVERWRITING:
        return _ONE_KEY.format(f"the right {usage.noun} and the wrong one")
    return None
