"""Serve a lone agent's /metrics."""

from collections.abc import Callable
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, start_http_server

from pchwatch.protocol.metrics import WorkerView, families_of
from pchwatch.util.errors import PchwatchError, describe


class _AgentCollector(NamedTuple):
    view: Callable[[], WorkerView]

    def collect(self) -> list[Metric]:
        return families_of([self.view()])


def serve(address: tuple[str, int], view: Callable[[], WorkerView]) -> str:
    """Start serving on another thread, at every path. Returns the URL."""
    host, port = address
    shown = f"[{host}]" if ":" in host else host
    registry = CollectorRegistry()
    registry.register(_AgentCollector(view))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise PchwatchError(f"cannot serve metrics on {shown}:{port}: {describe(error)}") from None
    return f"http://{shown}:{server.server_port}/metrics"
