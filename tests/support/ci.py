"""One small project, built in the many ways that CI jobs are set up. It prints its LIMIT."""

import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.lab import SLOPPINESS
from tests.support.processes import PCHWATCH
from tests.support.tools import tool

SYSTEMS = ("ninja", "cmake-make", "preset", "meson", "make", "order-only", "script")
LAUNCHERS = ("plain", "nice", "wrapper", "symlink", "ctest", "linter")
PLACES = ("step", "command", "script", "file")  # where ccache's settings are given
LOCALES = (None, "C.UTF-8", "en_US.UTF-8")
CMAKE_SYSTEMS = ("ninja", "cmake-make", "preset")

PCH_H = (
    'extern "C" int printf(const char *, ...);\nenum { LOW = 10, TOP = 20 };\n#include <limit.h>\n'
)
MAIN = """\
#ifndef RELEASE
#error built without the flags of the step
#endif
int main() { printf("%d", LIMIT); }
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.20)
project(sample CXX)
include(CTest)
add_executable(app main.cpp)
target_include_directories(app PRIVATE override stock)
target_precompile_headers(app PRIVATE pch/pch.h)
"""
MESON = """\
project('sample', 'cpp')
executable('app', 'main.cpp', cpp_pch: 'pch/pch.h', include_directories: ['override', 'stock'])
"""
MAKEFILE = """\
INCLUDES := -I../override -I../stock
app: main.o
\t{linker} $^ -o $@
main.o: ../main.cpp {order}{pch}
\t$(CXX) $(CXXFLAGS) $(INCLUDES) {use} -MD -c $< -o $@
{pch}: ../pch/pch.h
\t$(CXX) $(CXXFLAGS) $(INCLUDES) -MD -MF pch.d -x c++-header -c $< -o$@
-include *.d
"""


