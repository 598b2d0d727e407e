"""What an agent and the hub say to each other. docs/api.md describes it.

An agent's reports form a stream. The first holds its whole state, and each later one what changed.
A restart begins a new stream, and so does a hub that says it has missed something.
"""

from typing import NamedTuple
from urllib.parse import quote

from pchwatch.model.details import Details
from pchwatch.model.state import Incident, RepairResult, TreeState, WorkerState
from pchwatch.protocol import codec
from pchwatch.util.errors import PchwatchError

SCHEMA = 1
API = "/api/v1"
POOLED = "pooled"  # in a query: if the token does not speak for that name, take the token's worker

MAX_BODY_BYTES = 1024 * 1024
MAX_EVIDENCE_BYTES = 64 * 1024  # of one PCH, as JSON
MAX_FAILURE_BYTES = 224 * 1024  # of all of a worker's wrong objects and modules
MAX_DETAILS_BYTES = 256 * 1024  # of the builds and findings in one report
MAX_REPORTS = 200  # in one batch
MAX_TREES = 200  # of one worker, like the next two
MAX_PCHS = 1000
MAX_CACHES = 20
MAX_LABEL = 512  # characters in a builder's, an owner's or a cache's name
MAX_NAME = 128  # characters in a worker's or a token's name
MAX_POLL_SECONDS = 50  # under the minute after which most proxies drop a quiet connection


class Gone(NamedTuple):
    """A PCH that was deleted or, without `pch`, a tree that is no longer watched."""

    tree: str
    pch: str | None = None


class CommandResult(NamedTuple):
    """What came of a command. No repairs and no refusal: nothing needed repair."""

    command: str
    repairs: tuple[RepairResult, ...] = ()
    refusal: str | None = None


class Report(NamedTuple):
    """The changes since the stream's previous report. Number 1 replaces all that went before."""

    stream: str
    sequence: int
    at: float  # by the agent's clock
    vitals: WorkerState | None = None  # without trees; the URL names the worker
    accepts_invalidate: bool = False  # read only beside `vitals`
    trees: tuple[TreeState, ...] = ()  # each with only the PCHs that changed
    gone: tuple[Gone, ...] = ()
    results: tuple[CommandResult, ...] = ()
    incidents: tuple[Incident, ...] = ()  # of the agent's ledger, that its PCHs do not show
    details: Details | None = None


class Batch(NamedTuple):
    """Reports in the order they were made. Without any, it is a heartbeat."""

    schema: int
    sent_at: float  # by the agent's clock: only its distance from a report's `at` is used
    stream: str  # with `sequence`, the newest report that the agent has sent or given up on
    sequence: int
    reports: tuple[Report, ...] = ()
    agent: str = ""  # tells two agents under one name apart; the same until the machine restarts
    urgent: bool = False  # the spool holds bad news or a cure, so an overloaded hub takes this too


class Receipt(NamedTuple):
    """Redis holds the reports."""

    accepted: int
    duplicates: int = 0
    resync: bool = False  # the hub has missed something: begin a new stream
    rival: bool = False  # another agent has reported under this name meanwhile


class Snapshot(NamedTuple):
    """Some whole trees, from a machine that need not run an agent."""

    schema: int
    state: WorkerState
    details: Details | None = None


class Order(NamedTuple):
    """A command as an agent gets it. It names only what that agent has reported."""

    id: str
    kind: str  # invalidate, drop-copies or deep-check; an agent refuses one that it does not know
    tree: str
    pchs: tuple[str, ...] = ()
    everything: bool = False
    seconds_left: float = 0.0  # not a time of day, since the agent's clock may be wrong
    keys: tuple[str, ...] = ()  # of the cache entries whose local copies are to be dropped


class Poll(NamedTuple):
    """An agent waits up to `wait` seconds for a command that it has not `taken` yet."""

    schema: int
    taken: tuple[str, ...] = ()
    wait: float = 0.0


class Orders(NamedTuple):
    """New commands, and the ids of all that the hub has no result for."""

    orders: tuple[Order, ...]
    unfinished: tuple[str, ...]


def encode(value: object) -> bytes:
    """What an agent sends, with no text longer than the hub takes."""
    return codec.dumps(value, clip=True)


def checked_name(name: str, what: str = "a worker's name") -> str:
    """A name must survive being one segment of a URL."""
    if (
        not 0 < len(name) <= MAX_NAME
        or not name.isprintable()
        or "/" in name
        or name in (".", "..")
    ):
        rule = f"1 to {MAX_NAME} printable characters without a slash"
        raise PchwatchError(f"{what} must be {rule}, not {name[:MAX_NAME]!r}")
    return name


def worker_route(worker: str, leaf: str) -> str:
    return f"{API}/workers/{quote(checked_name(worker), safe='')}/{leaf}"
