"""sccache. `cache` is its side of the interface, and `server` talks to the running server."""

from pchwatch.caches.sccache.cache import Sccache

CACHE = Sccache
