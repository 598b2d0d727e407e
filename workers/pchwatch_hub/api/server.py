"""Uvicorn, with a limit on headers."""

import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pchwatch_hub.rules.settings import HubSettings

MAX_HEAD_BYTES = 64 * 1024
BACKLOG = 4096


class _BoundedHttp(HttpToolsProtocol):
    """The fast parser, with the limit on headers that it lacks."""

    _bytes_since_progress = 0  # the end of the headers, or a piece of the body

    def data_received(self, data: bytes) -> None:
        for start in range(0, len(data), MAX_HEAD_BYTES // 2):
            if self.transport.is_closing():
                return
            piece = data[start : start + MAX_HEAD_BYTES // 2]
            self._bytes_since_progress += len(piece)
            super().data_received(piece)
            if self._bytes_since_progress >= MAX_HEAD_BYTES:
                self.send_400_response(f"The headers are over the limit of {MAX_HEAD_BYTES} bytes.")

    def on_headers_complete(self) -> None:
        self._bytes_since_progress = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._bytes_since_progress = 0
        super().on_body(body)


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, settings: HubSettings, on_stop: Callable[[], None]) -> None:
        config = uvicorn.Config(
            app,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            http=_BoundedHttp,
            ws="none",
            backlog=BACKLOG,
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)
        self._on_stop = on_stop

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()  # which ends the long polls
        await super().shutdown(sockets)
