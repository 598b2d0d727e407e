"""ccache. `cache` is its side of the interface, and hands each job to one of the other modules."""

from pchwatch.caches.ccache.cache import Ccache

CACHE = Ccache
