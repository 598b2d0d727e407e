"""Serve a lone agent's /metrics.

`http.server` and Prometheus's client both load OpenSSL, which would add a quarter to the agent's
memory. A scrape needs no more than a request line.
"""

import contextlib
import socket
import socketserver
import threading
import time
from collections.abc import Callable

from pchwatch.protocol.metrics import CONTENT_TYPE, Exposition, WorkerView, heading
from pchwatch.system.usage import usage
from pchwatch.util.errors import PchwatchError, describe

_MAX_LINE_BYTES = 65_536
_MAX_HEADERS = 100
_STARTED_AT = time.time()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int, view: Callable[[], WorkerView]) -> None:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        self.address_family = found[0][0]
        self.view = view
        super().__init__((str(found[0][4][0]), port), _Scrape)


class _Scrape(socketserver.StreamRequestHandler):
    server: _Server
    timeout = 30

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the scraper went away, or fell silent
            method = self.rfile.readline(_MAX_LINE_BYTES).partition(b" ")[0]
            # Closing with headers unread would reset the connection under the answer.
            for _ in range(_MAX_HEADERS):
                if not self.rfile.readline(_MAX_LINE_BYTES).strip():
                    break
            if method == b"GET":
                text = Exposition().text([self.server.view()]) + _process_metrics()
                self._answer("200 OK", text.encode())
            else:
                self._answer("200 OK" if method == b"OPTIONS" else "405 Method Not Allowed", b"")

    def _answer(self, status: str, body: bytes) -> None:
        head = f"HTTP/1.0 {status}\r\nAllow: OPTIONS,GET\r\nContent-Type: {CONTENT_TYPE}\r\n"
        self.wfile.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)


def _process_metrics() -> str:
    """Under the names that Prometheus's own exporters use."""
    now = usage()
    rows = (
        ("virtual_memory_bytes", "gauge", "Virtual memory of the agent.", now.virtual_bytes),
        ("resident_memory_bytes", "gauge", "Resident memory of the agent.", now.resident_bytes),
        ("start_time_seconds", "gauge", "When the agent started.", _STARTED_AT),
        ("cpu_seconds_total", "counter", "CPU time of the agent.", now.cpu_seconds),
        ("open_fds", "gauge", "Files that the agent has open.", now.open_files),
        ("max_fds", "gauge", "Most files that the agent may have open.", now.most_open_files),
    )
    return "".join(
        f"{heading(f'process_{name}', kind, meaning)}process_{name} {value}\n"
        for name, kind, meaning, value in rows
    )


def serve(address: tuple[str, int], view: Callable[[], WorkerView]) -> str:
    """Start serving on another thread, at every path. Returns the URL."""
    host, port = address
    shown = f"[{host}]" if ":" in host else host
    try:
        server = _Server(host, port, view)
    except OSError as error:
        raise PchwatchError(f"cannot serve metrics on {shown}:{port}: {describe(error)}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://{shown}:{server.server_address[1]}/metrics"
