"""`make run`: pchwatch's three questions, each asked of a small tree with a real compiler."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

MAKEFILE = """\
BUILD = 1
CXX = {launcher}{compiler}
app: main.cpp {pch} about.o
\t$(CXX) {use} -c main.cpp -o main.o
\t{compiler} main.o about.o -o app
about.o: about.cpp
\t$(CXX) -DBUILD_NUMBER=$(BUILD) -MD -c about.cpp -o about.o
{pch}: pch.h Limits.inc
\t$(CXX) {flags} -MD -MF pch.d -x c++-header -c pch.h -o $@
Limits.inc: Limits.td
\tcp $< $@
-include pch.d
"""
SLOPPINESS = "pch_defines,time_macros,include_file_mtime,include_file_ctime"
SAMPLE_LOG = """\
FAILED: CMakeFiles/core.dir/a.cpp.o
fatal error: file '/ci/gen/Ops.inc' has been modified since the precompiled header \
'/ci/cmake_pch.hxx.pch' was built: size changed (was 900, now 912)
1 error generated.
"""


class Demo:
    def __init__(self, directory: Path, compiler: str, ccache: str | None) -> None:
        self.tree = directory / "tree"
        self.tree.mkdir()
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PCHWATCH_", "CCACHE_", "MAKE", "MFLAGS"))
        }
        self.environment |= {"PCHWATCH_STATE_DIR": str(directory), "PCHWATCH_CONFIG": os.devnull}
        self.is_clang = "clang" in subprocess.check_output([compiler, "--version"], text=True)
        self.pch = self.tree / ("pch.h.pch" if self.is_clang else "pch.h.gch")
        cache = shlex.quote(str(directory / "ccache"))
        makefile = MAKEFILE.format(
            launcher=f"CCACHE_DIR={cache} CCACHE_SLOPPINESS={SLOPPINESS} ccache " if ccache else "",
            compiler=compiler,
            pch=self.pch.name,
            use=f"-include-pch {self.pch.name}" if self.is_clang else "-include pch.h",
            flags="-Xclang -fno-pch-timestamp" if self.is_clang else "",
        )
        (self.tree / "Makefile").write_text(makefile)
        (self.tree / "pch.h").write_text('#include <cstdio>\n#include "Limits.inc"\n')
        (self.tree / "main.cpp").write_text('int main() { std::printf("%d", LIMIT); }\n')
        (self.tree / "about.cpp").write_text("int build_number() { return BUILD_NUMBER; }\n")

    def clean(self, limit: str) -> None:
        text = f"enum {{ LOW = 10, TOP = 20 }};\n#define LIMIT {limit}\n"
        (self.tree / "Limits.td").write_text(text)
        for name in ("app", "main.o", "about.o", "Limits.inc", "pch.d", self.pch.name):
            (self.tree / name).unlink(missing_ok=True)

    def clean_build(self, limit: str) -> str:
        self.clean(limit)
        return self.build(f"Clean build with `#define LIMIT {limit}`")

    def build(self, title: str) -> str:
        subprocess.run(["make", "-s"], cwd=self.tree, env=self.environment, check=True)
        printed = subprocess.check_output([self.tree / "app"], text=True)
        print(f"{title}: green, and the program prints {printed}.", flush=True)
        return printed

    def pchwatch(self, *args: str) -> int:
        print(f"\n$ pchwatch {shlex.join(args)}", flush=True)
        command = [sys.executable, "-m", "pchwatch", *args]
        options = {"cwd": self.tree, "env": self.environment, "stderr": subprocess.STDOUT}
        return subprocess.run(command, **options).returncode


def show_wrong_cache(demo: Demo, has_ccache: bool) -> bool:
    print("== 1. Is my cache wrong?\n")
    print(
        "LOW is 10 and TOP is 20. A generated header picks one, and a PCH includes that header.\n"
    )
    # Clang's entry is poisoned by a revert, and GCC's by the first edit.
    *earlier, last = ("TOP", "LOW", "TOP") if demo.is_clang else ("LOW", "TOP")
    for limit in earlier:
        demo.clean_build(limit)
    old = demo.pch.read_bytes()
    printed = demo.clean_build(last)
    if not has_ccache:
        print("ccache is not installed, so the earlier PCH is copied in, as ccache would serve it.")
        demo.pch.write_bytes(old)
        printed = demo.build("Build with that PCH")
    if printed != "10":
        print("This compiler and cache did not show the fault.")
        return False
    print("That is wrong, and nothing warned of it: the PCH is the one for LOW.")
    found = demo.pchwatch("check", "--deep", ".") == 1
    demo.pchwatch("invalidate", ".", "--pch", demo.pch.name)
    print()
    results = [demo.build("The next build"), demo.clean_build("LOW"), demo.clean_build("TOP")]
    return found and results == ["20", "10", "20"] and demo.pchwatch("check", "--deep", ".") == 0


def show_lost_hits(demo: Demo, has_ccache: bool) -> bool:
    print("\n== 2. Why is it slow?\n")
    if not has_ccache:
        print("This part needs ccache.")
        return True
    print("Two more clean builds, each with its own number, run under `pchwatch run`.")
    for number in (1, 2):
        demo.clean("TOP")
        if demo.pchwatch("run", "--", "make", "-s", f"BUILD={number}"):
            return False
    return demo.pchwatch("misses") == 0


def show_blame(demo: Demo) -> bool:
    print("\n== 3. Whose fault was this red build?\n")
    (demo.tree / "build.log").write_text(SAMPLE_LOG)
    print(f"build.log is a sample of what clang prints on a build farm:\n\n{SAMPLE_LOG}", end="")
    return demo.pchwatch("triage", "build.log") == 1


def main() -> int:
    compiler = next(filter(None, map(shutil.which, ("g++", "clang++", "c++"))), None)
    if compiler is None or shutil.which("make") is None:
        print("The demonstration needs make, and g++ or clang++.", file=sys.stderr)
        return 2
    ccache = shutil.which("ccache")
    with tempfile.TemporaryDirectory(prefix="pchwatch-demo-") as directory:
        demo, has_ccache = Demo(Path(directory), compiler, ccache), ccache is not None
        is_cured = show_wrong_cache(demo, has_ccache)
        if not (is_cured and show_lost_hits(demo, has_ccache) and show_blame(demo)):
            print("The demonstration did not go as it should.", file=sys.stderr)
            return 1
    print("\nTo ask all this of your own build, put `pchwatch run --` in front of it.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
