"""The ledger's history of events, and its running totals."""

import os
from sqlite3 import Connection
from typing import NamedTuple


class HistoryEntry(NamedTuple):
    at: float
    path: str
    event: str  # a verdict, or wrong, generated-change, repair, incident-opened, -closed, -expired
    detail: str


def count(db: Connection, now: float, tree: str, name: str, more: int = 1) -> None:
    db.execute(
        "INSERT INTO counters VALUES (?1, ?2, ?4, ?3)"
        " ON CONFLICT (tree, name) DO UPDATE SET value = value + ?4, seen_at = ?3",
        (os.fsencode(tree), name, now, more),
    )


def log(db: Connection, entries: list[HistoryEntry]) -> list[HistoryEntry]:
    rows = (
        (each.at, os.fsencode(each.path), each.event, os.fsencode(each.detail)) for each in entries
    )
    db.executemany("INSERT INTO history (at, path, event, detail) VALUES (?, ?, ?, ?)", rows)
    return entries
