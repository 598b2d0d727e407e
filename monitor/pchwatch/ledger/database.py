"""The ledger's file: its schema, and what happens when the disk fails it. Hashes are XXH3-128.

files         the hash of each PCH and input, with its size, times and inode
pairs         which PCH bytes went with which input hashes, and what a proof found
pchs          each PCH's last verdict
incidents     open and closed ones; `spoiled` has the objects and modules of each open one
history       changes of verdict and of generated headers, repairs and incidents
builds        each recorded build's variables and compiles, compressed
origins       how each PCH on disk was made
doubts        the repairs that were not proven to have cured the cache
steps         when each recorded step wrote in a tree, and which of its compiles hit
proofs        the last proof of each object and module; `failures` has the evidence of the wrong
audits        the counts of each tree's last audit
entries       each result that a cache was given; `shared` has what one build's have in common
losses        each recorded build's hits, and the causes of its misses
cache_users   each tree's builder, and how to reach the caches that it used
cache_counts  each sccache server's totals after the last build
withheld      a 32-bit digest of each harmless-looking value that a secret variable held
counters      the totals that become metrics
"""

import functools
import os
import sqlite3
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from pchwatch.ledger.upgrade import masked_column
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import Stamp, stamp_or_none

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
    """
    ALTER TABLE incidents ADD COLUMN kind TEXT NOT NULL DEFAULT 'pch';
    CREATE TABLE steps (
        tree BLOB NOT NULL, first_ns INTEGER NOT NULL, last_ns INTEGER NOT NULL,
        build REAL NOT NULL, origin TEXT NOT NULL, results BLOB NOT NULL, seen_at REAL NOT NULL,
        PRIMARY KEY (tree, first_ns)
    );
    CREATE TABLE proofs (
        tree BLOB NOT NULL, path BLOB NOT NULL, proof TEXT NOT NULL, seen_at REAL NOT NULL,
        PRIMARY KEY (tree, path)
    ) WITHOUT ROWID;
    CREATE TABLE failures (
        path BLOB PRIMARY KEY, tree BLOB NOT NULL, version TEXT NOT NULL, evidence TEXT NOT NULL,
        cache_proof BLOB NOT NULL, seen_at REAL NOT NULL
    );
    CREATE TABLE audits (
        tree BLOB PRIMARY KEY, artefacts INTEGER NOT NULL, unverified INTEGER NOT NULL,
        seen_at REAL NOT NULL
    );
    """,
    """
    CREATE TABLE entries (
        id TEXT PRIMARY KEY, name BLOB NOT NULL, cache BLOB NOT NULL, result TEXT NOT NULL,
        size INTEGER NOT NULL, build INTEGER NOT NULL, seen_at REAL NOT NULL,
        created_at REAL NOT NULL, stored_at REAL NOT NULL, entry TEXT NOT NULL, made TEXT NOT NULL,
        why TEXT, shared INTEGER NOT NULL, about TEXT NOT NULL, inputs BLOB
    );
    CREATE INDEX entries_by_name ON entries (name);
    CREATE INDEX entries_by_content ON entries (made) WHERE made != '';
    CREATE TABLE shared (id INTEGER PRIMARY KEY AUTOINCREMENT, packed BLOB NOT NULL);
    CREATE TABLE losses (
        id INTEGER PRIMARY KEY AUTOINCREMENT, started_at REAL NOT NULL, first_at REAL NOT NULL,
        last_at REAL NOT NULL, build TEXT NOT NULL
    );
    CREATE TABLE cache_users (
        tree BLOB PRIMARY KEY, builder BLOB NOT NULL, caches TEXT NOT NULL, seen_at REAL NOT NULL
    );
    CREATE TABLE cache_counts (name BLOB PRIMARY KEY, counts TEXT NOT NULL, seen_at REAL NOT NULL);
    """,
    """
    CREATE TABLE withheld (fingerprint TEXT PRIMARY KEY, seen_at REAL NOT NULL) WITHOUT ROWID;
    UPDATE pairs SET deep = masked(deep);
    UPDATE pchs SET report = masked(report);
    UPDATE failures SET evidence = masked(evidence);
    UPDATE history SET detail = masked(detail);
    UPDATE doubts SET why = masked(why);
    UPDATE losses SET build = masked(build);
    UPDATE entries SET why = masked(why) WHERE why NOT NULL;
    """,
    """
    ALTER TABLE incidents ADD COLUMN fault TEXT NOT NULL DEFAULT '';
    ALTER TABLE incidents ADD COLUMN files INTEGER NOT NULL DEFAULT 1;
    CREATE TABLE spoiled (
        incident INTEGER NOT NULL, path BLOB NOT NULL, is_cured INTEGER NOT NULL,
        PRIMARY KEY (incident, path)
    ) WITHOUT ROWID;
    CREATE INDEX spoiled_by_path ON spoiled (path);
    INSERT INTO spoiled SELECT id, pch, 0 FROM incidents WHERE kind != 'pch' AND closed_at IS NULL;
    """,
)

