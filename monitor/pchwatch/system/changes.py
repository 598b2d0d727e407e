"""Which of the paths that someone has looked at have changed since, each as that one spelled it."""

import errno
import os
from typing import NamedTuple

from pchwatch.system.inotify import Inotify
from pchwatch.util.files import is_within_any

_IN_MODIFY, _IN_ATTRIB, _IN_OVERFLOW, _IN_ISDIR = 0x2, 0x4, 0x4000, 0x40000000
_COMES_OR_GOES = 0xFC0  # an entry, or the directory itself
_ONLY_A_DIRECTORY = 0x1000000


class Changed(NamedTuple):
    entries: set[str]  # of the watched directories
    directories: set[str]  # below which anything may have changed. The root is ""


class Changes:
    """Watch a path before you look at it. Raises OSError if that cannot be done."""

    def __init__(self) -> None:
        self._queue = Inotify()
        self._watches: dict[str, int | None] = {}  # by directory. None: it is not there
        self._spellings: dict[int, set[str]] = {}
        self._links: dict[str, set[str]] = {}  # by the path to which they lead
        self._failure: OSError | None = None

    def watch_directory(self, directory: str) -> None:
        if directory in self._watches:
            return
        if directory:
            self.watch_entry(directory)
        mask = _IN_MODIFY | _IN_ATTRIB | _COMES_OR_GOES | _ONLY_A_DIRECTORY
        try:
            self._watches[directory] = watch = self._queue.add(directory or "/", mask)
            self._spellings.setdefault(watch, set()).add(directory)
        except (OSError, ValueError) as error:
            self._watches[directory] = None
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.ENOMEM):
                self._failure = error

    def watch_entry(self, path: str) -> None:
        directory = path.rpartition("/")[0]
        self.watch_directory(directory)
        if os.path.islink(path):
            target = os.path.join(directory or "/", os.readlink(path))
            if path not in self._links.setdefault(target, set()) and os.path.exists(path):
                self._links[target].add(path)
                self.watch_entry(target)

    def take(self) -> Changed:
        """Since the last call. What lies below a changed directory has to be watched anew."""
        if self._failure:
            raise self._failure
        paths: list[str] = []
        for watch, mask, name in set(self._queue.events()):
            if mask & _IN_OVERFLOW:
                paths.append("")
            elif mask != _IN_ATTRIB | _IN_ISDIR:
                places = self._spellings.get(watch, ())
                paths += [f"{each}/{name}" if name else each for each in places]
        for path in paths:
            paths += self._links.pop(path, ())
            if path in self._watches:
                below = [each for each in self._links if each.startswith(f"{path}/")]
                paths += [link for each in below for link in self._links.pop(each)]
        directories = self._watches.keys() & paths
        for each in (
            [e for e in self._watches if is_within_any(e, directories)] if directories else ()
        ):
            if (number := self._watches.pop(each)) is not None:
                self._spellings[number].discard(each)
        return Changed(set(paths), directories)

    def close(self) -> None:
        self._queue.close()
