"""The compiles of a step that the examination of its trees does not cover."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pchwatch.checks.audit import Audit
from pchwatch.recording.step import RecordedStep
from pchwatch.recording.unlogged import UnloggedWork


class Uncovered(NamedTuple):
    gone: Counter[str]  # logged compiles whose output is gone or was made again, by their result
    unlogged: Counter[str]  # compiles with no log that may have been hits, by their cache
    is_blind: bool  # there may have been more

    @property
    def is_in_doubt(self) -> bool:
        return bool(self.gone["hit"] or self.unlogged or self.is_blind)


def uncovered(
    step: RecordedStep, audits: Sequence[Audit], work: UnloggedWork, settled: Collection[str]
) -> Uncovered:
    """`settled` are the files that are proven right, or wrong."""
    examined = {path for each in audits for path in each.artefacts}
    gone: Counter[str] = Counter()
    for path, results in work.logged.items():
        if path != os.devnull:
            gone.update(results[:-1] if path in examined else results)
    is_blind = bool(step.troubles) and work.has_unknown_commands
    return Uncovered(gone, work.possible_hits(settled), is_blind)
