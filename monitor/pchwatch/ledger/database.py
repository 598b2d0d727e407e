"""The ledger's file: its schema, and what happens when the disk fails it."""

import os
import sqlite3
from collections.abc import Callable
from typing import Any, TypeVar

from pchwatch.util.errors import PchwatchError

APPLICATION_ID = 0x50434857  # PCHW

# Entry n takes a ledger from version n to n + 1. Released entries never change.
# Paths are blobs, because a path need not be UTF-8.
MIGRATIONS = (
    """
    CREATE TABLE files (
        path BLOB PRIMARY KEY, stamp TEXT NOT NULL, hash TEXT NOT NULL, seen_at REAL NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE pairs (
        pch_hash TEXT NOT NULL, inputs_hash TEXT NOT NULL, input_hashes BLOB NOT NULL,
        bad INTEGER NOT NULL, deep TEXT, deep_at REAL, seen_at REAL NOT NULL,
        PRIMARY KEY (pch_hash, inputs_hash)
    );
    CREATE TABLE pchs (
        path BLOB PRIMARY KEY, tree BLOB NOT NULL, builder BLOB NOT NULL, report TEXT NOT NULL,
        since REAL NOT NULL, seen_at REAL NOT NULL
    );
    CREATE TABLE incidents (
        id INTEGER PRIMARY KEY AUTOINCREMENT, builder BLOB NOT NULL, tree BLOB NOT NULL,
        pch BLOB NOT NULL, cause TEXT NOT NULL, impact TEXT NOT NULL, proven_by TEXT,
        opened_at REAL NOT NULL, occurrence INTEGER NOT NULL, closed_at REAL, seen_at REAL NOT NULL
    );
    CREATE UNIQUE INDEX open_incidents ON incidents (pch) WHERE closed_at IS NULL;
    CREATE TABLE history (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, path BLOB NOT NULL, event TEXT NOT NULL,
        detail BLOB NOT NULL
    );
    CREATE TABLE counters (
        tree BLOB NOT NULL, name TEXT NOT NULL, value INTEGER NOT NULL, seen_at REAL NOT NULL,
        PRIMARY KEY (tree, name)
    );
    """,
    """
    CREATE TABLE builds (
        id INTEGER PRIMARY KEY AUTOINCREMENT, started_at REAL NOT NULL, directory BLOB NOT NULL,
        variables TEXT NOT NULL, count INTEGER NOT NULL, compiles BLOB NOT NULL
    );
    CREATE TABLE origins (
        path BLOB PRIMARY KEY, version TEXT NOT NULL, directory BLOB, origin TEXT NOT NULL,
        seen_at REAL NOT NULL
    );
    CREATE TABLE doubts (
        path BLOB PRIMARY KEY, version TEXT NOT NULL, why BLOB NOT NULL, served_hash TEXT NOT NULL,
        seen_at REAL NOT NULL
    );
    """,
)

_BUSY_SECONDS = 10
_T = TypeVar("_T")


class LedgerError(PchwatchError):
    pass


class LedgerOutOfReach(LedgerError):
    """It may be sound, but cannot be opened or created from here."""


class Database:
    """If a write fails, as on a full disk, work goes on in memory until `save` succeeds."""

    def __init__(self, path: str | None, writable: bool) -> None:
        self.path = path
        self.trouble: str | None = None
        self._backlog: list[Callable[[sqlite3.Connection], Any]] = []
        try:
            self._disk = self._connection = _connect(path, writable)
        except (sqlite3.Error, OSError) as error:
            raise self._error(error) from None

    def rows(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._connection.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._error(error) from None

    def change(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        """Run `work` in one transaction. It is run again on the disk if it first ran in memory."""
        try:
            try:
                result = _transact(self._connection, work)
            except sqlite3.OperationalError as error:
                if self.trouble:
                    raise
                self._move_to_memory(error)
                result = _transact(self._connection, work)
        except sqlite3.Error as error:
            raise self._error(error) from None
        if self.trouble:
            self._backlog.append(work)
        return result

    def save(self) -> bool:
        """Try the disk again. True once it holds everything."""
        if self.trouble:
            try:
                _transact(self._disk, lambda disk: [work(disk) for work in self._backlog])
            except sqlite3.Error:
                return False
            self._connection.close()
            self._connection, self.trouble, self._backlog = self._disk, None, []
        return True

    def close(self) -> None:
        self._connection.close()
        self._disk.close()

    def _move_to_memory(self, error: sqlite3.Error) -> None:
        memory = sqlite3.connect(":memory:", isolation_level=None)
        self._disk.backup(memory)
        self._connection = memory
        self.trouble = f"cannot write the ledger {self.path}: {error}"

    def _error(self, error: Exception) -> LedgerError:
        if type(error) is sqlite3.DatabaseError:
            return LedgerError(f"the ledger {self.path} is corrupt ({error}); move it aside")
        return LedgerOutOfReach(f"cannot use the ledger {self.path}: {error}")


def _transact(connection: sqlite3.Connection, work: Callable[[sqlite3.Connection], _T]) -> _T:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        return work(connection)


def _connect(path: str | None, writable: bool) -> sqlite3.Connection:
    if path and writable:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    connection = sqlite3.connect(path or ":memory:", _BUSY_SECONDS, isolation_level=None)
    connection.execute("PRAGMA cache_size = -1024")
    version = _version(connection, path)
    if version < len(MIGRATIONS) and not writable:
        # A reader migrates a copy, and leaves the file as it is.
        copy = sqlite3.connect(":memory:", isolation_level=None)
        connection.backup(copy)
        connection.close()
        connection = copy
    if version < len(MIGRATIONS):
        _transact(connection, lambda each: _migrate(each, path))
    connection.execute("PRAGMA synchronous = NORMAL" if writable else "PRAGMA query_only = ON")
    return connection


def _version(connection: sqlite3.Connection, path: str | None) -> int:
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != APPLICATION_ID:
        raise LedgerError(f"{path} is another program's database, not a ledger; move it aside")
    if version > len(MIGRATIONS):
        raise LedgerError(f"the ledger {path} is of version {version}; it needs a newer pchwatch")
    return int(version)


def _migrate(connection: sqlite3.Connection, path: str | None) -> None:
    for script in MIGRATIONS[_version(connection, path) :]:
        for statement in script.split(";"):
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
