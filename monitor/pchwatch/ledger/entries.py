"""What the ledger keeps of each result in a cache: all that its compile depended on.

A build's compiles share most of their headers and flags. So those are kept once for the build, in a
table, and each entry holds numbers into that table.
"""

import json
import os
import time
import zlib
from array import array
from collections.abc import Collection, Mapping, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from pchwatch.ledger.database import Database, Stored, despite_damage
from pchwatch.ledger.values import restored
from pchwatch.model.misses import Entry, Given, Reason, Toolchain
from pchwatch.util.files import hash_words

WEEK_SECONDS = 7 * 86400


class Kept(NamedTuple):
    given: Given
    size: int  # in the cache
    stored_at: float  # by the clock of the cache's log


class _Table(NamedTuple):
    inputs: list[str]
    stamps: Mapping[str, Sequence[str]]
    toolchains: list[Toolchain]
    flags: list[list[str]]


def id_of(entry: Entry) -> str:
    """Two targets may share a result. One that the cache has not kept has no keys."""
    keys = (entry.key, entry.result_key) if entry.result_key else (entry.cwd,)
    return hash_words(map(ascii, (entry.cache, entry.output.removeprefix(entry.cwd), *keys)))


class Entries(Stored):
    def __init__(self, database: Database) -> None:
        self.database = database

    @despite_damage
    def entry(self, key: str) -> Entry | None:
        rows = self.database.rows("SELECT entry, build FROM entries WHERE id = ?", key)
        return next((_entry(*row) for row in rows), None)

    @despite_damage
    def entries(self, keys: Sequence[str]) -> dict[str, Entry]:
        sql = "SELECT id, entry, build FROM entries WHERE id IN (SELECT value FROM json_each(?))"
        rows = self.database.rows(sql, json.dumps(keys))
        return {key: _entry(entry, build) for key, entry, build in rows}

    @despite_damage
    def namesakes(self, name: str, since: float) -> list[tuple[Entry, float | None]]:
        """The latest first. One that is new since then comes with the time that it was stored."""
        sql = (
            "SELECT entry, build, iif(created_at >= ?, stored_at, NULL) FROM entries"
            " WHERE name = ? ORDER BY seen_at DESC"
        )
        rows = self.database.rows(sql, since, os.fsencode(name))
        return [(_entry(entry, build), at and float(at)) for entry, build, at in rows]

    @despite_damage
    def given(self, entry: Entry, tables: dict[int, _Table]) -> Given | None:
        """`tables` spares reading one twice."""
        sql = "SELECT made, why, shared, about, inputs FROM entries WHERE id = ?"
        for made, why, shared, about, packed in self.database.rows(sql, id_of(entry)):
            if shared not in tables:
                tables[shared] = self._table(shared)
            table = tables[shared]
            toolchain, flags, spelled, bases, *exactness = json.loads(about)
            numbers = None if packed is None else array("I", _unpacked(packed))
            return Given(
                entry,
                table.toolchains[toolchain],
                str(spelled),
                table.flags[flags],
                None if numbers is None else list(map(table.inputs.__getitem__, numbers)),
                table.stamps,
                dict(bases),
                str(made),
                _reason(why),
                all(exactness),
            )
        return None

    @despite_damage
    def why_made(self, content: str) -> Reason | None:
        sql = "SELECT why FROM entries WHERE made = ? AND made != '' ORDER BY seen_at DESC LIMIT 1"
        return next((_reason(why) for (why,) in self.database.rows(sql, content)), None)

    @despite_damage
    def used_bytes(self) -> dict[str, int]:
        """By cache: the size of the distinct results that this week's builds stored or fetched."""
        sql = (
            "SELECT cache, sum(size) FROM (SELECT cache, max(size) AS size FROM entries"
            " WHERE seen_at > ? GROUP BY cache, result) GROUP BY cache"
        )
        rows = self.database.rows(sql, time.time() - WEEK_SECONDS)
        return {os.fsdecode(cache): int(size) for cache, size in rows}

    @despite_damage
    def save(self, build: int, kept: Sequence[Kept], used_again: Collection[str]) -> None:
        now = time.time()
        table, rows = _packed(kept)

        def work(db: Connection) -> None:
            sql = "UPDATE entries SET build = ?, seen_at = ? WHERE id = ?"
            db.executemany(sql, ((build, now, each) for each in used_again))
            if rows:
                shared = db.execute("INSERT INTO shared VALUES (NULL, ?)", (table,)).lastrowid
                db.executemany(
                    "INSERT OR REPLACE INTO entries VALUES (?5, ?6, ?7, ?14, ?8, ?1, ?2,"
                    " coalesce((SELECT created_at FROM entries WHERE id = ?5), ?2),"
                    " ?4, ?9, ?10, ?11, ?3, ?12, ?13)",
                    ((build, now, shared, *row) for row in rows),
                )

        self.database.change(work)

    def _table(self, number: int) -> _Table:
        ((packed,),) = self.database.rows("SELECT packed FROM shared WHERE id = ?", number)
        inputs, stamps, toolchains, flags = json.loads(_unpacked(packed))
        return _Table(inputs, stamps, [restored(Toolchain, each) for each in toolchains], flags)


def drop_unused_tables(db: Connection) -> None:
    db.execute("DELETE FROM shared WHERE id NOT IN (SELECT shared FROM entries)")


class _Numbers(dict[Any, int]):
    def __missing__(self, value: Any) -> int:
        self[value] = number = len(self)
        return number


def _packed(kept: Sequence[Kept]) -> tuple[bytes, list[tuple[object, ...]]]:
    inputs, toolchains, flags = _Numbers(), _Numbers(), _Numbers()
    rows: list[tuple[object, ...]] = []
    for given, size, stored_at in kept:
        entry = given.entry
        numbers = array("I", map(inputs.__getitem__, given.inputs or ()))
        shared = (toolchains[id(given.toolchain)], flags[tuple(given.flags)])
        rows.append(
            (
                stored_at,
                id_of(entry),
                os.fsencode(os.path.basename(entry.source)),
                os.fsencode(entry.cache),
                size,
                json.dumps(entry),
                given.made,
                given.why and json.dumps(given.why),
                json.dumps([*shared, given.spelled, given.bases, given.is_exact]),
                None if given.inputs is None else zlib.compress(numbers, 1),
                entry.result_key,
            )
        )
    by_id = {id(each.given.toolchain): each.given.toolchain for each in kept}
    mappings = {id(each.given.stamps): each.given.stamps for each in kept}  # of which there are few
    stamps = {path: found for each in mappings.values() for path, found in each.items()}
    table = [list(inputs), stamps, [by_id[each] for each in toolchains], list(flags)]
    return zlib.compress(json.dumps(table).encode(), 1), rows


def _unpacked(packed: bytes) -> bytes:
    try:
        return zlib.decompress(packed)
    except zlib.error as error:
        raise ValueError(error) from None


def _entry(stored: str, build: int) -> Entry:
    *texts, _ = json.loads(stored)
    "".join(texts)  # raises TypeError as `restored` would, in a tenth of the time
    return Entry._make([*texts, int(build)])


def _reason(stored: str | None) -> Reason | None:
    return restored(Reason, json.loads(stored)) if stored else None
