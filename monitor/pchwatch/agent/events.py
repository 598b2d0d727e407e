"""File events, from watchdog. They are hints to look sooner; the agent also looks without them.

Only the few directories that matter are watched, and none recursively: an LLVM worker has tens of
thousands of directories, and a build writes to most of them.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from pchwatch.builds.base import is_pch_name
from pchwatch.builds.registry import MARKER_NAMES
from pchwatch.util.errors import describe
from pchwatch.util.files import stamp_or_none

# Never opens or reads: a build makes hundreds of thousands of those.
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.DirCreatedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
    events.EventsLostEvent,
    events.FileClosedEvent,
    events.FileCreatedEvent,
    events.FileDeletedEvent,
    events.FileMovedEvent,
]
# Asking for these also brings every write, so they are asked only where little is written.
_TOUCHES: list[type[events.FileSystemEvent]] = [events.FileAttribEvent, events.FileModifiedEvent]


class Interests(NamedTuple):
    files: frozenset[str] = frozenset()  # may not exist yet, nor their directories
    inputs: frozenset[str] = frozenset()  # for these, a changed mtime counts too
    frontier: frozenset[str] = frozenset()  # directories in which a new tree may appear


class Hints(NamedTuple):
    paths: set[str]
    new_trees: bool
    lost: bool


class Watcher(events.FileSystemEventHandler):
    def __init__(self, wake: Callable[[], None]) -> None:
        self.failures: dict[str, str] = {}
        self._wake = wake
        self._observer = Observer(timeout=30)
        self._watches: dict[str, tuple[ObservedWatch, object]] = {}
        self._interests = Interests()
        self._relevant: frozenset[str] = frozenset()
        self._lock = threading.Lock()
        self._hints = Hints(set(), False, False)
        self._dead: set[str] = set()
        self._observer.start()

    def stop(self) -> None:
        self._observer.stop()
        self._observer.join(5)

    def take(self) -> Hints:
        with self._lock:
            hints, self._hints = self._hints, Hints(set(), False, False)
        return hints

    def follow(self, interests: Interests) -> bool:
        """Bring the watches up to date. True if one was added: it missed what came before it."""
        if interests != self._interests:
            self._interests = interests
            self._relevant = with_ancestors(interests.files | interests.inputs | interests.frontier)
        busy = {_nearest(each) for each in _directories(interests.files) | interests.frontier}
        quiet = {_nearest(each) for each in _directories(interests.inputs)} - busy
        wanted = {each: (_identity(each), each in quiet) for each in busy | quiet}
        with self._lock:
            dead, self._dead = self._dead, set()
        for directory, (watch, state) in list(self._watches.items()):
            # A deleted directory takes its watch with it, and its inode number is soon reused.
            if wanted.get(directory) != state or directory in dead:
                del self._watches[directory]
                with contextlib.suppress(KeyError, OSError):
                    self._observer.unschedule(watch)
        self.failures = {}
        added = [
            self._add(each, wanted[each], each in quiet)
            for each in wanted.keys() - self._watches.keys()
        ]
        return any(added)

    def _add(self, directory: str, state: object, quiet: bool) -> bool:
        try:
            kinds = _CHANGES + _TOUCHES if quiet else _CHANGES
            watch = self._observer.schedule(self, directory, event_filter=kinds)
        except (FileNotFoundError, NotADirectoryError):
            return True
        except (OSError, RuntimeError) as error:
            self.failures[directory] = describe(error)
            return False
        self._watches[directory] = (watch, state)
        return True

    def dispatch(self, event: events.FileSystemEvent) -> None:
        paths = {os.fsdecode(path) for path in (event.src_path, event.dest_path) if path}
        lost = isinstance(event, events.EventsLostEvent)
        new_trees = any(self._may_start_a_tree(path, event) for path in paths)
        paths &= self._relevant
        if paths or lost or new_trees:
            with self._lock:
                if lost:
                    self._dead.update(self._watches)
                elif event.is_directory and event.event_type != events.EVENT_TYPE_CREATED:
                    self._dead.add(os.fsdecode(event.src_path))
                known = self._hints
                known.paths.update(paths)
                self._hints = Hints(known.paths, known.new_trees or new_trees, known.lost or lost)
            self._wake()

    def _may_start_a_tree(self, path: str, event: events.FileSystemEvent) -> bool:
        directory, name = os.path.split(path)
        return (
            directory in self._interests.frontier
            and event.event_type in (events.EVENT_TYPE_CREATED, events.EVENT_TYPE_MOVED)
            and (event.is_directory or name in MARKER_NAMES or is_pch_name(path))
        )


def with_ancestors(paths: Iterable[str]) -> frozenset[str]:
    found: set[str] = set()
    for path in paths:
        while path not in found:
            found.add(path)
            path = os.path.dirname(path)
    return frozenset(found)


def _directories(paths: Iterable[str]) -> set[str]:
    return {os.path.dirname(path) for path in paths}


def _nearest(directory: str) -> str:
    while not os.path.isdir(directory):
        directory = os.path.dirname(directory)
    return directory


def _identity(directory: str) -> tuple[int, int] | None:
    found = stamp_or_none(directory)
    return found.identity if found else None
