"""Whose turn it is in a tree: one repair at a time, and never during a build."""

import contextlib
import os
import time
from collections.abc import Callable, Collection

from pchwatch.builds.activity import running_build
from pchwatch.system.claims import BUILDING, REPAIRING, claim, holders
from pchwatch.system.process_table import own_line
from pchwatch.system.users import other_owner
from pchwatch.util.errors import PchwatchError

_RETRY_SECONDS = 0.1  # and up to as much again by chance, so that two do not stay in step


class TreeBusy(PchwatchError):
    pass


def require_owner(root: str) -> None:
    """Another user would leave files in the tree and the cache that builds cannot replace."""
    if name := other_owner(root):
        raise PchwatchError(
            f"{root} belongs to {name}: repair it as that user (sudo -u {name} ...)"
        )


def require_idle(root: str, own_session: int | None = None) -> None:
    if build := running_build(root, () if own_session is None else (own_session,)):
        raise TreeBusy(f"{build} is running in {root}")


def rivals(root: str, purpose: int) -> set[int]:
    if not (found := holders(root, purpose) - {os.getpid()}):
        return found
    return found - own_line()


class Turn(contextlib.ExitStack):
    """This process's claims on trees. While it waits it holds none, so two cannot deadlock."""

    def __init__(self, seconds: float = 0, on_wait: Callable[[str], None] = lambda _: None) -> None:
        super().__init__()
        self.building: set[str] = set()
        self.repairing: set[str] = set()
        self._seconds_left = seconds
        self._on_wait = on_wait

    def to_build(self, roots: Collection[str]) -> None:
        """Keep repairs out of these trees, once any that is under way has ended."""
        self._take({*self.building, *roots}, self.repairing)

    def to_repair(self, roots: Collection[str]) -> None:
        """Have these trees alone. Raises TreeBusy when the time for waiting is used up."""
        self._take(self.building, {*self.repairing, *roots}, roots)

    def spend(self, seconds: float) -> None:
        """Count an attempt that came to nothing as waiting, so that attempts end too."""
        self._seconds_left -= seconds
        if self._seconds_left < 0:
            raise TreeBusy("builds kept the tree busy")

    def is_shared(self) -> bool:
        """Whether another `run` is building in one of the trees."""
        return any(rivals(root, BUILDING) for root in self.building)

    def _take(self, building: set[str], repairing: set[str], idle: Collection[str] = ()) -> None:
        while True:
            try:
                self._try(building, repairing, idle)
                return
            except TreeBusy as error:
                self.close()
                self.building, self.repairing = set(), set()
                if self._seconds_left <= 0:
                    raise
                self._on_wait(f"waiting: {error}")
                pause = _RETRY_SECONDS * (1 + os.urandom(1)[0] / 256)
                time.sleep(pause)
                self._seconds_left -= pause

    def _try(self, building: set[str], repairing: set[str], idle: Collection[str]) -> None:
        """Claim first and look second, so that of two who come at once neither goes unseen."""
        for root in building - self.building:
            with contextlib.suppress(OSError, PchwatchError):  # a build needs no one's leave
                self.enter_context(claim(root, BUILDING))
        for root in repairing - self.repairing:
            self.enter_context(claim(root, REPAIRING))
        for root in sorted((building | repairing) - self.repairing):
            if rivals(root, REPAIRING):
                raise TreeBusy(f"another repair is running in {root}")
            if root in repairing and (others := rivals(root, BUILDING)):
                raise TreeBusy(f"pchwatch run (process {max(others)}) is running in {root}")
        for root in idle:
            require_idle(root)
        self.building, self.repairing = building, repairing
