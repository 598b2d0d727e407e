"""A small Ninja project with a PCH, a generated header and a ccache of its own.

Its paths are relative, so two copies of it can share a remote store, as two machines do.
"""

import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

_SLOPPINESS = "pch_defines,time_macros,include_file_mtime,include_file_ctime"
_PARTS = 4
_MANIFEST = """\
cxx = {launcher} g++ -I. -I../src/override -I../src {flags}
rule generate
  command = cp $in $out
rule precompile
  command = $cxx -MD -MF $out.d -x c++-header -c $in -o $out
  depfile = $out.d
  deps = gcc
rule compile
  command = $cxx $more -MD -MF $out.d -c $in -o $out
  depfile = $out.d
  deps = gcc
rule link
  command = g++ $in -o $out
build Limits.inc: generate ../src/Limits.td
build pch.h: generate ../src/pch.h
build pch.h.gch: precompile pch.h || Limits.inc
build main.o: compile ../src/main.cpp | pch.h.gch
  more = -Winvalid-pch -fpch-preprocess -include pch.h
"""
_MAIN = 'int part0();\nint main() { std::printf("%d %d", LIMIT, part0()); }\n'


class SampleTree:
    """Its program prints the generated header's limit, then the base that part0.cpp has read."""

    def __init__(self, root: Path, store: str = "", ccache: str = "ccache") -> None:
        self.root, self.out, self.cache = root, root / "build", root / "ccache"
        settings = [f"CCACHE_DIR={self.cache}", f"CCACHE_SLOPPINESS={_SLOPPINESS}"]
        settings += [f"CCACHE_REMOTE_STORAGE={store}"] if store else []
        self._launcher = shlex.join(["env", *settings, ccache]).replace("$", "$$")
        (root / "src/override").mkdir(parents=True)
        self.write("pch.h", '#include <cstdio>\n#include "Limits.inc"\n')
        self.write("main.cpp", _MAIN)
        self.write("base.h", "constexpr int base = 1;\n")
        self.write("part0.cpp", "#include <base.h>\nint part0() { return base; }\n")
        for n in range(1, _PARTS):
            self.write(f"part{n}.cpp", f"int part{n}() {{ return {n}; }}\n")
        self.set_limit("LOW")

    def write(self, name: str, text: str) -> None:
        (self.root / "src" / name).write_text(text)

    def set_limit(self, name: str) -> None:
        """LOW is 10 and TOP is 20. It is a macro, which ccache leaves out of a PCH's key."""
        self.write("Limits.td", f"enum {{ LOW = 10, TOP = 20 }};\n#define LIMIT {name}\n")

    def delete_tree(self) -> None:
        shutil.rmtree(self.out, ignore_errors=True)

    def clean_build(self, flags: str = "", wrapper: Sequence[object] = ()) -> str:
        """Returns what the program prints."""
        self.delete_tree()
        self.out.mkdir()
        parts = [f"part{n}" for n in range(_PARTS)]
        lines = [f"build {each}.o: compile ../src/{each}.cpp\n" for each in parts]
        lines.append(f"build app: link main.o {' '.join(f'{each}.o' for each in parts)}\n")
        manifest = _MANIFEST.format(launcher=self._launcher, flags=flags)
        (self.out / "build.ninja").write_text(manifest + "".join(lines))
        return self.build(wrapper)

    def build(self, wrapper: Sequence[object] = ()) -> str:
        command = [*map(str, wrapper), "ninja"]
        done = subprocess.run(command, cwd=self.out, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"the sample did not build:\n{done.stdout}{done.stderr}")
        return subprocess.check_output([self.out / "app"], text=True)
