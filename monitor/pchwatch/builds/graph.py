"""What bears on a tree's PCHs in its whole build graph. Paths are canonical.

A tree can have half a million edges. So a path is kept as its hash, and of a PCH's users only one
is kept for each set of flags.
"""

import re
from array import array
from collections.abc import Callable, Hashable, Iterable

MAX_KINDS_OF_USER = 2_000  # for each PCH

# A source, an object or a depfile, but for its suffix, and not inside a -D or the like.
_OWN_FILE = r"(?<!\S)(?:-o|-M[FT]|/Fo)?[^\s-]\S*\.(?=(?:c|cc|cpp|cxx|o|obj|d)(?!\S))"


def likeness_of(command: str) -> str:
    """Equal for two commands that differ in the names of their own files alone."""
    return re.sub(_OWN_FILE, "", command)


class Graph:
    def __init__(self) -> None:
        self.has_more_users: set[str] = set()  # PCHs with more kinds of user than are kept
        self._needs: dict[int, array[int]] = {}
        self._made: set[int] = set()
        self._users: dict[str, dict[int, Callable[[], str]]] = {}

    def add(self, outputs: Iterable[str], needs: Iterable[str], is_command: bool = False) -> None:
        """`needs` are made before the outputs. A phony target is no command."""
        needed = array("q", map(hash, needs))
        for output in map(hash, outputs):
            self._needs[output] = self._needs[output] + needed if output in self._needs else needed
            if is_command:
                self._made.add(output)

    def wait_for_all(self, output: str) -> None:
        """For an output of which it cannot be told what it waits for."""
        self._needs[hash(output)] = array("q", self._made)

    def makes(self, path: str) -> bool:
        return hash(path) in self._made

    def not_before(self, output: str, paths: Iterable[str]) -> list[str]:
        """Those of the paths that a command makes, but that the output does not wait for."""
        reached, queue = set(), [hash(output)]
        while queue:
            if (node := queue.pop()) not in reached:
                reached.add(node)
                queue += self._needs.get(node, ())
        return [path for path in paths if hash(path) in self._made and hash(path) not in reached]

    def add_user(self, pch: str, kind: Hashable, make: Callable[[], Callable[[], str]]) -> None:
        """`make` is called for a new kind alone. What it returns gives the command, when asked."""
        users, key = self._users.setdefault(pch, {}), hash(kind)
        if key not in users and len(users) < MAX_KINDS_OF_USER:
            users[key] = make()
        elif key not in users:
            self.has_more_users.add(pch)

    def add_user_command(self, pch: str, command: str) -> None:
        self.add_user(pch, likeness_of(command), lambda: lambda: command)

    def user_commands(self, pch: str) -> list[str]:
        return [command() for command in self._users.get(pch, {}).values()]
