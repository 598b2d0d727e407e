"""An agent's link to the hub: publish -> recorder -> spool -> sender.

The recorder has a thread of its own so that neither a slow disk holds up the agent, nor a slow
network the spool.
"""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pchwatch.hub_client.changes import Stream
from pchwatch.hub_client.client import Client, HubError
from pchwatch.hub_client.controls import Controls
from pchwatch.hub_client.orders import OrderTaker
from pchwatch.hub_client.retry import Backoff
from pchwatch.hub_client.spool import Spool, Spooled
from pchwatch.model.details import Details
from pchwatch.model.settings import AgentSettings
from pchwatch.model.state import Incident, WorkerState
from pchwatch.protocol import codec, wire
from pchwatch.protocol.wire import CommandResult
from pchwatch.system.users import fingerprint
from pchwatch.util.errors import PchwatchError

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.6  # between requests, which keeps an agent under the hub's 120 a minute
_BATCH_BYTES = wire.MAX_BODY_BYTES // 2
_HEARTBEAT_SECONDS = 30.0
_FAREWELL_SECONDS = 2.0


class _Resync:
    pass


class _State(NamedTuple):
    worker: WorkerState
    incidents: Sequence[Incident]
    details: Details


class Uplink:
    def __init__(self, settings: AgentSettings, controls: Controls) -> None:
        self._client = Client(settings)
        if settings.worker:
            wire.checked_name(settings.worker)
        allowed = settings.allow_remote_invalidate
        self._spool = Spool(settings.state_dir, int(settings.spool_megabytes * 1_000_000))
        self._agent = fingerprint(settings.state_dir)
        self._stream = Stream(allowed)
        self._news: queue.SimpleQueue[_State | CommandResult | _Resync | None]
        self._news = queue.SimpleQueue()
        self._orders = OrderTaker(
            self._client, controls, allowed, self._news.put, self._spool.results()
        )
        self._heartbeat = min(max(settings.rescan, 1.0), _HEARTBEAT_SECONDS)
        self._alive_for = 2 * settings.rescan + self._heartbeat
        self._published_at = 0.0
        self._worker = ""
        self._recorded = self._stream.position
        self._suspects = 0  # reports to send singly, to find the one that the hub refuses
        self._resync_after = 0.0
        self._resync_delay = 0.0
        self._has_state = threading.Event()
        self._wake = threading.Event()
        self._stopping = threading.Event()
        self._threads: dict[str, threading.Thread] = {}

    def start(self) -> None:
        if self._client.in_clear:
            log.warning("%s is not HTTPS: the token crosses the network in clear", self._client.url)
        jobs: dict[str, Callable[[], None]] = {
            "recorder": self._record,
            "sender": self._send,
            "orders": self._take_orders,
        }
        for name, job in jobs.items():
            self._threads[name] = threading.Thread(target=job, name=f"hub-{name}", daemon=True)
            self._threads[name].start()

    def publish(
        self, state: WorkerState, incidents: Sequence[Incident] = (), details: Details | None = None
    ) -> None:
        """Take the agent's whole state. Returns at once."""
        self._published_at = time.monotonic()
        self._news.put(_State(state, incidents, details or Details()))

    def stop(self) -> None:
        """Spool what is left, and give the hub a moment to take it."""
        if not self._threads:
            return
        self._news.put(None)
        self._threads["recorder"].join(10)
        self._stopping.set()
        self._has_state.set()
        self._wake.set()
        self._threads["sender"].join(_FAREWELL_SECONDS)

    def _record(self) -> None:
        state = None
        while (news := self._news.get()) is not None:
            try:
                if isinstance(news, CommandResult):
                    reports = [self._stream.result(news)]
                else:
                    if isinstance(news, _Resync):
                        self._stream.restart()
                    else:
                        state = news
                    assert state is not None
                    self._worker = state.worker.worker
                    reports = self._stream.changes(state.worker)
                    reports += self._stream.incidents(state.incidents)
                    reports += self._stream.details(state.details)
                if reports:
                    self._spool.add(reports)
                    self._recorded = self._stream.position
                    self._wake.set()
                    self._has_state.set()
            except Exception:
                log.exception("cannot record a report for the hub")
                self._stream.restart()
                self._recorded = self._stream.position

    def _take_orders(self) -> None:
        self._has_state.wait()
        self._orders.run(self._worker, self._stopping, hub_is_back=self._wake.set)

    def _send(self) -> None:
        backoff = Backoff("reports wait in the spool")
        self._has_state.wait()
        while self._spool or not self._stopping.is_set():
            self._wake.clear()
            try:
                if self._spool or time.monotonic() - self._published_at < self._alive_for:
                    self._send_batch()
            except Exception as error:
                if getattr(error, "status", None) in (401, 403):
                    with contextlib.suppress(PchwatchError):
                        self._client.reload_token()
                is_overloaded = getattr(error, "code", None) == "overloaded"
                self._wait(backoff.failed(error), until_vital=is_overloaded)
                if self._stopping.is_set():
                    return
                continue
            if backoff.succeeded():
                log.info("the hub takes reports again")
            self._stopping.wait(_BATCH_SECONDS)
            if not self._spool and not self._stopping.is_set():
                self._wake.wait(self._heartbeat - _BATCH_SECONDS)

    def _wait(self, seconds: float, until_vital: bool) -> None:
        """A hub that is overloaded still takes bad news, and the reports before it."""
        deadline = time.monotonic() + seconds
        self._stopping.wait(min(seconds, _BATCH_SECONDS) if until_vital else seconds)
        while until_vital and (left := deadline - time.monotonic()) > 0:
            self._wake.clear()
            if self._spool.has_vital or self._stopping.is_set():
                return
            self._wake.wait(left)

    def _send_batch(self) -> None:
        # Read first. A heartbeat then shows the hub any report that left the spool unsent.
        position = self._recorded
        reports = self._spool.oldest(1 if self._suspects else wire.MAX_REPORTS, _BATCH_BYTES)
        if reports:
            position = (reports[-1].report.stream, reports[-1].report.sequence)
        # Spooled bytes go as they are, so that no field of another version's is lost.
        batch = wire.Batch(wire.SCHEMA, time.time(), *position, agent=self._agent)
        head = codec.dumps(batch._replace(urgent=self._spool.has_vital))[:-1]
        body = head + b',"reports":[' + b",".join(each.body for each in reports) + b"]}"
        try:
            route = wire.worker_route(self._worker, "reports")
            receipt = self._client.call(route, wire.Receipt, body)
        except HubError as error:
            if not reports or not (error.code == "invalid" or error.status == 413):
                raise
            self._refused(reports, error)
            return
        self._spool.remove(reports)
        self._suspects = max(self._suspects - 1, 0)
        if receipt.rival:
            log.warning("another agent reports as %s: give each its own name", self._worker)
        if receipt.resync and position[0] == self._stream.id:
            self._resync()
        elif not reports:
            self._resync_delay = 0.0

    def _refused(self, reports: list[Spooled], error: HubError) -> None:
        if len(reports) > 1:
            self._suspects = len(reports)
            return
        (only,) = reports
        log.error("dropped a report (kept as %s): %s", self._spool.set_aside(only), error)
        self._suspects = 0
        self._wake.set()

    def _resync(self) -> None:
        """Ever more slowly, in case the hub keeps refusing the whole state."""
        if time.monotonic() >= self._resync_after:
            self._resync_after = time.monotonic() + self._resync_delay
            self._resync_delay = min(max(self._resync_delay * 2, 1.0), 60.0)
            self._news.put(_Resync())
