"""Successive worker states -> reports of what changed, each small enough for the hub."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pchwatch.model.details import Details, Diagnosis, RecordedBuild
from pchwatch.model.evidence import Difference, Evidence
from pchwatch.model.state import Incident, TreeState, WorkerState
from pchwatch.model.verdict import judge
from pchwatch.protocol import codec, wire
from pchwatch.protocol.limits import within_limits
from pchwatch.protocol.wire import CommandResult, Gone, Report

_PART_BYTES = wire.MAX_BODY_BYTES // 4
_INCIDENTS_AT_ONCE = 10  # each has two paths


class Packed(NamedTuple):
    body: bytes
    vital: bool  # it opens or closes an incident, or answers a command: the last to be dropped


class Stream:
    """Numbers the reports, and remembers what the hub has been told."""

    def __init__(self, accepts_invalidate: bool) -> None:
        self._accepts_invalidate = accepts_invalidate
        self._uncured: set[str] = set()
        self.restart()

    def restart(self) -> None:
        self.id = os.urandom(8).hex()
        self._sequence = 0
        self._vitals: WorkerState | None = None
        self._trees: dict[str, TreeState] = {}
        self._open: set[tuple[str, float]] = set()  # incidents, by place and start
        self._builds: tuple[RecordedBuild, ...] = ()
        self._diagnoses: tuple[Diagnosis, ...] = ()

    @property
    def position(self) -> tuple[str, int]:
        return self.id, self._sequence

    def changes(self, state: WorkerState) -> list[Packed]:
        state = within_limits(state)
        vitals = state._replace(worker="", trees=())
        trees = {tree.path: tree for tree in state.trees}
        gone = [Gone(path) for path in self._trees if path not in trees]
        changed = []
        for path, tree in trees.items():
            before = self._trees.get(path)
            if tree == before:
                continue
            known = {each.path: each for each in before.pchs} if before else {}
            news = tuple(each for each in tree.pchs if known.pop(each.path, None) != each)
            gone += [Gone(path, pch) for pch in known]
            changed.append(tree._replace(pchs=tuple(map(fitted, news))))
        new_vitals = None if vitals == self._vitals else vitals
        self._vitals, self._trees = vitals, trees
        if not (new_vitals or changed or gone):
            return []
        packed: list[Packed] = []
        for part_gone, part_trees in _parts(gone, changed):
            report = self._next()._replace(gone=part_gone, trees=part_trees)
            if new_vitals and not packed:
                report = report._replace(
                    vitals=new_vitals, accepts_invalidate=self._accepts_invalidate
                )
            packed.append(Packed(wire.encode(report), self._is_vital(part_trees)))
        return packed

    def incidents(self, known: Sequence[Incident]) -> list[Packed]:
        """Those that the PCHs do not show, as after a tree was deleted, and later their ends."""
        pchs = (each for tree in self._trees.values() for each in tree.artefacts) if known else ()
        shown = {_place_of(each) for each in pchs if judge(each).verdict == "stale"}
        news = []
        for each in known:
            place = f"{each.tree} {each.fault}" if each.fault else each.pch
            key = (place, each.opened_at)
            is_open, was_sent = each.closed_at is None, key in self._open
            if is_open != was_sent and (was_sent or place not in shown):
                self._open ^= {key}
                news.append(each._replace(builder=each.builder[: wire.MAX_LABEL]))
        parts = (
            news[at : at + _INCIDENTS_AT_ONCE] for at in range(0, len(news), _INCIDENTS_AT_ONCE)
        )
        return [Packed(wire.encode(self._next()._replace(incidents=tuple(p))), True) for p in parts]

    def details(self, now: Details) -> list[Packed]:
        """The builds together, if any has changed, and each new diagnosis alone."""
        parts = [Details(now.builds)] if now.builds and now.builds != self._builds else []
        parts += [Details((), (each,)) for each in now.diagnoses if each not in self._diagnoses]
        self._builds, self._diagnoses = now
        reports = (self._next()._replace(details=fitted_details(each)) for each in parts)
        return [Packed(wire.encode(each), False) for each in reports]

    def result(self, result: CommandResult) -> Packed:
        repairs = result.repairs
        while len(repairs) > codec.MAX_ITEMS or (repairs[1:] and _size(repairs) > _PART_BYTES):
            worst_first = sorted(repairs, key=lambda each: each.outcome == "repaired")
            repairs = tuple(worst_first[: len(repairs) // 2])
        report = self._next()._replace(results=(result._replace(repairs=repairs),))
        return Packed(wire.encode(report), True)

    def _next(self) -> Report:
        self._sequence += 1
        return Report(self.id, self._sequence, time.time())

    def _is_vital(self, trees: tuple[TreeState, ...]) -> bool:
        vital = False
        for evidence in (each for tree in trees for each in tree.artefacts):
            judgement = judge(evidence)
            if judgement.verdict == "stale":
                self._uncured.add(_place_of(evidence))
                vital = True
            elif judgement.verdict == "fresh" and _place_of(evidence) in self._uncured:
                vital = True
                if judgement.evidence != "size":
                    self._uncured.remove(_place_of(evidence))
        return vital


def _place_of(evidence: Evidence) -> str:
    """What its incident goes by."""
    fault = evidence.fault and evidence.fault.name
    return f"{evidence.tree} {fault}" if fault else evidence.path


def _size(value: object) -> int:
    return len(wire.encode(value))


def _parts(
    gone: list[Gone], trees: list[TreeState]
) -> Iterator[tuple[tuple[Gone, ...], tuple[TreeState, ...]]]:
    """Halve the changes until each part fits. Removals come first, to keep within the counts."""
    count = len(gone) + sum(len(tree.pchs) or 1 for tree in trees)
    if count <= 1 or _size(gone) + _size(trees) <= _PART_BYTES:
        yield tuple(gone), tuple(trees)
    elif gone and trees:
        yield from _parts(gone, [])
        yield from _parts([], trees)
    elif len(gone) > 1 or len(trees) > 1:
        half = max(len(gone), len(trees)) // 2
        yield from _parts(gone[:half], trees[:half])
        yield from _parts(gone[half:], trees[half:])
    else:
        (tree,) = trees
        yield from _parts([], [tree._replace(pchs=tree.pchs[: count // 2])])
        yield from _parts([], [tree._replace(pchs=tree.pchs[count // 2 :])])


def fitted(evidence: Evidence) -> Evidence:
    return abridged(evidence) if _size(evidence) > wire.MAX_EVIDENCE_BYTES else evidence


def fitted_details(details: Details) -> Details:
    """Text that is far from ASCII takes many times its length."""
    while _size(details) > wire.MAX_DETAILS_BYTES:
        details = Details(
            details.builds[len(details.builds) // 2 + 1 :],
            tuple(e._replace(findings=e.findings[:-1]) for e in details.diagnoses if e.findings),
        )
    return details


def abridged(evidence: Evidence) -> Evidence:
    """One difference of each kind, which is all that the verdict depends on."""

    def kinds(differences: tuple[Difference, ...]) -> tuple[Difference, ...]:
        by_kind = {each._replace(input=None, recorded=0, actual=0): each for each in differences}
        return tuple(by_kind.values())

    deep = evidence.deep and evidence.deep._replace(differences=kinds(evidence.deep.differences))
    return evidence._replace(
        differences=kinds(evidence.differences),
        changed_since_seen=kinds(evidence.changed_since_seen),
        deep=deep,
    )
