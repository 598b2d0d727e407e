"""`make run`: what pchwatch does, shown on a small project with a real compiler and ccache."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

MAKEFILE = """\
CXX = ccache {compiler} -Ioverride -Iinclude $(FLAGS)
app: main.o about.o
\t{compiler} $^ -o $@
%.o: %.cpp
\t$(CXX) -MD -c $< -o $@
"""
SOURCES = {
    "include/limit.h": "#define LIMIT 10\n",
    "main.cpp": '#include <cstdio>\n#include <limit.h>\nint main() { std::printf("%d", LIMIT); }\n',
    "about.cpp": 'const char *about() { return "a sample"; }\n',
}
OVERRIDE = {"override/limit.h": "#define LIMIT 20\n"}
SAMPLE_LOG = """\
FAILED: CMakeFiles/core.dir/a.cpp.o
fatal error: file '/ci/gen/Ops.inc' has been modified since the precompiled header \
'/ci/cmake_pch.hxx.pch' was built: size changed (was 900, now 912)
1 error generated.
"""
_NOT_PASSED_ON = ("PCHWATCH_", "CCACHE_", "MAKE", "MFLAGS", "GITHUB_", "CI_", "BUILDKITE_", "JOB_")


class Machine:
    """It has its own checkout, local cache and ledger, and shares only the remote store."""

    def __init__(self, top: Path, name: str, compiler: str, sources: dict[str, str]) -> None:
        self.tree = top / name / "app"
        files = sources | {"Makefile": MAKEFILE.format(compiler=compiler)}
        for path, text in files.items():
            (self.tree / path).parent.mkdir(parents=True, exist_ok=True)
            (self.tree / path).write_text(text)
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_PASSED_ON)}
        self.environment |= {
            "PCHWATCH_STATE_DIR": str(top / name / "state"),
            "PCHWATCH_CONFIG": os.devnull,
            "CCACHE_DIR": str(top / name / "ccache"),
            "CCACHE_REMOTE_STORAGE": f"file:{top / 'store'}",
            "CCACHE_SECONDARY_STORAGE": f"file:{top / 'store'}",  # its name before ccache 4.7
            "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",  # the files are brand new
            **({"JOB_NAME": "linux"} if name.startswith("ci") else {}),
        }

    def call(self, *words: str) -> int:
        print(f"$ {shlex.join(words)}", flush=True)
        command = [sys.executable, "-m", *words] if words[0] == "pchwatch" else words
        options = {"cwd": self.tree, "env": self.environment, "stderr": subprocess.STDOUT}
        return subprocess.run(command, **options).returncode

    def output(self) -> str:
        printed = subprocess.check_output([self.tree / "app"], text=True)
        print(f"$ ./app\n{printed}", flush=True)
        return printed


def show_a_wrong_hit(top: Path, compiler: str) -> bool:
    print("== 1. Is my cache wrong?\n\nA first CI job fills the shared cache. LIMIT is 10.\n")
    first = Machine(top, "ci-1", compiler, SOURCES)
    if first.call("pchwatch", "run", "--", "make", "-s"):
        return False
    print("\nA commit adds override/limit.h, where it is 20. A plain build is green, and wrong.\n")
    plain = Machine(top, "ci-2", compiler, SOURCES | OVERRIDE)
    if plain.call("make", "-s") or plain.output() != "10":
        return False
    print("\nThe same commit under pchwatch, on a new machine that has only the shared cache:\n")
    checked = Machine(top, "ci-3", compiler, SOURCES | OVERRIDE)
    return not checked.call("pchwatch", "run", "--", "make", "-s") and checked.output() == "20"


def show_a_miss(top: Path, compiler: str) -> bool:
    print(
        "\n== 2. Why is it slow?\n\nA laptop builds that commit, and gets nothing of CI's work.\n"
    )
    laptop = Machine(top, "laptop", compiler, SOURCES | OVERRIDE)
    laptop.environment["FLAGS"] = "-O1"
    return not (
        laptop.call("pchwatch", "run", "--", "make", "-s") or laptop.call("pchwatch", "misses")
    )


def show_blame(top: Path, compiler: str) -> bool:
    print("\n== 3. Whose fault was this red build?\n")
    print(f"build.log is a sample of what clang prints on a build farm:\n\n{SAMPLE_LOG}")
    machine = Machine(top, "reader", compiler, {"build.log": SAMPLE_LOG})
    return machine.call("pchwatch", "triage", "build.log") == 1


def main() -> int:
    compiler = next(filter(shutil.which, ("g++", "clang++", "c++")), None)
    parts = [show_a_wrong_hit, show_a_miss, show_blame]
    if compiler is None or not all(map(shutil.which, ("make", "ccache"))):
        print("The first two parts need make, ccache, and g++ or clang++.")
        compiler, parts = "", parts[2:]
    with tempfile.TemporaryDirectory(prefix="pchwatch-demo-") as directory:
        if not all(show(Path(directory), compiler) for show in parts):
            print("The demonstration did not go as it should.", file=sys.stderr)
            return 1
    print("\nTo ask all this of your own build, put `pchwatch run --` in front of it.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
