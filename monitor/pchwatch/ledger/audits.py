"""What the ledger keeps of objects and modules: which step made them, their proofs, the faults."""

import json
import os
import sys
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from sqlite3 import Connection
from typing import NamedTuple

from pchwatch.ledger import faults, incidents
from pchwatch.ledger.builds import Builds
from pchwatch.ledger.database import Database, Stored, despite_damage
from pchwatch.ledger.history import HistoryEntry, count, log
from pchwatch.ledger.values import restored
from pchwatch.model.evidence import Evidence, Fault
from pchwatch.model.limits import MAX_FAILURES, MAX_NAMED
from pchwatch.model.record import Compile, Made, Origin, Proof
from pchwatch.model.report import in_one_line, report_of
from pchwatch.model.state import RECURRENCE_WINDOW_SECONDS, AuditState
from pchwatch.model.verdict import judge
from pchwatch.util.files import Stamp, stamp_or_none

COUNTED = "audited "  # in front of an outcome, among the counters

_blob, _text = os.fsencode, os.fsdecode


class Failure(NamedTuple):
    """An object or a module that was proven wrong, or the one that has taken its place."""

    evidence: Evidence
    version: str  # of the file
    known_entry: str = ""  # by which a repair knows the build's cache

    @property
    def is_current(self) -> bool:
        found = stamp_or_none(self.evidence.path)
        return found is not None and found.version == self.version

    @property
    def is_from_a_repair(self) -> bool:
        return bool(self.known_entry) and judge(self.evidence).verdict == "fresh"


class Audits(Stored):
    def __init__(
        self, database: Database, builds: Builds, hash_of: Callable[[str, Stamp], str]
    ) -> None:
        self.database = database
        self._builds = builds
        self._hash_of = hash_of

    def hash_of(self, path: str, stamp: Stamp) -> str:
        return self._hash_of(path, stamp)

    @despite_damage
    def save_step(self, root: str, made: Made) -> None:
        results = zlib.compress(json.dumps(made.results).encode(), 1)
        row = (_blob(root), *made[:3], json.dumps(made.origin), results, time.time())
        sql = "INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?)"
        self.database.change(lambda db: db.execute(sql, row))

    @despite_damage
    def steps_in(self, root: str) -> list[Made]:
        sql = "SELECT first_ns, last_ns, build, origin, results FROM steps WHERE tree = ?"
        origins: dict[str, Origin] = {}
        steps = []
        for first, last, build, origin, packed in self.database.rows(sql, _blob(root)):
            if origin not in origins:
                origins[origin] = restored(Origin, json.loads(origin))
            try:
                stored = dict(json.loads(zlib.decompress(packed)))
            except zlib.error as error:
                raise ValueError(error) from None
            results = {sys.intern(path): sys.intern(result) for path, result in stored.items()}
            steps.append(Made(int(first), int(last), float(build), origins[origin], results))
        return steps

    @despite_damage
    def last_steps(self) -> dict[str, int]:
        """For each tree in which a step is on record, when the last one ended."""
        rows = self.database.rows("SELECT tree, max(last_ns) FROM steps GROUP BY tree")
        return {_text(tree): int(last) for tree, last in rows}

    def compiles_by(
        self, build: float, key_of: Callable[[Compile], str | None]
    ) -> Mapping[str, Compile]:
        return self._builds.compiles_by(build, key_of)

    @despite_damage
    def proofs_in(self, root: str) -> dict[str, Proof]:
        rows = self.database.rows("SELECT path, proof FROM proofs WHERE tree = ?", _blob(root))
        return {_text(path): _proof(json.loads(proof)) for path, proof in rows}

    @despite_damage
    def record(
        self,
        root: str,
        builder: str,
        proofs: Mapping[str, Proof],
        judged: Sequence[Failure] = (),
        is_a_repair: bool = False,
    ) -> list[HistoryEntry]:
        """`judged` holds the right ones too, which end the incidents at their paths."""
        now = time.time()
        rows = [(_blob(root), _blob(path), json.dumps(each), now) for path, each in proofs.items()]
        outcomes = Counter(_outcome(each.evidence) for each in judged if not is_a_repair)

        def work(db: Connection) -> list[HistoryEntry]:
            db.executemany("INSERT OR REPLACE INTO proofs VALUES (?, ?, ?, ?)", rows)
            for outcome in filter(None, outcomes):
                count(db, now, root, COUNTED + outcome, outcomes[outcome])
            entries = []
            for each in judged:
                entries += _save_failure(db, now, root, builder, each)
            return log(db, entries)

        return self.database.change(work) if rows or judged else []

    @despite_damage
    def record_totals(
        self, root: str, artefacts: int, unverified: int, idle: Collection[int]
    ) -> None:
        """`idle` are the starts of the steps of which no object is left."""
        now, tree = time.time(), _blob(root)

        def work(db: Connection) -> None:
            if artefacts or db.execute("SELECT 1 FROM audits WHERE tree = ?", (tree,)).fetchone():
                row = (tree, artefacts, unverified, now)
                db.execute("INSERT OR REPLACE INTO audits VALUES (?, ?, ?, ?)", row)
            sql = "DELETE FROM steps WHERE tree = ? AND first_ns = ?"
            db.executemany(sql, [(tree, each) for each in idle])
            db.execute(
                "UPDATE steps SET seen_at = ?1 WHERE tree = ?2 AND seen_at < ?1 - 3600", (now, tree)
            )

        self.database.change(work)

    @despite_damage
    def failures(self, root: str | None = None) -> list[Failure]:
        sql = "SELECT evidence, version, cache_proof FROM failures WHERE ?1 IS NULL OR tree = ?1"
        return [
            Failure(restored(Evidence, json.loads(evidence)), _text(version), _text(entry))
            for evidence, version, entry in self.database.rows(sql, root and _blob(root))
        ]

    @despite_damage
    def totals(self) -> dict[str, tuple[int, int, float]]:
        """By tree: its objects and modules, how many are unverified, and when that was counted."""
        rows = self.database.rows("SELECT tree, artefacts, unverified, seen_at FROM audits")
        return {_text(tree): (int(total), int(left), float(at)) for tree, total, left, at in rows}

    @despite_damage
    def state_of(self, root: str) -> AuditState:
        """A wrong file that is gone is left out, and its incident stays. A cure stands."""
        sql = "SELECT artefacts, unverified FROM audits WHERE tree = ?"
        totals = self.database.rows(sql, _blob(root))
        if not totals or not os.path.isdir(root):
            return AuditState()
        known = {each.evidence.path: each.evidence for each in self._standing_failures(root)}
        kinds: Counter[str] = Counter(e.kind for e in known.values() if _outcome(e) == "wrong")
        artefacts, unverified = map(int, totals[0])
        shown = self._one_for_each_incident(root, known) if known else ()
        return AuditState(artefacts, unverified, dict(kinds), {}, shown[: 2 * MAX_FAILURES])

    @despite_damage
    def uncured(self, root: str, like: Collection[str] | None = None) -> set[str]:
        """The files that a repair has to treat: all, or those that share an incident with these."""
        current = (each.evidence for each in self.failures(root) if each.is_current)
        found = {e.path for e in current if _outcome(e) == "wrong" or judge(e).cache_in_doubt}
        if like is None:
            return found
        sql = "SELECT b.path FROM spoiled a JOIN spoiled b USING (incident) WHERE a.path = ?"
        return found & {_text(e) for path in like for (e,) in self.database.rows(sql, _blob(path))}

    def _standing_failures(self, root: str) -> list[Failure]:
        return [e for e in self.failures(root) if _outcome(e.evidence) != "wrong" or e.is_current]

    def _one_for_each_incident(
        self, root: str, known: Mapping[str, Evidence]
    ) -> tuple[Evidence, ...]:
        """A cured file would close the hub's incident, so it is shown only once ours is closed."""
        uncured = defaultdict(list)
        for path, number in self.database.rows(f"{faults.UNCURED} AND tree = ?", _blob(root)):
            uncured[number].append(_text(path))
        taken, shown = set(chain(*uncured.values())), []
        since = time.time() - RECURRENCE_WINDOW_SECONDS
        for each in map(
            incidents.from_row, self.database.rows(incidents.OF_OBJECTS, _blob(root), since)
        ):
            left = sorted(uncured[each.id])
            if not left and not taken.isdisjoint({each.pch, each.fault}):
                continue
            taken |= {each.pch, each.fault or each.pch}
            if present := [known[path] for path in left or [each.pch] if path in known]:
                evidence = next((e for e in present if _outcome(e) == "wrong"), present[0])
                fault = Fault(each.fault, each.files, len(left), tuple(left[:MAX_NAMED]))
                shown.append(evidence._replace(fault=fault))
        return tuple(shown)