_BUSY_SECONDS = 10
_MAX_BACKLOG = 200  # changes
# With these the file may be sound, and only out of reach for now.
_MAY_PASS = {
    getattr(sqlite3, f"SQLITE_{name}")
    for name in ("BUSY", "LOCKED", "IOERR", "FULL", "CANTOPEN", "READONLY", "PERM")
}
_T = TypeVar("_T")
_P = ParamSpec("_P")
_Work = Callable[[sqlite3.Connection], _T]


class LedgerError(PchwatchError):
    pass


class NewerLedger(LedgerError):
    pass


class Database:
    """If the file fails us, work goes on in memory until `save` succeeds. The file is not harmed.

    After a failed write, as on a full disk, memory holds a copy. Otherwise it starts empty.
    """

    def __init__(self, path: str | None, writable: bool, needs_file: bool = False) -> None:
        self.path = path
        self.trouble: str | None = None
        self.failure: LedgerError | None = None  # why nothing of the file is known at present
        self.is_damaged = False  # trying that file again is no use
        self.restarts = 0  # how often what was recorded has gone out of sight
        self._writable = writable
        self._needs_file = needs_file
        self._backlog: list[_Work[Any]] | None = []  # None: it grew too long
        self._file: Stamp | None = None
        self._disk: sqlite3.Connection | None = None
        try:
            self._disk = self._connection = _connect(path, writable)
        except (sqlite3.Error, OSError, ValueError, LedgerError) as error:
            self.give_up_file(error)

    def rows(self, sql: str, *values: object) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def change(self, work: _Work[_T]) -> _T:
        """Run `work` in one transaction. It is run again on the disk if it first ran in memory."""
        try:
            result = _transact(self._connection, work)
        except sqlite3.OperationalError as error:
            if self.trouble or not _may_pass(error):
                raise
            self._connection = _copy_of(self._connection)
            self.trouble = f"cannot write the ledger {self.path}: {error}"
            result = _transact(self._connection, work)
        if self.trouble and self._backlog is not None:
            self._backlog = [*self._backlog, work] if len(self._backlog) < _MAX_BACKLOG else None
        return result

    def give_up_file(self, error: Exception) -> None:
        """Go on with an empty ledger in memory. Raises if that is no way out."""
        if self.failure or self.path is None:
            raise error
        self.is_damaged = not _may_pass(error)
        if isinstance(error, LedgerError):
            self.failure = error
        elif self.is_damaged:
            why = describe(error)[:200]
            self.failure = LedgerError(f"the ledger {self.path} is corrupt ({why}); move it aside")
        else:
            self.failure = LedgerError(f"cannot use the ledger {self.path}: {describe(error)}")
        if self._needs_file:
            raise self.failure from None
        if self._disk:
            self.close()
        self._disk, self._connection = None, _connect(None, True)
        self._file, self._backlog = stamp_or_none(self.path), []
        self.trouble = f"{self.failure}; going on without it"
        self.restarts += 1

    def save(self) -> bool:
        """Try the disk again. True once it holds everything."""
        if not self.trouble or not self.path:
            return True
        now = stamp_or_none(self.path)
        if self.is_damaged and (now and now.identity) == (self._file and self._file.identity):
            return False
        try:
            disk, backlog = self._disk or _connect(self.path, self._writable), self._backlog
            if backlog is not None:
                _transact(disk, lambda each: [work(each) for work in backlog])
            elif self._disk or now is None:
                self._connection.backup(disk, progress=_fail_if_busy)
        except Exception:  # whatever keeps the file from taking it
            return False
        self._connection.close()
        self.restarts += self._disk is None
        self._disk = self._connection = disk
        self.trouble, self.failure, self.is_damaged, self._backlog = None, None, False, []
        return True

    def close(self) -> None:
        self._connection.close()
        if self._disk:
            self._disk.close()


class Stored:
    """The base of a class whose methods use the database."""

    database: Database


_S = TypeVar("_S", bound=Stored)


def despite_damage(
    method: Callable[Concatenate[_S, _P], _T],
) -> Callable[Concatenate[_S, _P], _T]:
    """Damage can lie in any page or any value. A fault of our own shows again in memory."""

    @functools.wraps(method)
    def guarded(self: _S, /, *args: _P.args, **options: _P.kwargs) -> _T:
        try:
            return method(self, *args, **options)
        except (sqlite3.Error, ValueError, TypeError, LookupError, AttributeError) as error:
            self.database.give_up_file(error)
            return method(self, *args, **options)

    return guarded


def _may_pass(error: Exception) -> bool:
    return isinstance(error, OSError) or getattr(error, "sqlite_errorcode", 0) & 0xFF in _MAY_PASS


def _copy_of(connection: sqlite3.Connection) -> sqlite3.Connection:
    memory = sqlite3.connect(":memory:", isolation_level=None)
    connection.backup(memory, progress=_fail_if_busy)
    return memory


def _fail_if_busy(status: int, *_: int) -> None:
    """`backup` would try again for ever."""
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        error = sqlite3.OperationalError("database is locked")
        error.sqlite_errorcode = status
        raise error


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
        copy = _copy_of(connection)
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
        raise NewerLedger(f"the ledger {path} is of version {version}; it needs a newer pchwatch")
    return int(version)


def _migrate(connection: sqlite3.Connection, path: str | None) -> None:
    connection.create_function("masked", 1, masked_column)
    for script in MIGRATIONS[_version(connection, path) :]:
        for statement in script.split(";"):
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
