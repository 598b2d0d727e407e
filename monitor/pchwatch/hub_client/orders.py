"""Fetch the hub's commands by long polling, and hand them to the agent."""

import logging
import threading
import time
from collections.abc import Callable

from pchwatch.hub_client.client import Client
from pchwatch.hub_client.controls import Controls
from pchwatch.hub_client.retry import Backoff
from pchwatch.model.state import RepairResult
from pchwatch.protocol import codec, wire
from pchwatch.protocol.wire import CommandResult, Order
from pchwatch.util.text import printable

log = logging.getLogger(__name__)


class OrderTaker:
    """The hub offers a command until it has the result, so one survives the agent's death."""

    def __init__(
        self,
        client: Client,
        controls: Controls,
        allow_invalidate: bool,
        answer: Callable[[CommandResult], None],
        already_done: set[str],
    ) -> None:
        self._client = client
        self._controls = controls
        self._allow_invalidate = allow_invalidate
        self._answer = answer
        self._taken = already_done

    def run(self, worker: str, stopping: threading.Event, hub_is_back: Callable[[], None]) -> None:
        backoff = Backoff("cannot fetch commands", logging.DEBUG)  # the sender has said why
        wait = 0  # a first answer at once shows that the hub is there
        while not stopping.is_set():
            began = time.monotonic()
            try:
                self._poll(worker, wait, stopping)
            except Exception as error:
                wait = 0
                stopping.wait(backoff.failed(error))
                continue
            if backoff.succeeded():
                hub_is_back()
            wait = wire.MAX_POLL_SECONDS
            stopping.wait(began + 0.25 - time.monotonic())

    def _poll(self, worker: str, wait: float, stopping: threading.Event) -> None:
        poll = wire.Poll(wire.SCHEMA, tuple(self._taken)[: codec.MAX_ITEMS], wait)
        route = wire.worker_route(worker, "orders")
        found = self._client.call(route, wire.Orders, codec.dumps(poll), wait + 15)
        self._taken.intersection_update(found.unfinished)
        for order in found.orders:
            if order.id not in self._taken and not stopping.is_set():
                self._obey(order)
                self._taken.add(order.id)

    def _obey(self, order: Order) -> None:
        def done(repairs: list[RepairResult]) -> None:
            self._answer(CommandResult(order.id, tuple(repairs)))

        refusal = None
        if order.kind == "deep-check":
            if all(map(self._controls.request_proof, order.pchs)):
                done([])
            else:
                refusal = "the agent does not watch that PCH"
        elif order.kind not in ("invalidate", "drop-copies"):
            refusal = f"this agent is too old for a command of the kind {order.kind!r}"
        elif not self._allow_invalidate:
            refusal = "the agent was not started with --allow-remote-invalidate"
        elif order.kind == "drop-copies":
            log.info("the hub asks that the local copies of a bad cache entry be removed")
            if (dropped := self._controls.drop_copies(order.keys)) is None:
                refusal = "the agent knows of no cache with a shared store"
            else:
                done(dropped)
        else:
            log.info("the hub asks for a repair of %s", printable(order.tree))
            deadline = time.monotonic() + order.seconds_left
            request = self._controls.request_repair
            if not request(order.tree, order.pchs, order.everything, deadline, done):
                refusal = "the agent does not watch that tree or PCH, or it has been deleted"
        if refusal:
            log.info("refused a command of the hub's: %s", refusal)
            self._answer(CommandResult(order.id, refusal=refusal))
