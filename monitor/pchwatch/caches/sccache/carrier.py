"""Carry any file through sccache's remote store, with the user's own back end and credentials.

sccache is given a script as its compiler. The text that this prints as the preprocessed source is
the key, and the object that it writes is the file. A server of our own does that, so the counters
of the build's server do not move.
"""

import os
from collections.abc import Mapping

from pchwatch.caches.sccache import server
from pchwatch.caches.sccache.settings import settings_of
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.system.scratch import scratch_directory
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import read_at_most

_COMPILER = """\
#!/bin/sh
for word; do [ "$word" = -E ] && mode=key; [ "$before" = -o ] && out=$word; before=$word; done
[ "$mode" = key ] || exec cp payload "$out"
[ "$before" = key.c ] && exec cat key.c
echo compiler_id=gcc
"""
_ARGUMENTS = ("-v", "-c", "key.c", "-o", "carried.o")  # with -v it is never sent to a build server
# These would enter the key, or change what the call does.
_LEFT_OUT = (
    *("SCCACHE_C_CUSTOM_CACHE_BUSTER", "SCCACHE_EXTRAFILES", "SCCACHE_NO_CACHE", "SCCACHE_RECACHE"),
    *("SCCACHE_LOG", "SCCACHE_CLIENT_SIDE", "SDKROOT", "CCC_OVERRIDE_OPTIONS"),
    *(f"{system}_DEPLOYMENT_TARGET" for system in ("MACOSX", "IPHONEOS", "TVOS", "WATCHOS")),
)
_START_SECONDS, _SECONDS = 5, 30

_silent: set[str] = set()  # the stores for which this process has waited in vain


class SccacheCarrier:
    def __init__(self, program: str | None, environment: Mapping[str, str]) -> None:
        """`environment` is that of the build's server. With no `program`, no store is asked."""
        found = settings_of(environment)
        self.directory, self.is_writable = found.directory, not found.is_read_only
        self.has_remote = bool(program and found.store)
        self._program, self._store, self._environment = str(program), found.store, environment
        if found.remote_levels:
            self._environment = {**environment, "SCCACHE_MULTILEVEL_CHAIN": found.remote_levels}

    def fetch(self, key: str, limit: int) -> bytes | None:
        return self._carry(key, None, limit)

    def store(self, key: str, data: bytes) -> None:
        self._carry(key, data, len(data))

    def _carry(self, key: str, data: bytes | None, limit: int) -> bytes | None:
        if not self.has_remote or self._store in _silent:
            return None
        try:
            with scratch_directory() as scratch:
                has_answered = self._run(scratch, key, data)
                if os.path.isfile(made := f"{scratch}/carried.o"):
                    return read_at_most(made, limit)
                return b"" if has_answered else None
        except (PchwatchError, OSError):
            _silent.add(self._store)
            return None

    def _run(self, scratch: str, key: str, data: bytes | None) -> bool:
        files = {"carrier": _COMPILER.encode(), "key.c": f"{key}\n".encode()}
        for name, content in (files | ({"payload": data} if data else {})).items():
            with open(f"{scratch}/{name}", "xb") as file:
                os.fchmod(file.fileno(), 0o755)
                file.write(content)
        with server.private(self._program, self._environment, _START_SECONDS) as (reaching, log):
            variables = {**dict.fromkeys(_LEFT_OUT), **reaching, "PATH": os.defpath}
            variables |= {"SCCACHE_RECACHE": "1"} if data else {}
            words = [self._program, f"{scratch}/carrier", *_ARGUMENTS]
            run_for_tree(None, words, scratch, variables, time_limit(_SECONDS))
            log.read()
            request = log.reader.take(_ARGUMENTS, 0)
        return bool(request and request.key and not (request.read_error or request.has_timed_out))
