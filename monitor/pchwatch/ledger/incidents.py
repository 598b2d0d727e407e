"""Open, close and expire the ledger's incidents."""

import os
from sqlite3 import Connection
from typing import Any

from pchwatch.ledger.values import restored
from pchwatch.model.evidence import Evidence
from pchwatch.model.state import INCIDENT_EXPIRY_SECONDS, RECURRENCE_WINDOW_SECONDS, Incident
from pchwatch.model.verdict import closes_incident, judge

_SELECT = f"SELECT {', '.join(Incident._fields)} FROM incidents"
RECENT = f"{_SELECT} WHERE closed_at IS NULL OR opened_at > ? ORDER BY id"
OF_OBJECTS = (  # of a tree: the open ones, and then those that closed after a time
    f"{_SELECT} WHERE tree = ?1 AND kind != 'pch' AND coalesce(closed_at, ?2 + 1) > ?2"
    " ORDER BY closed_at NOT NULL, id DESC"
)

Change = tuple[str, str]  # an event of the history, and its detail


def from_row(row: Any) -> Incident:
    return restored(Incident, [os.fsdecode(each) if type(each) is bytes else each for each in row])


def update(db: Connection, now: float, tree: str, builder: str, evidence: Evidence) -> list[Change]:
    """For a PCH."""
    pch, judgement = evidence.path, judge(evidence)
    path = os.fsencode(pch)
    row = db.execute(f"{_SELECT} WHERE pch = ? AND closed_at IS NULL", (path,)).fetchone()
    incident = from_row(row) if row else None
    if judgement.verdict != "stale":
        if incident is None or not closes_incident(incident.proven_by, judgement):
            return []
        db.execute("UPDATE incidents SET closed_at = ? WHERE id = ?", (now, incident.id))
        return [("incident-closed", f"incident {incident.id}")]
    if incident:
        proof = "content" if incident.proven_by == "content" else judgement.evidence
        db.execute(
            "UPDATE incidents SET cause = ?, impact = ?, proven_by = ?, seen_at = ? WHERE id = ?",
            (judgement.cause, judgement.impact, proof, now, incident.id),
        )
        return []
    return [("incident-opened", f"incident {begin(db, now, tree, builder, evidence)}")]


def begin(
    db: Connection, now: float, tree: str, builder: str, evidence: Evidence, fault: str = ""
) -> int:
    judgement = judge(evidence)
    place = (os.fsencode(builder), os.fsencode(tree), os.fsencode(evidence.path))
    (earlier,) = db.execute(
        "SELECT count(*) FROM incidents"
        " WHERE (pch = ?2 OR tree = ?1 AND fault = ?3 AND fault != '') AND opened_at > ?4",
        (*place[1:], fault, now - RECURRENCE_WINDOW_SECONDS),
    ).fetchone()
    about = (judgement.cause, judgement.impact, judgement.evidence)
    opened = db.execute(
        "INSERT INTO incidents VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?, ?, 1)",
        (*place, *about, now, earlier + 1, now, evidence.kind, fault),
    )
    return opened.lastrowid or 0


def expire(db: Connection, now: float) -> list[tuple[str, Change]]:
    """Close the incidents whose PCH has not been seen stale for days."""
    where = "WHERE closed_at IS NULL AND seen_at < ?"
    oldest = now - INCIDENT_EXPIRY_SECONDS
    expired = [from_row(row) for row in db.execute(f"{_SELECT} {where}", (oldest,))]
    db.execute(f"UPDATE incidents SET closed_at = ? {where}", (now, oldest))
    return [(each.pch, ("incident-expired", f"incident {each.id}")) for each in expired]
