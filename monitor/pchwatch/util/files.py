"""The file system as one pass saw it: each path is looked at once, and can be looked at again."""

import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from pchwatch.util.errors import PchwatchError

_CHUNK = 1 << 18
# A second write within one tick of the file system's clock would leave the stamp as it is.
_SETTLED_NS = 20_000_000

_T = TypeVar("_T")


class Stamp(NamedTuple):
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    device: int

    @property
    def identity(self) -> tuple[int, int]:
        return self.device, self.inode

    @property
    def version(self) -> str:
        """The same for as long as the file is not made again, even if it is renamed."""
        return f"{self.size} {self.mtime_ns} {self.inode}"

    @property
    def is_settled(self) -> bool:
        return abs(time.time_ns() - self.ctime_ns) > _SETTLED_NS


def stamp(path: str) -> Stamp | None:
    """None if there is no such file. Raises OSError if that cannot be told."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stamp(
        status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_dev
    )


def stamp_or_none(path: str) -> Stamp | None:
    try:
        return stamp(path)
    except OSError:
        return None


class Snapshot(dict[str, Stamp | None]):
    """Stamps by path, taken on first use."""

    def __init__(self) -> None:
        self._digests: dict[tuple[object, str], Any] = {}

    def of(self, paths: Collection[str]) -> dict[str, Stamp | None]:
        return dict(zip(paths, map(self.__getitem__, paths), strict=True))

    def digest(self, path: str, function: Callable[[bytes], _T]) -> _T:
        """A function of the file's content. PCHs that share a header read it once."""
        if (function, path) not in self._digests:
            self._digests[function, path] = function(read_bytes(path))
        found: _T = self._digests[function, path]
        return found

    def note_content(self, path: str, content: bytes, function: Callable[[bytes], _T]) -> None:
        """Spare `digest` a second reading."""
        self._digests[function, path] = function(content)

    def __missing__(self, path: str) -> Stamp | None:
        self[path] = taken = stamp(path)
        return taken


def unchanged(stamps: Mapping[str, Stamp | None]) -> bool:
    return all(stamp_or_none(path) == before for path, before in stamps.items())


def read_bytes(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def read_at_most(path: str, limit: int) -> bytes:
    """Raises PchwatchError for a larger file, without reading the rest."""
    with open(path, "rb") as file:
        if len(data := file.read(limit + 1)) > limit:
            raise PchwatchError(f"{path} is over the limit of {limit:,} bytes")
    return data


def read_if_present(path: str) -> bytes | None:
    try:
        return read_bytes(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def hash_file(path: str, start: int = 0, size: int | None = None) -> str:
    """XXH3-128 of a file, or of a part of it."""
    state, descriptor = _xxhash().xxh3_128(), os.open(path, os.O_RDONLY)
    try:
        end = os.fstat(descriptor).st_size if size is None else start + size
        while start < end and (chunk := os.pread(descriptor, min(end - start, _CHUNK), start)):
            state.update(chunk)
            start += len(chunk)
    finally:
        os.close(descriptor)
    return str(state.hexdigest())


def hash_words(words: Iterable[str]) -> str:
    return str(_xxhash().xxh3_128_hexdigest(" ".join(words).encode()))


@cache
def _xxhash() -> ModuleType:
    """Loaded late, so that `run` still runs the step if it is broken."""
    return import_module("xxhash")


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def is_within_any(path: str, directories: Iterable[str]) -> bool:
    return any(is_within(path, directory) for directory in directories)


def canonical(path: str) -> str:
    """An absolute path with its directory's symlinks resolved, and its own name kept."""
    directory, name = os.path.split(path)
    return os.path.join(os.path.realpath(directory), name)


class Canonical:
    """As `canonical`, for many files in few directories. Equal paths are one object."""

    def __init__(self) -> None:
        self._real = cache(lambda cwd, place: os.path.realpath(os.path.join(cwd, place)))

    def __call__(self, cwd: str, path: str) -> str:
        place, slash, name = path.rpartition("/")
        return sys.intern(f"{self._real(cwd, place + slash).rstrip('/')}/{name}")
