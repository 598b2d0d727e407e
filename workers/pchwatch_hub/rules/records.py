"""What the hub keeps in Redis, as JSON. A new field needs a default, so that old data opens."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

from pchwatch.model.details import Details, RecordedBuild
from pchwatch.model.evidence import Evidence
from pchwatch.model.state import CacheUse, Incident, WorkerState
from pchwatch.protocol.builds import PipelineBuild
from pchwatch.protocol.views import LowHits, RecentHits
from pchwatch.protocol.wire import Report
from pchwatch_hub.rules.stores import StoreVisit
from pchwatch_hub.rules.tallies import Tally
from pchwatch_hub.rules.totals import Totals

Role = Literal["agent", "operator", "viewer", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)


class Token(NamedTuple):
    """A token's holder. The secret itself is never stored."""

    name: str
    role: Role
    created_at: float
    workers: tuple[str, ...] = ()  # that an agent speaks for, or an operator invalidates
    owner: str | None = None  # overrides the owner that the agent reports
    revoked_at: float | None = None

    def reaches(self, worker: str) -> bool:
        return self.role == "admin" or worker in self.workers


class LoggedFailure(NamedTuple):
    """A stale PCH that a build log shows."""

    pch: str | None  # as the log has it, often relative
    cause: str
    input: str | None = None
    field: str | None = None
    recorded: int | str | None = None
    actual: int | str | None = None


class Build(NamedTuple):
    """A finished Buildbot build: good, or failed on a stale PCH."""

    id: int
    builder: str
    number: int
    url: str
    started_at: float
    finished_at: float
    owner: str = ""
    directory: str = ""  # the builder's, on the worker
    failures: tuple[LoggedFailure, ...] = ()
    changes: tuple[str, ...] = ()  # that Buildbot blames


class Note(NamedTuple):
    incidents: tuple[int, ...]
    text: str
    plan: str = ""


class Acknowledgement(NamedTuple):
    """A person has seen an incident."""

    by: str
    at: float
    note: str = ""


class Attempt(NamedTuple):
    on: str  # which file
    command: str


class Cure(NamedTuple):
    """One worker's part in the cure of an incident. rules/cures.py says how it is carried out."""

    plan: str
    incident: int
    requested_by: str
    expires_at: float
    ttl: float  # of each command
    pch_hash: str | None = None
    incidents: tuple[int, ...] = ()  # of this worker
    keys: tuple[str, ...] = ()  # of the entry, once the shared store is cured
    attempts: tuple[Attempt, ...] = ()


class StoreCured(NamedTuple):
    plan: str
    keys: tuple[str, ...]


class CountedBuild(NamedTuple):
    """A build of `run` that the hub adds to its worker's totals."""

    recorded: RecordedBuild
    use: CacheUse


class InboxItem(NamedTuple):
    """One entry of a worker's inbox. An empty one only has the worker judged again."""

    at: float = 0.0  # by the hub's clock
    report: Report | None = None
    snapshot: WorkerState | None = None
    build: Build | None = None
    note: Note | None = None
    owner: str | None = None
    forget: bool = False
    agent: str = ""  # that sent the report
    details: Details | None = None  # that came with the snapshot
    cure: Cure | None = None
    store_cured: StoreCured | None = None
    counted: CountedBuild | None = None
    reported_owner: str = ""  # with a counted build; `owner` is the token's


class TrendItem(NamedTuple):
    """What the records of pipelines and stores have yet to count."""

    build: PipelineBuild | None = None
    owner: str = ""
    visits: tuple[StoreVisit, ...] = ()


class FleetHistory(NamedTuple):
    days: Mapping[str, Tally] = {}


class Event(NamedTuple):
    """One line of an incident's timeline."""

    at: float
    text: str
    plan: str = ""  # the invalidation that it tells of


class IncidentRecord(NamedTuple):
    """All that is known of one incident. One known only from a log has no tree or evidence."""

    worker: str
    incident: Incident
    evidence: Evidence | None = None  # the latest that showed it stale
    builds: tuple[Build, ...] = ()
    timeline: tuple[Event, ...] = ()
    expired: bool = False


class IncidentSummary(NamedTuple):
    """As much of an incident as every judging of its worker needs."""

    incident: Incident
    last_seen_at: float
    pch_hash: str | None = None
    agents: tuple[str, ...] = ()  # that have seen it stale, and not cured since
    is_disputed: bool = False  # another agent under the same name has seen the PCH fresh


class WorkerRecord(NamedTuple):
    """All that is known of one worker. Only its judging task writes it."""

    state: WorkerState  # as reported
    updated_at: float = 0.0
    accepts_invalidate: bool = False
    snapshots: Mapping[str, float] = {}  # trees that no agent watches -> when last reported
    doubted: tuple[str, ...] = ()  # pairs of hashes that the fleet's ledger makes suspect
    asked: Mapping[str, float] = {}  # pair -> when its deep check was asked for
    entries: tuple[IncidentSummary, ...] = ()
    agent: str = ""  # whose state this is
    cures: tuple[Cure, ...] = ()
    hit_marks: Mapping[str, tuple[int, ...]] = {}  # see rules/hit_rates.py, like the next
    readings: Mapping[str, tuple[float, ...]] = {}
    totals: Mapping[str, Totals] = {}  # by builder


class Summary(NamedTuple):
    """A record without its evidence: all that a scrape and the fleet's page read."""

    state: WorkerState
    verdicts: Mapping[str, Mapping[str, int]] = {}
    incidents: tuple[Incident, ...] = ()
    bad_pchs: Mapping[str, tuple[str, ...]] = {}  # builder -> hashes that it has proven bad
    accepts_invalidate: bool = False
    low_hits: tuple[LowHits, ...] = ()
    recent: tuple[RecentHits, ...] = ()
    cured: tuple[str, ...] = ()  # hashes of the bad files that it has been proven rid of


class AuditEntry(NamedTuple):
    """Who did what."""

    at: float
    actor: str
    action: str
    detail: str = ""
    worker: str | None = None
    command: str | None = None
    plan: str | None = None
    incidents: tuple[int, ...] = ()
