"""One step under `pchwatch run`, as the hub is told of it and shows it. docs/api.md has more."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from pchwatch.model.details import whole_fix
from pchwatch.model.evidence import Difference
from pchwatch.model.state import MAX_STORES, CacheUse
from pchwatch.protocol import wire

NAMES = ("project", "builder", "branch", "commit")  # the fields that are limited like a label
MAX_BUILD_BYTES = 48 * 1024
MAX_FIGURE = 10**10  # so that no sum of builds outgrows what the codec reads
MAX_CAUSES = 10
_MAX_WRONG = 10
_MAX_MISMATCHES = 3
_MAX_URL = 2000
_MAX_TEXT = 1000


class LostCompiles(NamedTuple):
    """Compiles that did not hit, for one root cause."""

    id: str
    count: int  # type: ignore[assignment]
    seconds: float
    avoidable: bool = False
    detail: str = ""
    fix: str | None = None
    header: str | None = None
    compared_with: str | None = None


class StoreReport(NamedTuple):
    """What one build had of a remote store."""

    store: str
    hits: int = 0
    misses: int = 0
    errors: int = 0
    timeouts: int = 0
    seconds: float = 0.0
    health: str = "ok"
    fix: str | None = None


class LossReport(NamedTuple):
    """What `pchwatch misses --json` says of a build, with only the costliest causes."""

    compiles: int = 0
    hits: int = 0
    misses: int = 0
    uncacheable: int = 0
    causes: tuple[LostCompiles, ...] = ()
    notes: tuple[str, ...] = ()
    stores: tuple[StoreReport, ...] = ()


class WrongFile(NamedTuple):
    """A PCH, module or object that was proven wrong during a build."""

    path: str
    kind: str = "object"
    inputs: tuple[str, ...] = ()
    cause: str | None = None
    reason: str = ""
    mismatches: tuple[Difference, ...] = ()
    fix: str | None = None


class PipelineBuild(NamedTuple):
    """One step under `pchwatch run`. From `schema` to `stores` it has the keys of `--report`."""

    id: str
    project: str
    builder: str
    branch: str = ""
    commit: str = ""
    url: str = ""  # of its page in the CI system; http or https
    worker: str = ""
    started_at: float = 0.0
    seconds: float = 0.0
    schema: int = 1
    status: int = 0
    runs: int = 1
    artefacts: int = 0
    verified: int = 0
    unverified: int = 0
    verified_by: Mapping[str, int] = {}
    wrong: tuple[WrongFile, ...] = ()  # the first few
    seconds_saved: float = 0.0
    losses: LossReport = LossReport()
    stores: tuple[StoreReport, ...] = ()
    wrong_count: int = 0
    avoidable_seconds: float = 0.0
    is_sample: bool = False  # made up, to show the pages

    @property
    def hit_rate(self) -> float | None:
        """Of all its compiles, so that one which the cache refuses counts against it."""
        return self.losses.hits / self.losses.compiles if self.losses.compiles else None


class BuildReport(NamedTuple):
    """The hub gives the build its id and its worker, and moves its start to the hub's clock.

    The `id` that is sent only keeps a report that arrives twice from counting twice.
    """

    schema: int
    sent_at: float
    build: PipelineBuild
    use: CacheUse = CacheUse()  # what it adds to its builder's totals
    owner: str = ""
    number: int = 0  # in the machine's ledger
    is_in_totals: bool = False  # an agent has the same ledger, and reports its running totals


class BuildReceipt(NamedTuple):
    """Redis holds the build, and its page is `/builds/ID`."""

    id: str


def web_address(url: str) -> str:
    """Without a user or password. Empty unless it is an http or https address."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    is_plain = url.isprintable() and not {" ", "\\"} & set(url) and len(url) <= _MAX_URL
    if not (is_plain and parts.scheme in ("http", "https") and parts.hostname):
        return ""
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def fitted(build: PipelineBuild) -> PipelineBuild:
    """Within the hub's limits. The counts stay whole, and an avoidable cause is the last to go."""
    names = {name: getattr(build, name)[: wire.MAX_LABEL] for name in NAMES}
    wrong = tuple(
        each._replace(
            inputs=each.inputs[:_MAX_MISMATCHES], mismatches=each.mismatches[:_MAX_MISMATCHES]
        )
        for each in build.wrong[:_MAX_WRONG]
    )
    causes = tuple(
        each._replace(detail=each.detail[:_MAX_TEXT], fix=whole_fix(each.fix))
        for each in sorted(build.losses.causes, key=lambda each: not each.avoidable)[:MAX_CAUSES]
    )
    stores = tuple(e._replace(store=e.store[: wire.MAX_LABEL]) for e in build.stores[:MAX_STORES])
    notes = build.losses.notes[:MAX_CAUSES]
    while True:
        costliest_first = tuple(sorted(causes, key=lambda each: -each.seconds))
        losses = build.losses._replace(causes=costliest_first, notes=notes, stores=stores)
        build = build._replace(**names, wrong=wrong, losses=losses, stores=stores)
        if len(wire.encode(build)) <= MAX_BUILD_BYTES or not (wrong or causes or notes or stores):
            return build
        if wrong or notes:
            wrong, notes = wrong[:-1], notes[:-1]
        else:
            causes, stores = causes[:-1], stores if causes else stores[:-1]
