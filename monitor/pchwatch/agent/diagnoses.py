"""When the agent runs the doctor, whose findings the hub shows."""

import json
import math
import os
import sys
import time
from collections.abc import Mapping

from pchwatch.agent.jobs import JobRunner
from pchwatch.agent.schedule import is_busy
from pchwatch.agent.trees import Audited
from pchwatch.model.details import Diagnosis, diagnosis
from pchwatch.model.findings import Finding
from pchwatch.system.process import run_for_tree
from pchwatch.util.errors import CannotRun

_AFTER_A_BUILD_SECONDS = 3600  # at the soonest, for one builder
_WHEN_IDLE_SECONDS = 24 * 3600
_BUSY_RETRY_SECONDS = 10
_MAX_BUILDERS = 1000  # that are remembered


class Diagnoses:
    """In a process of its own, so that the agent stays small."""

    def __init__(self, state_dir: str, runner: JobRunner) -> None:
        self.latest: dict[str, Diagnosis] = {}  # by builder
        self._state_dir = state_dir
        self._runner = runner
        self._looked: dict[str, tuple[float, object]] = {}  # by builder: when, and at what activity

    def start_if_due(self, trees: Mapping[str, Audited]) -> float:
        """Returns when to ask again, by time.monotonic, if nothing happens before then."""
        now, next_at = time.monotonic(), math.inf
        for root, tree in () if self._runner.busy else trees.items():
            at, activity = self._looked.get(tree.builder, (-math.inf, None))
            due = at + (_WHEN_IDLE_SECONDS if activity == tree.activity else _AFTER_A_BUILD_SECONDS)
            if due <= now and os.path.isdir(root) and not is_busy(root):
                self._start(root, tree)
                return math.inf
            next_at = min(next_at, max(due, now + _BUSY_RETRY_SECONDS))
        return next_at

    def _start(self, root: str, tree: Audited) -> None:
        def work() -> Diagnosis:
            command = [sys.executable, "-P", "-m", "pchwatch", "doctor", "--json"]
            command += ["--state-dir", self._state_dir, "--", root]
            try:
                done = run_for_tree(
                    None,
                    command,
                    "/",
                    {},
                    self._runner.check_for_stop,
                    background=True,
                    is_long=True,
                )
                if not done.stdout:
                    raise CannotRun(done.complaint)
                said = json.loads(done.stdout)
                findings = [Finding(**each) for each in said["findings"] + said["notes"]]
            except CannotRun as error:
                findings = [Finding("not-examined", "unknown", f"Cannot tell: {error}.")]
            return diagnosis(tree.builder, root, time.time(), findings)

        def then(done: Diagnosis | None) -> None:
            if not os.path.isdir(root):  # it has looked at a tree that was being deleted
                self._looked.pop(tree.builder, None)
            elif done:
                self.latest.pop(tree.builder, None)
                self.latest[tree.builder] = done

        self._looked.pop(tree.builder, None)
        self._looked[tree.builder] = (time.monotonic(), tree.activity)
        for builder in list(self._looked)[:-_MAX_BUILDERS]:
            del self._looked[builder]
            self.latest.pop(builder, None)
        self._runner.start(work, then)
