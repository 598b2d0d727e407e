"""Worker states -> Prometheus metrics. An agent and the hub export the same names."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

from prometheus_client.core import Metric

from pchwatch.evidence import DeepOutcome
from pchwatch.state import REPAIR_OUTCOMES, Incident, WorkerState
from pchwatch.text import printable
from pchwatch.verdict import IMPACTS, VERDICTS

# name after "pchwatch_": (type, help)
_FAMILIES = {
    "pchs": ("gauge", "Precompiled headers by verdict."),
    "incidents_open": ("gauge", "Open incidents by impact."),
    "incident_start_timestamp_seconds": ("gauge", "When each open incident began."),
    "incident_recurrences": ("gauge", "Most incidents that one PCH had in the last 24 hours."),
    "repairs": ("counter", "Repairs by outcome."),
    "generated_header_changes": ("counter", "Changes to the content of generated PCH inputs."),
    "detection_seconds": ("summary", "Time from a PCH going stale to its verdict."),
    "last_report_timestamp_seconds": ("gauge", "When the agent last proved to be working."),
    "watcher_lost_events": ("counter", "Overflows of the kernel's file event queue."),
    "watcher_blind_spots": ("gauge", "Directories, or the ledger, that the agent cannot use."),
    "deep_checks": ("counter", "Deep checks by outcome."),
    "deep_check_cpu_seconds": ("counter", "CPU time that deep checks took."),
    "cache_up": ("gauge", "Whether the compiler cache's statistics could be read."),
    "cache_hits": ("counter", "Compiler cache hits."),
    "cache_misses": ("counter", "Compiler cache misses."),
    "cache_errors": ("counter", "Compiler cache errors."),
    "cache_uncacheable": ("counter", "Compiler calls that could not be cached."),
    "cache_evictions": ("counter", "Clean-ups that evicted entries from the compiler cache."),
    "cache_size_bytes": ("gauge", "Size of the compiler cache."),
    "cache_limit_bytes": ("gauge", "Size limit of the compiler cache."),
}
_CACHE_FIELDS = [name.removeprefix("cache_") for name in _FAMILIES if name.startswith("cache_")]

Labels = dict[str, str]
Sample = tuple[str, Labels, float]


class WorkerView(NamedTuple):
    """One worker, as judged by whoever serves the metrics."""

    state: WorkerState
    verdicts: Mapping[str, Mapping[str, int]]  # builder -> verdict -> count
    incidents: Sequence[Incident]  # open, or opened within the recurrence window
    last_report: float | None  # None: the worker runs no agent


def families(views: Iterable[WorkerView]) -> Iterable[Metric]:
    metrics = {
        name: Metric(f"pchwatch_{name}", text, kind) for name, (kind, text) in _FAMILIES.items()
    }
    for view in views:
        state = view.state
        worker = {"worker": printable(state.worker), "bot_owner": printable(state.bot_owner)}
        for name, labels, value in (*_builder_samples(view, worker), *_agent_samples(view, worker)):
            family = metrics[name]
            suffix = "_total" if family.type == "counter" else ""
            family.add_sample(family.name + suffix, labels, value)
        if view.last_report is not None:
            detection = metrics["detection_seconds"]
            detection.add_sample(f"{detection.name}_count", worker, state.detections)
            detection.add_sample(f"{detection.name}_sum", worker, state.detection_seconds)
    return metrics.values()


def _builder_samples(view: WorkerView, worker: Labels) -> Iterator[Sample]:
    builders = {each.builder for each in view.state.trees} | {i.builder for i in view.incidents}
    for builder in sorted(builders):
        labels = {**worker, "builder": printable(builder)}
        trees = [tree for tree in view.state.trees if tree.builder == builder]
        incidents = [each for each in view.incidents if each.builder == builder]
        still_open = [each for each in incidents if each.closed_at is None]
        impacts = Counter(each.impact for each in still_open)
        for verdict in VERDICTS:
            count = view.verdicts.get(builder, {}).get(verdict, 0)
            yield "pchs", {**labels, "verdict": verdict}, count
        for impact in IMPACTS:
            yield "incidents_open", {**labels, "impact": impact}, impacts[impact]
        for each in still_open:
            about = {"incident": str(each.id), "cause": each.cause, "impact": each.impact}
            yield "incident_start_timestamp_seconds", {**labels, **about}, each.opened_at
        yield "incident_recurrences", labels, max((i.occurrence for i in incidents), default=0)
        for outcome in REPAIR_OUTCOMES:
            total = sum(tree.repairs.get(outcome, 0) for tree in trees)
            yield "repairs", {**labels, "outcome": outcome}, total
        yield "generated_header_changes", labels, sum(tree.generated_changes for tree in trees)


def _agent_samples(view: WorkerView, worker: Labels) -> Iterator[Sample]:
    if view.last_report is None:
        return
    state = view.state
    yield "last_report_timestamp_seconds", worker, view.last_report
    yield "watcher_lost_events", worker, state.lost_events
    yield "watcher_blind_spots", worker, state.blind_spots
    yield "deep_check_cpu_seconds", worker, state.deep_check_cpu_seconds
    for outcome in get_args(DeepOutcome):
        yield "deep_checks", {**worker, "outcome": outcome}, state.deep_checks.get(outcome, 0)
    for cache in state.caches:
        labels = {**worker, "kind": cache.kind, "cache": printable(cache.name)}
        for field in _CACHE_FIELDS:
            if (value := getattr(cache, field)) is not None:
                yield f"cache_{field}", labels, value