def _proof(stored: list[object]) -> Proof:
    """`restored` would take too long for every object of a tree."""
    if [type(each) for each in stored] != [str, float, str, str, str, list, str]:
        raise TypeError("a stored proof is damaged")
    return Proof(*stored)  # type: ignore[arg-type]


def _outcome(evidence: Evidence) -> str:
    """Empty for one that the next build makes again."""
    return {"fresh": "right", "stale": "wrong", "unknown": "unknown"}.get(
        judge(evidence).verdict, ""
    )


def _save_failure(
    db: Connection, now: float, root: str, builder: str, new: Failure
) -> list[HistoryEntry]:
    evidence, path, outcome = new.evidence, _blob(new.evidence.path), _outcome(new.evidence)
    sql = "SELECT version, cache_proof FROM failures WHERE path = ?"
    old = db.execute(sql, (path,)).fetchone()
    if outcome != "wrong" and not (old and outcome == "right"):
        return []
    is_same_file = old and old[0] == new.version
    entry = _blob(new.known_entry) or (old[1] if is_same_file else b"")
    row = (path, _blob(root), new.version, json.dumps(evidence), entry, now)
    db.execute("INSERT OR REPLACE INTO failures VALUES (?, ?, ?, ?, ?, ?)", row)
    entries = []
    if outcome == "wrong" and not is_same_file:
        entries.append(HistoryEntry(now, evidence.path, "wrong", in_one_line(report_of(evidence))))
    changes = faults.update(db, now, root, builder, evidence)
    return entries + [HistoryEntry(now, evidence.path, *change) for change in changes]
