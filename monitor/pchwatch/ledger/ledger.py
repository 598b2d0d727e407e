"""What the ledger remembers, and for how long."""

import json
import os
import time
from collections.abc import Callable, Collection, Sequence
from sqlite3 import Connection

from pchwatch.ledger import faults, incidents
from pchwatch.ledger.audits import COUNTED, Audits
from pchwatch.ledger.builds import Builds
from pchwatch.ledger.database import Database, Stored, despite_damage
from pchwatch.ledger.entries import Entries, drop_unused_tables
from pchwatch.ledger.history import HistoryEntry, count, log
from pchwatch.ledger.losses import LostHits
from pchwatch.ledger.values import restored
from pchwatch.model.evidence import DeepResult, Evidence, Strength
from pchwatch.model.record import Doubt, Origin, Recalled, Sighting
from pchwatch.model.report import Report, in_one_line, report_of
from pchwatch.model.state import (
    AUDIT_OUTCOMES,
    RECURRENCE_WINDOW_SECONDS,
    Incident,
    RepairResult,
    TreeState,
)
from pchwatch.model.verdict import is_too_weak, judge, without_plan
from pchwatch.util import harmless
from pchwatch.util.files import Stamp, hash_file

MAX_ROWS = {
    "pairs": 5_000,
    "files": 50_000,
    "history": 20_000,
    "incidents": 5_000,
    "pchs": 10_000,
    "counters": 10_000,
    "origins": 2_000,
    "doubts": 2_000,
    "steps": 5_000,
    "proofs": 200_000,
    "failures": 20_000,
    "audits": 2_000,
    "entries": 60_000,
    "losses": 5_000,
    "cache_users": 2_000,
    "cache_counts": 100,
    "withheld": 10_000,
}
_AGES = {
    **dict.fromkeys(("files", "pairs", "pchs", "counters", "origins", "doubts"), "seen_at"),
    **dict.fromkeys(("steps", "proofs", "failures", "audits"), "seen_at"),
    **dict.fromkeys(("entries", "cache_users", "cache_counts", "withheld"), "seen_at"),
    "losses": "started_at",
    "history": "at",
    "incidents": "closed_at",
    "builds": "started_at",
}
# The cause may have been passing, such as a full disk.
RETRY_INCONCLUSIVE_SECONDS = 6 * 3600
_TOUCH_SECONDS = 3600
_KEPT_DIGITS = 16  # of each input's hash: enough to tell which one changed

_blob, _text = os.fsencode, os.fsdecode


