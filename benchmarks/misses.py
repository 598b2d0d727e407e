"""`misses` on a build of 5,000 compiles that all missed, and what explaining it costs `run`."""

import json
import subprocess

from benchmarks.common import median_seconds, new_directory, peak_megabytes, report
from tests.support.processes import PCHWATCH

COMPILES = 5_000
HEADERS = 100


def main():
    root = new_directory("misses")
    state = ("--state-dir", root / "state")
    for number in range(HEADERS):
        (root / f"h{number}.h").write_text(f"extern int h{number};\n")
    (root / "all.h").write_text("".join(f'#include "h{n}.h"\n' for n in range(HEADERS)))
    for number in range(COMPILES):
        (root / f"s{number}.c").write_text(f'#include "all.h"\nint s{number};\n')
    edges = "".join(f"build out/{n}.o: cc s{n}.c\n" for n in range(COMPILES))
    (root / "build.ninja").write_text(
        f"rule cc\n  command = CCACHE_DIR={root}/ccache ccache gcc -MD -MF $out.d -c $in -o $out\n"
        f"  depfile = $out.d\n  deps = gcc\n{edges}"
    )
    ninja = ["time", "-f", "%U %S", "-o", root / "ninja-cpu", "ninja", "-C", root]
    for name in ("first", "second"):
        (root / "h7.h").write_text(f"extern int {name};\n")
        timed = ["time", "-f", "%U %S %M %e", PCHWATCH, "run", *state, "--", *ninja]
        said = subprocess.run(timed, check=True, capture_output=True, text=True).stderr
    user, system, kilobytes, wall = map(float, said.split()[-4:])
    own = user + system - sum(map(float, (root / "ninja-cpu").read_text().split()))
    size = (root / "state/ledger.sqlite3").stat().st_size / 1e6
    print(f"run's own CPU time: {own:.1f} s of a build of {wall:.0f} s, {kilobytes / 977:.0f} MB")
    print(f"the ledger after two such builds: {size:.1f} MB")
    for flags in ((), ("--against", "1"), ("--week",)):
        command = [PCHWATCH, "misses", *state, *flags, "--json"]
        causes = json.loads(subprocess.check_output(command))["causes"]
        assert ("header-changed", COMPILES) in [(each["id"], each["count"]) for each in causes]
        seconds, memory = median_seconds([command], rounds=5)[0], peak_megabytes(command)
        report(" ".join(("misses", *flags)), seconds, 1, " s", f"{memory:.0f} MB")
