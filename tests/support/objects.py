"""Real trees in which the cache served a wrong object. Each scenario proves its own fault.

The program should print 20, and prints 10.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.support.lab import NO_TIMESTAMP, SLOPPINESS, require
from tests.support.processes import PCHWATCH, pchwatch_json
from tests.support.tools import tool

BYSTANDERS = 2
PROJECT = """\
cmake_minimum_required(VERSION 3.20)
project(sample CXX)
file(GLOB sources *.cpp)
add_executable(app ${sources})
target_include_directories(app PRIVATE override stock)
"""
MODULE_PROJECT = """\
cmake_minimum_required(VERSION 3.28)
project(sample CXX)
set(CMAKE_CXX_STANDARD 20)
add_executable(app main.cpp)
target_sources(app PRIVATE FILE_SET CXX_MODULES FILES limits.cppm base.cppm)
target_include_directories(app PRIVATE override stock)
"""
PRINTF = 'extern "C" int printf(const char *, ...);\n'
PRINT_LIMIT = PRINTF + 'int main() { printf("%d", LIMIT); }\n'
PRINT_TEXT = PRINTF + 'int main() { printf("%s", text); }\n'


def audit(*args, **options):
    """The exit status and the JSON, whose counts must add up."""
    status, report = pchwatch_json("audit", *args, **options)
    assert report["verified"] + report["unverified"] + len(report["wrong"]) == report["artefacts"]
    return status, report


def accused(report):
    return [(Path(each["path"]).name, each["cause"]) for each in report["wrong"]]


def start(tree, main, more=""):
    for folder in ("override", "stock"):
        (tree.src / folder).mkdir(parents=True, exist_ok=True)
    tree.write("CMakeLists.txt", PROJECT + more)
    tree.write("stock/limit.h", "#define LIMIT 10\n")
    tree.write("stock/common.h", "constexpr int base = 1;\n")
    for n in range(BYSTANDERS):
        tree.write(f"part{n}.cpp", f'#include "common.h"\nint part{n}() {{ return base + {n}; }}\n')
    tree.write("main.cpp", main)
    require(tree.configure().build() and tree.output() == "10", f"a good build: {tree.log}")


def change(tree, name, text):
    tree.write(name, text)
    require(tree.configure().build() and tree.output() == "10", "the old object from the cache")
    return tree.src / name


def healthy(tree):
    start(tree, '#include "limit.h"\n' + PRINT_LIMIT)


def shadow(tree):
    """Each returns the file that is to blame."""
    healthy(tree)
    return change(tree, "override/limit.h", "#define LIMIT 20\n")


def shadow_pch(tree):
    tree.write("pch.h", "#include <limit.h>\n")
    flags = f"target_compile_options(app PRIVATE {NO_TIMESTAMP})\n" * ("clang" in tree.cxx)
    start(tree, PRINT_LIMIT, "target_precompile_headers(app PRIVATE pch.h)\n" + flags)
    return change(tree, "override/limit.h", "#define LIMIT 20\n")


def has_include(tree):
    probe = '#if __has_include("site.h")\n#include "site.h"\n#else\n#include "limit.h"\n#endif\n'
    start(tree, probe + PRINT_LIMIT)
    return change(tree, "stock/site.h", "#define LIMIT 20\n")


def incbin(tree):
    tree.write("limit.txt", "10")
    main = (
        '#define EMBED(f) ".inc" "bin \\"" f "\\"\\n"\n'
        f'asm(".section .rodata\\ntext:\\n" EMBED("{tree.src}/limit.txt") ".byte 0\\n.text");\n'
        'extern "C" const char text[];\n'
    )
    start(tree, main + PRINT_TEXT)
    return change(tree, "limit.txt", "20")


def embed(tree):
    tree.cxx = tool("clang++-19")
    tree.write("limit.txt", "10")
    start(tree, 'const char text[] = {\n#embed "limit.txt"\n, 0};\n' + PRINT_TEXT)
    return change(tree, "limit.txt", "20")


def wrapper(tree):
    tree.write("site.flags", "-DLIMIT=10\n")
    tree.write("c++", f'#!/bin/sh\nexec {tree.cxx} $(cat "{tree.src}/site.flags") "$@"\n')
    (tree.src / "c++").chmod(0o755)
    tree.cxx = str(tree.src / "c++")
    start(tree, PRINT_LIMIT)
    return change(tree, "site.flags", "-DLIMIT=20\n")


def module_healthy(tree):
    """main imports limits, which imports base, which includes limit.h."""
    tree.cmake, tree.is_compiler_forced = tool("cmake-4"), False
    for folder in ("override", "stock"):
        (tree.src / folder).mkdir(parents=True, exist_ok=True)
    tree.write("CMakeLists.txt", MODULE_PROJECT)
    tree.write("stock/limit.h", "#define TEN 10\n")
    base = 'module;\n#include "limit.h"\nexport module base;\nexport constexpr int BASE = TEN;\n'
    tree.write("base.cppm", base)
    tree.write("limits.cppm", _limits("BASE"))
    tree.write("main.cpp", "import limits;\n" + PRINT_LIMIT)
    require(tree.configure().build() and tree.output() == "10", f"a good build: {tree.log}")


def module(tree):
    tree.cxx = tool("clang++-19")
    module_healthy(tree)
    change(tree, "limits.cppm", _limits("2 * BASE"))
    return tree.out / "CMakeFiles/app.dir/limits.pcm"


def _limits(value):
    return f"export module limits;\nimport base;\nexport constexpr int LIMIT = {value};\n"


class Small:
    """A hand-written ninja file or Makefile, which is quicker than CMake. Objects go to `obj/`."""

    def __init__(self, root, cxx="g++", flags="", launcher=None, system="ninja", depend="-MD"):
        self.root = self.src = self.out = root
        self.cxx, self.flags, self.system, self.depend = tool(cxx), flags, system, depend
        self.launcher = self.ccache("ccache") if launcher is None else launcher
        self.log = ""
        for folder in ("override", "stock"):
            (root / folder).mkdir(parents=True)
        self.write("stock/limit.h", "#define LIMIT 10\n")
        self.write("main.cpp", '#include "limit.h"\n' + PRINT_LIMIT)
        self.write(
            "part.cpp", "static int three(int x) { return 3 * x; }\nint (*f)(int) = three;\n"
        )

    def ccache(self, name, *settings):
        place = shlex.quote(f"CCACHE_DIR={self.root.parent}/ccache")
        return " ".join(["env", place, f"CCACHE_SLOPPINESS={SLOPPINESS}", *settings, tool(name)])

    def write(self, name, text):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(text)

    def generate(self):
        sources = sorted(each.name for each in self.root.iterdir() if each.suffix in _SOURCES)
        objects = {f"obj/{Path(name).stem}.o": name for name in sources}
        compile_ = f"{self.launcher} {self.cxx} -Ioverride -Istock {self.flags} {self.depend}"
        link = f"{self.cxx} {self.flags} {' '.join(objects)} -o app"
        if self.system == "ninja":
            deps = "  depfile = $out.d\n  deps = gcc\n" * bool(self.depend)
            listing = "-MF $out.d" * bool(self.depend)
            edges = "".join(f"build {made}: cc {name}\n" for made, name in objects.items())
            text = f"rule cc\n  command = {compile_} {listing} -c $in -o $out\n{deps}{edges}"
            text += f"rule link\n  command = {link}\nbuild app: link {' '.join(objects)}\n"
            self.write("build.ninja", text)
        else:
            rules = (
                f"{made}: {name}\n\t@mkdir -p obj\n\t{compile_} $(MORE) -c $< -o $@\n"
                for made, name in objects.items()
            )
            text = f"app: {' '.join(objects)}\n\t{link}\n{''.join(rules)}-include obj/*.d\n"
            self.write("Makefile", text)
        return self

    def build(self, *prefix, more=(), env=None):
        if not any((self.root / name).exists() for name in ("build.ninja", "Makefile")):
            self.generate()
        done = subprocess.run(
            [*map(str, prefix), tool(self.system), *more],
            cwd=self.root,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log = done.stdout
        assert "Traceback" not in self.log and "not checked" not in self.log, self.log
        return done.returncode == 0

    def run(self, *flags, **options):
        return self.build(PCHWATCH, "run", *flags, "--", **options)

    def clean(self):
        shutil.rmtree(self.root / "obj", ignore_errors=True)
        for name in ("app", ".ninja_log", ".ninja_deps"):
            (self.root / name).unlink(missing_ok=True)
        return self

    def output(self):
        return subprocess.check_output([self.root / "app"], text=True, cwd=self.root)

    def warm(self, **options):
        """Built twice from clean, so that each object came from the cache."""
        require(self.build(**options) and self.clean().build(**options), f"a build: {self.log}")
        return self

    def shadowed(self):
        require(self.build(), f"a build: {self.log}")
        self.write("override/limit.h", "#define LIMIT 20\n")
        require(self.clean().build() and self.output() == "10", "the old object from the cache")
        return self


_SOURCES = (".cpp", ".c", ".S", ".s")
