"""The proof of an artefact: compile it afresh, outside the tree and past the cache, and compare.

It may run on any thread, and touches no ledger.
"""

from typing import Protocol

from pchwatch.checks.object_proof import ObjectComparison
from pchwatch.checks.observation import Observation
from pchwatch.checks.scratch import open_sandbox
from pchwatch.compilers import pch, registry
from pchwatch.compilers.sandbox import Sandbox
from pchwatch.model.evidence import DeepResult
from pchwatch.system.process import Supervisor
from pchwatch.util.errors import RECORD_IT, CannotRun, FormatError, Inconclusive, describe
from pchwatch.util.files import unchanged


class Comparison(Protocol):
    """The part of a proof that depends on the kind of artefact."""

    observation: Observation  # with all that has been found so far

    def needs_a_compile(self) -> bool: ...

    def compare(self, sandbox: Sandbox) -> None: ...

    def give_up(self, error: Exception) -> None: ...


def prove(
    observation: Observation, supervisor: Supervisor | None = None, background: bool = False
) -> Observation:
    """The observation with whatever came of trying."""
    tree, command = observation.tree, observation.command
    kind = _PchComparison if observation.is_pch else ObjectComparison
    comparison: Comparison = kind(observation)
    sandbox, cannot_run = None, False
    try:
        if comparison.needs_a_compile():
            if command is None:
                raise CannotRun(f"the command that builds it is not known; {RECORD_IT}")
            with open_sandbox(tree.root, command, is_proof=True) as sandbox:
                sandbox.supervisor, sandbox.background = supervisor, background
                comparison.compare(sandbox)
    except (Inconclusive, CannotRun, FormatError, OSError) as error:
        comparison.give_up(error)
        cannot_run = isinstance(error, CannotRun)
    proven = comparison.observation._replace(
        cpu_seconds=sandbox.cpu_seconds if sandbox else 0.0, cannot_be_proven=cannot_run
    )
    if unchanged(proven.stamps) and unchanged(tree.manifests):
        return proven
    # A PCH's own records will tell again. An object's difference is kept, to be looked at anew.
    return proven.with_evidence(in_flux=True, deep=None if proven.is_pch else proven.evidence.deep)


class _PchComparison:
    def __init__(self, observation: Observation) -> None:
        self.observation = observation

    def needs_a_compile(self) -> bool:
        return True

    def compare(self, sandbox: Sandbox) -> None:
        observation, command = self.observation, self.observation.command
        assert command
        sandbox.inputs = observation.inputs
        sandbox.is_known_stale = bool(observation.evidence.differences)
        compiler, records = pch.examine(observation.path)
        compiler = registry.refined(compiler, command)
        result = compiler.compare_afresh(sandbox, observation.path, records)
        # A cache hashes the old PCH in place of the header's text, and may serve any that once
        # followed it.
        reads_old_pch = compiler.reads_old_pch(command, observation.path)
        if reads_old_pch and not observation.tree.is_first_build(observation.step):
            result = result._replace(keyed_by_old_pch=True)
        result = result._replace(differences=observation.explain(result.differences))
        self.observation = observation.with_evidence(deep=result)

    def give_up(self, error: Exception) -> None:
        how = "cannot run" if isinstance(error, CannotRun) else "was inconclusive"
        result = DeepResult("inconclusive", f"the deep check {how}: {describe(error)}")
        self.observation = self.observation.with_evidence(deep=result)
