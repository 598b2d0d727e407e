"""What the ledger keeps of objects and modules: which step made them, their proofs, the faults."""

import json
import os
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from pchwatch.ledger import incidents
from pchwatch.ledger.builds import Builds
from pchwatch.ledger.database import Database, Stored, despite_damage
from pchwatch.ledger.history import HistoryEntry, count, log
from pchwatch.ledger.values import restored
from pchwatch.model.evidence import Evidence
from pchwatch.model.limits import MAX_FAILURES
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
        sql = "SELECT pch FROM incidents WHERE tree = ? AND coalesce(closed_at, ?2 + 1) > ?2"
        since = time.time() - RECURRENCE_WINDOW_SECONDS
        paged = {_text(path) for (path,) in self.database.rows(sql, _blob(root), since)}
        wrong, cured = [], []
        for each in self.failures(root):
            if _outcome(each.evidence) != "wrong":
                cured.append(each.evidence)
            elif each.is_current:
                wrong.append(each.evidence)
        shown = [each for each in (*wrong, *reversed(cured)) if each.path in paged]
        kinds: Counter[str] = Counter(each.kind for each in wrong)
        artefacts, unverified = map(int, totals[0])
        return AuditState(artefacts, unverified, dict(kinds), {}, tuple(shown[: 2 * MAX_FAILURES]))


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
    # A new compiler can make every object wrong at once.
    sql = "SELECT pch FROM incidents WHERE tree = ? AND closed_at IS NULL AND kind != 'pch'"
    still_open = [each for (each,) in db.execute(sql, (_blob(root),))]
    if path in still_open or len(still_open) < MAX_FAILURES:
        changes = incidents.update(db, now, root, builder, evidence)
        entries += [HistoryEntry(now, evidence.path, *change) for change in changes]
    return entries
