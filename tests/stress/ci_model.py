"""Random histories of CI jobs, each set up in its own way, with plain `run` in front of most.

Each `run` has a new ledger. The truth is the value in the header that comes first on the path.
`python -m tests.stress.ci_model [COUNT]` prints the counts for that many histories.
"""

import dataclasses
import os
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.support import ci
from tests.support.processes import pchwatch_json

STEPS = 6
VALUES = {"LOW": "10", "TOP": "20", "(LOW + 1)": "11"}


class Event(NamedTuple):
    seed: int
    what: str
    violation: str | None
    detail: str


def random_job(pick, root):
    system = pick.choice(ci.SYSTEMS)
    launchers = ci.LAUNCHERS if system in ci.CMAKE_SYSTEMS else ci.LAUNCHERS[:4]
    settings = {"CCACHE_DEPEND": "1"} if pick.random() < 0.3 else {}
    settings |= {"CCACHE_BASEDIR": str(root)} if pick.random() < 0.25 else {}
    settings |= {"CCACHE_NAMESPACE": "builder"} if pick.random() < 0.25 else {}
    return ci.Job(
        root,
        system,
        pick.choice(launchers),
        pick.choice(ci.PLACES),
        pick.choice(ci.LOCALES),
        pick.choice(["g++", "clang++"]),
        pick.choice(["ccache", "ccache-4.14"]),
        settings=settings,
    )


class History:
    def __init__(self, seed, root):
        self.seed, self.pick = seed, random.Random(seed)
        self.job = random_job(self.pick, root).create().configure()
        self.jobs = {"a": self.job}
        self.limits = {"a": ["LOW"]}
        self.actions = []
        self.events = []

    @property
    def truth(self):
        return VALUES[self.limits[self.job.checkout][-1]]

    def change(self):
        action = self.pick.choice(["edit", "edit", "revert", "revert", "shadow", "checkout"])
        if action == "checkout":
            name = "b" if self.job.checkout == "a" else "a"
            if name not in self.jobs:
                self.jobs[name] = dataclasses.replace(self.job, checkout=name).create().configure()
                self.limits[name] = ["LOW"]
            self.job = self.jobs[name]
        else:
            limits = self.limits[self.job.checkout]
            is_revert = action == "revert" and len(limits) > 1
            limits.append(limits[-2] if is_revert else self.pick.choice(list(VALUES)))
            overrides = action == "shadow" or (self.job.src / "override/limit.h").exists()
            self.job.commit(limits[-1], f"{'override' if overrides else 'stock'}/limit.h")
        if self.pick.random() < 0.7:
            self.job.configure()
            action += "+clean"
        self.actions.append(f"{action}:{self.truth}")

    def note(self, what, violation, output):
        self.actions.append(what)
        detail = f"{self.job}\n{self.actions}\n{output}" if violation else ""
        self.events.append(Event(self.seed, what, violation, detail))

    def build_under_run(self):
        done = self.job.run("--state-dir", self.job.root / f"state{len(self.events)}")
        is_right = self.job.output() == self.truth
        healed = "running the build again" in done.stderr
        violation = None if is_right or done.returncode else "a wrong program passed"
        violation = violation or ("a good commit failed" if done.returncode else None)
        self.note("run healed" if healed else "run passed", violation, done.stdout + done.stderr)
        if "pchwatch: repaired" in done.stderr:
            self.hold_to_cure(done.stderr)

    def build_and_invalidate(self):
        """The repair runs from a shell that has none of the step's variables."""
        job = self.job
        was_right = job.build().returncode == 0 and job.output() == self.truth
        if job.system == "script":  # with no record of it, nothing says how it was built
            return
        _, answer = pchwatch_json("invalidate", "--all", job.out)
        (row,) = answer["repairs"]
        done = job.build()
        is_right = done.returncode == 0 and job.output() == self.truth
        violation = "a repair made a wrong program" if was_right and not is_right else None
        outcome = "refused" if row["message"].startswith("refused") else row["outcome"]
        self.note(f"invalidate {outcome}", violation, row["message"] + done.stdout + done.stderr)
        if row["outcome"] == "repaired":
            self.hold_to_cure(row["message"])

    def hold_to_cure(self, said):
        done = self.job.configure().build()
        is_right = done.returncode == 0 and self.job.output() == self.truth
        violation = None if is_right else "the next clean build after `repaired` is wrong"
        self.note("clean build after a cure", violation, said + done.stdout + done.stderr)


def run_history(seed):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory).resolve()
        ours = {"PCHWATCH_STATE_DIR": f"{root}/state", "CCACHE_DIR": f"{root}/default-cache"}
        os.environ.update(ours, PCHWATCH_CONFIG=os.devnull)
        history = History(seed, root)
        for step in range(STEPS):
            if step:
                history.change()
            if history.pick.random() < 0.75:
                history.build_under_run()
            else:
                history.build_and_invalidate()
        return history.events


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    with ProcessPoolExecutor(os.cpu_count() + 1) as pool:
        events = [each for history in pool.map(run_history, range(count)) for each in history]
    print(f"{count} histories of CI jobs")
    for what, number in sorted(Counter(each.what for each in events).items()):
        print(f"{number:6} {what}")
    violations = [each for each in events if each.violation]
    for each in violations:
        print(f"seed {each.seed}: {each.violation}\n{each.detail}")
    print(f"{len(violations)} violations")
    return int(bool(violations))


if __name__ == "__main__":
    sys.exit(main())
