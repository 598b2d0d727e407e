"""The hub's /metrics, read from Redis at each scrape."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from pchwatch.protocol.metrics import WorkerView
from pchwatch.util.text import printable
from pchwatch_hub.rules.pipelines import Pipeline
from pchwatch_hub.rules.records import Summary
from pchwatch_hub.services.exposition import Exposition
from pchwatch_hub.store import buildbot, inbox, schedule, trends, workers
from pchwatch_hub.store.connection import Connection


class _Collected(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def scrape(redis: Connection, exposition: Exposition) -> bytes:
    # Summaries last: they are what must be freshest, and the slow part once they are read.
    heard, of_hub = workers.heard(redis), list(_hub_metrics(redis))
    of_hub += _pipeline_metrics(trends.all_pipelines(redis).values(), time.time())
    clashing = workers.clashing(redis, time.time())
    summaries = workers.summaries(redis)
    own = _Collected([_bad_pch_workers(summaries), _name_clashes(summaries, clashing), *of_hub])
    fleet = exposition.text(
        WorkerView(each.state, each.verdicts, each.incidents, heard.get(each.state.worker))
        for each in summaries
    )
    return fleet.encode() + generate_latest(own)


def _bad_pch_workers(summaries: list[Summary]) -> Metric:
    holders = Counter(
        pch for each in summaries for pch in {p for pchs in each.bad_pchs.values() for p in pchs}
    )
    family = GaugeMetricFamily(
        "pchwatch_bad_pch_workers",
        "The most workers that have proven one and the same PCH bad as this builder.",
        labels=["worker", "builder", "bot_owner"],
    )
    for each in summaries:
        for builder, pchs in each.bad_pchs.items():
            labels = [
                printable(name) for name in (each.state.worker, builder, each.state.bot_owner)
            ]
            family.add_metric(labels, max(holders[pch] for pch in pchs))
    return family


def _name_clashes(summaries: list[Summary], clashing: set[str]) -> Metric:
    family = GaugeMetricFamily(
        "pchwatch_name_clash",
        "1 for each worker under whose name two agents report.",
        labels=["worker", "bot_owner"],
    )
    for state in (each.state for each in summaries if each.state.worker in clashing):
        family.add_metric([printable(state.worker), printable(state.bot_owner)], 1)
    return family


def _pipeline_metrics(pipelines: Iterable[Pipeline], now: float) -> list[Metric]:
    rates = GaugeMetricFamily(
        "pchwatch_pipeline_hit_ratio",
        "Hits among the compiles of a pipeline's last five builds.",
        labels=["project", "builder"],
    )
    falls = GaugeMetricFamily(
        "pchwatch_pipeline_fall_timestamp_seconds",
        "When the hit rate of a pipeline fell, for as long as it stays low.",
        labels=["project", "builder", "worker", "bot_owner"],
    )
    for each in (each for each in pipelines if each.is_established(now)):
        names = [printable(each.project), printable(each.builder)]
        if each.hit_rate is not None:
            rates.add_metric(names, each.hit_rate)
        if (fall := each.fall) and fall.is_lasting:
            falls.add_metric([*names, printable(fall.worker), printable(fall.owner)], fall.at)
    return [rates, falls]


def _hub_metrics(redis: Connection) -> Iterator[Metric]:
    yield GaugeMetricFamily("pchwatch_hub_redis_up", "1; without Redis the scrape fails.", 1)
    yield GaugeMetricFamily("pchwatch_queue_depth", "Reports not yet judged.", inbox.depth(redis))
    yield GaugeMetricFamily(
        "pchwatch_hub_last_task_timestamp_seconds",
        "When a Celery worker last ran the periodic task; 0 if none ever has.",
        schedule.last_run(redis),
    )
    counts = inbox.counts(redis)
    reports = CounterMetricFamily("pchwatch_hub_reports", "Reports by outcome.", labels=["outcome"])
    for outcome in get_args(inbox.Outcome):
        reports.add_metric([outcome], counts.get(outcome, 0))
    yield reports
    if (polled := buildbot.polled_at(redis)) is not None:
        yield GaugeMetricFamily(
            "pchwatch_hub_buildbot_last_poll_timestamp_seconds",
            "When the Buildbot master was last polled without error; 0 if it never was.",
            polled,
        )
