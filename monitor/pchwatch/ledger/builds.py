"""The build record in the ledger: each build's compiles, and the origin of each PCH."""

import json
import math
import os
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from sqlite3 import Connection

from pchwatch.ledger.database import Database, Stored, despite_damage
from pchwatch.ledger.values import restored
from pchwatch.model.record import Compile, Origin
from pchwatch.model.stores import StoreUse
from pchwatch.system.traces import aside_of
from pchwatch.util.files import Stamp, stamp_or_none

_CHUNK = 1 << 14
_BLOCK = 8  # compiles that are unpacked to get one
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
        return _sharing(_lines_in(self.packed()))


class _ByKey(Mapping[str, Compile]):
    """A build's compiles take ten times the memory once they are unpacked, so they stay packed."""

    def __init__(self, lines: Iterator[bytes], key_of: Callable[[Compile], str | None]) -> None:
        self._places: dict[str, int] = {}
        self._blocks: list[bytes] = []
        while block := list(islice(lines, _BLOCK)):
            for at, line in enumerate(block, _BLOCK * len(self._blocks)):
                if key := key_of(_compile_in(line)):
                    self._places[key] = at
            self._blocks.append(zlib.compress(b"\n".join(block), 1))

    def __getitem__(self, key: str) -> Compile:
        block, at = divmod(self._places[key], _BLOCK)
        return _compile_in(zlib.decompress(self._blocks[block]).split(b"\n")[at])

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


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
        return list(_sharing(self._lines_of(started_at)))

    @despite_damage
    def compiles_by(
        self, started_at: float, key_of: Callable[[Compile], str | None]
    ) -> Mapping[str, Compile]:
        """The last for each key."""
        return _ByKey(self._lines_of(started_at), key_of)

    def _lines_of(self, started_at: float) -> Iterator[bytes]:
        rows = self.database.rows("SELECT compiles FROM builds WHERE started_at = ?", started_at)
        try:
            for (packed,) in rows:
                yield from _lines_in(packed)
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


def _lines_in(packed: bytes) -> Iterator[bytes]:
    view, unpacker, rest = memoryview(packed), zlib.decompressobj(), b""
    for at in range(0, len(view), _CHUNK):
        *lines, rest = (rest + unpacker.decompress(view[at : at + _CHUNK])).split(b"\n")
        yield from lines
    if not unpacker.eof:
        raise zlib.error("a build's compiles are cut short")


def _compile_in(line: bytes) -> Compile:
    call = Compile(*json.loads(line.decode()))
    return call._replace(stores=[StoreUse(*e) for e in call.stores]) if call.stores else call


def _sharing(lines: Iterable[bytes]) -> Iterator[Compile]:
    """Compiles that share what they have in common, to spare memory."""
    settings: Mapping[str, Sequence[str]] = {}
    variables: Mapping[str, str] = {}
    for call in map(_compile_in, lines):
        if (settings, variables) != (call.settings, call.variables):
            settings, variables = call.settings, call.variables
        words = list(map(sys.intern, call.words))
        yield call._replace(settings=settings, variables=variables, words=words)


def _versions(pch: str) -> list[str]:
    """A repair may have moved it aside, or been killed before it could put its own on record."""
    return [found.version for each in (pch, aside_of(pch)) if (found := stamp_or_none(each))]


def _directory(origin: Origin) -> bytes | None:
    return os.fsencode(origin.compile.cwd) if origin.compile else None
