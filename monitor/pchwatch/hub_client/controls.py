"""What the link to a hub may ask of an agent. Every call returns at once and is thread-safe."""

from collections.abc import Callable, Sequence
from typing import Protocol

from pchwatch.model.state import RepairResult


class Controls(Protocol):
    def request_proof(self, pch: str) -> bool:
        """Prove a watched PCH, even if background proofs are off. False: not watched.

        The result arrives as `Evidence.deep` in a later state.
        """

    def request_repair(
        self,
        tree: str,
        pchs: Sequence[str],
        everything: bool,
        deadline: float,
        done: Callable[[list[RepairResult]], None],
    ) -> bool:
        """Repair between builds: the named PCHs, or every one, or else the stale ones.

        False: the tree or a PCH is not watched, and nothing is done. `done` is called once, on
        another thread, after the new state is published; an empty list means that nothing needed
        repair. Work that builds keep from running until `deadline` (time.monotonic) is `deferred`.
        """

    def drop_copies(self, keys: Sequence[str]) -> list[RepairResult] | None:
        """Remove these entries from each cache that has a shared store. None: there is none."""
