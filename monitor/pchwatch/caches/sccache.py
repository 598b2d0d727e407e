"""sccache, whose every command starts a server if none is running. Asking must not."""

import json
import os
import socket
from typing import Any

from pchwatch.builds.shell import CompileCommand
from pchwatch.model.state import CacheStats
from pchwatch.system.process import CannotRun, run_for_tree, time_limit

OVERWRITE = {"SCCACHE_RECACHE": "1"}

_ASK_SECONDS = 10
_DEFAULT_PORT = "4226"


def address(command: CompileCommand) -> str:
    variables = {**os.environ, **command.environment}
    port = variables.get("SCCACHE_SERVER_PORT", _DEFAULT_PORT)
    return variables.get("SCCACHE_SERVER_UDS") or f"127.0.0.1:{port}"


def is_running(command: CompileCommand) -> bool:
    where = address(command)
    try:
        if where.startswith("127.0.0.1:"):
            socket.create_connection(("127.0.0.1", int(where.partition(":")[2])), 1).close()
        else:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(1)
                probe.connect(where.replace("\\x00", "\0", 1))
    except (OSError, ValueError, OverflowError):
        return False
    return True


def stop_server(root: str, command: CompileCommand, program: str) -> None:
    run_for_tree(root, [program, "--stop-server"], "/", command.environment, time_limit(30))


def statistics(root: str, command: CompileCommand, program: str) -> CacheStats | None:
    """None while no server runs: it exits when idle, and its counters go with it."""
    if not is_running(command):
        return None
    question = [program, "--show-stats", "--stats-format=json"]
    done = run_for_tree(root, question, "/", command.environment, time_limit(_ASK_SECONDS))
    try:
        answer = json.loads(done.stdout)
        counted = answer["stats"]

        def total(*names: str) -> int:
            return sum(_count(counted.get(name, 0)) for name in names)

        return CacheStats(
            "sccache",
            address(command),
            hits=total("cache_hits"),
            misses=total("cache_misses"),
            errors=total(
                "cache_errors", "cache_timeouts", "cache_read_errors", "cache_write_errors"
            ),
            uncacheable=total("requests_not_cacheable", "non_cacheable_compilations"),
            size_bytes=answer.get("cache_size"),
            limit_bytes=answer.get("max_cache_size"),
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        raise CannotRun(f"{program} gave no statistics: {done.complaint}") from None


def _count(value: Any) -> int:
    """A counter is a number, or a number for each language."""
    return int(sum(value["counts"].values()) if isinstance(value, dict) else value)
