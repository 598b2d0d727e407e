"""A worker's state as plain data: what /metrics is drawn from, on an agent and on the hub."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Literal, NamedTuple, get_args

from pchwatch.model.command import Kind
from pchwatch.model.evidence import Evidence, Strength
from pchwatch.model.stores import StoreUse, by_store, sum_of

# unverified: the tree is mended, but the cache is not proven to be. deferred: a build was running.
RepairOutcome = Literal["repaired", "unverified", "failed", "deferred"]
REPAIR_OUTCOMES: tuple[RepairOutcome, ...] = get_args(RepairOutcome)

AUDIT_OUTCOMES = ("right", "wrong", "unknown")

RECURRENCE_WINDOW_SECONDS = 24 * 3600
INCIDENT_EXPIRY_SECONDS = 3 * 24 * 3600


class RepairResult(NamedTuple):
    pch: str
    outcome: RepairOutcome
    message: str
    shared_keys: tuple[str, ...] = ()  # of the entry that it replaced in a shared store


class Incident(NamedTuple):
    """One PCH of a tree, or all that one fault has spoiled there, from proven wrong until cured."""

    id: int
    builder: str
    tree: str
    pch: str
    cause: str
    impact: str
    proven_by: Strength | None
    opened_at: float
    occurrence: int = 1  # incidents of this PCH within the recurrence window, this one included
    closed_at: float | None = None
    kind: Kind = "pch"  # of the file at `pch`
    fault: str = ""  # of objects and modules. `pch` is then one of them that is not cured yet
    files: int = 1

    @property
    def extent(self) -> str:
        """To put behind what is said of it."""
        return f", {self.files} files" if self.files > 1 else ""


class AuditState(NamedTuple):
    """A tree's objects and modules: counts, and one for each incident that is or just was open."""

    artefacts: int = 0  # at the last audit, like the next two
    unverified: int = 0
    wrong: Mapping[str, int] = {}  # by kind
    outcomes: Mapping[str, int] = {}  # running totals of proofs
    failures: tuple[Evidence, ...] = ()


MAX_STORES = 8  # of one builder


class CacheUse(NamedTuple):
    """The running totals of a tree's builder. Trees with one `counted_as` share them."""

    counted_as: str = ""
    compiles: Mapping[str, int] = {}  # by result
    misses: Mapping[str, int] = {}  # the compiles that did not hit, by cause
    seconds: Mapping[str, float] = {}  # that those took, by cause
    verified: Mapping[str, int] = {}  # files, by the way
    seconds_saved: float = 0.0
    stores: tuple[StoreUse, ...] = ()  # their operations and waits alone
    unverified: int = 0  # files

    def plus(self, other: "CacheUse") -> "CacheUse":
        return CacheUse(
            "",
            sum_of(self.compiles, other.compiles),
            sum_of(self.misses, other.misses),
            sum_of(self.seconds, other.seconds),
            sum_of(self.verified, other.verified),
            self.seconds_saved + other.seconds_saved,
            tuple(by_store((*self.stores, *other.stores))[:MAX_STORES]),
            self.unverified + other.unverified,
        )


class TreeState(NamedTuple):
    """A watched tree. One that a clean builder has deleted stays, with no PCHs."""

    path: str
    builder: str
    pchs: tuple[Evidence, ...] = ()
    repairs: Mapping[str, int] = {}  # running totals by outcome
    generated_changes: int = 0
    audit: AuditState = AuditState()
    use: CacheUse = CacheUse()

    @property
    def artefacts(self) -> tuple[Evidence, ...]:
        """All of which anything is said one by one."""
        return self.pchs + self.audit.failures


def use_of(trees: Iterable[TreeState]) -> CacheUse:
    """Of one builder's trees. Each shows its totals as they were when it was last reported."""
    latest: dict[str, CacheUse] = {}
    for use in sorted(
        (e.use for e in trees if e.use.compiles), key=lambda e: sum(e.compiles.values())
    ):
        latest[use.counted_as] = use
    return reduce(CacheUse.plus, latest.values(), CacheUse())


class CacheStats(NamedTuple):
    """A compiler cache's own counters. None: it does not say."""

    kind: str
    name: str  # its directory or address
    up: bool = True
    hits: int | None = None
    misses: int | None = None
    errors: int | None = None
    uncacheable: int | None = None
    evictions: int | None = None
    size_bytes: int | None = None
    limit_bytes: int | None = None
    stores: tuple[str, ...] = ()  # that it shares with other machines, without credentials

    @property
    def is_only_remembered(self) -> bool:
        """It is known for its stores, and has not been asked since the agent started."""
        return self.up and self.hits is None and bool(self.stores)


class WorkerState(NamedTuple):
    worker: str
    bot_owner: str
    trees: tuple[TreeState, ...] = ()
    caches: tuple[CacheStats, ...] = ()
    lost_events: int = 0
    blind_spots: int = 0  # directories that cannot be watched or read, and a ledger that fails
    deep_checks: Mapping[str, int] = {}  # running totals by outcome
    deep_check_cpu_seconds: float = 0.0
    detections: int = 0
    detection_seconds: float = 0.0  # summed, from a stale PCH's last change to its verdict
    deep_checks_waiting: int = 0
