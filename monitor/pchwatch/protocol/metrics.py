"""Worker states -> Prometheus metrics. An agent and the hub export the same names."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from prometheus_client import Metric

from pchwatch.model.command import KINDS
from pchwatch.model.evidence import DEEP_OUTCOMES
from pchwatch.model.misses import CAUSES, REPORTED_WAYS, RESULTS
from pchwatch.model.state import (
    AUDIT_OUTCOMES,
    REPAIR_OUTCOMES,
    CacheStats,
    CacheUse,
    Incident,
    TreeState,
    WorkerState,
    use_of,
)
from pchwatch.model.stores import OUTCOMES
from pchwatch.model.verdict import IMPACTS, VERDICTS
from pchwatch.util.text import printable

# name after "pchwatch_": (type, help)
FAMILIES = {
    "pchs": ("gauge", "Precompiled headers by verdict."),
    "wrong_artefacts": ("gauge", "PCHs, modules and objects that are proven wrong."),
    "unverified_artefacts": ("gauge", "Objects and modules with no proof at the last audit."),
    "audited": ("counter", "Proofs of objects and modules, by outcome."),
    "compiles": ("counter", "Compiles of recorded builds, by what the cache did."),
    "misses": ("counter", "Compiles of recorded builds that did not hit, by cause."),
    "miss_seconds": ("counter", "Time that compiles which did not hit have taken, by cause."),
    "verified": ("counter", "Files that `run` has verified, by the way in which it did."),
    "unverified": ("counter", "Files that `run` has examined, and left unverified."),
    "saved_seconds": ("counter", "Time of compiling that the cache's hits have saved."),
    "store_operations": ("counter", "Reads and writes of a remote store, by outcome."),
    "store_seconds": ("counter", "Time that compiles have waited for a remote store."),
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
_CACHE_FIELDS = [name.removeprefix("cache_") for name in FAMILIES if name.startswith("cache_")]
SAMPLE_NAMES = {
    name: f"pchwatch_{name}{'_total' if kind == 'counter' else ''}"
    for name, (kind, _) in FAMILIES.items()
}
_FAMILY_OF_PART = {f"detection_seconds_{part}": "detection_seconds" for part in ("count", "sum")}
SAMPLE_NAMES |= {name: f"pchwatch_{name}" for name in _FAMILY_OF_PART}

Labels = tuple[tuple[str, str], ...]
Sample = tuple[str, Labels, float]  # the family, the sample's own labels, its value
# The labels that some samples share, the function that makes those, and all that it is given.
Group = tuple[Labels, Callable[..., Iterable[Sample]], tuple[Any, ...]]


class WorkerView(NamedTuple):
    """One worker, as judged by whoever serves the metrics."""

    state: WorkerState
    verdicts: Mapping[str, Mapping[str, int]]  # builder -> verdict -> count
    incidents: Sequence[Incident]  # open, or opened within the recurrence window
    last_report: float | None  # None: the worker runs no agent


def families_of(views: Iterable[WorkerView]) -> list[Metric]:
    found = {
        name: Metric(f"pchwatch_{name}", meaning, kind)
        for name, (kind, meaning) in FAMILIES.items()
    }
    for shared, samples_of, source in chain.from_iterable(map(groups_of, views)):
        for name, own, value in samples_of(*source):
            found[family_of(name)].add_sample(SAMPLE_NAMES[name], dict(shared + own), value)
    return list(found.values())


def family_of(sample: str) -> str:
    return _FAMILY_OF_PART.get(sample, sample)


def groups_of(view: WorkerView) -> Iterator[Group]:
    state = view.state
    worker = ("worker", printable(state.worker)), ("bot_owner", printable(state.bot_owner))
    builders = {each.builder for each in state.trees} | {i.builder for i in view.incidents}
    for builder in sorted(builders):
        labels, counts = (*worker, ("builder", printable(builder))), view.verdicts.get(builder, {})
        trees = [tree for tree in state.trees if tree.builder == builder]
        incidents = [each for each in view.incidents if each.builder == builder]
        yield labels, _verdict_samples, (counts,)
        yield labels, _builder_samples, (trees, incidents, counts.get("stale", 0))
    if view.last_report is not None:
        yield worker, _report_samples, (view.last_report,)
        yield worker, _agent_samples, (state._replace(trees=(), caches=()),)
        for each in (each for each in state.caches if not each.is_only_remembered):
            cache = ("kind", printable(each.kind)), ("cache", printable(each.name))
            yield (*worker, *cache), _cache_samples, (each,)


def _verdict_samples(counts: Mapping[str, int]) -> Iterator[Sample]:
    for verdict in VERDICTS:
        yield "pchs", (("verdict", verdict),), counts.get(verdict, 0)


def _builder_samples(
    trees: Sequence[TreeState], incidents: Sequence[Incident], stale: int
) -> Iterator[Sample]:
    still_open = [each for each in incidents if each.closed_at is None]
    impacts = [each.impact for each in still_open]
    for impact in IMPACTS:
        yield "incidents_open", (("impact", impact),), impacts.count(impact)
    for each in still_open:
        about = ("incident", str(each.id)), ("cause", each.cause), ("impact", each.impact)
        kind = () if each.kind == "pch" else (("kind", printable(each.kind)),)
        yield "incident_start_timestamp_seconds", (*about, *kind), each.opened_at
    for name in map(str, KINDS):
        wrong = sum([tree.audit.wrong.get(name, 0) for tree in trees])
        yield "wrong_artefacts", (("kind", name),), stale if name == "pch" else wrong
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
    yield from _gain_samples(use) if use.compiles else ()


def _gain_samples(use: CacheUse) -> Iterator[Sample]:
    for way in REPORTED_WAYS:
        yield "verified", (("by", way),), use.verified.get(way, 0)
    yield "unverified", (), use.unverified
    yield "saved_seconds", (), use.seconds_saved
    for name, store in {printable(each.store): each for each in use.stores}.items():
        for kind, outcomes in OUTCOMES.items():
            labels = ("store", name), ("operation", kind)
            yield "store_seconds", labels, store.waits.get(kind, 0)
            for outcome in outcomes:
                count = store.operations.get(f"{kind} {outcome}", 0)
                yield "store_operations", (*labels, ("outcome", outcome)), count


def _report_samples(last_report: float) -> Iterator[Sample]:
    yield "last_report_timestamp_seconds", (), last_report


def _agent_samples(state: WorkerState) -> Iterator[Sample]:
    yield "detection_seconds_count", (), state.detections
    yield "detection_seconds_sum", (), state.detection_seconds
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
