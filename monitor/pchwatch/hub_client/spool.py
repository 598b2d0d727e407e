"""Reports that the hub has not acknowledged yet: one file each, named in sending order.

Files and not a database, because deleting one works on a full disk and a torn one spoils no other.
"""

import contextlib
import logging
import os
import re
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pchwatch.hub_client.changes import Packed
from pchwatch.protocol import codec
from pchwatch.protocol.wire import Report
from pchwatch.util.errors import FormatError, PchwatchError, describe

log = logging.getLogger(__name__)

_NAME = re.compile(r"(\d{12})(-vital)?\.json")
_BLOCK = 4096  # the least that a file takes on disk
_MAX_IN_MEMORY = 8 * 1024 * 1024


class Spooled(NamedTuple):
    name: str
    body: bytes
    report: Report


class Spool:
    def __init__(self, state_dir: str, limit_bytes: int) -> None:
        self._directory = os.path.join(state_dir, "spool", "v1")
        self._limit = limit_bytes
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}  # oldest first
        self._unwritten: dict[str, bytes] = {}  # what the disk would not take
        self._overflowing = False
        try:
            os.makedirs(self._directory, mode=0o700, exist_ok=True)
            for name in sorted(filter(_NAME.fullmatch, os.listdir(self._directory))):
                self._sizes[name] = _on_disk(os.path.getsize(self._path(name)))
        except OSError as error:
            raise PchwatchError(f"cannot use the spool: {describe(error)}") from None
        self._total = sum(self._sizes.values())
        self._number = int(max(self._sizes, default="0")[:12])

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def has_vital(self) -> bool:
        with self._lock:
            return any(map(_is_vital, self._sizes))

    def add(self, reports: Sequence[Packed]) -> None:
        with self._lock:
            added = [self._write(each) for each in reports]
            self._shed(keep=added)

    def oldest(self, count: int, size: int) -> list[Spooled]:
        """Up to `count` reports in `size` bytes; always one, if there is any."""
        found: list[Spooled] = []
        with self._lock:
            for name in list(self._sizes):
                try:
                    body = self._read(name)
                    report = codec.loads(Report, body)
                except (OSError, FormatError) as error:
                    log.warning("skipping spooled report %s: %s", name, describe(error))
                    self._remove(name)
                    continue
                size -= len(body)
                if found and (size < 0 or len(found) == count):
                    break
                found.append(Spooled(name, body, report))
        return found

    def results(self) -> set[str]:
        """The commands that are done, though the hub may not know it yet."""
        found: set[str] = set()
        with self._lock:
            for name in filter(_is_vital, self._sizes):
                with contextlib.suppress(OSError, FormatError):
                    found.update(r.command for r in codec.loads(Report, self._read(name)).results)
        return found

    def remove(self, reports: Iterable[Spooled]) -> None:
        with self._lock:
            for each in reports:
                self._remove(each.name)
            self._overflowing = self._overflowing and bool(self._sizes)

    def set_aside(self, report: Spooled) -> str:
        """Keep the last report that the hub refused, for whoever asks why."""
        kept = self._path("refused.json")
        with contextlib.suppress(OSError):
            os.replace(self._path(report.name), kept)
        self.remove([report])
        return kept

    def _path(self, name: str) -> str:
        return os.path.join(self._directory, name)

    def _read(self, name: str) -> bytes:
        if name in self._unwritten:
            return self._unwritten[name]
        with open(self._path(name), "rb") as stream:
            return stream.read()

    def _write(self, report: Packed) -> str:
        self._number += 1
        name = f"{self._number:012}{'-vital' if report.vital else ''}.json"
        try:
            os.makedirs(self._directory, mode=0o700, exist_ok=True)
            with open(self._path(name), "wb") as stream:
                stream.write(report.body)
        except OSError as error:
            if not self._unwritten:
                log.warning("cannot spool to disk, so reports wait in memory: %s", describe(error))
            self._unwritten[name] = report.body
        self._sizes[name] = _on_disk(len(report.body))
        self._total += self._sizes[name]
        return name

    def _shed(self, keep: Sequence[str]) -> None:
        """The hub sees the gap that this leaves, and asks for the whole state."""
        limit = min(self._limit, _MAX_IN_MEMORY) if self._unwritten else self._limit
        if self._total <= limit:
            return
        if not self._overflowing:
            log.warning("the spool is full: dropping the oldest reports, routine ones first")
            self._overflowing = True
        for name in sorted(self._sizes, key=_is_vital):
            if self._total <= limit:
                break
            if name not in keep:
                self._remove(name)

    def _remove(self, name: str) -> None:
        self._total -= self._sizes.pop(name, 0)
        self._unwritten.pop(name, None)
        with contextlib.suppress(OSError):
            os.unlink(self._path(name))


def _is_vital(name: str) -> bool:
    return "-vital" in name


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
