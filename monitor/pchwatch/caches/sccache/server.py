"""sccache's server. Every command of sccache starts one if none is running, and asking must not."""

import json
import os
from typing import Any

from pchwatch.caches.base import Cache
from pchwatch.system.endpoints import is_listening
from pchwatch.system.process import run_for_tree, time_limit

_ASK_SECONDS = 10
_STOP_SECONDS = 30
_DEFAULT_PORT = "4226"


class Server:
    """The one that a cache's command reaches."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        variables = {**os.environ, **cache.command.variables}
        self._socket = variables.get("SCCACHE_SERVER_UDS")
        self._port = variables.get("SCCACHE_SERVER_PORT") or _DEFAULT_PORT
        self.name = self._socket or f"127.0.0.1:{self._port}"

    def is_running(self) -> bool:
        if self._socket:
            return is_listening(self._socket.replace("\\x00", "\0", 1))
        return self._port.isdecimal() and is_listening(int(self._port))

    def statistics(self) -> Any:
        return json.loads(self._tell(_ASK_SECONDS, "--show-stats", "--stats-format=json"))

    def stop(self) -> None:
        self._tell(_STOP_SECONDS, "--stop-server")

    def _tell(self, seconds: float, *words: str) -> str:
        cache = self._cache
        command, variables = [cache.program or cache.name, *words], cache.command.variables
        return run_for_tree(cache.root, command, "/", variables, time_limit(seconds)).stdout
