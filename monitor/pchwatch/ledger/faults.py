"""The incidents of objects and modules: one for each fault, with every file that it has spoiled.

An incident's own path is one of its files that is not cured yet. It closes with the last of them.
"""

import os
from sqlite3 import Connection

from pchwatch.ledger import incidents
from pchwatch.model.evidence import Evidence
from pchwatch.model.limits import MAX_FAILURES
from pchwatch.model.verdict import closes_incident, fault_of, judge

_THE_REST = "others"  # the one fault of all that a tree has no room for
_OPEN = "SELECT id FROM incidents WHERE tree = ? AND closed_at IS NULL AND kind != 'pch'"
UNCURED = (
    "SELECT path, incident FROM spoiled JOIN incidents ON id = incident"
    " WHERE closed_at IS NULL AND NOT is_cured"
)


def update(
    db: Connection, now: float, tree: str, builder: str, evidence: Evidence
) -> list[incidents.Change]:
    path, judgement = os.fsencode(evidence.path), judge(evidence)
    _, number = db.execute(f"{UNCURED} AND path = ?", (path,)).fetchone() or (None, None)
    if judgement.verdict != "stale":
        is_cured = closes_incident("content", judgement)
        return _note_cure(db, now, number, path) if number and is_cured else []
    changes = []
    if number is None:
        number, fault = _incident_for(db, tree, fault_of(evidence))
        if number is None:
            number = incidents.begin(db, now, tree, builder, evidence, fault)
            changes.append(("incident-opened", f"incident {number}"))
    db.execute("INSERT OR REPLACE INTO spoiled VALUES (?, ?, 0)", (number, path))
    db.execute(
        "UPDATE incidents SET seen_at = ?2, cause = iif(pch = ?3, ?4, cause),"
        " files = (SELECT count(*) FROM spoiled WHERE incident = ?1) WHERE id = ?1",
        (number, now, path, judgement.cause),
    )
    return changes


def drop_those_of_ended_incidents(db: Connection) -> None:
    still_open = "SELECT id FROM incidents WHERE closed_at IS NULL"
    db.execute(f"DELETE FROM spoiled WHERE incident NOT IN ({still_open})")


def _incident_for(db: Connection, tree: str, fault: str) -> tuple[int | None, str]:
    """The open one, if any, and the fault under which the file is to be filed."""
    root = os.fsencode(tree)
    is_full = len(db.execute(_OPEN, (root,)).fetchall()) >= MAX_FAILURES - 1
    for name in (fault, _THE_REST) if is_full else (fault,):
        if row := db.execute(f"{_OPEN} AND fault = ?", (root, name)).fetchone():
            return row[0], name
    return None, _THE_REST if is_full else fault


def _note_cure(db: Connection, now: float, number: int, path: bytes) -> list[incidents.Change]:
    db.execute("UPDATE spoiled SET is_cured = 1 WHERE incident = ? AND path = ?", (number, path))
    sql = "SELECT min(path) FROM spoiled WHERE incident = ? AND NOT is_cured"
    if (left := db.execute(sql, (number,)).fetchone()[0]) is not None:
        db.execute("UPDATE incidents SET pch = ? WHERE id = ?", (left, number))
        return []
    db.execute("UPDATE incidents SET closed_at = ? WHERE id = ?", (now, number))
    return [("incident-closed", f"incident {number}")]