class Ledger(Stored):
    def __init__(self, path: str | None, writable: bool = True, needs_file: bool = False) -> None:
        """Without a path it lives in memory. `needs_file` makes a file that fails an error."""
        self.database = Database(path, writable, needs_file)
        self.builds = Builds(self.database)
        self.audits = Audits(self.database, self.builds, self.hash_of)
        self.entries = Entries(self.database)
        self.lost_hits = LostHits(self.database)
        self._known: dict[str, tuple[Stamp, str]] = {}
        self._unsaved: dict[str, tuple[str, str]] = {}
        self._recall_withheld()

    @despite_damage
    def withhold(self, fingerprints: Collection[str]) -> None:
        """Later commands lack the step's variables, and must not show what its secret ones held."""
        rows = [(each, time.time()) for each in fingerprints]
        if rows:
            sql = "INSERT OR REPLACE INTO withheld VALUES (?, ?)"
            self.database.change(lambda db: db.executemany(sql, rows))

    @despite_damage
    def _recall_withheld(self) -> None:
        harmless.remember(
            each for (each,) in self.database.rows("SELECT fingerprint FROM withheld")
        )

    @despite_damage
    def hash_of(self, path: str, stamp: Stamp) -> str:
        if (known := self._known.get(path)) and known[0] == stamp:
            return known[1]
        key = " ".join(map(str, stamp))
        sql = "SELECT hash FROM files WHERE path = ? AND stamp = ?"
        stored = self.database.rows(sql, _blob(path), key)
        settled = stamp.is_settled
        found = bytes.fromhex(stored[0][0]).hex() if stored else hash_file(path)
        if not stored:
            self._unsaved[path] = (key if settled else "", found)
        if settled:
            if len(self._known) > MAX_ROWS["files"]:
                self._known.clear()
            self._known[path] = (stamp, found)
        return found

    def origin(self, pch: str, stamp: Stamp) -> Origin | None:
        return self.builds.origin(pch, stamp)

    @despite_damage
    def doubt_about(self, pch: str, stamp: Stamp | None) -> Doubt | None:
        """What is left of the repair that made this very file, if it was not proven a cure."""
        sql = "SELECT why, served_hash FROM doubts WHERE path = ? AND version = ?"
        rows = self.database.rows(sql, _blob(pch), stamp.version if stamp else "")
        return next((Doubt(_text(why), _text(entry)) for why, entry in rows), None)

    @despite_damage
    def recall(self, evidence: Evidence) -> Recalled:
        self._recall_withheld()  # a proof may follow, and an agent outlives many steps
        sql = "SELECT inputs_hash, input_hashes, bad, deep FROM pairs WHERE pch_hash = ?"
        proof, others = None, None
        for inputs_hash, hashes, bad, stored in self.database.rows(
            f"{sql} ORDER BY seen_at", evidence.pch_hash
        ):
            if inputs_hash == evidence.inputs_hash:
                proof = restored(DeepResult, json.loads(stored)) if stored else None
            elif not bad:
                others = hashes.hex(" ", _KEPT_DIGITS // 2).split()
        return Recalled(proof, others)

    @despite_damage
    def record(
        self,
        root: str,
        builder: str,
        pchs: Sequence[Sighting],
        is_generated: Callable[[str], bool] = lambda _: False,
    ) -> list[HistoryEntry]:
        """Returns the new verdicts, the incidents, and the changes of generated headers."""
        now = time.time()
        unsaved, self._unsaved = self._unsaved, {}
        generated = set(filter(is_generated, unsaved))
        # Only plain data goes into the closure: it is kept for as long as the disk is full.
        seen = [(each.evidence, _packed(each.hashes)) for each in pchs]

        def work(db: Connection) -> list[HistoryEntry]:
            entries = _save_hashes(db, now, root, unsaved, generated)
            for evidence, hashes in seen:
                _save_pair(db, now, evidence, hashes)
                db.execute(
                    "UPDATE origins SET seen_at = ? WHERE path = ?", (now, _blob(evidence.path))
                )
                entries += _save_report(db, now, root, builder, report_of(evidence))
                changes = incidents.update(db, now, root, builder, evidence)
                entries += [HistoryEntry(now, evidence.path, *change) for change in changes]
            return log(db, entries)

        return self.database.change(work)

    @despite_damage
    def save_hashes(self) -> None:
        """Those that no observation of a PCH has brought on record."""
        now, unsaved, self._unsaved = time.time(), self._unsaved, {}
        if unsaved:
            self.database.change(lambda db: _save_hashes(db, now, "", unsaved, set()))

    @despite_damage
    def record_proof(self, pch: Sighting) -> None:
        """Keep its proof for its pair of hashes, whatever is in the tree by now."""
        now, evidence, hashes = time.time(), pch.evidence, _packed(pch.hashes)
        self.database.change(lambda db: _save_pair(db, now, evidence, hashes))

    @despite_damage
    def forget(self, pchs: Collection[str]) -> None:
        """These PCHs are gone. Their incidents stay: the poison is still in the cache."""
        paths = [(_blob(path),) for path in pchs]
        if paths:
            self.database.change(
                lambda db: db.executemany("DELETE FROM pchs WHERE path = ?", paths)
            )

    @despite_damage
    def record_repair(self, root: str, result: RepairResult) -> None:
        now, detail = time.time(), f"{result.outcome}: {result.message}"

        def work(db: Connection) -> None:
            count(db, now, root, result.outcome)
            log(db, [HistoryEntry(now, result.pch, "repair", detail)])

        self.database.change(work)

    @despite_damage
    def record_doubt(self, pch: str, built: Stamp | None, doubt: Doubt) -> None:
        """For the next repair of this very file. A reason that is on record for it stays."""
        if built and any(doubt):
            row = (_blob(pch), built.version, *map(_blob, doubt), time.time())
            sql = (
                "INSERT INTO doubts VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (path) DO UPDATE SET"
                " why = iif(version = ?2 AND length(?3) = 0, why, ?3),"
                " version = ?2, served_hash = ?4, seen_at = ?5"
            )
            self.database.change(lambda db: db.execute(sql, row))

    @despite_damage
    def carry_over(self, pch: str, earlier: Sequence[Stamp], new: Stamp | None) -> None:
        """What is on record for any of the earlier files holds for the new one."""
        rows = [(new.version, _blob(pch), each.version) for each in earlier if new]

        def work(db: Connection) -> None:
            for table in ("origins", "doubts"):
                db.executemany(
                    f"UPDATE {table} SET version = ? WHERE path = ? AND version = ?", rows
                )

        self.database.change(work)

    @despite_damage
    def tree_state(self, tree: str, builder: str, pchs: Sequence[Evidence]) -> TreeState:
        sql = "SELECT name, value FROM counters WHERE tree = ?"
        counters = dict(self.database.rows(sql, _blob(tree)))
        counters = {str(name): int(value) for name, value in counters.items()}
        changes = counters.pop("generated_changes", 0)
        audited = {name: counters.pop(COUNTED + name, 0) for name in AUDIT_OUTCOMES}
        audit = self.audits.state_of(tree)._replace(
            outcomes={k: n for k, n in audited.items() if n}
        )
        use = self.lost_hits.use_in(tree)
        return TreeState(tree, builder, tuple(pchs), counters, changes, audit, use)

    @despite_damage
    def incidents(self) -> list[Incident]:
        """The open ones, and the others of the recurrence window."""
        since = time.time() - RECURRENCE_WINDOW_SECONDS
        return [incidents.from_row(row) for row in self.database.rows(incidents.RECENT, since)]

    def awaits_proof(self, evidence: Evidence) -> bool:
        """Whether it looks fresh, but on evidence too weak to close its open incident."""
        judgement = judge(evidence)
        return any(is_too_weak(each, judgement) for each in self._open_incidents(evidence.path))

    def awaits_cure(self, evidence: Evidence) -> bool:
        """Whether its incident is open only because its repair may have missed the cache."""
        return judge(evidence).cache_in_doubt and bool(self._open_incidents(evidence.path))

    @despite_damage
    def _open_incidents(self, path: str) -> list[Strength | None]:
        """The strength of the evidence that opened each."""
        sql = "SELECT proven_by FROM incidents WHERE pch = ? AND closed_at IS NULL"
        return [strength for (strength,) in self.database.rows(sql, _blob(path))]

    @despite_damage
    def reports(self) -> list[Report]:
        rows = self.database.rows("SELECT report, builder, since, seen_at FROM pchs ORDER BY path")
        return [
            {**json.loads(report), "builder": _text(builder), "since": since, "checked_at": seen}
            for report, builder, since, seen in rows
        ]

    @despite_damage
    def history(self, limit: int) -> list[HistoryEntry]:
        sql = "SELECT at, path, event, detail FROM history ORDER BY id DESC LIMIT ?"
        rows = self.database.rows(sql, limit)[::-1]
        return [
            HistoryEntry(at, _text(path), event, _text(detail)) for at, path, event, detail in rows
        ]

    @despite_damage
    def tidy(self, retention_days: float, only_if_due: bool = False) -> list[HistoryEntry]:
        """Expire incidents, and keep every table within its age and size."""
        now = time.time()
        oldest = now - retention_days * 86400
        due = "SELECT 1 FROM counters WHERE name = 'tidied' AND seen_at > ?"
        if only_if_due and self.database.rows(due, now - _TOUCH_SECONDS):
            return []

        def work(db: Connection) -> list[HistoryEntry]:
            count(db, now, "", "tidied")
            expired = [HistoryEntry(now, pch, *change) for pch, change in incidents.expire(db, now)]
            for table, age in _AGES.items():
                db.execute(f"DELETE FROM {table} WHERE {age} < ?", (oldest,))
                if table in MAX_ROWS:
                    limit = f"SELECT {age} FROM {table} ORDER BY {age} DESC LIMIT 1 OFFSET ?"
                    db.execute(f"DELETE FROM {table} WHERE {age} <= ({limit})", (MAX_ROWS[table],))
            drop_unused_tables(db)
            faults.drop_those_of_ended_incidents(db)
            db.execute(
                "UPDATE pairs SET deep = NULL WHERE deep LIKE ? AND deep_at < ?",
                (
                    '["inconclusive"%',
                    now - RETRY_INCONCLUSIVE_SECONDS,
                ),
            )
            return log(db, expired)

        return self.database.change(work)


def _packed(hashes: Sequence[str]) -> bytes:
    return bytes.fromhex("".join(each[:_KEPT_DIGITS] for each in hashes))


def _save_pair(db: Connection, now: float, evidence: Evidence, hashes: bytes) -> None:
    verdict = judge(without_plan(evidence)).verdict
    if evidence.pch_hash and verdict != "pending":
        deep = json.dumps(evidence.deep) if evidence.deep else None
        db.execute(
            "INSERT INTO pairs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)"
            " ON CONFLICT (pch_hash, inputs_hash) DO UPDATE SET bad = ?4, seen_at = ?6,"
            " deep = coalesce(?5, deep), deep_at = iif(?5 IS NULL OR ?5 = deep, deep_at, ?6)",
            (evidence.pch_hash, evidence.inputs_hash, hashes, verdict == "stale", deep, now),
        )


def _save_hashes(
    db: Connection, now: float, tree: str, hashes: dict[str, tuple[str, str]], generated: set[str]
) -> list[HistoryEntry]:
    entries = []
    for path in sorted(generated):
        before = db.execute("SELECT hash FROM files WHERE path = ?", (_blob(path),)).fetchone()
        if before and before[0] != hashes[path][1]:
            entries.append(
                HistoryEntry(now, path, "generated-change", f"{before[0]} -> {hashes[path][1]}")
            )
            count(db, now, tree, "generated_changes")
    rows = ((_blob(path), stamp, value, now) for path, (stamp, value) in hashes.items())
    db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)", rows)
    return entries


def _save_report(
    db: Connection, now: float, tree: str, builder: str, new: Report
) -> list[HistoryEntry]:
    path = _blob(new["path"])
    row = db.execute("SELECT report, since FROM pchs WHERE path = ?", (path,)).fetchone()
    old = json.loads(row[0]) if row else {}
    since = row[1] if old.get("verdict") == new["verdict"] else now
    db.execute(
        "INSERT OR REPLACE INTO pchs VALUES (?, ?, ?, ?, ?, ?)",
        (path, _blob(tree), _blob(builder), json.dumps(new), since, now),
    )
    if all(old.get(key) == new[key] for key in ("verdict", "cause", "impact", "evidence")):
        return []
    return [HistoryEntry(now, new["path"], new["verdict"], in_one_line(new))]
