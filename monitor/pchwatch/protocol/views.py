"""What people ask of the hub, and what it shows them. docs/api.md describes it."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from pchwatch.model.state import CacheUse, Incident, RepairResult
from pchwatch.util.text import plural

# Worst first. behind: its reports wait to be judged. empty: nothing built is known.
State = Literal[
    "stale", "silent", "behind", "suspect", "unknown", "cache-down", "low-hits", "ok", "empty"
]
CommandState = Literal["planned", "queued", "delivered", "done", "refused", "expired"]


class RecentHits(NamedTuple):
    """What a cache or a builder has counted in the last few reports in which it had compiled."""

    kind: str
    name: str
    hits: int
    compiles: int
    since: float | None  # None: it was reported once, so these are all that it has ever counted

    @property
    def hit_rate(self) -> float:
        return self.hits / self.compiles


class BuilderStatus(NamedTuple):
    """How many of a builder's PCHs have each verdict, and the counts of its objects and modules."""

    builder: str
    verdicts: Mapping[str, int]
    objects: int = 0
    unverified: int = 0
    wrong: int = 0
    use: CacheUse = CacheUse()
    recent: RecentHits | None = None

    def in_words(self) -> str:
        """Of its objects and modules."""
        return f"{plural(self.objects, 'object')}: {self.wrong} wrong, {self.unverified} unverified"


class LowHits(NamedTuple):
    """A cache, or a builder whose cache is not known, that has hardly hit of late."""

    kind: Literal["cache", "builder"]
    name: str
    hits: int
    calls: int


class WorkerStatus(NamedTuple):
    """One worker, with its open incidents."""

    worker: str
    bot_owner: str
    health: State  # the first of its states
    last_report: float | None  # None: it runs no agent
    accepts_invalidate: bool
    blind_spots: int
    builders: tuple[BuilderStatus, ...]
    incidents: tuple[Incident, ...]
    name_clash: bool = False  # two agents report under this name
    states: tuple[State, ...] = ()
    caches_down: tuple[str, ...] = ()
    low_hits: tuple[LowHits, ...] = ()

    def troubles(self) -> list[str]:
        """What its states and counts do not explain, in sentences."""
        clash = "Name clash: two agents report as this worker. Give each its own name."
        return [
            *[clash] * self.name_clash,
            *(f"The cache {name} does not answer." for name in self.caches_down),
            *(
                f"The {e.kind} {e.name} has {plural(e.hits, 'hit')} "
                f"in its last {e.calls:,} compiles."
                for e in self.low_hits
            ),
        ]


class Fleet(NamedTuple):
    """Every worker, worst first."""

    now: float
    queue_depth: int
    workers: tuple[WorkerStatus, ...]
    is_judging: bool = True  # False: no Celery worker has run of late, so all this may be old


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
    plan: str = ""
    keys: tuple[str, ...] = ()  # of cache entries whose local copies it removes; it has no tree

    @property
    def is_finished(self) -> bool:
        return self.state not in ("planned", "queued", "delivered")

    @property
    def result(self) -> Literal["unfinished", "failed", "unproven", "proven"]:
        outcomes = {each.outcome for each in self.repairs}
        if not self.is_finished:
            return "unfinished"
        if self.state != "done" or outcomes & {"failed", "deferred"}:
            return "failed"
        # Unverified, or an outcome that only a newer agent knows.
        if outcomes - {"repaired"} or (self.keys and self.still_open):
            return "unproven"
        return "failed" if self.still_open else "proven"

    def in_words(self) -> str:
        """What it asks for."""
        if self.keys:
            return "remove the local copy of the bad cache entry"
        what = ", ".join(self.pchs) or ("every PCH" if self.everything else "stale PCHs")
        return f"{self.tree}: {what}"


class Skipped(NamedTuple):
    """A worker that an invalidation concerns, but that gets no command, or none yet."""

    worker: str
    reason: str
    waits_for: Literal["build", "agent", "store"] | None = None  # then it gets its command
    incidents: tuple[int, ...] = ()  # its own, of that file


class Plan(NamedTuple):
    """The commands that an invalidation became."""

    commands: tuple[Command, ...]
    skipped: tuple[Skipped, ...]
    id: str = ""  # empty for a dry run
    incident: int | None = None
    requested_by: str = ""
    created_at: float = 0.0
    silent: tuple[str, ...] = ()  # workers with a command that their agent is not there to fetch
    is_settled: bool = False  # nothing more will happen until a build runs or an agent returns
    forgotten: int = 0  # commands that are too old to be known
