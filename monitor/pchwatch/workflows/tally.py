"""How many of a step's artefacts are verified, in which way, and what the cache has saved."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pchwatch.model.misses import Gains
from pchwatch.model.outcome import Verified
from pchwatch.model.receipt import Way
from pchwatch.recording.coverage import Gone
from pchwatch.recording.step import RecordedStep
from pchwatch.workflows.examine import Examination
from pchwatch.workflows.live import Live
from pchwatch.workflows.live_tree import Judged


class OfTheGone(NamedTuple):
    """What is known of the compiles whose outputs could not be examined after the step."""

    ways: Counter[Way]
    wrong: list[Judged]
    unverified: int
    undecided: list[Judged]  # those of the unverified that differ from their receipts

    @property
    def total(self) -> int:
        return self.ways.total() + len(self.wrong) + self.unverified


def of_the_gone(gone: Sequence[Gone], live: Live) -> OfTheGone:
    hits = [live.judged.get((e.path, e.started_at), Judged()) for e in gone if e.is_hit]
    ways: Counter[Way] = Counter(each.way for each in hits if each.way)
    ways["compile"] = len(gone) - len(hits)
    wrong = [each for each in hits if each.wrong and not each.way]
    unverified = [each for each in hits if not (each.way or each.wrong)]
    return OfTheGone(ways, wrong, len(unverified), [each for each in unverified if each.call])


def verified_in(examinations: Sequence[Examination], gone: OfTheGone, live: Live) -> Verified:
    ways, last = gone.ways.copy(), live.last_of_each()
    for each in examinations:
        if audit := each.audit:
            for path in each.verified & (audit.pchs.keys() | audit.screened.keys()):
                way = audit.way_of_verifying(path)
                if way == "receipt" and path in last:  # which its proof may just have made
                    way = last[path].way or way
                ways[way] += len(audit.screened[path].artefacts) if path in audit.screened else 1
    artefacts = sum(len(each.artefacts) for each in examinations) + gone.total
    return Verified(artefacts, sum(len(e.unverified) for e in examinations) + gone.unverified, ways)


def gains_of(
    step: RecordedStep, examinations: Sequence[Examination], live: Live, verified: Verified
) -> Gains:
    """A hit saves the time that a receipt or a proof gives for its compile, less its own."""
    took = {each.path: each.cpu_seconds for e in examinations for each in e.observations}
    for each in examinations:
        screened = each.audit.screened.items() if each.audit else ()
        took |= {path: e.vouching.seconds for path, e in screened if e.vouching.seconds}
        took |= {path: e.vouching.seconds for path, e in each.pchs.items() if e.vouching.seconds}
    took |= {path: 0 if e.wrong else e.seconds for path, e in live.last_of_each().items()}
    wrong = {evidence.path for each in examinations for evidence in each.wrong}
    hits = step.tally.seconds_of_hits().items()
    timed = [
        (took[path], seconds) for path, seconds in hits if took.get(path) and path not in wrong
    ]
    compiling = sum(each for each, _ in timed)
    saved = compiling - sum(each for _, each in timed)
    mean = compiling / len(timed) if timed else 0
    return Gains(verified.as_reported, saved, mean, verified.unverified)
