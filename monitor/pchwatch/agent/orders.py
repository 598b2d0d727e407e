"""A repair that the hub has asked for, until each file of it has its result."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from pchwatch.agent.watched import WatchedTree
from pchwatch.model.state import RepairResult
from pchwatch.model.verdict import judge

_ARGUMENT_BYTES = 64 * 1024


@dataclass
class Order:
    tree: str
    pchs: Sequence[str] | None  # None: all that need it
    everything: bool  # every PCH needs it
    objects: set[str]  # with all that the same faults turn out to have spoiled
    deadline: float
    done: Callable[[list[RepairResult]], None]
    results: dict[str, RepairResult] = field(default_factory=dict)
    settled: set[str] = field(default_factory=set)  # also those that turned out to need no repair
    named_objects: Sequence[str] | None = None  # None: those of the whole tree are meant
    is_under_way: bool = False  # its files may look right before their results have come

    def pchs_left(self, watched: WatchedTree | None) -> list[str]:
        """Asked for, a repair is tried again where the last one may have missed the cache."""
        left = []
        for pch, each in watched.observations.items() if watched else ():
            is_bad = each.is_wrong or judge(each.evidence).cache_in_doubt
            is_needed = self.everything or is_bad or bool(watched and pch in watched.cut_short)
            if pch not in self.settled and (is_needed if self.pchs is None else pch in self.pchs):
                left.append(pch)
        return left

    def objects_left(self) -> list[str]:
        return sorted(self.objects - self.settled)

    def next_objects(self) -> tuple[str, ...]:
        """As many as fit into one argument of a program, as JSON."""
        left = self.objects_left()
        sizes = accumulate(len(json.dumps(each)) for each in left)
        return tuple(left[: max(sum(size < _ARGUMENT_BYTES for size in sizes), 1)])

    def close(self, watched: WatchedTree | None, why_left: str) -> None:
        for path in (*self.pchs_left(watched), *self.objects_left()):
            self.results.setdefault(path, RepairResult(path, "deferred", why_left))
        for pch in set(self.pchs or ()) - self.results.keys():
            self.results[pch] = RepairResult(pch, "failed", "it is not built at present")
