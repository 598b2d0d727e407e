"""Wrong or undecided hits that were not replaced in time, and whose files the step has deleted.

Nothing is left to repair. So the step runs once more with the cache overwriting its entries, and it
passes only if it is seen to do those compiles again.
"""

import os
from collections.abc import Callable, Mapping, Sequence

from pchwatch.builds.discover import root_around
from pchwatch.caches import registry as caches
from pchwatch.caches.base import given
from pchwatch.model.record import Compile
from pchwatch.recording.step import RecordedStep
from pchwatch.workflows.findings import first_few, line_on_undecided, line_on_wrong
from pchwatch.workflows.live_tree import Judged
from pchwatch.workflows.remaking import Remaking


class LostFaults:
    """It lasts for all runs of one step."""

    def __init__(self, remaking: Remaking, may_repair: bool, tell: Callable[[str], None]) -> None:
        self.variables: dict[str, str] = {}  # what the next run of the build needs
        self.is_due = False  # another run is
        self._remaking, self._may_repair, self._tell = remaking, may_repair, tell
        self._left: list[Compile] = []  # that no run has done again

    @property
    def is_right(self) -> bool:
        return not self._left

    def after_run(self, step: RecordedStep, lost: Sequence[Judged]) -> None:
        wrong = [evidence for each in lost for evidence in each.wrong]
        for line in first_few(list(map(line_on_wrong, wrong))):
            self._tell(line)
        if undecided := sum(not each.wrong for each in lost):
            self._tell(line_on_undecided(undecided))
        new = [each.call for each in lost if each.call]
        if self._left:
            done = {_names(e) for e in step.tally.compiles.each() if e.result != "failed"}
            self._left = [each for each in self._left if _names(each) not in done]
        self._left += new
        self.is_due = bool(new) and self._may_repair and not self.variables
        if self.is_due:
            for call in new:
                self.variables |= _to_overwrite(step, call)
                self._remaking.note_lost(step, root_around(call.cwd) or call.cwd)
        elif self._left and self._may_repair:
            self._give_up(step)

    def _give_up(self, step: RecordedStep) -> None:
        self._tell(f"the repeated command did not compile {self._left[0].source} anew")
        if not [each for each in self._left if not _drop_from_its_cache(each)]:
            self._tell("the cache is cured, and a clean build will be right")
        else:
            variables = " ".join(map("=".join, _to_overwrite(step, self._left[0]).items()))
            self._tell(f"fix: build once from clean with {variables}")


def _names(call: Compile) -> tuple[str, str]:
    """A temporary tree has another path in each run."""
    return os.path.basename(call.source), os.path.basename(call.output)


def _to_overwrite(step: RecordedStep, call: Compile) -> Mapping[str, str]:
    return given(step.caches[call.cache].variables("overwrite"))


def _drop_from_its_cache(call: Compile) -> bool:
    """Whether no copy is left."""
    lookup = caches.lookup_of(call)
    try:
        return lookup.is_only_local and caches.kind_of(call.cache).drop_copies(
            lookup.place, [call.key, call.entry]
        )
    except OSError:
        return False
