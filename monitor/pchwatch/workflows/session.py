"""Examine and repair in the foreground, keeping the ledger: what `invalidate` and `run` share."""

from collections.abc import Callable, Iterable, Sequence

from pchwatch.builds.base import Tree
from pchwatch.builds.worker import builder_of, identify
from pchwatch.checks import deep
from pchwatch.checks.collect import collect
from pchwatch.checks.observation import Observation
from pchwatch.ledger.ledger import Ledger
from pchwatch.model.record import Origin
from pchwatch.model.state import WorkerState
from pchwatch.model.verdict import judge
from pchwatch.repair import users
from pchwatch.repair.rebuild import Repair, repair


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
                on_deepen(observation.step.output)
                observations[index] = deep.deepened(observation)
        if self._keep_records:
            self.ledger.record(observations, self.builder(tree))
        return observations

    def record_deep(self, observation: Observation) -> None:
        """Without `keep_records`, the verdict that follows is left to whoever keeps them."""
        if self._keep_records:
            self.ledger.record([observation], self.builder(observation.tree))
        elif observation.evidence.deep:
            self.ledger.record_deep(observation)

    def state_of(
        self,
        observations: Sequence[Observation],
        audited: Iterable[Tree],
        worker: str | None,
        owner: str | None,
    ) -> WorkerState:
        trees = {tree.root: tree for tree in (*audited, *(each.tree for each in observations))}
        states = tuple(
            self.ledger.tree_state(
                root,
                self.builder(tree),
                [each.evidence for each in observations if each.tree.root == root],
            )
            for root, tree in trees.items()
        )
        return WorkerState(*identify(list(trees), worker, owner), trees=states)

    def is_in_doubt(self, observation: Observation) -> bool:
        return judge(observation.evidence).verdict == "suspect" or self.ledger.awaits_proof(
            observation
        )

    def repair(self, observation: Observation, was_stale: bool = False) -> Repair:
        """The caller has the turn to repair."""

        def record(done: Repair) -> None:
            self.ledger.record_repair(observation, done.result, done.after, done.proof)
            if done.after:
                self.ledger.record([done.after], self.builder(observation.tree))

        doubt = self.ledger.doubt_about(observation)
        done = repair(observation, record, proof=doubt.proof if doubt else "", was_stale=was_stale)
        if done.after:
            users.have_outer_trees_build(observation.tree.root)
        return done
