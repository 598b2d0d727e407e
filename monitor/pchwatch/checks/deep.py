"""The deep check: compile afresh, outside the tree and past the cache, and compare."""

from typing import NamedTuple

from pchwatch.checks.observation import Observation
from pchwatch.checks.scratch import open_sandbox
from pchwatch.compilers import pch, registry
from pchwatch.model.evidence import DeepResult
from pchwatch.model.verdict import is_unsettled, judge
from pchwatch.system.process import Supervisor
from pchwatch.util.errors import RECORD_IT, CannotRun, FormatError, Inconclusive, describe
from pchwatch.util.files import unchanged


class DeepCheck(NamedTuple):
    result: DeepResult | None  # None: something changed meanwhile, so it was discarded
    cpu_seconds: float


def can_tell_more(observation: Observation) -> bool:
    judgement, deep = judge(observation.evidence), observation.evidence.deep
    if deep:
        return deep.outcome == "inconclusive"
    return judgement.verdict == "fresh" or is_unsettled(judgement)


def deep_check(
    observation: Observation, supervisor: Supervisor | None = None, background: bool = False
) -> DeepCheck:
    """Raises CannotRun if there is no command to run, or no right to run it."""
    tree, step, sandbox = observation.tree, observation.step, None
    try:
        if (command := observation.command) is None:
            raise CannotRun(f"the command that builds it is not known; {RECORD_IT}")
        with open_sandbox(tree.root, command, is_proof=True) as sandbox:
            sandbox.supervisor, sandbox.background = supervisor, background
            sandbox.inputs = observation.inputs
            sandbox.is_known_stale = bool(observation.evidence.differences)
            compiler, records = pch.examine(step.output)
            compiler = registry.refined(compiler, command)
            result = compiler.deep_compare(sandbox, step.output, records)
        # A cache hashes the old PCH in place of the header's text, and may serve any that once
        # followed it.
        if compiler.reads_old_pch(command, step.output) and not tree.is_first_build(step):
            result = result._replace(keyed_by_old_pch=True)
    except (Inconclusive, FormatError, OSError) as error:
        result = DeepResult("inconclusive", f"the deep check was inconclusive: {describe(error)}")
    cpu_seconds = sandbox.cpu_seconds if sandbox else 0.0
    if not unchanged(observation.stamps) or not unchanged(observation.tree.manifests):
        return DeepCheck(None, cpu_seconds)
    return DeepCheck(
        result._replace(differences=observation.explain(result.differences)), cpu_seconds
    )


def deepened(
    observation: Observation, supervisor: Supervisor | None = None, background: bool = False
) -> Observation:
    """The observation with a deep result, whatever came of trying."""
    try:
        result = deep_check(observation, supervisor, background).result
    except CannotRun as error:
        result = DeepResult("inconclusive", f"the deep check cannot run: {error}")
    return (
        observation.with_evidence(deep=result)
        if result
        else observation.with_evidence(in_flux=True)
    )
