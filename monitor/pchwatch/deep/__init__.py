"""The deep check: compile afresh, outside the tree and past the cache, and compare."""

from typing import NamedTuple

from pchwatch.deep import clang, gcc
from pchwatch.deep.bench import Bench, Inconclusive
from pchwatch.errors import FormatError, describe
from pchwatch.evidence import DeepResult
from pchwatch.execute import CannotRun, Supervisor, scratch_directory
from pchwatch.files import unchanged
from pchwatch.formats import pch
from pchwatch.formats.clang import ClangPch
from pchwatch.sighting import Sighting
from pchwatch.verdict import is_unsettled, judge


class DeepCheck(NamedTuple):
    result: DeepResult | None  # None: something changed meanwhile, so it was discarded
    cpu_seconds: float


def can_tell_more(sighting: Sighting) -> bool:
    judgement, deep = judge(sighting.evidence), sighting.evidence.deep
    if deep:
        return deep.outcome == "inconclusive"
    return judgement.verdict == "fresh" or is_unsettled(judgement)


def deep_check(
    sighting: Sighting, supervisor: Supervisor | None = None, background: bool = False
) -> DeepCheck:
    """Raises CannotRun if there is no command to run, or no right to run it."""
    bench = None
    try:
        with scratch_directory(sighting.tree.root) as scratch:
            bench = Bench(sighting, scratch, supervisor, background)
            records = pch.read_file(sighting.step.pch)
            if isinstance(records, ClangPch):
                result = clang.compare(bench, records)
            else:
                result = gcc.compare(bench, records)
    except (Inconclusive, FormatError, OSError) as error:
        result = DeepResult("inconclusive", f"the deep check was inconclusive: {describe(error)}")
    cpu_seconds = bench.cpu_seconds if bench else 0.0
    if not unchanged(sighting.stamps) or not unchanged(sighting.tree.manifests):
        return DeepCheck(None, cpu_seconds)
    return DeepCheck(result._replace(differences=sighting.explain(result.differences)), cpu_seconds)


def deepened(sighting: Sighting, supervisor: Supervisor | None = None) -> Sighting:
    """The sighting with a deep result, whatever came of trying."""
    try:
        result = deep_check(sighting, supervisor).result
    except CannotRun as error:
        result = DeepResult("inconclusive", f"the deep check cannot run: {error}")
    return sighting.knowing(deep=result) if result else sighting.knowing(in_flux=True)
