"""Examine and repair in the foreground, keeping the ledger: what `invalidate` and `run` share."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from pchwatch.builds.tree import Tree
from pchwatch.collect import collect
from pchwatch.identity import builder_of
from pchwatch.ledger import Ledger
from pchwatch.sighting import Sighting
from pchwatch.verdict import judge

if TYPE_CHECKING:
    from pchwatch.repair import Repair


class Clinic:
    def __init__(
        self,
        ledger: Ledger | None,
        builder: str | None,
        keep_records: bool = True,
        in_build_environment: bool = False,
    ) -> None:
        self.ledger = ledger or Ledger(None)
        self._builder = builder
        self._keep_records = keep_records
        self._in_build_environment = in_build_environment

    def builder(self, tree: Tree) -> str:
        return self._builder or builder_of(tree.root)

    def examine(
        self,
        tree: Tree,
        pchs: Iterable[str],
        deepen: Callable[[Sighting], bool] = lambda _: False,
        on_deepen: Callable[[str], None] = lambda _: None,
    ) -> list[Sighting]:
        sightings = collect(
            tree, pchs, self.ledger, ask_build=True, in_build_environment=self._in_build_environment
        )
        for index, sighting in enumerate(sightings):
            if sighting.evidence.deep is None and deepen(sighting):
                from pchwatch import deep

                on_deepen(sighting.step.pch)
                sightings[index] = deep.deepened(sighting)
        if self._keep_records:
            self.ledger.record(sightings, self.builder(tree))
        return sightings

    def is_in_doubt(self, sighting: Sighting) -> bool:
        return judge(sighting.evidence).verdict == "suspect" or self.ledger.awaits_proof(sighting)

    def repair(self, sighting: Sighting) -> "Repair":
        """The caller holds the tree's lock."""
        from pchwatch.repair import repair

        done = repair(sighting)
        self.ledger.record_repair(sighting.tree.root, done.result)
        if done.after:
            self.ledger.record([done.after], self.builder(sighting.tree))
        return done
