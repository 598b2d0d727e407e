"""The compiles of a step that the examination of its trees does not cover."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pchwatch.checks.audit import Audit
from pchwatch.recording.step import RecordedStep
from pchwatch.recording.unlogged import UnloggedWork


class Gone(NamedTuple):
    """A logged compile whose output is gone, or was made again."""

    path: str
    started_at: float
    is_hit: bool


class Uncovered(NamedTuple):
    gone: list[Gone]
    unlogged: Counter[str]  # compiles with no log that may have been hits, by their cache
    is_blind: bool  # there may have been more


def uncovered(
    step: RecordedStep, audits: Sequence[Audit], work: UnloggedWork, settled: Collection[str]
) -> Uncovered:
    """`settled` are the files that are proven right, or wrong."""
    examined = {path for each in audits for path in each.artefacts}
    gone = [
        Gone(path, each.started_at, each.standing == "hit")
        for path, calls in work.logged.items()
        if path != os.devnull
        for each in (calls[:-1] if path in examined else calls)
    ]
    is_blind = bool(step.troubles) and work.has_unknown_commands
    return Uncovered(gone, work.possible_hits(settled), is_blind)
