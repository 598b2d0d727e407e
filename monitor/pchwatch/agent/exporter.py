"""Serve a lone agent's /metrics."""

from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from pchwatch.protocol.metrics import WorkerView, families
from pchwatch.util.errors import PchwatchError, describe


class _Collector(Collector):
    def __init__(self, view: Callable[[], WorkerView]) -> None:
        self._view = view

    def collect(self) -> Iterable[Metric]:
        return families([self._view()])


def serve(address: tuple[str, int], view: Callable[[], WorkerView]) -> str:
    """Start serving on another thread, at every path. Returns the URL."""
    host, port = address
    registry = CollectorRegistry()
    registry.register(_Collector(view))
    ProcessCollector(registry=registry)
    shown = f"[{host}]" if ":" in host else host
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise PchwatchError(f"cannot serve metrics on {shown}:{port}: {describe(error)}") from None
    return f"http://{shown}:{server.server_port}/metrics"
