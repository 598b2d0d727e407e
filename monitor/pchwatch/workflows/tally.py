"""How many of a step's artefacts are verified, in which way, and what the cache has saved."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pchwatch.model.receipt import Way
from pchwatch.recording.step import RecordedStep
from pchwatch.workflows.examine import Examination


class Verified(NamedTuple):
    artefacts: int = 0
    unverified: int = 0
    ways: Mapping[Way, int] = {}

    @property
    def total(self) -> int:
        return sum(self.ways.values())


def verified_in(examinations: Sequence[Examination], gone: Counter[str]) -> Verified:
    """`gone` are the compiles whose output could not be examined, by their result."""
    ways: Counter[Way] = Counter()
    ways["compile"] = gone.total() - gone["hit"]
    for each in examinations:
        if audit := each.audit:
            ways.update(map(audit.way_of_verifying, each.verified & audit.pchs.keys()))
            for path in each.verified & audit.screened.keys():
                ways[audit.way_of_verifying(path)] += len(audit.screened[path].artefacts)
    artefacts = sum(len(each.artefacts) for each in examinations) + gone.total()
    return Verified(artefacts, sum(len(e.unverified) for e in examinations) + gone["hit"], ways)


def seconds_saved(step: RecordedStep, examinations: Sequence[Examination]) -> float:
    """By the hits whose compile a receipt or a proof has timed, less the time that they took."""
    took = {each.path: each.cpu_seconds for e in examinations for each in e.observations}
    for each in examinations:
        screened = each.audit.screened.items() if each.audit else ()
        took |= {path: e.vouching.seconds for path, e in screened if e.vouching.seconds}
        took |= {path: e.vouching.seconds for path, e in each.pchs.items() if e.vouching.seconds}
    wrong = {evidence.path for each in examinations for evidence in each.wrong}
    hits = step.tally.seconds_of_hits().items()
    return sum(
        took[path] - seconds for path, seconds in hits if took.get(path) and path not in wrong
    )
