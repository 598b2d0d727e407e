"""Where a shelf lies: in a folder of the cache's directory, and in the cache's remote store.

No trouble with either is an error. It only leaves some hits without a receipt.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Sequence

from pchwatch.caches.base import Carrier
from pchwatch.receipts import shelf
from pchwatch.receipts.shelf import Stored
from pchwatch.system.locks import locked
from pchwatch.util.atomic import replacing
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import read_at_most

FOLDER = "pchwatch-receipts"
_MAX_FOLDER_BYTES = 256 << 20
_MAX_SHELVES = 2000
_A_SHELF = r"[0-9a-f]+\.\d+"


class Stores:
    def __init__(self, carrier: Carrier, may_share: bool) -> None:
        self._carrier = carrier
        self._folder = os.path.join(carrier.directory, FOLDER)
        self._is_shared = may_share and carrier.has_remote
        self._last: dict[str, list[Stored] | None] = {}  # that was fetched under each name

    def local(self, name: str) -> list[Stored]:
        with contextlib.suppress(PchwatchError, OSError):
            if os.path.isfile(path := self._path_of(name)):
                return shelf.read(read_at_most(path, shelf.MAX_BYTES))
        return []

    def remote(self, name: str) -> list[Stored]:
        return (self._last[name] if name in self._last else self._fetched(name)) or []

    def save(self, name: str, first: Sequence[Stored], is_new: bool) -> None:
        """Each place is read again just before, so that another writer's batch is seldom lost."""
        if not self._carrier.is_writable:
            return

        def merged(present: Sequence[Stored]) -> bytes:
            return shelf.written([*first, *present])

        with contextlib.suppress(PchwatchError, OSError):
            self._save_locally(name, merged)
        if is_new and (present := self._fetched(name)) is not None:
            self._carrier.store(self._key_of(name), merged(present))

    def _fetched(self, name: str) -> list[Stored] | None:
        """None if it is not known what the remote store holds."""
        data = self._carrier.fetch(self._key_of(name), shelf.MAX_BYTES) if self._is_shared else None
        self._last[name] = None if data is None else shelf.read(data)
        return self._last[name]

    def _save_locally(self, name: str, merged: Callable[[Sequence[Stored]], bytes]) -> None:
        """With the modes of the cache's directory, which several users may share."""
        path = self._path_of(name)
        os.makedirs(self._carrier.directory, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._folder)
            shutil.copymode(self._carrier.directory, self._folder)
        if os.path.islink(self._folder) or os.path.islink(path):
            return  # it would lead our write to a file of someone else's choice
        with locked(self._folder):  # without the lock, a race only loses a batch
            with replacing(path) as file:
                os.fchmod(file.fileno(), os.stat(self._folder).st_mode & 0o666)
                file.write(merged(self.local(name)))
            self._drop_the_oldest()

    def _drop_the_oldest(self) -> None:
        with os.scandir(self._folder) as listing:
            shelves = (each for each in listing if re.fullmatch(_A_SHELF, each.name))
            found = [(each.stat(follow_symlinks=False), each.path) for each in shelves]
        total = 0
        for rank, (status, path) in enumerate(sorted(found, key=lambda e: -e[0].st_mtime_ns)):
            total += status.st_size
            if rank >= _MAX_SHELVES or total > _MAX_FOLDER_BYTES:
                os.unlink(path)

    def _path_of(self, name: str) -> str:
        return os.path.join(self._folder, f"{name}.{shelf.VERSION}")

    def _key_of(self, name: str) -> str:
        return f"pchwatch receipts {shelf.VERSION} {name}"
