"""What the hub keeps of a remote store: its last hours, and who uses it. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from pchwatch.model.state import TreeState, use_of
from pchwatch.model.stores import StoreUse, health_of
from pchwatch.protocol.builds import MAX_FIGURE

MAX_STORES = 200
HOURS_KEPT = 24
FAILING_SHARE = 0.1  # of its operations
SLOW_SECONDS = 0.25  # for an operation, on average
_HOUR_SECONDS = 3600
_MAX_USERS = 50


class StoreTally(NamedTuple):
    hits: int = 0
    misses: int = 0
    operations: int = 0
    errors: int = 0
    seconds: float = 0.0

    @property
    def hit_rate(self) -> float | None:
        return self.hits / asked if (asked := self.hits + self.misses) else None

    @property
    def latency(self) -> float | None:
        return self.seconds / self.operations if self.operations else None

    def plus(self, other: "StoreTally") -> "StoreTally":
        return StoreTally(*map(add, self, other))


class StoreUser(NamedTuple):
    """With what its latest build has met."""

    worker: str
    builder: str
    project: str | None  # None: an agent has reported it, so it is no pipeline
    at: float
    health: str = "ok"
    fix: str | None = None


class StoreVisit(NamedTuple):
    """One build's use of one store."""

    store: str
    user: StoreUser
    tally: StoreTally


class Store(NamedTuple):
    store: str
    hours: Mapping[str, StoreTally] = {}  # by the number of the hour since 1970
    users: tuple[StoreUser, ...] = ()  # the latest first
    is_sample: bool = False

    @property
    def last_at(self) -> float:
        return self.users[0].at if self.users else 0

    def since(self, hours: int, now: float) -> StoreTally:
        """The hour that has begun is one of them."""
        first = now // _HOUR_SECONDS - hours + 1
        chosen = (each for hour, each in self.hours.items() if int(hour) >= first)
        return reduce(StoreTally.plus, chosen, StoreTally())

    def unwell_users(self, now: float) -> list[StoreUser]:
        """Of those in the last hour in which it was used, if that was within a day."""
        since = max(self.last_at - _HOUR_SECONDS, now - HOURS_KEPT * _HOUR_SECONDS)
        return [each for each in self.users if each.at > since and each.health != "ok"]


def visit_of(use: StoreUse, user: StoreUser) -> StoreVisit:
    counts = (use.hits, use.misses, sum(use.operations.values()), use.errors, use.seconds)
    tally = StoreTally._make(min(max(each, 0), MAX_FIGURE) for each in counts)
    if health := health_of(use):
        user = user._replace(health=health.ailment, fix=health.fix)
    elif tally.errors > FAILING_SHARE * tally.operations:
        user = user._replace(health="failing")
    elif (tally.latency or 0) > SLOW_SECONDS:
        user = user._replace(health="slow")
    return StoreVisit(use.store, user, tally)


def visits_between(
    before: Sequence[TreeState], after: Sequence[TreeState], worker: str, now: float
) -> Iterator[StoreVisit]:
    """From running totals. Those that are new, or have started again, have no known period."""
    for builder in {tree.builder for tree in after if tree.use.stores}:
        old, new = (use_of(e for e in trees if e.builder == builder) for trees in (before, after))
        earlier = {each.store: each for each in old.stores}
        for use in new.stores if old.compiles else ():
            was = earlier.get(use.store, StoreUse(use.store))
            operations = {
                name: n - was.operations.get(name, 0) for name, n in use.operations.items()
            }
            if any(operations.values()) and min(operations.values()) >= 0:
                reads = operations.get("read hit", 0), operations.get("read miss", 0)
                waits = {"read": max(use.seconds - was.seconds, 0)}
                user = StoreUser(worker, builder, None, now)
                yield visit_of(StoreUse(use.store, *reads, operations, waits), user)


def with_visit(store: Store, visit: StoreVisit, now: float) -> Store:
    hour, first = str(int(visit.user.at // _HOUR_SECONDS)), now // _HOUR_SECONDS - HOURS_KEPT
    hours = {**store.hours, hour: store.hours.get(hour, StoreTally()).plus(visit.tally)}
    by_time = sorted((*store.users, visit.user), key=lambda each: each.at)
    latest = {(each.worker, each.builder, each.project): each for each in by_time}.values()
    return store._replace(
        hours={name: each for name, each in hours.items() if int(name) >= first},
        users=tuple(sorted(latest, key=lambda each: -each.at)[:_MAX_USERS]),
    )


def to_forget(known: Mapping[str, Store], now: float, retention: float) -> list[str]:
    latest_first = sorted(known, key=lambda key: -known[key].last_at)
    old = (key for key in latest_first[:MAX_STORES] if now - known[key].last_at > retention)
    return [*old, *latest_first[MAX_STORES:]]
