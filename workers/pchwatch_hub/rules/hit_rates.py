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
    for name, hits, calls in _totals(state):
        old = marks.get(name, _START)
        if hits < old[2] or calls < old[3]:  # its counters were reset
            old = _START
        if (new := (*old[2:], hits, calls) if calls - old[3] >= _WINDOW_CALLS else old) != _START:
            found[name] = new
    return found


def low(marks: Marks, state: WorkerState) -> tuple[LowHits, ...]:
    recent = (
        LowHits(name, hits - mark[0], calls - mark[1])
        for name, hits, calls in _totals(state)
        for mark in [marks.get(name, _START)]
    )
    return tuple(e for e in recent if e.calls >= _LEAST_CALLS and e.hits < _LOW_RATE * e.calls)


def _totals(state: WorkerState) -> Iterator[tuple[str, int, int]]:
    return (each for each in _reported(state) if 0 <= each[1] <= each[2] < 2**63)


def _reported(state: WorkerState) -> Iterator[tuple[str, int, int]]:
    """Only an agent asks the caches. Without one, each builder's recorded compiles stand in."""
    for each in state.caches:
        if each.hits is not None and each.misses is not None:
            yield f"The cache {each.name}", each.hits, each.hits + each.misses
    for builder in () if state.caches else {tree.builder for tree in state.trees}:
        compiles = use_of(tree for tree in state.trees if tree.builder == builder).compiles
        hits = compiles.get("hit", 0)
        yield f"The builder {builder}", hits, hits + compiles.get("miss", 0)