@dataclass
class Job:
    """`checkout` is the source directory. Jobs with one `root` share a cache and a ledger."""

    root: Path
    system: str = "ninja"
    launcher: str = "plain"
    place: str = "step"
    locale: str | None = "C.UTF-8"
    cxx: str = "g++"
    ccache: str = "ccache"
    checkout: str = "a"
    settings: dict = field(default_factory=dict)  # more variables for ccache
    flags: tuple = ()

    @property
    def src(self):
        return self.root / self.checkout

    @property
    def out(self):
        return self.root / f"{self.checkout}-out" if self.system == "preset" else self.src / "build"

    @property
    def pch(self):
        (only,) = (path for path in self.out.rglob("*.[gp]ch") if path.is_file())
        return only

    def create(self, limit="LOW"):
        for name in ("override", "stock", "pch"):
            (self.src / name).mkdir(parents=True)
        self.write("pch/pch.h", PCH_H)
        self.write("main.cpp", MAIN)
        self.write("CMakeLists.txt", CMAKE)
        self.write("meson.build", MESON)
        (self.root / "cache").mkdir(exist_ok=True)
        if self.place == "file":
            (self.root / "cache/ccache.conf").write_text(f"sloppiness = {SLOPPINESS}\n")
        return self.commit(limit)

    def write(self, name, text):
        (self.src / name).write_text(text)

    def commit(self, limit, header="stock/limit.h"):
        """Change the header and, as any real commit would, a source."""
        self.write(header, f"#define LIMIT {limit}\n")
        main = (self.src / "main.cpp").read_text()
        self.write("main.cpp", f"{main}int unused_{self.checkout}{len(main)};\n")
        return self

    def configure(self):
        """Start from an empty build directory."""
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir()
        *launcher, compiler = self._compiler_words()
        flags = ["-DRELEASE", *self.flags]
        flags += ["-Xclang", "-fno-pch-timestamp"] if "clang" in self.cxx else []
        if self.system in CMAKE_SYSTEMS:
            step = self._configure_cmake(launcher, compiler, flags)
        elif self.system == "meson":
            words = ", ".join(f"'{word}'" for word in [*launcher, compiler])
            self.write("native.ini", f"[binaries]\ncpp = [{words}]\n")
            options = [
                "--native-file=native.ini",
                "--buildtype=plain",
                f"-Dcpp_args={shlex.join(flags)}",
            ]
            self._must([tool("meson"), "setup", *options, self.out])
            step = ["ninja", "-C", "build"]
        else:
            step = self._write_by_hand([*launcher, compiler], flags)
        if self.place == "script":
            exports = (f"export {shlex.quote(f'{n}={v}')}\n" for n, v in self._variables().items())
            self.write("ci.sh", f"{''.join(exports)}{shlex.join(step)}\n")
            step = ["sh", "ci.sh"]
        self.step = step
        return self

    def build(self, *in_front, **env):
        """Run the step, perhaps behind other words."""
        command, env = [*map(str, in_front), *self.step], self._step_environment() | env
        return subprocess.run(command, cwd=self.src, env=env, capture_output=True, text=True)

    def run(self, *flags, **env):
        done = self.build(PCHWATCH, "run", *flags, "--", **env)
        assert "were not checked" not in done.stderr and "unchecked" not in done.stderr, done.stderr
        return done

    def output(self):
        app = self.out / "app"
        return subprocess.check_output([app], text=True) if app.exists() else ""

    def poison(self):
        """Leaves a cache that gives a wrong program for this checkout. Returns the right output."""
        self.create()
        for limit in ("TOP", "LOW") if "clang" in self.cxx else ("TOP",):
            assert self.configure().build().returncode == 0
            self.commit(limit)
        right, done = {"LOW": "10", "TOP": "20"}[limit], self.configure().build()
        assert self.output() not in ("", right), f"did not reproduce: {done.stdout}{done.stderr}"
        return right

    def _variables(self):
        """What the compiles need, wherever it is given."""
        variables = {"CCACHE_DIR": str(self.root / "cache"), **self.settings}
        variables |= {} if self.place == "file" else {"CCACHE_SLOPPINESS": SLOPPINESS}
        return variables | ({"LANG": self.locale} if self.locale else {})

    def _step_environment(self):
        kept = {n: v for n, v in os.environ.items() if not n.startswith(("LANG", "LC_"))}
        if self.launcher == "symlink":
            kept["PATH"] = f"{self.root}/bin:{kept['PATH']}"
        return kept | (self._variables() if self.place in ("step", "file") else {})

    def _compiler_words(self):
        ccache, compiler = tool(self.ccache), tool(self.cxx)
        given = ["env", *map("=".join, self._variables().items())] * (self.place == "command")
        (self.root / "bin").mkdir(exist_ok=True)
        if self.launcher == "symlink":
            if not (link := self.root / "bin" / self.cxx).exists():
                link.symlink_to(ccache)
            return [*given, self.cxx]
        if self.launcher == "wrapper":  # nothing in it shows that it is a cache
            if not (link := self.root / "bin/launcher").exists():
                link.symlink_to(ccache)
            script = self.root / "bin/wrap"
            script.write_text('#!/bin/sh\nexec "$(readlink "${0%/*}/launcher")" "$@"\n')
            script.chmod(0o755)
            return [*given, str(script), compiler]
        return [*["nice", "-n", "5"] * (self.launcher == "nice"), *given, ccache, compiler]

    def _configure_cmake(self, launcher, compiler, flags):
        generator = "Unix Makefiles" if self.system == "cmake-make" else "Ninja"
        variables = {
            "CMAKE_CXX_COMPILER": compiler,
            "CMAKE_CXX_COMPILER_FORCED": "ON",
            "CMAKE_CXX_COMPILER_LAUNCHER": ";".join(launcher),
            "CMAKE_CXX_FLAGS": shlex.join(flags),
            "CTEST_USE_LAUNCHERS": "ON" if self.launcher == "ctest" else "OFF",
            "CMAKE_CXX_CPPLINT": "true" if self.launcher == "linter" else "",
        }
        preset = {"name": "ci", "generator": generator, "binaryDir": str(self.out)}
        presets = {
            "version": 3,
            "configurePresets": [preset | {"cacheVariables": variables}],
            "buildPresets": [{"name": "ci", "configurePreset": "ci"}],
        }
        self.write("CMakePresets.json", json.dumps(presets))
        self._must([tool("cmake"), "--preset", "ci"])
        return ["cmake", "--build", *(["--preset", "ci"] if self.system == "preset" else ["build"])]

    def _write_by_hand(self, compiler, flags):
        is_clang = "clang" in self.cxx
        pch = "pch.h.pch" if is_clang else "pch.h.gch"
        use = f"-include-pch {pch}" if is_clang else "-include pch.h -I. -I../pch -fpch-preprocess"
        if self.system == "script":
            compile_ = shlex.join([*compiler, *flags, "-I../override", "-I../stock", "-MD"])
            self.write(
                "build.sh",
                f"set -e; cd build; rm -f {pch}.d\n"
                f"test {pch} -nt ../main.cpp || {compile_} -x c++-header -c ../pch/pch.h -o {pch}\n"
                f"{compile_} {use} -c ../main.cpp -o main.o\n{tool(self.cxx)} main.o -o app\n",
            )
            return ["sh", "build.sh"]
        order = "| " * (self.system == "order-only")
        text = MAKEFILE.format(linker=tool(self.cxx), pch=pch, use=use, order=order)
        (self.out / "Makefile").write_text(text)
        return [
            "make",
            "-C",
            "build",
            f"CXX={shlex.join(compiler)}",
            f"CXXFLAGS={shlex.join(flags)}",
        ]

    def _must(self, command):
        env = self._step_environment()
        done = subprocess.run(command, cwd=self.src, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
