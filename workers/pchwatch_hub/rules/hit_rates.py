"""Which of a worker's caches have hardly hit of late. Pure."""

from collections.abc import Iterator, Mapping

from pchwatch.model.state import WorkerState, use_of
from pchwatch.protocol.views import LowHits

# One edit to a common header can cost a large project thousands of hits, and is no fault.
_WINDOW_CALLS = 10_000
_LEAST_CALLS = 1_000
_LOW_RATE = 0.05

# By cache: its hits and calls where the window begins, and where the next one will.
Marks = Mapping[str, tuple[int, ...]]
_START = (0, 0, 0, 0)


def moved(marks: Marks, state: WorkerState) -> Marks:
    """So that a window holds the last 10,000 to 20,000 calls."""
    found = {}
    for key, (_, _, hits, calls) in _totals(state).items():
        old = marks.get(key, _START)
        if hits < old[2] or calls < old[3]:  # its counters were reset
            old = _START
        if (new := (*old[2:], hits, calls) if calls - old[3] >= _WINDOW_CALLS else old) != _START:
            found[key] = new
    return found


def low(marks: Marks, state: WorkerState) -> tuple[LowHits, ...]:
    recent = (
        LowHits(kind, name, hits - mark[0], calls - mark[1])
        for key, (kind, name, hits, calls) in _totals(state).items()
        for mark in [marks.get(key, _START)]
    )
    return tuple(e for e in recent if e.calls >= _LEAST_CALLS and e.hits < _LOW_RATE * e.calls)


def _totals(state: WorkerState) -> dict[str, LowHits]:
    return {f"{e.kind} {e.name}": e for e in _reported(state) if 0 <= e.hits <= e.calls < 2**63}


def _reported(state: WorkerState) -> Iterator[LowHits]:
    """Only an agent asks the caches. Without one, each builder's recorded compiles stand in."""
    for each in state.caches:
        if each.hits is not None and each.misses is not None:
            yield LowHits("cache", each.name, each.hits, each.hits + each.misses)
    for builder in () if state.caches else {tree.builder for tree in state.trees}:
        compiles = use_of(tree for tree in state.trees if tree.builder == builder).compiles
        hits = compiles.get("hit", 0)
        yield LowHits("builder", builder, hits, hits + compiles.get("miss", 0))
