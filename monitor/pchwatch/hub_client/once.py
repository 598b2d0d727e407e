"""One report from a command that has no daemon behind it."""

import threading
from typing import TypeVar
from urllib.parse import quote

from pchwatch.hub_client.changes import abridged, fitted, fitted_details
from pchwatch.hub_client.client import Client
from pchwatch.model.details import Details
from pchwatch.model.settings import AgentSettings
from pchwatch.model.state import WorkerState
from pchwatch.protocol import wire
from pchwatch.protocol.builds import BuildReceipt, BuildReport
from pchwatch.protocol.limits import within_limits
from pchwatch.util.errors import PchwatchError

T = TypeVar("T")

ANSWER_SECONDS = 5.0  # a large hub answers slowly while it is scraped


def send_once(settings: AgentSettings, state: WorkerState, details: Details | None = None) -> None:
    """Tell the hub of these trees, and leave the worker's others alone."""
    client = Client(settings)
    route = _route(settings, state.worker, "snapshots")
    state, details = within_limits(state), details and fitted_details(details)
    for shorten in (fitted, abridged):
        trees = tuple(tree._replace(pchs=tuple(map(shorten, tree.pchs))) for tree in state.trees)
        body = wire.encode(wire.Snapshot(wire.SCHEMA, state._replace(trees=trees), details))
        if len(body) <= wire.MAX_BODY_BYTES:
            break
    _call_briefly(client, route, wire.Receipt, body)


def send_build(settings: AgentSettings, worker: str, report: BuildReport) -> str:
    """Returns the address of the build's page."""
    client = Client(settings)
    route = _route(settings, worker, "builds")
    receipt = _call_briefly(client, route, BuildReceipt, wire.encode(report))
    return f"{client.url}/builds/{quote(receipt.id, safe='', errors='replace')}"


def _route(settings: AgentSettings, worker: str, leaf: str) -> str:
    """A name that no setting gives is only this machine's, which may be one of a pool."""
    route = wire.worker_route(worker, leaf)
    return route if settings.worker else f"{route}?{wire.POOLED}=1"


def _call_briefly(client: Client, route: str, answer: type[T], body: bytes) -> T:
    outcome: list[T | PchwatchError] = []

    def send() -> None:
        try:
            outcome.append(client.call(route, answer, body, ANSWER_SECONDS))
        except PchwatchError as error:
            outcome.append(error)

    # A socket's time-out covers neither DNS nor an answer that trickles in.
    thread = threading.Thread(target=send, daemon=True)
    thread.start()
    thread.join(ANSWER_SECONDS)
    if not outcome:
        raise PchwatchError(f"the hub at {client.url} did not answer in {ANSWER_SECONDS:g} s")
    if isinstance(outcome[0], PchwatchError):
        raise outcome[0]
    return outcome[0]
