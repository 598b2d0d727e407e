"""How a worker's caches and builders have hit of late, from their running totals. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from pchwatch.model.state import CacheStats, TreeState, use_of
from pchwatch.protocol.views import LowHits, RecentHits

# One edit to a common header can cost a large project thousands of hits, and is no fault.
_WINDOW_CALLS = 10_000
_LEAST_CALLS = 1_000
_LOW_RATE = 0.05
_RECENT_CHANGES = 5

# By counter: its hits and calls where the window begins, and where the next one will.
Marks = Mapping[str, tuple[int, ...]]
# By counter: a time, its hits and its compiles, for each of its last changes.
Readings = Mapping[str, tuple[float, ...]]
_START = (0, 0, 0, 0)


class Count(NamedTuple):
    kind: Literal["cache", "builder"]
    name: str
    hits: int
    calls: int  # that it looked up
    refused: int = 0

    @property
    def key(self) -> str:
        return f"{self.kind} {self.name}"


def counts_of(caches: Iterable[CacheStats], trees: Iterable[TreeState]) -> list[Count]:
    return [
        e for e in _reported(caches, trees) if 0 <= e.hits <= e.calls < 2**63 and e.refused >= 0
    ]


def keys_of(caches: Iterable[CacheStats], builders: Iterable[str]) -> set[str]:
    return {*(f"cache {each.name}" for each in caches), *(f"builder {each}" for each in builders)}


def moved(marks: Marks, counts: Iterable[Count]) -> Marks:
    """So that a window holds the last 10,000 to 20,000 calls."""
    found = dict(marks)
    for each in counts:
        old = found.pop(each.key, _START)
        if each.hits < old[2] or each.calls < old[3]:  # its counters were reset
            old = _START
        is_full = each.calls - old[3] >= _WINDOW_CALLS
        if (new := (*old[2:], each.hits, each.calls) if is_full else old) != _START:
            found[each.key] = new
    return found


def low(marks: Marks, counts: Sequence[Count], has_caches: bool) -> tuple[LowHits, ...]:
    """Only an agent asks the caches. Without one, each builder's recorded compiles stand in."""
    windows = (
        LowHits(each.kind, each.name, each.hits - mark[0], each.calls - mark[1])
        for each in counts
        if (each.kind == "cache") == has_caches
        for mark in [marks.get(each.key, _START)]
    )
    return tuple(e for e in windows if e.calls >= _LEAST_CALLS and e.hits < _LOW_RATE * e.calls)


def read(readings: Readings, counts: Iterable[Count], at: float) -> Readings:
    found = dict(readings)
    for each in counts:
        old, compiles = found.get(each.key, ()), each.calls + each.refused
        if old and not 0 <= each.hits - old[-2] <= compiles - old[-1]:  # its counters were reset
            old = ()
        if compiles < 2**63 and (not old or compiles > old[-1]):
            found[each.key] = (*old[-3 * _RECENT_CHANGES :], round(at), each.hits, compiles)
    return found


def recent(readings: Readings) -> tuple[RecentHits, ...]:
    """A counter that has been read only once has no known period."""
    found = []
    for key, values in readings.items():
        kind, _, name = key.partition(" ")
        since, *before = values[:3] if len(values) > 3 else (None, 0, 0)
        hits, compiles = (int(values[at] - (before[at] or 0)) for at in (-2, -1))
        if compiles:
            found.append(RecentHits(kind, name, hits, compiles, since))
    return tuple(found)


def _reported(caches: Iterable[CacheStats], trees: Iterable[TreeState]) -> Iterator[Count]:
    for each in caches:
        if each.hits is not None and each.misses is not None:
            yield Count("cache", each.name, each.hits, each.hits + each.misses)
    by_builder = defaultdict(list)
    for tree in trees:
        if tree.use.compiles:
            by_builder[tree.builder].append(tree)
    for builder, own in by_builder.items():
        compiles = use_of(own).compiles
        hits, misses, refused = (compiles.get(name, 0) for name in ("hit", "miss", "uncacheable"))
        yield Count("builder", builder, hits, hits + misses, refused)
