"""A fleet of agents in one process, cheap enough to share two cores with the hub.

Like a real agent, each opens a new connection for each request, keeps a long poll open, sends what
has gathered as one batch, and waits when it is told to.
"""

import asyncio
import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache

from pchwatch.hub_client.changes import Stream
from pchwatch.model.evidence import DeepResult, Evidence
from pchwatch.model.state import CacheStats, TreeState, WorkerState
from pchwatch.protocol import wire

PCHS = 11
STEPS = 1 + 3 * PCHS  # reports in one build
TREE = "/home/buildbot/worker/clang-x86_64-linux/build"
_BATCH_SECONDS = 0.6
_OF_THE_BUILD = "@" * 24  # in each hash, where every build has other digits


def pch(number: int, **more: object) -> Evidence:
    path = f"{TREE}/lib/Library{number}/CMakeFiles/LLVMLibrary{number}.dir/cmake_pch.hxx.pch"
    hashes = {name: _OF_THE_BUILD + os.urandom(4).hex() for name in ("pch_hash", "inputs_hash")}
    known = {"recorded": "size", "input_count": 500, "cache": "ccache", **hashes}
    return Evidence(path, TREE, "clang", time.time(), **{**known, **more})


def _one_build() -> Iterator[tuple[Evidence, ...]]:
    """A clean builder's tree at each step."""
    done: tuple[Evidence, ...] = ()
    yield done
    for number in range(PCHS):
        built = pch(number)
        yield (*done, Evidence(built.path, TREE, in_flux=True))
        yield (*done, built)
        yield (done := (*done, built._replace(deep=DeepResult("same"))))


def template(stream: Stream, pchs: tuple[Evidence, ...], hits: int = 9000) -> bytes:
    """What the agent's own code would send, from after the report's time."""
    stats = CacheStats("ccache", "/var/cache/ccache", True, hits, 9, 0, 4, 1, 2**34, 2**35)
    tree = TreeState(TREE, "builder-@NAME", pchs)
    (report,) = stream.changes(WorkerState("", "Owner <owner@example.org>", (tree,), (stats,)))
    return report.body.split(b",", 3)[3]


@cache
def _templates() -> list[tuple[bytes, bytes]]:
    """For each step: the whole state, and the change from the step before."""
    steps, stream = list(_one_build()), Stream(True)
    template(stream, steps[-1], 0)
    return [
        (template(Stream(True), pchs), template(stream, pchs, 9000 + number))
        for number, pchs in enumerate(steps)
    ]


class _Exchange(asyncio.Protocol):
    def __init__(self, request: bytes) -> None:
        self._request, self._parts = request, []
        self.answer = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        transport.write(self._request)

    def data_received(self, data):
        self._parts.append(data)

    def connection_lost(self, _):
        if not self.answer.done():
            self.answer.set_result(b"".join(self._parts))


async def exchange(port: int, head: str, body: bytes = b"") -> bytes:
    """Empty if nothing answered."""
    protocol = _Exchange(f"{head}\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode() + body)
    loop = asyncio.get_running_loop()
    try:
        transport, _ = await loop.create_connection(lambda: protocol, "127.0.0.1", port)
    except OSError:
        return b""
    try:
        return await protocol.answer
    finally:
        transport.abort()


class Agent:
    """`counts` gets the reports that were `made` and `taken`, and each answer by its status."""

    def __init__(self, port: int, name: str, counts: Counter[str]) -> None:
        self.name, self._port, self._counts = name, port, counts
        self._stream = os.urandom(8).hex().encode()
        self._sequence = 0
        self._spool: list[bytes] = []
        self._not_before = 0.0
        self._digits = b""
        self.begin_build()

    def begin_build(self) -> None:
        self._digits = os.urandom(12).hex().encode()

    def spool(self, text: bytes) -> None:
        self._sequence += 1
        self._counts["made"] += 1
        text = text.replace(_OF_THE_BUILD.encode(), self._digits)
        head = b'{"stream":"%s","sequence":%d,"at":%f,' % (*self._position, time.time())
        self._spool.append(head + text.replace(b"@NAME", self.name.encode()))

    async def send(self) -> bool:
        head = b'{"schema":1,"sent_at":%f,"stream":"%s","sequence":%d,"reports":['
        body = head % (time.time(), *self._position) + b",".join(self._spool) + b"]}"
        wait = await self._post("reports", body)
        self._not_before = time.monotonic() + (wait or _BATCH_SECONDS)
        if not wait:
            self._counts["taken"] += len(self._spool)
            self._spool.clear()
        return not wait

    async def build(self, phase: float, step_seconds: float) -> None:
        step = int(phase * 997) % STEPS
        due = time.monotonic() + phase * step_seconds
        while True:
            await asyncio.sleep((min(due, self._not_before) if self._spool else due) - _now())
            while due <= _now():
                whole, change = _templates()[step]
                self.spool(change if self._sequence else whole)
                step, due = (step + 1) % STEPS, due + step_seconds
                if step == 0:
                    self.begin_build()
            if self._spool and self._not_before <= _now():
                await self.send()

    async def poll(self, phase: float, spread_seconds: float) -> None:
        await asyncio.sleep(phase * spread_seconds)
        wait = phase * wire.MAX_POLL_SECONDS
        while True:
            await asyncio.sleep(await self._post("orders", b'{"schema":1,"wait":%f}' % wait))
            wait = wire.MAX_POLL_SECONDS

    @property
    def _position(self) -> tuple[bytes, int]:
        return self._stream, self._sequence

    async def _post(self, leaf: str, body: bytes) -> float:
        """The seconds to wait before trying again, or 0 if it was taken."""
        head = f"POST {wire.API}/workers/{self.name}/{leaf} HTTP/1.1\r\nContent-Length: {len(body)}"
        answer = await exchange(self._port, f"{head}\r\nAuthorization: Bearer {self.name}", body)
        status = "resync" if b'"resync":true' in answer else answer[9:12].decode() or "none"
        self._counts[status] += 1
        if status in ("200", "resync"):
            return 0
        told = re.search(rb"retry-after: (\d+)", answer)
        return int(told[1]) if told else 1


def _now() -> float:
    return time.monotonic() + 0.002  # the event loop's timers count whole milliseconds
