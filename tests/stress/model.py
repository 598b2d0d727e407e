"""Random histories on real compilers, with each verdict of `watch` held against the truth.

The truth is what a build with no cache, from clean, makes of the same header.
`python -m tests.stress.model [COUNT]` prints the counts for that many histories.
"""

import contextlib
import functools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pchwatch.ledger.ledger import Ledger
from tests.support import lab
from tests.support.agent import Watch
from tests.support.processes import Process, wait_for

STEPS = 7
BASE = lab.header() + "// one\n"
VERSIONS = (
    BASE,
    BASE.replace("LIMIT LOW", "LIMIT TOP"),  # a macro, at the same size
    BASE.replace("OFFSET 0", "OFFSET 100"),  # a macro, at another size
    BASE.replace("OFFSET 0", "OFFSET 1"),  # a literal, which clang reads back from the header
    BASE.replace("table = 1", "table = 12345"),  # inactive code
    BASE.replace("// one", "// two"),  # a comment
    BASE.replace("LOW = 10", "LOW = 11"),  # a declaration
)
PCH_H = 'extern "C" int printf(const char *, ...);\n#define GET_ENUM\n#include "Calls.inc"\n'
MAIN = 'int main() { printf("%d", LIMIT + OFFSET); }\n'


class Observation(NamedTuple):
    seed: int
    compiler: str
    actions: tuple[str, ...]
    innocent: bool  # no cache and no tampering so far
    result: str  # right, wrong (the program) or broken (the build)
    verdict: str
    impact: str | None
    verify_pch: bool | None  # clang's own check objects
    mtime: bool  # an input is newer than the PCH

    @property
    def pages(self):
        return self.verdict == "stale" and self.impact != "harmless"

    @property
    def violation(self):
        if self.result != "right" and (self.verdict == "fresh" or self.impact == "harmless"):
            return "a bad build was called fresh or harmless"
        if self.innocent and self.verdict == "stale":
            return "stale with no cache and no tampering"
        return None


@functools.cache
def truth(compiler, text):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        (root / "Calls.inc").write_text(text)
        (root / "main.cpp").write_text(PCH_H + MAIN)
        subprocess.run([compiler, "main.cpp", "-o", "app"], cwd=root, check=True)
        return subprocess.check_output([root / "app"], text=True)


class History:
    def __init__(self, seed, root):
        self.seed = seed
        self.random = pick = random.Random(seed)
        cxx = pick.choice(["clang++", "g++"])
        self.tree = lab.Tree(
            root / "tree",
            cxx,
            "ccache" if pick.random() < 0.75 else None,
            pick.choice(["Ninja", "Ninja", "Unix Makefiles"]),
            flags="" if pick.random() < 0.25 else None,
        )
        self.choices = ["edit"] * 3 + ["revert"] * 3 + ["touch", "clean"]
        self.choices += ["cache"] * bool(self.tree.ccache) + ["tamper"] * 2 * (pick.random() < 0.25)
        self.texts = [BASE]
        self.actions = []
        self.tree.create()
        for name, text in {"pch.h": PCH_H, "main.cpp": MAIN, "Calls.td": BASE}.items():
            self.tree.write(name, text)

    def act(self):
        tree, action = self.tree, self.random.choice(self.choices)
        if action in ("edit", "revert", "tamper"):
            is_revert = action == "revert" and len(self.texts) > 1
            self.texts.append(self.texts[-2] if is_revert else self.random.choice(VERSIONS))
            tree.write("Calls.td", self.texts[-1])
            tree.edit_source()
        if action == "tamper":  # as when files are restored from an archive
            tree.inc.write_text(self.texts[-1])
            for path in (tree.src / "Calls.td", tree.inc):
                os.utime(path, (1_600_000_000 + len(self.actions),) * 2)
        elif action == "touch":
            (tree.src / self.random.choice(["Calls.td", "pch.h", "main.cpp"])).touch()
        elif action == "cache":
            switch = tree.root / "ccache/ccache.conf"
            switch.write_text("" if switch.exists() and switch.read_text() else "disable = true\n")
        if action == "clean" or (action != "tamper" and self.random.random() < 0.4):
            tree.configure()
            action += "+clean" * (action != "clean")
        self.actions.append(f"{action}:{VERSIONS.index(self.texts[-1])}")

    def observe(self, agent, ledger):
        tree = self.tree
        if tree.build():
            result = "right" if tree.output() == truth(tree.cxx, self.texts[-1]) else "wrong"
        else:
            assert "precompiled header" in tree.log, tree.log
            result = "broken"
        settle(agent)
        (report,) = ledger.reports()
        objects = None
        if tree.cxx == "clang++":
            command = [tree.cxx, "-cc1", "-x", "c++", "-verify-pch", tree.pch]
            objects = subprocess.run(command, capture_output=True).returncode != 0
        built = tree.pch.stat().st_mtime_ns
        return Observation(
            self.seed,
            tree.cxx,
            tuple(self.actions),
            not tree.ccache and not any("tamper" in each for each in self.actions),
            result,
            report["verdict"],
            report["impact"],
            objects,
            any(path.stat().st_mtime_ns > built for path in (tree.inc, tree.src / "pch.h")),
        )


def settle(agent):
    """Until a whole rescan has begun and ended, and no deep check is due."""
    since = time.time()
    for margin in (0, 0.1, 0):
        wait_for(lambda at=since + margin: agent.metric("last_report_timestamp_seconds") > at)
        since = agent.metric("last_report_timestamp_seconds")
    agent.wait_for_metric("deep_checks_waiting", 0)


def run_history(seed):
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
        root = Path(directory).resolve()

        def spawn(*command):
            process = Process(command, root / "agent.log")
            cleanup.callback(process.stop)
            return process

        history = History(seed, root)
        settings = ("--state-dir", root / "state", "--config", os.devnull, "--deep-budget", 100)
        agent = Watch(spawn, history.tree.out, "--rescan", 0.1, *settings)
        ledger = Ledger(str(root / "state/ledger.sqlite3"), writable=False)
        cleanup.callback(ledger.database.close)
        observations = [history.observe(agent, ledger)]
        for _ in range(STEPS - 1):
            history.act()
            observations.append(history.observe(agent, ledger))
        if observations[-1].innocent:
            assert not agent.logged("stale"), f"seed {seed} was stale in passing"
        return observations


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    with ProcessPoolExecutor(2 * os.cpu_count()) as pool:
        seen = [each for history in pool.map(run_history, range(count)) for each in history]
    print(f"{count} histories, {len(seen)} builds")
    print("compiler build    count  pages  -verify-pch  mtime  verdicts")
    for compiler, result in sorted({(each.compiler, each.result) for each in seen}):
        group = [each for each in seen if (each.compiler, each.result) == (compiler, result)]
        objections = sum(each.verify_pch for each in group) if compiler == "clang++" else "-"
        verdicts = Counter(" ".join(filter(None, (each.verdict, each.impact))) for each in group)
        print(
            f"{compiler:9}{result:8}{len(group):6}{sum(each.pages for each in group):7}"
            f"{objections:>13}{sum(each.mtime for each in group):7}  {dict(verdicts)}"
        )
    for each in seen:
        if each.violation or each.pages == (each.result == "right"):
            print(each.violation or ("paged" if each.pages else "not paged"), each)
    return int(any(each.violation for each in seen))


if __name__ == "__main__":
    sys.exit(main())
