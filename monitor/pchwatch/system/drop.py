"""A directory for other programs to write to, which they cannot make again where it is absent.

A program that creates whatever path it is given would fill the temporary directory of a sandbox
that lacks ours, and would go on writing after we have ended. So the path passes through a symbolic
link, climbs out with `..`, and ends in `dev/null`. Behind the link, that is a directory of ours.
Without the link it is the real /dev/null, below which nothing can be created.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

_END = "/../dev/null"
_SPARE_DEPTH = 2  # in a sandbox, the temporary directory may be a link to a deeper one


class Drop:
    """Any user can write to it who is told its path."""

    def __init__(self, scratch: str) -> None:
        self._link = os.path.join(os.path.realpath(scratch), os.urandom(8).hex())
        top, depth = f"{self._link}.d", self._link.count("/") + _SPARE_DEPTH
        self.path = self._link + "/.." * (depth - 1) + _END
        self.directory = f"{top}/dev"  # holds all that is written
        self.real_path = f"{top}/dev/null"
        self._marker = f"{top}/intact"
        os.makedirs(top + "/d" * depth)
        os.makedirs(self.real_path)
        for place, _, _ in os.walk(top):
            os.chmod(place, 0o777 if place.startswith(self.directory) else 0o755)
        os.close(os.open(self._marker, os.O_CREAT, 0o600))
        os.symlink(top + "/d" * depth, self._link)
        os.chmod(scratch, 0o711)

    @property
    def is_intact(self) -> bool:
        """Whether it is open, and nobody has cleared the temporary directory."""
        return os.path.isdir(self.path) and os.path.exists(self._marker)

    def is_reached_by(self, pid: int) -> bool:
        """A process that has ended, or that is not ours to look at, counts as reaching it."""
        root = f"/proc/{pid}/root"
        return os.path.lexists(root + self._marker) or not os.path.isdir(root)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._link)


class Dropped(NamedTuple):
    """A file, reached through its open directory, since its writer can change any path to it."""

    directory: int
    name: str

    def read(self, most: int) -> tuple[bytes, int]:
        """What it holds at this moment, which is nothing for a pipe, and its owner."""
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
        descriptor = os.open(self.name, flags, dir_fd=self.directory)
        try:
            status = os.fstat(descriptor)
            return os.read(descriptor, min(most, status.st_size)), status.st_uid
        finally:
            os.close(descriptor)

    def modified_ns(self) -> int:
        return os.stat(self.name, dir_fd=self.directory, follow_symlinks=False).st_mtime_ns

    def remove(self) -> None:
        os.unlink(self.name, dir_fd=self.directory)


def files_below(top: str, on_error: Callable[[OSError], object]) -> Iterator[list[Dropped]]:
    """Each directory's, in the order of their names. They are of use until the next one's come."""
    try:
        for _, _, names, directory in os.fwalk(top, onerror=on_error):
            yield [Dropped(directory, name) for name in sorted(names)]
    except OSError as error:
        on_error(error)


def files_in(top: str, directory: str) -> Iterator[Dropped]:
    """Those of one directory, given from `top` on. No symbolic link is followed to it."""
    with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
        opened = None
        for part in (top, *filter(None, os.path.normpath(f"/{directory}").split("/"))):
            opened = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=opened)
            stack.callback(os.close, opened)
        assert opened is not None
        with os.scandir(opened) as listing:
            names = sorted(each.name for each in listing if not each.is_dir())
        yield from (Dropped(opened, name) for name in names)


def is_a_drop(path: str) -> bool:
    return path.endswith(_END)
