"""A small project that is built from clean under `run`, with its counts held against ccache's."""

import os
import shutil
import subprocess

from tests.support.lab import SLOPPINESS
from tests.support.processes import pchwatch, pchwatch_json
from tests.support.tools import tool

PARTS = 3  # sources that read common.h. main.cpp does not
ALL = PARTS + 1
PROJECT = """\
cmake_minimum_required(VERSION 3.20)
project(sample CXX)
file(GLOB sources *.cpp)
add_executable(app ${sources})
target_include_directories(app PRIVATE include ${CMAKE_BINARY_DIR})
"""
PCH_SETTINGS = {"sloppiness": SLOPPINESS, "depend_mode": "true"}


class Project:
    def __init__(self, root, ccache="ccache", generator="Ninja", cxx="g++", **settings):
        self.root, self.src, self.out = root, root / "src", root / "build"
        self.ccache, self.generator, self.cxx = tool(ccache), generator, tool(cxx)
        self.cache, self.cmake, self.said = root / "ccache", tool("cmake"), ""
        self.environment = {"CCACHE_DIR": str(self.cache)}
        self.keeps_its_ledger, self.loses_its_cache = True, False
        self.more("")
        self.write("include/common.h", "#pragma once\nconstexpr int base = 1;\n")
        self.write("main.cpp", "int main() {}\n")
        for n in range(PARTS):
            self.write(f"part{n}.cpp", f'#include "common.h"\nint part{n}() {{ return base; }}\n')
        for key, value in settings.items():
            self.ask("--set-config", f"{key}={value}")

    def write(self, name, text):
        (self.src / name).parent.mkdir(parents=True, exist_ok=True)
        (self.src / name).write_text(text)

    def edit(self, name):
        text = (self.src / name).read_text()
        self.write(name, f"{text}extern const int edit{len(text)};\n")

    def more(self, text):
        self.write("CMakeLists.txt", f"{PROJECT}{text}\n")

    def flags(self, text):
        self.more(f"target_compile_options(app PRIVATE {text})")

    def move(self, name):
        """Another checkout, with a build directory of its own."""
        self.src = shutil.copytree(self.src, self.root / name / "src")
        self.out = self.root / name / "build"

    def become(self, name):
        """Another machine, which has only the remote store in common with the last."""
        self.move(name)
        self.cache, self.keeps_its_ledger = self.root / name / "ccache", False
        store = self.environment.get("CCACHE_REMOTE_STORAGE", f"file:{self.root}/store")
        self.environment = {"CCACHE_DIR": str(self.cache), "CCACHE_REMOTE_STORAGE": store}

    def ask(self, *arguments):
        return self.shell([self.ccache, *arguments])

    def shell(self, command):
        return subprocess.check_output(command, env={**os.environ, **self.environment}, text=True)

    def apply(self, cause):
        """Run the fix as a user would paste it."""
        self.shell(["bash", "-ec", f"PATH={os.path.dirname(self.ccache)}:$PATH\n{cause['fix']}"])

    def configure(self):
        shutil.rmtree(self.out, ignore_errors=True)
        options = (f"={self.cxx}", "_FORCED=ON", f"_LAUNCHER={self.ccache}")
        command = [self.cmake, "-S", self.src, "-B", self.out, "-G", self.generator]
        self.shell(command + [f"-DCMAKE_CXX_COMPILER{each}" for each in options])

    def build(self, *flags, is_clean=True, status=0):
        """What `misses` then says."""
        if is_clean:
            self.configure()
        if not self.keeps_its_ledger:
            shutil.rmtree(os.environ["PCHWATCH_STATE_DIR"], ignore_errors=True)
        if self.loses_its_cache:
            shutil.rmtree(self.cache, ignore_errors=True)
        before = self.counters()
        command = [self.cmake, "--build", self.out, "-j", "2"]
        done = pchwatch("run", *flags, "--", *command, env=self.environment)
        self.said = done.stderr
        assert done.returncode == status and "not explained" not in self.said, done
        report = misses(self.out)
        hits, missed = (now - was for now, was in zip(self.counters(), before, strict=True))
        assert (report["hits"], report["misses"]) == (hits, missed)
        return report

    def counters(self):
        found = dict(line.split("\t") for line in self.ask("--print-stats").splitlines())
        hits = int(found["direct_cache_hit"]) + int(found["preprocessed_cache_hit"])
        return hits, int(found["cache_miss"])

    def doctor(self, *flags):
        return pchwatch_json("doctor", self.out, *flags, env=self.environment)


def misses(*args):
    status, report = pchwatch_json("misses", *args)
    lost = report["misses"] + report["uncacheable"]
    assert (status, report["compiles"]) == (0, report["hits"] + lost)
    assert sum(each["count"] for each in report["causes"]) == lost
    return report


def counts(report):
    return sorted((each["id"], each["count"], each["avoidable"]) for each in report["causes"])


def only(report, name, count, avoidable):
    assert counts(report) == [(name, count, avoidable)], report
    assert bool(report["causes"][0]["fix"]) == avoidable
    return report["causes"][0]
