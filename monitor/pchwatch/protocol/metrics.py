"""Worker states -> Prometheus metrics. An agent and the hub export the same names."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from prometheus_client.core import Metric

from pchwatch.model.command import KINDS
from pchwatch.model.evidence import DEEP_OUTCOMES
from pchwatch.model.misses import CAUSES, RESULTS
from pchwatch.model.state import (
    AUDIT_OUTCOMES,
    REPAIR_OUTCOMES,
    CacheStats,
    Incident,
    WorkerState,
    use_of,
)
from pchwatch.model.verdict import IMPACTS, VERDICTS
from pchwatch.util.text import printable

# name after "pchwatch_": (type, help)
_FAMILIES = {
    "pchs": ("gauge", "Precompiled headers by verdict."),
    "wrong_artefacts": ("gauge", "PCHs, modules and objects that are proven wrong."),
    "unverified_artefacts": ("gauge", "Objects and modules with no proof at the last audit."),
    "audited": ("counter", "Proofs of objects and modules, by outcome."),
    "compiles": ("counter", "Compiles of recorded builds, by what the cache did."),
    "misses": ("counter", "Compiles of recorded builds that did not hit, by cause."),
    "miss_seconds": ("counter", "Time that compiles which did not hit have taken, by cause."),
    "incidents_open": ("gauge", "Open incidents by impact."),
    "incident_start_timestamp_seconds": ("gauge", "When each open incident began."),
    "incident_recurrences": ("gauge", "Most incidents that one file had in the last 24 hours."),
    "repairs": ("counter", "Repairs by outcome."),
    "generated_header_changes": ("counter", "Changes to the content of generated PCH inputs."),
    "detection_seconds": ("summary", "Time from a PCH going stale to its verdict."),
    "last_report_timestamp_seconds": ("gauge", "When the agent last proved to be working."),
    "watcher_lost_events": ("counter", "Overflows of the kernel's file event queue."),
    "watcher_blind_spots": ("gauge", "Directories, or the ledger, that the agent cannot use."),
    "deep_checks": ("counter", "Deep checks by outcome."),
    "deep_check_cpu_seconds": ("counter", "CPU time that deep checks took."),
    "deep_checks_waiting": ("gauge", "PCHs whose deep check is due or under way."),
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
_SAMPLE_NAMES = {
    name: f"pchwatch_{name}{'_total' if kind == 'counter' else ''}"
    for name, (kind, _) in _FAMILIES.items()
}

Labels = tuple[tuple[str, str], ...]
Sample = tuple[str, Labels, float]  # the family, the sample's own labels, its value
Group = tuple[Labels, Iterable[Sample]]  # samples, behind the labels that they share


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
        for shared, samples in _groups(view):
            for name, own, value in samples:
                metrics[name].add_sample(_SAMPLE_NAMES[name], dict(shared + own), value)
        for suffix, value in _detection(view):
            family = metrics["detection_seconds"]
            family.add_sample(family.name + suffix, dict(_worker_labels(view)), value)
    return metrics.values()


def exposition(views: Iterable[WorkerView]) -> str:
    """`families` in Prometheus's text format, several times faster than the library writes it.

    The library escapes every label of every sample, which takes a large fleet's scrape over 1 s.
    """
    lines = {
        name: [f"# HELP {_SAMPLE_NAMES[name]} {text}\n# TYPE {_SAMPLE_NAMES[name]} {kind}\n"]
        for name, (kind, text) in _FAMILIES.items()
    }
    for view in views:
        for shared, samples in _groups(view):
            start = _label_text(shared)[1:]
            for name, own, value in samples:
                lines[name].append(f"{_SAMPLE_NAMES[name]}{{{start}{_label_text(own)}}} {value}\n")
        for suffix, value in _detection(view):
            labels = _label_text(_worker_labels(view))[1:]
            line = f"pchwatch_detection_seconds{suffix}{{{labels}}} {value}\n"
            lines["detection_seconds"].append(line)
    return "".join(chain.from_iterable(lines.values()))


@lru_cache(maxsize=20_000)
def _label_text(labels: Labels) -> str:
    """Each label behind a comma. `printable` has left no newline to escape."""
    escaped = ((name, text.replace("\\", "\\\\").replace('"', '\\"')) for name, text in labels)
    return "".join(f',{name}="{text}"' for name, text in escaped)


def _worker_labels(view: WorkerView) -> Labels:
    return ("worker", printable(view.state.worker)), ("bot_owner", printable(view.state.bot_owner))


def _groups(view: WorkerView) -> Iterator[Group]:
    worker = _worker_labels(view)
    builders = {each.builder for each in view.state.trees} | {i.builder for i in view.incidents}
    for builder in sorted(builders):
        yield (*worker, ("builder", printable(builder))), _builder_samples(view, builder)
    if view.last_report is not None:
        yield worker, _agent_samples(view.state, view.last_report)
        for each in view.state.caches:
            labels = (*worker, ("kind", printable(each.kind)), ("cache", printable(each.name)))
            yield labels, _cache_samples(each)


def _builder_samples(view: WorkerView, builder: str) -> Iterator[Sample]:
    trees = [tree for tree in view.state.trees if tree.builder == builder]
    incidents = [each for each in view.incidents if each.builder == builder]
    still_open = [each for each in incidents if each.closed_at is None]
    impacts = [each.impact for each in still_open]
    counts = view.verdicts.get(builder, {})
    for verdict in VERDICTS:
        yield "pchs", (("verdict", verdict),), counts.get(verdict, 0)
    for impact in IMPACTS:
        yield "incidents_open", (("impact", impact),), impacts.count(impact)
    for each in still_open:
        about = ("incident", str(each.id)), ("cause", each.cause), ("impact", each.impact)
        kind = () if each.kind == "pch" else (("kind", printable(each.kind)),)
        yield "incident_start_timestamp_seconds", (*about, *kind), each.opened_at
    for name in map(str, KINDS):
        wrong = sum([tree.audit.wrong.get(name, 0) for tree in trees])
        yield (
            "wrong_artefacts",
            (("kind", name),),
            counts.get("stale", 0) if name == "pch" else wrong,
        )
    yield "unverified_artefacts", (), sum([tree.audit.unverified for tree in trees])
    for name in AUDIT_OUTCOMES:
        yield "audited", (("outcome", name),), sum([t.audit.outcomes.get(name, 0) for t in trees])
    yield "incident_recurrences", (), max([i.occurrence for i in incidents], default=0)
    for outcome in REPAIR_OUTCOMES:
        yield "repairs", (("outcome", outcome),), sum([t.repairs.get(outcome, 0) for t in trees])
    yield "generated_header_changes", (), sum([tree.generated_changes for tree in trees])
    use = use_of(trees)
    for result in RESULTS if use.compiles else ():
        yield "compiles", (("result", result),), use.compiles.get(result, 0)
    for cause in CAUSES if use.compiles else ():
        yield "misses", (("cause", cause),), use.misses.get(cause, 0)
        yield "miss_seconds", (("cause", cause),), use.seconds.get(cause, 0)


def _agent_samples(state: WorkerState, last_report: float) -> Iterator[Sample]:
    yield "last_report_timestamp_seconds", (), last_report
    yield "watcher_lost_events", (), state.lost_events
    yield "watcher_blind_spots", (), state.blind_spots
    yield "deep_check_cpu_seconds", (), state.deep_check_cpu_seconds
    yield "deep_checks_waiting", (), state.deep_checks_waiting
    for outcome in DEEP_OUTCOMES:
        yield "deep_checks", (("outcome", outcome),), state.deep_checks.get(outcome, 0)


def _cache_samples(stats: CacheStats) -> Iterator[Sample]:
    for field in _CACHE_FIELDS:
        if (value := getattr(stats, field)) is not None:
            yield f"cache_{field}", (), int(value)


def _detection(view: WorkerView) -> tuple[tuple[str, float], ...]:
    if view.last_report is None:
        return ()
    return ("_count", view.state.detections), ("_sum", view.state.detection_seconds)
