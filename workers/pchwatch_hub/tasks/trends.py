"""Count the builds that have come in the records of their pipelines and stores."""

from collections.abc import Sequence

from pchwatch_hub.rules import pipelines, stores, tallies
from pchwatch_hub.rules.pipelines import History, Pipeline
from pchwatch_hub.rules.records import FleetHistory, TrendItem
from pchwatch_hub.rules.settings import HubSettings
from pchwatch_hub.rules.sightings import short
from pchwatch_hub.rules.stores import Store
from pchwatch_hub.store import schedule, trends
from pchwatch_hub.store.connection import Connection

_EXPIRY_SECONDS = 600  # between two searches for what is too old


def count_builds(redis: Connection, now: float) -> None:
    def count(transaction: Connection, items: list[TrendItem]) -> None:
        _count_in_pipelines(redis, transaction, items, now)
        _count_in_stores(redis, transaction, items, now)

    while trends.depth(redis) and trends.consume(redis, count):
        pass


def forget_old(redis: Connection, settings: HubSettings, now: float) -> None:
    """It takes its turn at the queue too, so that nothing is counted in what it removes."""

    def forget(transaction: Connection, items: list[TrendItem]) -> None:
        retention = settings.retention_days * tallies.DAY_SECONDS
        spared = _count_in_pipelines(redis, transaction, items, now)
        used = _count_in_stores(redis, transaction, items, now)
        old_stores = set(stores.to_forget(trends.all_stores(redis), now, retention)) - used
        old = pipelines.to_forget(trends.all_pipelines(redis), spared, now, retention)
        trends.forget(transaction, old, old_stores)

    pipeline_count, store_count = trends.sizes(redis)
    is_full = pipeline_count > pipelines.MAX_PIPELINES or store_count > stores.MAX_STORES
    if is_full or schedule.claim_turn(redis, "forget-trends", _EXPIRY_SECONDS):
        trends.consume(redis, forget)


def _count_in_pipelines(
    redis: Connection, transaction: Connection, items: Sequence[TrendItem], now: float
) -> set[str]:
    """Returns the keys of those that have changed."""
    builds = [
        (pipelines.key_of(each.build.project, each.build.builder), each.build, each.owner)
        for each in items
        if each.build
    ]
    if not (keys := {key for key, _, _ in builds}):
        return keys
    known, histories = trends.pipelines(redis, keys), trends.histories(redis, keys)
    days = trends.fleet_history(redis).days
    for key, build, owner in builds:
        before = known.get(key, Pipeline(build.project, build.builder))
        history = histories.get(key, History())
        known[key], histories[key] = pipelines.with_build(before, history, build, owner, now)
        days = tallies.with_build(days, build, now)
    trends.save_pipelines(transaction, known, histories, FleetHistory(days))
    return keys


def _count_in_stores(
    redis: Connection, transaction: Connection, items: Sequence[TrendItem], now: float
) -> set[str]:
    visits = [(short(each.store), each, item.build) for item in items for each in item.visits]
    known = trends.stores(redis, {key for key, _, _ in visits})
    for key, visit, build in visits:
        store = stores.with_visit(known.get(key, Store(visit.store)), visit, now)
        known[key] = store._replace(is_sample=bool(build and build.is_sample))
    trends.save_stores(transaction, known)
    return set(known)
