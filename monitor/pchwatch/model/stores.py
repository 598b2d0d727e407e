"""What a build asked of a remote store, and what that says of the store's health."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

from pchwatch.util.text import in_seconds, plural, printable

Ailment = Literal["down", "denied", "full", "refusing", "slow", "dropping"]  # the gravest first
OUTCOMES = {
    "read": ("hit", "miss", "error", "timeout"),
    "write": ("stored", "error", "timeout"),
}
_SLOW_SECONDS = 0.05  # for an operation, on average
_WORTH_A_WORD_SECONDS = 1.0

_N = TypeVar("_N", int, float)


class StoreUse(NamedTuple):
    """Of one call, or of many. The ledger stores it by position."""

    store: str  # with no credential
    hits: int = 0  # compiles whose result it served
    misses: int = 0  # compiles that asked it in vain, and got an answer
    operations: Mapping[str, int] = {}  # by their kind, a space and their outcome
    waits: Mapping[str, float] = {}  # seconds, by the kind of operation
    ailments: Mapping[str, int] = {}  # the compiles that met each
    compile_seconds: float = 0.0  # that the compiles which asked it take with no cache, if known

    @property
    def seconds(self) -> float:
        return sum(self.waits.values())

    @property
    def timeouts(self) -> int:
        return self._ending_in("timeout")

    @property
    def errors(self) -> int:
        """Time-outs too."""
        return self._ending_in("error") + self.timeouts

    def plus(self, other: "StoreUse") -> "StoreUse":
        return StoreUse(
            self.store,
            self.hits + other.hits,
            self.misses + other.misses,
            sum_of(self.operations, other.operations),
            sum_of(self.waits, other.waits),
            sum_of(self.ailments, other.ailments),
            self.compile_seconds + other.compile_seconds,
        )

    def _ending_in(self, outcome: str) -> int:
        return sum(self.operations.get(f"{kind} {outcome}", 0) for kind in OUTCOMES)


class Health(NamedTuple):
    """Of a store that is not well."""

    ailment: Ailment
    detail: str
    fix: str


# What is said of it, and what to do about it.
_WORDS: dict[Ailment, tuple[str, str]] = {
    "down": ("is down, or out of reach", "start {}, or make it reachable from this machine"),
    "denied": ("refuses this job's credentials", "give this job the credentials for {}"),
    "full": (
        "is full, and refuses writes",
        "give {} more room, or have it evict: for Redis, maxmemory-policy allkeys-lru",
    ),
    "refusing": (
        "refuses writes",
        "give this job the right to write to {}, or add the attribute read-only to it here",
    ),
    "slow": ("is slow", "move {} nearer to this machine, or leave it out of the settings here"),
    "dropping": (
        "has dropped results that it held",
        "give {} more room, or find what empties it or expires its entries",
    ),
}


def health_of(use: StoreUse) -> Health | None:
    met = Counter(use.ailments)
    if not met["slow"] and _costs_more_than_it_gives(use):
        met["slow"] = use.hits + use.misses
    if (ailment := next((each for each in _WORDS if met[each]), None)) is None:
        return None
    said, fix = _WORDS[ailment]
    return Health(
        ailment, f"the remote store {use.store} {said}", printable(f"# {fix.format(use.store)}")
    )


def _costs_more_than_it_gives(use: StoreUse) -> bool:
    """It is waited for half as long as compiling would take, or longer."""
    is_sluggish = use.seconds > _SLOW_SECONDS * sum(use.operations.values())
    is_costly = use.seconds > max(_WORTH_A_WORD_SECONDS, use.compile_seconds / 2)
    return is_sluggish and is_costly and use.compile_seconds > 0


def by_store(uses: Iterable[StoreUse]) -> list[StoreUse]:
    """Each store's added up."""
    found: dict[str, StoreUse] = {}
    for each in uses:
        found[each.store] = found[each.store].plus(each) if each.store in found else each
    return list(found.values())


def in_words(use: StoreUse) -> str:
    counts = [plural(use.hits, "hit"), f"{use.misses} {'miss' if use.misses == 1 else 'misses'}"]
    failures = {"error": use.errors - use.timeouts, "time-out": use.timeouts}
    counts += [plural(count, name) for name, count in failures.items() if count]
    health, waited = health_of(use), f"{in_seconds(use.seconds)} of waiting"
    if health and health.ailment == "slow" and use.compile_seconds:
        waited += f", where compiling takes {in_seconds(use.compile_seconds)}"
    subject = health.detail if health else f"the remote store {use.store}"
    return f"{subject}: {', '.join(counts)}, {waited}"


def report_on(use: StoreUse) -> dict[str, Any]:
    health = health_of(use)
    return {
        "store": use.store,
        "hits": use.hits,
        "misses": use.misses,
        "errors": use.errors,
        "timeouts": use.timeouts,
        "seconds": round(use.seconds, 6),
        "health": health.ailment if health else "ok",
        "fix": health and health.fix,
    }


def sum_of(one: Mapping[str, _N], other: Mapping[str, _N]) -> dict[str, _N]:
    return {**one, **{name: one.get(name, 0) + value for name, value in other.items()}}
