"""sccache, whose calls hand each compile to a server.

`cache` is its side of the interface, and `settings` reads its variables and its file. `server`
finds, starts and asks a server, and `server_log` follows one. `calls` joins that log with the calls
of a step. `lookup` explains one compile, `carrier` carries receipts, `repair` overwrites an entry,
and `advice` is the doctor's.
"""

from pchwatch.caches.sccache.cache import Sccache

CACHE = Sccache
