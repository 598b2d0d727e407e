"""Judge a step's hits while it runs, since pip, Conan, make and scripts delete what they built.

A wrong object is replaced before the build has seen it, so that needs no second run.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence

from pchwatch.builds.discover import root_around
from pchwatch.builds.recorded import output_of, pch_made_by
from pchwatch.model.settings import RunOptions
from pchwatch.receipts.project import Found
from pchwatch.recording.holding import Ended
from pchwatch.system.passthrough import is_asked_to_end
from pchwatch.util.errors import describe
from pchwatch.util.files import canonical, stamp_or_none
from pchwatch.workflows.allowance import Allowance
from pchwatch.workflows.findings import SHOWN, line_on_wrong
from pchwatch.workflows.live_tree import Judged, LiveTree
from pchwatch.workflows.session import Session

_MOST_TREES = 8  # that are open at a time. Each takes one of the user's 128 inotify queues


class _Cancelled(BaseException):
    pass


class Live:
    """For one run of a step."""

    def __init__(
        self, session: Callable[[], Session], options: RunOptions, tell: Callable[[str], None]
    ) -> None:
        self.judged: dict[tuple[str, float], Judged] = {}  # by output, and the start of its call
        self.earned: list[Found] = []  # the receipts that it has made
        self.allowance = Allowance(options)
        self._session, self._tell = session, tell
        self._may_repair = options.may_repair
        self._started_ns = time.time_ns()
        self._trees: dict[str, LiveTree] = {}  # the one that was used last comes last
        self._is_on = True
        self._cures = 0

    def last_of_each(self) -> dict[str, Judged]:
        """By output."""
        return {path: each for (path, _), each in self.judged.items()}

    def cures_by_cache(self) -> Counter[str]:
        done = (each.repair for each in self.judged.values() if each.repair)
        return Counter(e.before.evidence.cache or "" for e in done if e.outcome == "repaired")

    def take(self, ended: Sequence[Ended]) -> None:
        """No fault of ours may fail the build. What is not judged here counts as unverified."""
        try:
            if self._is_on:
                self._judge(ended)
        except _Cancelled:
            self._is_on = False
        except Exception as error:
            self._is_on = False
            self._tell(f"no more hits are judged while the step runs: {describe(error)}")

    def finish(self) -> None:
        self.allowance.note_end()
        if self._cures > SHOWN:
            self._tell(f"and {self._cures - SHOWN} more like these")
        while self._trees:
            self._close_the_oldest()

    def _judge(self, ended: Sequence[Ended]) -> None:
        by_root: dict[str, dict[str, Ended]] = {}
        for each in (each for each in ended if each.call.result != "failed"):
            call, pch = each.call, pch_made_by(each.call)
            output = pch or ((name := output_of(call)) and canonical(os.path.join(call.cwd, name)))
            if not (output and _is_as_it_was_left(output, each)):
                continue
            root = root_around(call.cwd) or call.cwd
            if not pch:
                by_root.setdefault(root, {})[output] = each
            elif judged := self._tree_at(root).judge_pch(pch, each):
                self.judged[pch, call.started_at] = judged
        for root, calls in by_root.items():
            for output, judged in self._tree_at(root).judge_units(calls, self.allowance):
                self.judged[output, calls[output].call.started_at] = judged
                self._tell_of_its_cure(judged)

    def _tree_at(self, root: str) -> LiveTree:
        tree = self._trees.pop(root, None)
        if len(self._trees) >= _MOST_TREES:
            self._close_the_oldest()
        self._trees[root] = tree or LiveTree(
            root, self._started_ns, self._session(), _unless_cancelled, self._may_repair
        )
        return self._trees[root]

    def _close_the_oldest(self) -> None:
        try:
            self.earned += self._trees.pop(next(iter(self._trees))).close()
        except Exception as error:
            self._tell(f"no receipts were kept: {describe(error)}")

    def _tell_of_its_cure(self, judged: Judged) -> None:
        if judged.repair and judged.way:
            self._cures += 1
            if self._cures <= SHOWN:
                for each in judged.wrong:
                    self._tell(line_on_wrong(each))
                done = judged.repair
                if not judged.wrong:
                    self._tell(f"unknown {done.before.path}: {done.before.evidence.error}")
                self._tell(f"{done.outcome} {done.before.path}: {done.message}")


def _is_as_it_was_left(output: str, ended: Ended) -> bool:
    """A cache logs a compile that it cannot cache before the compiler has begun."""
    built = stamp_or_none(output)
    if built is None or not os.path.isfile(output) or not os.path.isdir(ended.call.cwd):
        return False
    return ended.call.result != "uncacheable" and ended.call.has_written(built.mtime_ns)


def _unless_cancelled(_: int) -> None:
    if is_asked_to_end():
        raise _Cancelled
