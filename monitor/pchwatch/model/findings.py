"""What the doctor says, and how it words a change to a project."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol


class Finding(NamedTuple):
    id: str
    severity: Literal["error", "unknown", "warning", "note"]  # an error means exposed
    message: str
    fix: str | None = None  # shell lines; what a person has to edit is a comment
    pchs: tuple[str, ...] = ()


class Project(Protocol):
    """Each method gives the lines of a fix, in the terms of whatever generated the tree."""

    def adding_flags(self, flags: Sequence[str]) -> str: ...

    def disabling_pchs(self) -> str | None: ...
