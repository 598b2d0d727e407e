"""Uvicorn, fitted to thousands of short connections."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pchwatch.util.errors import describe
from pchwatch_hub.rules.settings import HubSettings

log = logging.getLogger(__name__)

MAX_HEAD_BYTES = 64 * 1024
BACKLOG = 4096
_GATHER_SECONDS = 0.1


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
    """It accepts all waiting connections at once, where the event loop takes one in each round.

    So a scrape is not left in the kernel's queue behind reports, and a busy hub wakes less often.
    """

    def __init__(
        self,
        app: ASGIApp,
        settings: HubSettings,
        listener: socket.socket,
        on_stop: Callable[[], None],
    ) -> None:
        config = uvicorn.Config(
            app,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)
        self._listener = listener
        self._on_stop = on_stop
        self._connecting: set[asyncio.Task[None]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._listener.setblocking(False)
        self._accepting = asyncio.create_task(self._accept())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._on_stop()
        await super().shutdown([self._listener])

    async def _accept(self) -> None:
        loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
        while True:
            is_readable.clear()
            loop.add_reader(self._listener, is_readable.set)
            try:
                await is_readable.wait()
            finally:
                loop.remove_reader(self._listener)
            try:
                if self._accept_waiting() > 1:  # a lone caller is not kept waiting for others
                    await asyncio.sleep(_GATHER_SECONDS)
            except OSError as error:  # as when there are too many open files
                log.error("cannot accept a connection: %s", describe(error))
                await asyncio.sleep(1)

    def _accept_waiting(self) -> int:
        for count in range(BACKLOG):
            try:
                connection, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return count
            self._connecting.add(task := asyncio.create_task(self._connect(connection)))
            task.add_done_callback(self._connecting.discard)
        return BACKLOG

    async def _connect(self, connection: socket.socket) -> None:
        def protocol() -> _BoundedHttp:
            return _BoundedHttp(self.config, self.server_state, self.lifespan.state, loop)

        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):  # the caller has gone, or failed at TLS
            await loop.connect_accepted_socket(protocol, connection, ssl=self.config.ssl)
