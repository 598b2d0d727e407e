"""sccache's server. Every compile starts one if none is running, and asking must not."""

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

from pchwatch.caches.sccache.server_log import ServerLog
from pchwatch.formats import sccache_log
from pchwatch.model.command import Variables
from pchwatch.system import descendants, servers
from pchwatch.system.descendants import Descendant
from pchwatch.system.endpoints import is_listening
from pchwatch.system.environment import given_environment, laid_over
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.system.scratch import scratch_directory
from pchwatch.util.errors import CannotRun
from pchwatch.util.masking import masked_message

IS_A_SERVER = "SCCACHE_START_SERVER"  # a call starts one by running itself with this variable
_ASK_SECONDS = 10
_START_SECONDS = 10  # for which a call waits too
_STOP_SECONDS = 30
_DEFAULT_PORT = "4226"
_DAEMON_UMASK = 0o027
_LONGEST_REASON = 300
_WITH_A_LOG = {
    IS_A_SERVER: "1",
    "SCCACHE_NO_DAEMON": "1",  # or it would close the standard error that we give it
    "SCCACHE_LOG": sccache_log.FILTER,
    "SCCACHE_LOG_MILLIS": "1",
    "RUST_LOG_STYLE": "never",
    "SCCACHE_ERROR_LOG": None,
    "SCCACHE_STARTUP_NOTIFY": None,
}


def address_of(variables: Mapping[str, str]) -> str:
    port = variables.get("SCCACHE_SERVER_PORT", "")
    port = port if port.isascii() and port.isdecimal() else _DEFAULT_PORT
    return variables.get("SCCACHE_SERVER_UDS") or f"127.0.0.1:{port}"


class Server:
    """The one that a call reaches, with these variables laid over ours."""

    def __init__(self, program: str | None, variables: Variables, root: str | None = None) -> None:
        """It is asked as the owner of the tree at `root`."""
        self._program, self._variables, self._root = program or "sccache", variables, root
        self._own = laid_over(given_environment(), variables)
        self.name = address_of(self._own)

    def is_running(self) -> bool:
        return is_running_at(self.name)

    def environment(self) -> Mapping[str, str]:
        """That of the running one, where it can be seen. Otherwise, that which a new one gets."""
        process = process_at(self.name) if self.is_running() else None
        return process.environment if process else self._own

    def statistics(self) -> Any:
        return json.loads(self._tell(_ASK_SECONDS, "--show-stats", "--stats-format=json"))

    def stop(self) -> None:
        self._tell(_STOP_SECONDS, "--stop-server")

    def _tell(self, seconds: float, *words: str) -> str:
        command, limit = [self._program, *words], time_limit(seconds)
        return run_for_tree(self._root, command, "/", self._variables, limit).stdout


def is_running_at(address: str) -> bool:
    host, _, port = address.partition(":")
    return is_listening(int(port) if host == "127.0.0.1" else address.replace("\\x00", "\0", 1))


def process_at(address: str) -> Descendant | None:
    """None if it is another user's, or in another PID namespace."""
    pids = (int(each) for each in os.listdir("/proc") if each.isdecimal())
    found = [
        each
        for each in filter(None, (descendants.described(pid, ("sccache",)) for pid in pids))
        if each.environment.get(IS_A_SERVER) == "1" and address_of(each.environment) == address
        if descendants.shares_our(each.pid, "net")
    ]
    if len(found) > 1:  # some may still be waiting for their store
        found = [each for each in found if servers.is_listening_at(each.pid, address)]
    return next(iter(found), None)


def start(
    program: str, environment: Mapping[str, str], seconds: float = _START_SECONDS
) -> tuple[servers.Started, ServerLog]:
    """As a call would, but with its log. Raises CannotRun with the server's own reason."""
    server = servers.Started(program, laid_over(environment, _WITH_A_LOG), _DAEMON_UMASK)
    log, deadline = ServerLog(server.stream), time.monotonic() + seconds
    while server.stream.wait(deadline - time.monotonic()) and log.read():
        if log.reader.has_started:
            return server, log
    server.kill()
    raise CannotRun(_in_short(log.reader.printed) or f"it got no answer within {seconds:g} s")


@contextlib.contextmanager
def private(
    program: str, environment: Mapping[str, str], seconds: float = _START_SECONDS
) -> Iterator[tuple[Variables, ServerLog]]:
    """A second server on the same remote store, with counters and a disk of its own.

    Yields the variables with which a call reaches it. Raises CannotRun.
    """
    with scratch_directory() as scratch:
        variables = {
            "SCCACHE_SERVER_UDS": f"{scratch}/s",
            "SCCACHE_DIR": f"{scratch}/disk",
            "SCCACHE_IDLE_TIMEOUT": "120",  # in case we are killed
        }
        server, log = start(program, {**environment, **variables}, seconds)
        try:
            yield variables, log
        finally:
            server.kill()


def _in_short(failure: str) -> str:
    """It prints an error with its context, its source and a backtrace."""
    words = " ".join(failure.rpartition("sccache: error: ")[2].partition("Backtrace:")[0].split())
    said, _, rest = words.partition(" Context: ")
    source = rest.partition(" Source: ")[2]
    return masked_message(f"{said}: {source}" if source else said)[:_LONGEST_REASON]
