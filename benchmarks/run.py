"""`run` on a healthy no-op build, and on builds in which every compile hits, beside ninja alone."""

import os
import shutil
import statistics
import subprocess
import time

from benchmarks.common import (
    eleven_pchs,
    median_seconds,
    new_directory,
    peak_megabytes,
    report,
    workspace,
)
from tests.support.lab import SLOPPINESS
from tests.support.processes import PCHWATCH

COMPILES = 2_000
SOURCES = 100  # a hit costs the same whichever source it is for, and filling the cache is slow
HEADERS = "".join(f"#include <{name}>\n" for name in ("map", "memory", "string", "vector"))


def all_hits(count):
    """A tree of `count` compiles that use the standard library, with a warm cache."""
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
    subprocess.run(["ninja", "-C", root], check=True, stdout=subprocess.DEVNULL)
    return root


def clean(root):
    shutil.rmtree(root / "out")
    (root / ".ninja_deps").unlink()


def added_to(count, state, rounds):
    """Seconds for ninja alone, the seconds that `run` adds, and its peak memory."""
    root = all_hits(count)
    ninja = ["ninja", "-C", root]
    run = [PCHWATCH, "run", "--state-dir", state, "--", *ninja]
    pairs = []
    for _ in range(rounds):
        pairs.append([])
        for command in (ninja, run):
            clean(root)
            start = time.perf_counter()
            done = subprocess.run(command, check=True, capture_output=True, text=True)
            pairs[-1].append(time.perf_counter() - start)
        assert f"recorded {count} compiles ({count} hits)" in done.stderr, done.stderr
    clean(root)
    bare = statistics.median(alone for alone, _ in pairs)
    return bare, statistics.median(ours - alone for alone, ours in pairs), peak_megabytes(run)


def main():
    state = new_directory("state")
    ninja = ["ninja", "-C", eleven_pchs().out]
    ours, bare = median_seconds([[PCHWATCH, "run", "--state-dir", state, "--", *ninja]], [ninja])
    report(
        "added to a no-op build of 11 PCHs", ours - bare, 0.2, " s", f"ninja alone: {bare:.3f} s"
    )
    bare, added, memory = added_to(COMPILES, state, rounds=9)
    report(
        f"added to {COMPILES} hits", 100 * added / bare, 15, "%", f"{added:.2f} s to {bare:.2f} s"
    )
    report("  peak memory", memory, 60, " MB")
    size = (state / "ledger.sqlite3").stat().st_size
    bare_tenfold, added_tenfold, memory_tenfold = added_to(10 * COMPILES, state, rounds=3)
    detail = f"{added_tenfold:.2f} s to {bare_tenfold:.1f} s"
    report("ten times the compiles", added_tenfold / added, 10, " times", detail)
    report("  peak memory", memory_tenfold / memory, 10, " times", f"{memory_tenfold:.0f} MB")
    print(f"the ledger after ten builds of {COMPILES}: {size / 1e6:.1f} MB")
