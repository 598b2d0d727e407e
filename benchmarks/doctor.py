"""Time and peak memory of `pchwatch doctor` as a Ninja tree grows."""

import subprocess

from benchmarks.common import new_directory, report
from benchmarks.triage import measure
from tests.support.processes import PCHWATCH

_RULES = """\
rule pch
  command = ccache g++ -O2 -MD -MF $out.d -x c++-header $in -o $out
  depfile = $out.d
  deps = gcc
rule cxx
  command = ccache g++ $DEFINES $INCLUDES $FLAGS -MD -MT $out -MF $DEP_FILE -o $out -c $in
build p.h.gch: pch p.h
default p.h.gch
"""
# As CMake writes an object's edge. Each library of 500 objects has search paths of its own.
_EDGE = """\
build {directory}/Pass{n}.cpp.o: cxx /src/lib/Part{library}/Pass{n}.cpp | p.h.gch || order{library}
  DEFINES =
  DEP_FILE = {directory}/Pass{n}.cpp.o.d
  FLAGS = -O2 -Wall -Wextra -Wno-unused-parameter -Wwrite-strings -Winvalid-pch -include p.h
  INCLUDES = -I/build/lib/Part{library} -I/src/lib/Part{library} -I/build/include -I/src/include
  OBJECT_DIR = {directory}
  OBJECT_FILE_DIR = {directory}

"""


def examined(edges):
    root = new_directory(f"doctor-{edges}")
    (root / "p.h").write_text("#define X 1\n")
    with open(root / "build.ninja", "w") as manifest:
        manifest.write(_RULES)
        for n in range(edges):
            directory = f"lib/Part{n // 500}/CMakeFiles/Part{n // 500}.dir"
            manifest.write(_EDGE.format(n=n, library=n // 500, directory=directory))
    cache = f"CCACHE_DIR={root}/cache"
    subprocess.run(["env", cache, "ninja", "-C", root], check=True, capture_output=True)
    run = measure(["env", cache, PCHWATCH, "doctor", str(root)])
    if "to stale precompiled headers (1 PCH)" not in run.output:
        raise RuntimeError(f"the doctor did not finish: {run.output}")
    (root / "build.ninja").unlink()
    return run


def main():
    small, large = examined(50_000), examined(500_000)
    report("50,000 edges", small.seconds, 3, " s", f"{small.peak_bytes / 1e6:.0f} MB")
    report("500,000 edges", large.seconds, 30, " s")
    report("500,000 edges, peak memory", large.peak_bytes / 1e6, 300, " MB")
