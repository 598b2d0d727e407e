"""How one of sccache's entries is overwritten."""

import contextlib
from collections.abc import Iterator

from pchwatch.caches.base import Cache, Overwriter, Overwritten, Replay, Usage
from pchwatch.caches.sccache.server import Server


class Overwriting(Overwriter):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        server = Server(self._cache)
        was_running = server.is_running()
        try:
            yield
        finally:
            # A server with our environment must not stay on to serve the next build.
            if not was_running and self._cache.program and server.is_running():
                server.stop()

    def steps(self, usage: Usage) -> list[str]:
        return [f"run: {self._cache.command_in('overwrite')}"]

    def overwrite(self, replay: Replay, usage: Usage) -> Overwritten:
        is_pch = usage.kind == "pch"
        is_the_builds = not is_pch and replay.run(self._cache.command.text) == replay.known_entry
        replay.run(self._cache.command_in("overwrite"))
        replay.keep()
        if not is_pch:
            not_held = f"the sccache reached from here did not hold that {usage.noun}"
            return Overwritten(None if is_the_builds else not_held, is_the_builds)
        why = "sccache gives both versions of a header one key, so the fault can come back"
        return Overwritten(why)
