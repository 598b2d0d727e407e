"""`run` on a healthy no-op build, and on builds in which every compile hits, beside ninja alone."""

import os
import shutil
import statistics
import subprocess
import time

from benchmarks.common import (
    eleven_pchs,
    give_receipts,
    median_seconds,
    new_directory,
    report,
    workspace,
)
from tests.support.lab import SLOPPINESS
from tests.support.processes import PCHWATCH

COMPILES = 2_000
SOURCES = 100  # a hit costs the same whichever source it is for, and filling the cache is slow
HEADERS = "".join(f"#include <{name}>\n" for name in ("map", "memory", "string", "vector"))


def all_hits(count):
    """A tree of `count` compiles of the standard library, with a warm cache that has receipts."""
    root = workspace() / "hits"
    root.mkdir(exist_ok=True)
    for number in range(SOURCES):
        if not (source := root / f"s{number}.cpp").exists():
            source.write_text(f"{HEADERS}int f{number}() {{ return std::string().size(); }}\n")
            os.utime(source, (1, 1))
    edges = "".join(f"build out/{n}.o: cxx s{n % SOURCES}.cpp\n" for n in range(count))
    launcher = f"CCACHE_DIR={root}/ccache CCACHE_SLOPPINESS={SLOPPINESS} ccache"
    (root / "build.ninja").write_text(
        f"rule cxx\n  command = {launcher} g++ -O2 -Wall -DNDEBUG -MD -MF $out.d -c $in -o $out\n"
        f"  depfile = $out.d\n  deps = gcc\n{edges}"
    )
    one_of_each = [f"out/{n}.o" for n in range(SOURCES)]
    shutil.rmtree(root / "out", ignore_errors=True)  # or all that was left there would be proven
    give_receipts(root, *one_of_each)
    return root


def clean(root):
    shutil.rmtree(root / "out")
    (root / ".ninja_deps").unlink()


def measured(root, command):
    """Wall seconds, CPU seconds and peak megabytes of a clean build, and its stderr."""
    clean(root)
    start = time.perf_counter()
    done = subprocess.run(
        ["time", "-f", "%U %S %M", *command], check=True, capture_output=True, text=True
    )
    user, system, kilobytes = map(float, done.stderr.split()[-3:])
    return time.perf_counter() - start, user + system, kilobytes * 1024 / 1e6, done.stderr


def cost_of(count, state, rounds, forgets=False):
    """Medians: ninja's seconds alone, the seconds that `run` adds, its own CPU time and memory."""
    root = all_hits(count)
    ninja = ["time", "-f", "%U %S", "-o", root / "ninja-cpu", "ninja", "-C", root]
    rows = []
    for _ in range(rounds):
        if forgets:
            shutil.rmtree(state)
        bare = measured(root, ninja)[0]
        wall, cpu, memory, said = measured(
            root, [PCHWATCH, "run", "--state-dir", state, "--", *ninja]
        )
        assert f"({count} hits)" in said and f"{count} by receipts" in said, said
        own_cpu = cpu - sum(map(float, (root / "ninja-cpu").read_text().split()))
        rows.append((bare, wall - bare, own_cpu, memory))
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def main():
    state = new_directory("state")
    ninja = ["ninja", "-C", eleven_pchs().out]
    give_receipts(ninja[-1])
    ours, bare = median_seconds([[PCHWATCH, "run", "--state-dir", state, "--", *ninja]], [ninja])
    report(
        "added to a no-op build of 11 PCHs", ours - bare, 0.1, " s", f"ninja alone: {bare:.3f} s"
    )
    bare, added, cpu, memory = cost_of(COMPILES, new_directory("empty"), 5, forgets=True)
    detail = f"{added:.2f} s to {bare:.2f} s; own CPU time {cpu:.2f} s; {memory:.0f} MB"
    report(f"added to {COMPILES} hits with an empty ledger", 100 * added / bare, 15, "%", detail)
    costs = []
    for count, rounds in ((COMPILES, 7), (10 * COMPILES, 3)):
        bare, added, cpu, memory = cost_of(count, state, rounds)
        detail = f"{added:.2f} s to {bare:.2f} s"
        report(f"added to {count} hits", 100 * added / bare, 15, "%", detail)
        report("  peak memory", memory, 60, " MB")
        size = (state / "ledger.sqlite3").stat().st_size
        print(f"  own CPU time: {cpu:.2f} s; the ledger: {size / 1e6:.1f} MB", flush=True)
        costs.append(cpu)
    # The wall time that is added is a small difference of two times that drift by more than it.
    report("ten times the compiles, in own CPU time", costs[1] / costs[0], 10, " times")
