"""What the ledger keeps of lost hits: each build's causes, and each builder's running totals."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from pchwatch.ledger.database import Database, Stored, despite_damage
from pchwatch.ledger.history import count
from pchwatch.ledger.values import restored
from pchwatch.model.details import MAX_BUILDS, RecordedBuild, recorded_build
from pchwatch.model.misses import Counts, Gains, Losses
from pchwatch.model.record import Origin
from pchwatch.model.state import MAX_STORES, CacheUse
from pchwatch.model.stores import StoreUse, by_store
from pchwatch.util.files import is_within
from pchwatch.util.text import printable

_OF_A_BUILDER = "builder "  # in the counters, where a tree's path stands otherwise


class Build(NamedTuple):
    id: int
    started_at: float  # names its compiles in the ledger
    directory: str
    trees: Sequence[str]
    losses: Losses
    limits: Mapping[str, int]  # of each cache's size, by its directory; 0 for none
    evicted: Mapping[str, int]  # compiles, by the cache that had dropped their result

    def is_in(self, directory: str) -> bool:
        places = (self.directory, *self.trees)
        return any(is_within(each, directory) for each in places) or any(
            is_within(directory, each) for each in self.trees
        )


class Example(NamedTuple):
    """A compile through a cache, by which that cache can be found again."""

    origin: Origin
    command: str | None = None  # where the origin has no logged compile


class LostHits(Stored):
    def __init__(self, database: Database) -> None:
        self.database = database

    @despite_damage
    def save(self, build: Build, span: tuple[float, float], replaced: Collection[int] = ()) -> int:
        """`span` is that of its compiles' starts, by the clock of the cache's log."""
        row = (build.started_at, *span, json.dumps(build))

        def work(db: Connection) -> int:
            db.executemany("DELETE FROM losses WHERE id = ?", ((each,) for each in replaced))
            return db.execute("INSERT INTO losses VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0

        return self.database.change(work)

    @despite_damage
    def last(self, directory: str | None = None) -> Build | None:
        for (number,) in self.database.rows("SELECT id FROM losses ORDER BY id DESC"):
            if (build := self.build(number)) and (not directory or build.is_in(directory)):
                return build
        return None

    @despite_damage
    def build(self, number: int) -> Build | None:
        return next(iter(self._builds("id = ?", number)), None)

    @despite_damage
    def last_id(self) -> int:
        return int(self.database.rows("SELECT coalesce(max(id), 0) FROM losses")[0][0])

    @despite_damage
    def recent(self, builder_of: Callable[[str], str]) -> tuple[RecordedBuild, ...]:
        """For the hub. A build of several trees goes by the builder of the first."""
        builds = self._builds("id IN (SELECT id FROM losses ORDER BY id DESC LIMIT ?)", MAX_BUILDS)
        return tuple(
            recorded_build(each.id, each.started_at, builder_of(each.trees[0]), each.losses)
            for each in builds
        )

    @despite_damage
    def since(self, time_: float) -> list[Build]:
        return self._builds("started_at >= ?", time_)

    @despite_damage
    def overlapping(self, span: tuple[float, float]) -> list[Build]:
        return self._builds("last_at >= ? AND first_at <= ?", *span)

    @despite_damage
    def add_use(self, root: str, builder: str, losses: Losses, caches: Sequence[Example]) -> None:
        """The totals are a builder's, since each of its jobs may have a tree of its own."""
        now = time.time()
        more = [("hit", losses.hits), ("miss", losses.misses), ("uncacheable", losses.uncacheable)]
        more = [(f"compiles {name}", number) for name, number in more]
        more += [(f"misses {each.id}", each.count) for each in losses.causes]
        more += [(f"milliseconds {each.id}", round(1000 * each.seconds)) for each in losses.causes]
        row = (os.fsencode(root), os.fsencode(builder), json.dumps(caches), now)

        def work(db: Connection) -> None:
            db.execute("INSERT OR REPLACE INTO cache_users VALUES (?, ?, ?, ?)", row)
            for name, number in more:
                count(db, now, _OF_A_BUILDER + builder, name, number)
            sql = "UPDATE counters SET seen_at = ? WHERE tree = ?"  # they age together
            db.execute(sql, (now, os.fsencode(_OF_A_BUILDER + builder)))

        self.database.change(work)

    @despite_damage
    def add_gains(self, builder: str, gains: Gains, losses: Losses) -> None:
        more = [(f"verified {way}", number) for way, number in gains.verified.items()]
        more.append(("saved milliseconds", max(0, round(1000 * gains.seconds_saved))))
        more.append(("unverified files", gains.unverified))
        for use in losses.stores:
            more += [(f"store {name} {use.store}", n) for name, n in use.operations.items()]
            more += [
                (f"wait {k} microseconds {use.store}", round(1e6 * s)) for k, s in use.waits.items()
            ]

        def work(db: Connection) -> None:
            for name, number in more:
                count(db, time.time(), _OF_A_BUILDER + builder, printable(name), number)

        self.database.change(work)

    @despite_damage
    def use_in(self, root: str) -> CacheUse:
        sql = "SELECT builder FROM cache_users WHERE tree = ?"
        for (builder,) in self.database.rows(sql, os.fsencode(root)):
            sql = "SELECT name, value FROM counters WHERE tree = ?"
            return _use_of(
                os.fsdecode(builder), self.database.rows(sql, _OF_A_BUILDER.encode() + builder)
            )
        return CacheUse()

    @despite_damage
    def examples(self, most: int) -> list[tuple[str, Example]]:
        """Each with its tree. The latest comes last."""
        sql = "SELECT tree, caches FROM cache_users ORDER BY seen_at DESC LIMIT ?"
        return [
            (os.fsdecode(tree), restored(Example, each))
            for tree, caches in reversed(self.database.rows(sql, most))
            for each in json.loads(caches)
        ]

    @despite_damage
    def exchange_counts(self, counts: Counts) -> Counts | None:
        """Keep these, and return the last of the same cache."""
        name = os.fsencode(counts.name)
        rows = self.database.rows("SELECT counts FROM cache_counts WHERE name = ?", name)
        before = next((restored(Counts, json.loads(each)) for (each,) in rows), None)
        sql, row = (
            "INSERT OR REPLACE INTO cache_counts VALUES (?, ?, ?)",
            (name, json.dumps(counts)),
        )
        self.database.change(lambda db: db.execute(sql, (*row, time.time())))
        return before

    def _builds(self, condition: str, *values: object) -> list[Build]:
        sql = f"SELECT id, build FROM losses WHERE {condition} ORDER BY id"
        rows = self.database.rows(sql, *values)
        return [restored(Build, json.loads(each))._replace(id=number) for number, each in rows]


def _use_of(builder: str, counters: Iterable[tuple[str, int]]) -> CacheUse:
    found: dict[str, dict[str, int]] = defaultdict(dict)
    stores = []
    for name, value in counters:
        match name.split(" ", 3):
            case ["store", kind, outcome, store]:
                stores.append(StoreUse(store, operations={f"{kind} {outcome}": int(value)}))
            case ["wait", kind, _, store]:
                stores.append(StoreUse(store, waits={kind: int(value) / 1e6}))
            case [group, member]:
                found[group][member] = int(value)
    return CacheUse(
        builder,
        found["compiles"],
        found["misses"],
        {cause: each / 1000 for cause, each in found["milliseconds"].items()},
        found["verified"],
        found["saved"].get("milliseconds", 0) / 1000,
        tuple(by_store(stores)[:MAX_STORES]),
        found["unverified"].get("files", 0),
    )
