"""For a Buildbot master's configuration: do not blame a change for the worker's fault.

A message is held back only when every error of every failed step is a stale PCH or a failure of the
compiler cache. In every other case, a failure of this module included, it goes out.
"""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from pchwatch.triage.builds import FAILURE, Record, content_chunks, triage_steps
from pchwatch.triage.report import Report

__all__ = ["BlameFilter", "is_message_needed"]

_LINES_PER_READ = 5000


def is_message_needed(build: Record) -> bool:
    """An `is_message_needed_filter`, for a build that carries its logs (`want_logs_content`)."""
    return _is_needed(
        build,
        lambda: triage_steps(
            build["steps"],
            lambda step: step["logs"],
            lambda log: content_chunks(log, log["content"]["content"]),
        ),
    )


class BlameFilter:
    """Wraps a report generator of builds. It reads the logs by itself, off the master's thread."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_generator"), name)

    def generate(self, master: Any, reporter: Any, key: tuple[str, ...], build: Record) -> Any:
        from twisted.internet import defer, threads

        def get(*path: Any, **paging: int) -> Any:
            return threads.blockingCallFromThread(master.reactor, master.data.get, path, **paging)

        def chunks_of(log: Record) -> Iterator[bytes]:
            for first in range(0, log["num_lines"], _LINES_PER_READ):
                page = get("logs", log["logid"], "contents", offset=first, limit=_LINES_PER_READ)
                yield from content_chunks(log, page["content"])

        def examine() -> Report:
            steps = get("builds", build["buildid"], "steps")
            return triage_steps(steps, lambda step: get("steps", step["stepid"], "logs"), chunks_of)

        def filtered(message: Any) -> Any:
            if message is None or key[0] != "builds":
                return message
            needed = threads.deferToThread(_is_needed, build, examine)
            return needed.addCallbacks(lambda yes: message if yes else None, lambda _: message)

        generated = defer.maybeDeferred(self._generator.generate, master, reporter, key, build)
        return generated.addCallback(filtered)


def _is_needed(build: Record, examine: Callable[[], Report]) -> bool:
    try:
        if build["results"] != FAILURE or examine().fault != "worker":
            return True
        _log(f"held back the message for build {build['buildid']}: every error is the worker's")
    except Exception as error:
        _log(f"let a message through, having failed to read the build's logs: {error!r}")
        return True
    return False


def _log(text: str) -> None:
    try:
        from twisted.logger import Logger
    except ImportError:
        logging.getLogger(__name__).warning("%s", text)
    else:
        Logger(__name__).info("pchwatch: {text}", text=text)
