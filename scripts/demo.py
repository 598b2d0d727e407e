"""`make run`: poison a small tree's cache, then show the fault, its detection and its cure."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

MAKEFILE = """\
CXX = {launcher}{compiler}
app: main.cpp {pch}
\t$(CXX) {use} -c main.cpp -o main.o
\t{compiler} main.o -o app
{pch}: pch.h Limits.inc
\t$(CXX) {flags} -MD -MF pch.d -x c++-header -c pch.h -o $@
Limits.inc: Limits.td
\tcp $< $@
-include pch.d
"""
SLOPPINESS = "pch_defines,time_macros,include_file_mtime,include_file_ctime"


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

    def clean_build(self, limit: str) -> str:
        text = f"enum {{ LOW = 10, TOP = 20 }};\n#define LIMIT {limit}\n"
        (self.tree / "Limits.td").write_text(text)
        for name in ("app", "main.o", "Limits.inc", "pch.d", self.pch.name):
            (self.tree / name).unlink(missing_ok=True)
        return self.build(f"Clean build with `#define LIMIT {limit}`")

    def build(self, title: str) -> str:
        subprocess.run(["make", "-s"], cwd=self.tree, env=self.environment, check=True)
        printed = subprocess.check_output([self.tree / "app"], text=True)
        print(f"{title}: green, and the program prints {printed}.", flush=True)
        return printed

    def pchwatch(self, *args: str) -> int:
        print(f"\n$ pchwatch {shlex.join(args)}", flush=True)
        command = [sys.executable, "-m", "pchwatch", *args]
        return subprocess.run(command, cwd=self.tree, env=self.environment).returncode


def show(demo: Demo, has_ccache: bool) -> bool:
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


def main() -> int:
    compiler = next(filter(None, map(shutil.which, ("g++", "clang++", "c++"))), None)
    if compiler is None or shutil.which("make") is None:
        print("The demonstration needs make, and g++ or clang++.", file=sys.stderr)
        return 2
    ccache = shutil.which("ccache")
    with tempfile.TemporaryDirectory(prefix="pchwatch-demo-") as directory:
        if not show(Demo(Path(directory), compiler, ccache), ccache is not None):
            print("The demonstration did not go as it should.", file=sys.stderr)
            return 1
    print("\nCured. To watch a tree of your own: make run DIR=path/to/build")
    return 0


if __name__ == "__main__":
    sys.exit(main())
