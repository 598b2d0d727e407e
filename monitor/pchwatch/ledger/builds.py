"""The build record in the ledger: each build's compiles, and the origin of each PCH."""

import json
import math
import os
import sys
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from sqlite3 import Connection

from pchwatch.ledger.database import Database, Stored, despite_damage
from pchwatch.ledger.values import restored
from pchwatch.model.record import Compile, Origin, StoreUse
from pchwatch.system.traces import aside_of
from pchwatch.util.files import Stamp, stamp_or_none

_CHUNK = 1 << 14
MAX_BUILDS = 500
# Of all builds' compiles, compressed. The last build is kept whatever it takes.
MAX_BYTES = 32 << 20


class Compiles:
    """One build's compiles, compressed as they come: a line of JSON for each."""

    def __init__(self) -> None:
        self.started_at = time.time()
        self.results: Counter[str] = Counter()
        self.span = (math.inf, -math.inf)  # of their starts, by the clock of the cache's log
        self._compressor = zlib.compressobj(1)
        self._parts: list[bytes] = []

    def add(self, call: Compile) -> None:
        self.results[call.result] += 1
        self.span = (min(self.span[0], call.started_at), max(self.span[1], call.started_at))
        if part := self._compressor.compress(f"{json.dumps(call)}\n".encode()):
            self._parts.append(part)

    def packed(self) -> bytes:
        return b"".join([*self._parts, self._compressor.copy().flush()])

    def each(self) -> Iterator[Compile]:
        return _unpacked(self.packed())


class Builds(Stored):
    def __init__(self, database: Database) -> None:
        self.database = database

    @despite_damage
    def save(self, directory: str, variables: Mapping[str, str] | None, compiles: Compiles) -> None:
        if not compiles.results:
            return
        about = (compiles.started_at, os.fsencode(directory), json.dumps(variables))
        row = (*about, compiles.results.total(), compiles.packed())

        def work(db: Connection) -> None:
            db.execute("INSERT INTO builds VALUES (NULL, ?, ?, ?, ?, ?)", row)
            sizes = db.execute("SELECT id, length(compiles) FROM builds ORDER BY id DESC")
            total = 0
            for rank, (number, size) in enumerate(sizes.fetchall()):
                total += size
                if rank and (rank >= MAX_BUILDS or total > MAX_BYTES):
                    db.execute("DELETE FROM builds WHERE id <= ?", (number,))
                    break

        self.database.change(work)

    @despite_damage
    def compiles_of(self, started_at: float) -> list[Compile]:
        rows = self.database.rows("SELECT compiles FROM builds WHERE started_at = ?", started_at)
        try:
            return [call for (packed,) in rows for call in _unpacked(packed)]
        except zlib.error as error:
            raise ValueError(error) from None

    @despite_damage
    def save_origins(self, origins: Mapping[str, Origin]) -> None:
        now = time.time()
        rows = [
            (os.fsencode(pch), each.version, _directory(each), json.dumps(each), now)
            for pch, each in origins.items()
        ]
        if rows:
            sql = "INSERT OR REPLACE INTO origins VALUES (?, ?, ?, ?, ?)"
            self.database.change(lambda db: db.executemany(sql, rows))

    @despite_damage
    def origin(self, pch: str, stamp: Stamp) -> Origin | None:
        """Only of the very file that is there now."""
        sql = "SELECT origin FROM origins WHERE path = ? AND version = ?"
        for (stored,) in self.database.rows(sql, os.fsencode(pch), stamp.version):
            return restored(Origin, json.loads(stored))
        return None

    @despite_damage
    def recorded_pchs(self) -> dict[str, str]:
        """Those on disk whose compile was logged, each with the directory in which that ran."""
        rows = self.database.rows(
            "SELECT path, version, directory FROM origins WHERE directory NOT NULL"
        )
        return {
            os.fsdecode(path): os.fsdecode(directory)
            for path, version, directory in rows
            if version in _versions(os.fsdecode(path))
        }


def _unpacked(packed: bytes) -> Iterator[Compile]:
    """A few at a time, and sharing what they have in common, to spare memory."""
    view, unpacker, rest = memoryview(packed), zlib.decompressobj(), b""
    last: Compile | None = None
    for at in range(0, len(view), _CHUNK):
        *lines, rest = (rest + unpacker.decompress(view[at : at + _CHUNK])).split(b"\n")
        for call in (Compile(*each) for each in json.loads(b"[%s]" % b",".join(lines))):
            if last and (last.settings, last.variables) == (call.settings, call.variables):
                call = call._replace(settings=last.settings, variables=last.variables)
            if last and last.events == call.events:
                call = call._replace(events=last.events)
            if call.stores:
                call = call._replace(stores=[StoreUse(*each) for each in call.stores])
            last = call._replace(words=list(map(sys.intern, call.words)))
            yield last
    if not unpacker.eof:
        raise zlib.error("a build's compiles are cut short")


def _versions(pch: str) -> list[str]:
    """A repair may have moved it aside, or been killed before it could put its own on record."""
    return [found.version for each in (pch, aside_of(pch)) if (found := stamp_or_none(each))]


def _directory(origin: Origin) -> bytes | None:
    return os.fsencode(origin.compile.cwd) if origin.compile else None
