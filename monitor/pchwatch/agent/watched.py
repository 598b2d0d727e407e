"""One watched tree: its latest observations, and which of them need another look."""

import math
import os
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache

from pchwatch.agent.events import with_ancestors
from pchwatch.builds.base import Tree
from pchwatch.builds.discover import BrokenTree, Location, open_tree, relocate
from pchwatch.builds.registry import GENERATED_MARKERS, LOOSE, RECORDED
from pchwatch.checks.observation import Observation
from pchwatch.checks.pch_records import collect
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.evidence import Evidence
from pchwatch.model.limits import MAX_INPUT_DIRECTORIES
from pchwatch.model.verdict import judge, without_plan
from pchwatch.system.claims import REPAIRING, holders
from pchwatch.system.paths import is_system
from pchwatch.system.traces import is_under_repair
from pchwatch.util.files import Stamp, canonical, stamp_or_none, unchanged

# Ninja writes its record of a PCH a moment after the PCH, and no event that we watch says so.
_FIRST_RETRY_SECONDS = 0.05
_LAST_RETRY_SECONDS = 15
_DURING_REPAIR_SECONDS = 0.2

_canonical = lru_cache(maxsize=8192)(canonical)


class WatchedTree:
    def __init__(self, location: Location, builder: str, may_prove: bool) -> None:
        self.location = location
        self.builder = builder
        self.tree: Tree | None = None
        self.problem: BrokenTree | None = None
        self.observations: dict[str, Observation] = {}
        self.files: frozenset[str] = frozenset()
        self.inputs: frozenset[str] = frozenset()
        self.relevant: frozenset[str] = frozenset()  # those, and every directory above them
        self.under_repair = False
        self.cut_short: set[str] = set()  # PCHs whose repair was killed
        self.retry_at = 0.0
        self.last_seen = time.monotonic()
        self._proof_plan = "due" if may_prove else "off"
        self._outdated: set[str] = set()
        self._retry_after = _FIRST_RETRY_SECONDS
        self._records: dict[str, list[Stamp | None]] = {}

    @property
    def root(self) -> str:
        return self.location.root

    def found_again(self, location: Location) -> None:
        """A hand-written tree keeps the PCHs that `make clean` has removed."""
        if location.kind == LOOSE and self.location.kind == RECORDED:
            location = location._replace(kind=RECORDED)
        merged = location._replace(pchs=tuple(sorted({*location.pchs, *self.location.pchs})))
        if merged != self.location or self.tree is None:
            self.location, self.tree, self.retry_at = merged, None, 0.0

    def look_again(self, pchs: Collection[str]) -> None:
        """More is known of how these were made."""
        if due := self.observations.keys() & pchs:
            self._outdated |= due
            self.retry_at = 0.0

    def evidence(self) -> tuple[Evidence, ...]:
        found = tuple(each.evidence for each in self.observations.values())
        if self.problem:
            in_flux, error = self.problem.in_flux, str(self.problem)
            return (*found, Evidence(self.root, self.root, in_flux=in_flux, error=error))
        return found

    def activity(self) -> list[list[Stamp | None]]:
        """Differs from one call to the next if a build ran between them."""
        return [self._record_stamps(pch) for pch in self.observations]

    def refresh(self, ledger: Ledger) -> tuple[list[Observation], list[str]]:
        """Look again where something changed. Returns new observations, and PCHs that are gone."""
        self.under_repair = bool(holders(self.root, REPAIRING))
        if self.under_repair:  # a repair's steps must not open and close incidents
            self.retry_at = time.monotonic() + _DURING_REPAIR_SECONDS
            return [], []
        reloaded = self._reload()
        now = _Now()
        steps = self.tree.steps if self.tree else {}
        before, self.cut_short = self.cut_short, set(filter(is_under_repair, steps))
        self._outdated |= before ^ self.cut_short
        present = [pch for pch in steps if now[pch] or pch in self.cut_short]
        gone = [pch for pch in self.observations if pch not in present]
        moved = [pch for pch in present if reloaded or self._has_changed(pch, now)]
        due = moved + [pch for pch in present if pch not in moved and self._may_settle(pch)]
        self._outdated.clear()
        self._records |= {pch: self._record_stamps(pch) for pch in due}
        fresh = collect(self.tree, due, ledger) if self.tree and due else []
        fresh = [each.with_evidence(proof_plan=self._proof_plan) for each in fresh]
        fresh = _sharing_memory(fresh, self.observations.values())
        for pch in (*gone, *due):
            self.observations.pop(pch, None)
        self.observations |= {each.path: each for each in fresh}
        gone += [pch for pch in due if pch not in self.observations]
        if reloaded or fresh or not self.files:
            self._choose_interests()
            self.relevant = with_ancestors(self.files | self.inputs)
        self._plan_retry(restart=bool(moved))
        return fresh, gone

    def _reload(self) -> bool:
        if self.tree and unchanged(self.tree.manifests):
            self.last_seen = time.monotonic()
            return False
        before, self.tree, self.problem = self.tree, None, None
        if location := relocate(self.location):
            self.location, self.last_seen = location, time.monotonic()
            try:
                self.tree = open_tree(location)
            except BrokenTree as error:
                self.problem = error
        return self.tree is not before

    def _has_changed(self, pch: str, now: "_Now") -> bool:
        known = self.observations.get(pch)
        if known is None or pch in self._outdated:
            return True
        return any(
            now[path] != was for path, was in (*known.stamps.items(), *known.searched.items())
        )

    def _may_settle(self, pch: str) -> bool:
        evidence, compiler = self.observations[pch].evidence, self.observations[pch].compiler
        if evidence.in_flux or (evidence.error and (compiler is None or compiler.is_readable)):
            return True
        return bool(evidence.rebuild) and self._record_stamps(pch) != self._records.get(pch)

    def _record_stamps(self, pch: str) -> list[Stamp | None]:
        records = self.tree.records(self.tree.steps[pch]) if self.tree else []
        return [stamp_or_none(path) for path in records]

    def _plan_retry(self, restart: bool) -> None:
        now = time.monotonic()
        if restart:
            self._retry_after, self.retry_at = _FIRST_RETRY_SECONDS, 0.0
        verdicts = {judge(without_plan(each)).verdict for each in self.evidence()}
        if not verdicts & {"pending", "unknown"}:
            self._retry_after, self.retry_at = _FIRST_RETRY_SECONDS, math.inf
        elif self._retry_after > _LAST_RETRY_SECONDS:
            self.retry_at = math.inf
        elif self.retry_at <= now or self.retry_at == math.inf:
            self.retry_at = now + self._retry_after
            self._retry_after *= 1.5

    def _choose_interests(self) -> None:
        markers = (f"{self.root}/{name}" for name in GENERATED_MARKERS)
        files = {self.root, *markers, *self.location.pchs}
        if self.tree is None:
            self.files = frozenset(files)
            return
        self.files = frozenset(
            (*files, *self.tree.steps, *self.tree.manifests, *self.tree.signs_of_builds())
        )
        paths = {path for each in self.observations.values() for path in each.inputs}
        inputs = [
            path
            for path in map(_canonical, paths)
            if not is_system(path) or self.tree.is_generated(path)
        ]
        weight: Counter[str] = Counter()
        for path in sorted(inputs):
            weight[os.path.dirname(path)] += 1000 if self.tree.is_generated(path) else 1
        chosen = dict(weight.most_common(MAX_INPUT_DIRECTORIES))
        self.inputs = frozenset(path for path in inputs if os.path.dirname(path) in chosen)


def _sharing_memory(new: list[Observation], known: Iterable[Observation]) -> list[Observation]:
    """A tree's PCHs have most inputs in common, but each look makes its own copies of them."""
    stamps = {stamp: stamp for each in known if new for stamp in each.stamps.values()}
    return [
        each._replace(
            stamps={sys.intern(p): stamps.setdefault(s, s) for p, s in each.stamps.items()},
            tracked=each.tracked and list(map(sys.intern, each.tracked)),
        )
        for each in new
    ]


class _Now(dict[str, Stamp | None]):
    def __missing__(self, path: str) -> Stamp | None:
        self[path] = found = stamp_or_none(path)
        return found
