"""What people ask of the hub, and what it shows them. docs/api.md describes it."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from pchwatch.model.state import CacheUse, Incident, RepairResult
from pchwatch.util.text import plural

# Worst first. behind: its reports wait to be judged. empty: nothing built is known.
Health = Literal["stale", "silent", "behind", "suspect", "unknown", "ok", "empty"]
CommandState = Literal["planned", "queued", "delivered", "done", "refused", "expired"]


class BuilderStatus(NamedTuple):
    """How many of a builder's PCHs have each verdict, and the counts of its objects and modules."""

    builder: str
    verdicts: Mapping[str, int]
    objects: int = 0
    unverified: int = 0
    wrong: int = 0
    use: CacheUse = CacheUse()

    def in_words(self) -> str:
        """Of its objects and modules."""
        return f"{plural(self.objects, 'object')}: {self.wrong} wrong, {self.unverified} unverified"


class WorkerStatus(NamedTuple):
    """One worker, with its open incidents."""

    worker: str
    bot_owner: str
    health: Health
    last_report: float | None  # None: it runs no agent
    accepts_invalidate: bool
    blind_spots: int
    builders: tuple[BuilderStatus, ...]
    incidents: tuple[Incident, ...]
    name_clash: bool = False  # two agents report under this name


class Fleet(NamedTuple):
    """Every worker, worst first."""

    now: float
    queue_depth: int
    workers: tuple[WorkerStatus, ...]


class Invalidation(NamedTuple):
    """Repair a worker, a builder or an incident. Without `pchs` or `everything`, what is stale."""

    worker: str | None = None
    builder: str | None = None
    incident: int | None = None
    pchs: tuple[str, ...] = ()
    everything: bool = False
    dry_run: bool = False


class Command(NamedTuple):
    """One tree's share of an invalidation, or a deep check that the hub wants."""

    id: str
    kind: Literal["invalidate", "deep-check"]
    worker: str
    builder: str
    tree: str
    requested_by: str
    created_at: float
    expires_at: float
    pchs: tuple[str, ...] = ()
    everything: bool = False
    incidents: tuple[int, ...] = ()  # that it is meant to end
    state: CommandState = "queued"
    repairs: tuple[RepairResult, ...] = ()
    message: str | None = None
    still_open: tuple[int, ...] = ()  # of `incidents`, when the result came


class Skipped(NamedTuple):
    """A worker that an invalidation concerns, but that gets no command."""

    worker: str
    reason: str


class Plan(NamedTuple):
    """The commands that an invalidation became."""

    commands: tuple[Command, ...]
    skipped: tuple[Skipped, ...]
