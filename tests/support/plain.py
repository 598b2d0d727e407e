"""Trees that CMake did not make: Meson's, and hand-written Makefiles and ninja files."""

import shlex
import shutil
import subprocess

from tests.support.lab import SLOPPINESS, header
from tests.support.tools import tool

PCH_H = '#include <stdio.h>\n#define GET_ENUM\n#include "Calls.inc"\n'
MAIN = 'int main(void) { printf("%d", LIMIT + OFFSET); return 0; }\n'

MAKEFILE = """\
CC = {launcher} {compiler}
FLAGS = -I. {flags}
app: main.o
\t{compiler} main.o -o $@
main.o: main.{suffix} {pch}
\t$(CC) $(FLAGS) {use} -c main.{suffix} -o $@
{pch}: pch.h {needs}
\t@mkdir -p $(@D)
\t$(CC) $(FLAGS) {depend} -x {language}-header -c $< -o $@
Calls.inc: Calls.td
\tcp $< $@
{include}
"""


class Plain:
    """Sources and build products share one directory, unless a subclass says otherwise."""

    command = ("make",)

    def __init__(self, root, suffix="cpp"):
        self.root = self.src = self.out = root
        self.suffix = suffix
        self.log = ""

    def write_sources(self):
        self.src.mkdir(parents=True)
        self.write("Calls.td", header())
        self.write("pch.h", PCH_H)
        self.write(f"main.{self.suffix}", MAIN)

    def write(self, name, text):
        (self.src / name).write_text(text)

    def build(self, *goals):
        done = subprocess.run([*self.command, *goals], cwd=self.out, capture_output=True, text=True)
        self.log = done.stdout + done.stderr
        return done.returncode == 0

    def commit(self, text):
        """Change the generator's input, then build from clean."""
        self.write("Calls.td", text)
        self.clean()
        return self.build()

    def clean(self):
        for name in ("app", "main.o", "Calls.inc", self.pch):
            (self.out / name).unlink(missing_ok=True)

    def output(self):
        return subprocess.check_output([self.out / "app"], text=True)

    @property
    def inc(self):
        return self.out / "Calls.inc"

    def ccache_launcher(self):
        cache = shlex.quote(str(self.root.parent / "ccache"))
        return f"CCACHE_DIR={cache} CCACHE_SLOPPINESS={SLOPPINESS} {tool('ccache')}"


class MakeTree(Plain):
    def __init__(self, root, compiler="g++", pch="pch.h.gch", launcher=None, **parts):
        is_c = "++" not in compiler
        super().__init__(root, "c" if is_c else "cpp")
        tool("make")
        self.pch = root / pch
        self.write_sources()
        is_clang = "clang" in compiler
        defaults = {
            "flags": "-Xclang -fno-pch-timestamp" if is_clang else "",
            "use": f"-include-pch {pch}" if is_clang else "-fpch-preprocess -include pch.h",
            "needs": "Calls.inc",
            "depend": "-MD -MP -MF pch.d",
            "include": "-include pch.d",
        }
        text = MAKEFILE.format(
            launcher=self.ccache_launcher() if launcher is None else launcher,
            compiler=tool(compiler),
            suffix=self.suffix,
            language="c" if is_c else "c++",
            pch=pch,
            **defaults | parts,
        )
        self.write("Makefile", text)


class ResponseFileTree(Plain):
    """A hand-written build.ninja whose PCH gets its flags through a response file."""

    def __init__(self, root, ninja="ninja"):
        super().__init__(root)
        self.command = (tool(ninja),)
        self.pch = root / "pch.h.gch"
        self.write_sources()
        self.write(
            "build.ninja",
            f"cxx = {self.ccache_launcher()} {tool('g++')}\n"
            "stem = pch.h\n"
            "rule copy\n  command = cp $in $out\n"
            "rule pch\n  command = $cxx @$out.rsp -MD -MF $out.d $\n    -c $in -o $out\n"
            "  rspfile = $out.rsp\n  rspfile_content = -I. -x c++-header\n"
            "  deps = gcc\n  depfile = $out.d\n"
            f"rule app\n  command = {tool('g++')} -I. -include pch.h $in -o $out\n"
            "build Calls.inc: copy Calls.td\n"
            "build ${stem}.gch: pch pch.h || Calls.inc\n"
            "build app: app main.cpp | pch.h.gch\n",
        )


class MesonTree(Plain):
    def __init__(self, root, compiler, monkeypatch):
        super().__init__(root)
        self.command = (tool("ninja"),)
        self.src, self.out = root / "src", root / "build"
        self.write_sources()
        (self.src / "pch").mkdir()
        (self.src / "pch.h").rename(self.src / "pch/pch.h")
        self.write(
            "meson.build",
            "project('sample', 'cpp')\n"
            "inc = custom_target(input: 'Calls.td', output: 'Calls.inc',\n"
            "                    command: ['cp', '@INPUT@', '@OUTPUT@'])\n"
            "executable('app', 'main.cpp', inc, cpp_pch: 'pch/pch.h')\n",
        )
        # Meson's users set the cache up in the environment, not in the command.
        monkeypatch.setenv("CXX", f"{tool('ccache')} {tool(compiler)}")
        monkeypatch.setenv("CCACHE_SLOPPINESS", SLOPPINESS)
        subprocess.run(
            [tool("meson"), "setup", self.out, self.src], check=True, capture_output=True
        )
        self.suffix = "pch" if "clang" in compiler else "gch"

    @property
    def pch(self):
        return self.out / f"app.p/pch.h.{self.suffix}"

    def clean(self):
        assert self.build("-t", "clean")

    def move(self, root):
        shutil.move(self.root, root)
        self.root, self.src, self.out = root, root / "src", root / "build"
