"""Examine and repair in the foreground, keeping the ledger: what `invalidate` and `run` share."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from pchwatch.builds.base import Tree
from pchwatch.builds.worker import builder_of
from pchwatch.checks.collect import collect
from pchwatch.checks.observation import Observation
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.record import Origin
from pchwatch.model.verdict import judge

if TYPE_CHECKING:
    from pchwatch.repair.rebuild import Repair


class Session:
    def __init__(
        self, ledger: Ledger | None, builder: str | None, keep_records: bool = True
    ) -> None:
        self.ledger = ledger or Ledger(None)
        self._builder = builder
        self._keep_records = keep_records

    def builder(self, tree: Tree) -> str:
        return self._builder or builder_of(tree.root)

    def examine(
        self,
        tree: Tree,
        pchs: Iterable[str],
        deepen: Callable[[Observation], bool] = lambda _: False,
        on_deepen: Callable[[str], None] = lambda _: None,
        assumed: Origin | None = None,
    ) -> list[Observation]:
        observations = collect(tree, pchs, self.ledger, assumed=assumed)
        for index, observation in enumerate(observations):
            evidence = observation.evidence
            if (evidence.deep is None or evidence.unlisted_count) and deepen(observation):
                from pchwatch.checks import deep

                on_deepen(observation.step.output)
                observations[index] = deep.deepened(observation)
        if self._keep_records:
            self.ledger.record(observations, self.builder(tree))
        return observations

    def is_in_doubt(self, observation: Observation) -> bool:
        return judge(observation.evidence).verdict == "suspect" or self.ledger.awaits_proof(
            observation
        )

    def repair(self, observation: Observation) -> "Repair":
        """The caller holds the tree's lock."""
        from pchwatch.repair.rebuild import repair

        doubt = self.ledger.doubt_about(observation)
        done = repair(observation, served_hash=doubt.served_hash if doubt else "")
        self.ledger.record_repair(observation.tree.root, done.result, done.after, done.served_hash)
        if done.after:
            self.ledger.record([done.after], self.builder(observation.tree))
        return done
