"""What the doctor says, and how it words a change to a project."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

MAX_NAMED = 20  # objects in one finding


class Editor(Protocol):
    """Of the file that holds one of a cache's settings. Each method raises PchwatchError."""

    def file(self) -> str: ...

    def set_in(self, file: str, key: str, value: str) -> None:
        """Have the cache itself replace or create that file. It refuses a bad value."""

    def try_compile(self, scratch: str) -> None:
        """With the settings as they are now. It leaves the cache as it is."""


class Change(NamedTuple):
    """A new value for a setting in a cache's own file."""

    place: str  # the cache, or the file
    key: str
    old: str  # as it may be shown
    new: str
    root: str  # of the tree whose owner makes the change
    editor: Editor
    obstacle: str | None = None  # why it could make a build wrong, or cannot be made


class Finding(NamedTuple):
    id: str
    severity: Literal["error", "unknown", "warning", "note"]  # an error means exposed
    message: str
    fix: str | None = None  # shell lines; what a person has to edit is a comment
    pchs: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()  # the part of the fix that `doctor --fix` can apply

    def held_back(self, obstacle: str | None) -> "Finding":
        changes = (each._replace(obstacle=each.obstacle or obstacle) for each in self.changes)
        return self._replace(changes=tuple(changes))


class Project(Protocol):
    """Each method gives the lines of a fix, in the terms of whatever generated the tree."""

    def adding_flags(self, flags: Sequence[str]) -> str: ...

    def disabling_pchs(self) -> str | None: ...
