"""Cut a worker's state down to the limits of the wire format."""

from collections.abc import Iterable, Iterator

from pchwatch.model.evidence import Evidence
from pchwatch.model.limits import MAX_NAMED
from pchwatch.model.state import TreeState, WorkerState
from pchwatch.model.verdict import judge
from pchwatch.protocol import wire

_DIFFERENCES = 5  # of a wrong object
_NAME_BYTES = 64 * 1024  # for the paths of what faults have spoiled


def within_limits(state: WorkerState) -> WorkerState:
    """What the hub will take. Healthy PCHs go first, and leaving any out is a blind spot."""
    trees = state.trees
    is_blind = sum(bool(t.pchs) for t in trees) > wire.MAX_TREES
    is_blind = is_blind or sum(len(t.pchs) for t in trees) > wire.MAX_PCHS
    if is_blind or len(trees) > wire.MAX_TREES:
        trees = tuple(sorted(trees, key=lambda tree: min(map(_calm, tree.artefacts), default=3)))
        trees = trees[: wire.MAX_TREES]
        ranked = sorted((_calm(pch), t.path, pch.path) for t in trees for pch in t.pchs)
        kept = {(tree, pch) for _, tree, pch in ranked[: wire.MAX_PCHS]}
        trees = tuple(
            tree._replace(pchs=tuple(pch for pch in tree.pchs if (tree.path, pch.path) in kept))
            for tree in trees
        )
    label = wire.MAX_LABEL
    caches = {(each.kind[:label], each.name[:label]): each for each in state.caches}
    return state._replace(
        bot_owner=state.bot_owner[:label],
        # Mappings are copied, in case the caller goes on counting in them.
        trees=tuple(
            t._replace(
                builder=t.builder[:label],
                repairs=dict(t.repairs),
                use=t.use._replace(counted_as=t.use.counted_as[:label]),
            )
            for t in _with_few_failures(trees)
        ),
        caches=tuple(each._replace(kind=kind, name=name) for (kind, name), each in caches.items())[
            : wire.MAX_CACHES
        ],
        deep_checks=dict(state.deep_checks),
        blind_spots=state.blind_spots + is_blind,
    )


def _with_few_failures(trees: Iterable[TreeState]) -> Iterator[TreeState]:
    """A tree's failures travel together, so they have to fit into one part of a report."""
    room, room_for_names = wire.MAX_FAILURE_BYTES - _NAME_BYTES, _NAME_BYTES
    for tree in trees:
        kept = []
        for each in tree.audit.failures:
            deep = each.deep and each.deep._replace(
                differences=each.deep.differences[:_DIFFERENCES]
            )
            fault, paths = each.fault, each.fault.paths[:MAX_NAMED] if each.fault else ()
            while paths and len(wire.encode(paths)) > room_for_names:
                paths = paths[: len(paths) // 2]
            room_for_names -= len(wire.encode(paths))
            each = each._replace(deep=deep, fault=fault and fault._replace(paths=()))
            room -= len(wire.encode(each))
            kept += (
                [each._replace(fault=fault and fault._replace(paths=paths))] if room >= 0 else []
            )
        yield (
            tree._replace(audit=tree.audit._replace(failures=tuple(kept)))
            if tree.audit.failures
            else tree
        )


def _calm(evidence: Evidence) -> int:
    return {"stale": 0, "fresh": 2, "pending": 2}.get(judge(evidence).verdict, 1)
