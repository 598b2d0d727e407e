"""One report from a command that has no daemon behind it."""

import threading

from pchwatch.hub_client.changes import abridged, fitted, fitted_details
from pchwatch.hub_client.client import Client
from pchwatch.model.details import Details
from pchwatch.model.settings import AgentSettings
from pchwatch.model.state import WorkerState
from pchwatch.protocol import wire
from pchwatch.protocol.limits import within_limits
from pchwatch.util.errors import PchwatchError

_SECONDS = 2.0


def send_once(settings: AgentSettings, state: WorkerState, details: Details | None = None) -> None:
    """Tell the hub of these trees, and leave the worker's others alone."""
    client = Client(settings)
    route = wire.worker_route(state.worker, "snapshots")
    state, details = within_limits(state), details and fitted_details(details)
    for shorten in (fitted, abridged):
        trees = tuple(tree._replace(pchs=tuple(map(shorten, tree.pchs))) for tree in state.trees)
        body = wire.encode(wire.Snapshot(wire.SCHEMA, state._replace(trees=trees), details))
        if len(body) <= wire.MAX_BODY_BYTES:
            break
    outcome: list[PchwatchError | None] = []

    def send() -> None:
        try:
            client.call(route, wire.Receipt, body, _SECONDS)
            outcome.append(None)
        except PchwatchError as error:
            outcome.append(error)

    # A socket's time-out covers neither DNS nor an answer that trickles in.
    thread = threading.Thread(target=send, daemon=True)
    thread.start()
    thread.join(_SECONDS)
    if not outcome:
        raise PchwatchError(f"the hub at {client.url} did not answer in {_SECONDS:g} s")
    if outcome[0]:
        raise outcome[0]
