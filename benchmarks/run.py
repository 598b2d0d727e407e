"""`run` on builds with nothing to do, with only misses, and with only hits, each on a new ledger.

BASELINE may name the `pchwatch` of another release, which then takes turns with ours.
"""

import os
import random
import re
import shutil
import statistics
import subprocess
import time
from typing import NamedTuple

from benchmarks.common import eleven_pchs, give_receipts, new_directory, report, workspace
from tests.support.processes import PCHWATCH, free_port
from tests.support.sccache import Sccache
from tests.support.tools import tool

COMPILES = 2_000
HEADERS = 300  # of the project. Each source includes six, or through those them all


class Cost(NamedTuple):
    build: float  # seconds, like the next two
    added: float
    cpu: float
    megabytes: float


def distinct_sources(count, reads_all=False, launcher=None):
    root = workspace() / f"distinct-{count}{'-all' * reads_all}{'-other' * bool(launcher)}"
    if (root / "build.ninja").exists():
        return root
    pick = random.Random(0)
    for name in ("include", "src"):
        (root / name).mkdir(parents=True)
    for number in range(HEADERS):
        below = [0] if number else range(1, HEADERS)
        more = [f'#include "h{each}.h"' for each in below if reads_all]
        lines = ["#pragma once", *more, f"enum {{ H{number} = {number} }};\n"]
        (root / f"include/h{number}.h").write_text("\n".join(lines))
    for number in range(count):
        lines = [f'#include "h{each}.h"' for each in pick.sample(range(HEADERS), 6)]
        lines += ["#include <stdio.h>", f"int f{number}(void) {{ return EOF; }}\n"]
        (root / f"src/s{number}.c").write_text("\n".join(lines))
    edges = "".join(f"build out/{number}.o: cc src/s{number}.c\n" for number in range(count))
    sloppiness = "CCACHE_SLOPPINESS=include_file_mtime,include_file_ctime"
    launcher = launcher or f"CCACHE_DIR={root}/ccache {sloppiness} ccache"
    (root / "build.ninja").write_text(
        f"rule cc\n  command = {launcher} gcc -Iinclude -MD -MF $out.d -c $in -o $out\n"
        f"  depfile = $out.d\n  deps = gcc\n{edges}"
    )
    return root


def clean(root):
    shutil.rmtree(root / "out", ignore_errors=True)
    (root / ".ninja_deps").unlink(missing_ok=True)


def cost_of(program, root, state, expected, front=()):
    """`time` stands around `run` and around the build within it."""
    timed = ["time", "-f", "%e %U %S %M", "-o"]
    outer, inner = workspace() / "outer", workspace() / "inner"
    build = [*timed, inner, *front, "ninja", "-C", root]
    start = time.perf_counter()
    done = subprocess.run(
        [*timed, outer, program, "run", "--state-dir", state, "--", *build],
        capture_output=True,
        text=True,
    )
    wall = time.perf_counter() - start
    assert not done.returncode and (program != PCHWATCH or expected in done.stderr), done.stderr
    ours, its = ([float(word) for word in each.read_text().split()] for each in (outer, inner))
    return Cost(its[0], wall - its[0], sum(ours[1:3]) - sum(its[1:3]), ours[3] * 1024 / 1e6)


def compared(what, measure, rounds, limit=None):
    """`limit` is for the ratio of CPU times. Returns our medians."""
    programs = list(filter(None, (PCHWATCH, os.environ.get("BASELINE"))))
    rows = [[measure(each) for each in programs] for _ in range(rounds)]
    ours, *others = (
        Cost(*map(statistics.median, zip(*e, strict=True))) for e in zip(*rows, strict=True)
    )
    for name, cost in zip((what, "  the baseline"), (ours, *others), strict=False):
        detail = f"{cost.megabytes:.0f} MB; adds {cost.added:.2f} s to {cost.build:.2f} s"
        report(name, cost.cpu, None, " CPU-s", detail)
    for other in others:
        report("  against it", ours.cpu / other.cpu, limit, " times")
    return ours


def hits(root, count, front=()):
    def measure(program):
        clean(root)
        return cost_of(program, root, new_directory("state"), f"{count} by receipts", front)

    return measure


def nothing_to_do(root, has_ledger):
    """With a ledger, each program has first built the tree itself, where that is quick."""
    states = {}

    def measure(program):
        if program not in states or not has_ledger:
            states[program] = new_directory(f"state-{len(states)}")
            if has_ledger:
                cost_of(program, root, states[program], "examined")
        return cost_of(program, root, states[program], "examined")

    return measure


def through_sccache():
    """Each job starts its own server, whose CPU time is not counted."""
    server = Sccache(tool("sccache"), workspace() / "sccache", free_port())
    launcher = " ".join([*map("=".join, server.variables.items()), server.program])
    root = distinct_sources(COMPILES, launcher=launcher)
    (root / "build.ninja").write_text(
        re.sub(r"PORT=\d+", f"PORT={server.port}", (root / "build.ninja").read_text())
    )
    bare, costs = [], []
    for _ in range(4):  # the first may have to fill the cache
        clean(root)
        costs.append(cost_of(PCHWATCH, root, new_directory("state"), f"verified {COMPILES} of"))
        server.stop()
        clean(root)
        start = time.perf_counter()
        subprocess.run(["ninja", "-C", root], check=True, capture_output=True)
        bare.append(time.perf_counter() - start)
        server.stop()
    cost = Cost(*map(statistics.median, zip(*costs[1:], strict=True)))
    times = f"{cost.build + cost.added:.1f} s, against {statistics.median(bare[1:]):.1f} s bare"
    report(
        f"{COMPILES} hits of sccache", cost.cpu, None, " CPU-s", f"{cost.megabytes:.0f} MB; {times}"
    )


def main():
    small, large = distinct_sources(COMPILES), distinct_sources(10 * COMPILES)
    deep = distinct_sources(COMPILES, reads_all=True)
    for root, count in ((small, COMPILES), (deep, COMPILES), (large, 10 * COMPILES)):
        if not (root / "ccache").exists():
            cold = cost_of(PCHWATCH, root, new_directory("state"), f"{count} compiled")
            report(f"added to {count} misses", 100 * cold.added / cold.build, 3, "%", str(cold))
        size = sum(each.stat().st_size for each in (root / "ccache/pchwatch-receipts").iterdir())
        report(f"the receipts of {count} compiles, for each", size / count, 2000, " bytes")
    costs = {}
    for root, headers in ((small, 6), (deep, HEADERS)):
        what = f"{COMPILES} hits that read {headers} of the project's headers"
        costs[root] = compared(what, hits(root, COMPILES), 5, limit=1)
        for has_ledger in (False, True):
            what = f"nothing to do in that tree, {'a kept' if has_ledger else 'a new'} ledger"
            compared(what, nothing_to_do(root, has_ledger), 9, limit=1)
    script = ("sh", "-c", '"$@"', "sh")
    compared("the first hits from a script, so that each is held", hits(small, COMPILES, script), 3)
    through_sccache()
    many, few = compared(f"{10 * COMPILES} hits", hits(large, 10 * COMPILES), 1), costs[small]
    report("  against a tenth of them", many.cpu / few.cpu, 10, " times")
    report("  peak memory", many.megabytes, 120, " MB")
    give_receipts(eleven_pchs().out)
    compared(
        "nothing to do with 11 PCHs, a kept ledger", nothing_to_do(eleven_pchs().out, True), 15, 1
    )
