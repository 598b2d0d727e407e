"""Random histories of jobs under plain `run`, on runners that keep nothing but the cache.

The truth is what a build with no cache prints. `python -m tests.stress.runner_model [COUNT [FIRST
[CACHE]]]` plays that many histories from that seed on, by default with each cache.
"""

import contextlib
import multiprocessing
import os
import platform
import random
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import redis

from pchwatch.system.endpoints import is_listening
from tests.support.lab import SLOPPINESS
from tests.support.processes import free_port, wait_for
from tests.support.runner import Runner
from tests.support.sccache import Sccache
from tests.support.tools import tool

JOBS = 6
HISTORIES = {"ccache": 500, "sccache": 200}
ONE = """\
#include <common.h>
#include <limit.h>
#if __has_include(<site.h>)
#include <site.h>
#else
#define SITE 0
#endif
#if __has_include("flag.h")
#define FLAG 1000
#else
#define FLAG 0
#endif
int one(void) { return LIMIT + 100 * SITE + FLAG; }
"""
# By event: the file, and its text. None takes it away.
EVENTS = {
    "edit": ("stock/limit.h", "#define LIMIT 1{}\n"),
    "comment": ("stock/common.h", "/* comment {} */\nenum {{ TWO = 2 }};\n"),
    "shadow": ("first/limit.h", "#define LIMIT 2{}\n"),
    "unshadow": ("first/limit.h", None),
    "odd shadow": ("odd/limit.h", "#define LIMIT 3{}\n"),
    "odd unshadow": ("odd/limit.h", None),
    "new header": ("stock/site.h", "#define SITE {}\n"),
    "lost header": ("stock/site.h", None),
    "new flag": ("flag.h", ""),
    "lost flag": ("flag.h", None),
    "behind the script": ("site.flags", "-DSCRIPTED={}\n"),
    "precompiled": ("pre.h", "enum {{ A1 = 1, A2, A3 }};\n#define PRE A{}\n"),
    "option file": ("seed", "*cc1:\n+ -DSPECIFIED={}\n\n"),  # GCC's specs, and any text for clang
    "moved line": (
        "stock/line.h",
        "/* {0} */\n#line {0}\nint line(void) {{ return __builtin_LINE(); }}\n",
    ),
    "module": ("m.cppm", "export module m;\nexport constexpr int imported = {};\n"),
}
# By feature: what it adds to two.c, and to the sum that the program prints.
TERMS = {
    "pch": ("", "10 * PRE"),
    "script": ("", "100 * SCRIPTED"),
    "specs": ("", "1000 * SPECIFIED"),
    "layout": (
        "struct __attribute__((randomize_layout)) box { char a, b, c, d, e, f, g, h; };",
        "1000 * __builtin_offsetof(struct box, a)",
    ),
    "line": ("#include <line.h>", "1000000 * line()"),
    "module": ("int three(void);", "10000 * three()"),
    "native": ("#ifdef __3dNOW__\n#define CPU 1\n#else\n#define CPU 2\n#endif", "100000 * CPU"),
}
FLAGS = {
    "specs": "-specs=seed",
    "layout": "-frandomize-layout-seed-file=seed",
    "native": "-march=native",
}
# As Conan and pip do: copy the sources, build, keep the product, and delete the rest.
THROW_AWAY = """\
cp -r . ../work && "$@" -C ../work
status=$?
cp ../work/app .
rm -rf ../work
exit $status
"""
SPELLINGS = ("--include-directory=odd", "-iprefix ./ -iwithprefixbefore odd", "-Wp,-Iodd", "-Iodd")
SETTINGS = (
    {"CCACHE_DEPEND": "1"},
    {"CCACHE_SLOPPINESS": f"{SLOPPINESS},system_headers"},
    {"CCACHE_IGNOREHEADERS": "stock"},
)


class Job(NamedTuple):
    seed: int
    features: frozenset[str]
    right_hits: int  # of a later job that ran once
    compiled_afresh: int  # of those
    has_new_tools: bool  # or option files. Only a compile can tell whom that has left right
    was_healed: bool
    violation: str | None


class _Project(Runner):
    def __init__(self, pick, top):
        self.real = pick.choice(["gcc", "clang-19"])
        self.features = features = self._choose_features(pick)
        flags = [pick.choice(SPELLINGS), pick.choice(["", "-O2", "-g"])]
        flags += [flag for name, flag in FLAGS.items() if name in features]
        ccache, depend = pick.choice(["ccache", "ccache-4.14"]), pick.choice(["-MD", "-MMD", ""])
        super().__init__(top, self.real, " ".join(flags), ccache, depend)
        self.step = ("sh", "step") if "deleted" in features else ()
        self._set_up_the_cache(pick)
        self._write_sources()

    def truth(self):
        return self.program(CCACHE_DISABLE="1")

    def program_from_the_cache(self):
        """What it would give without `run`. It is left as it is."""
        return self.program(CCACHE_READONLY="1")

    def _choose_features(self, pick):
        return _features_for(pick, self.real)

    def _set_up_the_cache(self, pick):
        for each in SETTINGS:
            self.variables |= each if pick.random() < 0.25 else {}
        if "specs" in self.features:
            self.variables["CCACHE_IGNOREOPTIONS"] = "-specs=*"
        if "store" in self.features:
            self.variables["CCACHE_REMOTE_STORAGE"] = f"file:{self.top}/store"

    def _write_sources(self):
        for event in ("precompiled", "behind the script", "option file", "module", "moved line"):
            self.write(EVENTS[event][0], EVENTS[event][1].format(1))
        terms = [term for name, term in TERMS.items() if name in self.features]
        lines = ["#include <common.h>", *(each[0] for each in terms)]
        total = " + ".join(["TWO", *(each[1] for each in terms)])
        self.write("two.c", "\n".join([*lines, f"int two(void) {{ return {total}; }}\n"]))
        self.write("one.c", ONE)
        self.write("three.cpp", 'import m;\nextern "C" int three() { return imported; }\n')
        self.write("odd/other.h", "")
        self.write("step", THROW_AWAY)
        if "script" in self.features:
            flags = f'$(cat "{self.root}/site.flags")'
            self.write(self.real, f'#!/bin/sh\nexec {self.cc} {flags} "$@"\n')
            self.cc = self.root / self.real
            self.cc.chmod(0o755)

    def makefile(self, launcher):
        super().makefile(launcher)
        for each in (*self.root.glob("*.[gp]ch"), *self.root.glob("*.pcm")):
            each.unlink()
        rules = self._rules_of_the_pch(launcher) if "pch" in self.features else []
        if "module" in self.features:
            cxx = f"{self.cc} -std=c++20"
            importing = f"{launcher} {cxx} -fprebuilt-module-path=. {self.depend}"
            rules += [
                "app: three.o m.o",
                f"m.pcm: m.cppm ; {cxx} --precompile $< -o $@",
                f"m.o: m.pcm ; {cxx} -c $< -o $@",
                f"three.o: three.cpp m.pcm ; {importing} -c $< -o $@",
            ]
        with open(self.root / "Makefile", "a") as file:
            print(*rules, sep="\n", file=file)

    def _rules_of_the_pch(self, launcher):
        is_clang = "clang" in self.real
        pch = "pre.h.pch" if is_clang else "pre.h.gch"
        flags = f"-Ifirst {self.flags} -isystem stock {self.depend}"
        flags += " -Xclang -fno-pch-timestamp" if is_clang else " -fpch-preprocess"
        use = f"-Xclang -include-pch -Xclang {pch}" if is_clang else "-include pre.h"
        return [
            f"{pch}: pre.h ; {launcher} {self.cc} {flags} -x c-header -c $< -o $@",
            f"two.o: two.c {pch} ; {launcher} {self.cc} {flags} {use} -c $< -o $@",
        ]

    def change(self, pick):
        """What happens between two jobs. Returns its names."""
        events = pick.sample(sorted(EVENTS.keys() - {"moved line"}), pick.randint(0, 2))
        events += [e for f, e in _OWN_EVENTS.items() if f in self.features and pick.random() < 0.25]
        for name, text in map(EVENTS.get, events):
            if text is None:
                (self.root / name).unlink(missing_ok=True)
            else:
                self.write(name, text.format(pick.randint(1, 3)))
        if "native" in self.features and pick.random() < 0.4:
            events.append("another processor")
            if not self.variables.pop("CCACHE_PREFIX", None):
                self.variables |= {"CCACHE_PREFIX": tool("qemu-x86_64"), "QEMU_CPU": "max"}
        if "store" in self.features:
            self.lose_the_local_cache()
        return events

    def program(self, **variables):
        """What a build without `run` prints. Another processor may also change only its bytes."""
        assert self.build(*self.step, **variables) == 0, self.log
        return self.output(), "native" in self.features and (self.root / "app").read_bytes()


class _SccacheProject(_Project):
    """Its store is Redis. With "old server", each job finds one running that keeps no log."""

    def _choose_features(self, pick):
        more = {name for name in ("line", "old server") if pick.random() < 0.25}
        return _features_for(pick, self.real) - {"native"} | more

    def _set_up_the_cache(self, pick):
        self.ccache, self.cache = (
            tool(pick.choice(["sccache", "sccache-0.16"])),
            self.top / "sccache",
        )
        self.server = Sccache(self.ccache, self.cache, free_port())
        self.variables, self._store = self.server.variables, None
        if pick.random() < 0.15:
            self.variables["SCCACHE_DIRECT"] = "false"
        if "store" in self.features:
            port, options = str(free_port()), ("--bind", "127.0.0.1", "--save", "")
            command = [tool("redis-server"), "--port", port, *options]
            self._store = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            self._client = redis.Redis(port=int(port))
            self.variables["SCCACHE_REDIS_ENDPOINT"] = f"redis://127.0.0.1:{port}"
            wait_for(lambda: is_listening(int(port)))

    def close(self):
        self.server.stop()
        if self._store:
            self._store.kill()
            self._store.wait()

    def job(self, *flags, **variables):
        self.server.stop()
        if "old server" in self.features:
            self.server.ask("--start-server")
        return super().job(*flags, **variables)

    def lose_the_local_cache(self):
        shutil.rmtree(self.cache, ignore_errors=True)

    def truth(self):
        launcher, self.ccache = self.ccache, ""
        found, self.ccache = self.program(), launcher
        return found

    def program_from_the_cache(self):
        self.server.stop()
        shutil.rmtree(copy := self.top / "copy", ignore_errors=True)
        if self.cache.exists():
            shutil.copytree(self.cache, copy)
        if self._store:
            for key in self._client.scan_iter():
                self._client.copy(key, key, destination_db=1, replace=True)
        status = self.build(*self.step, SCCACHE_DIR=str(copy), SCCACHE_REDIS_DB="1")
        return None if status else (self.output(), False)


PROJECTS = {"ccache": _Project, "sccache": _SccacheProject}
_OF_THE_TOOLS = {
    "specs": "option file",
    "layout": "option file",
    "script": "behind the script",
    "native": "another processor",
}
_OWN_EVENTS = {
    "specs": "option file",
    "layout": "option file",
    "module": "module",
    "line": "moved line",
}


def _features_for(pick, compiler):
    chances = {"pch": 0.4, "script": 0.3, "store": 0.3, "deleted": 0.25}
    chances |= (
        {"specs": 0.25, "native": 0.3} if compiler == "gcc" else {"layout": 0.25, "module": 0.25}
    )
    found = {name for name, chance in chances.items() if pick.random() < chance}
    if "script" in found or platform.machine() != "x86_64":  # the emulator runs neither
        found.discard("native")
    return frozenset(found)


def _play_job(ci, seed, is_first, events):
    truth = ci.truth()
    would_be_right = ci.program_from_the_cache() == truth
    report = ci.job("--", *ci.step)
    accused = [each for each in report["wrong"] if each["kind"] != "pch"]
    violation = None
    if report["status"]:
        violation = "a good build failed"
    elif ci.output() != truth[0]:
        violation = "a wrong program passed"
    elif would_be_right and accused:
        violation = "a right file was accused"
    if violation:
        about = (ci.cc, ci.flags, ci.depend, ci.ccache, sorted(ci.features), ci.variables)
        violation += f": {' '.join(map(str, about))}\n{events}\n{ci.log}"
    counts = (0, 0)
    if not is_first and report["runs"] == 1:
        afresh = sum(map(int, re.findall(r"(\d+) by compiling afresh", ci.log)))
        wrong = len(report["wrong"])
        counts = (report["losses"]["hits"] - wrong, max(0, afresh - wrong) + report["unverified"])
    has_new_tools = any(
        event in events[-1] for f, event in _OF_THE_TOOLS.items() if f in ci.features
    )
    return Job(seed, ci.features, *counts, has_new_tools, bool(report["wrong"]), violation)


def run_history(seed, cache="ccache"):
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        os.environ["PCHWATCH_CONFIG"] = os.devnull
        pick, jobs, events = random.Random(seed), [], []
        ci = PROJECTS[cache](pick, Path(directory).resolve())
        stack.callback(ci.close)
        for number in range(JOBS):
            events.append(ci.change(pick) if number else [])
            jobs.append(_play_job(ci, seed, number == 0, events))
        return jobs


def main():
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    counts = {name: int(sys.argv[1]) if sys.argv[1:] else n for name, n in HISTORIES.items()}
    return max([play(name, counts[name], first) for name in sys.argv[3:] or counts])


def play(cache, count, first):
    jobs = []
    # A fork would hand out the same ports as its siblings.
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        for history in pool.map(partial(run_history, cache=cache), range(first, first + count)):
            jobs += history
            for each in (each for each in history if each.violation):
                print(f"seed {each.seed}: {each.violation}", flush=True)
    groups = {"all": jobs, "the same tools": [each for each in jobs if not each.has_new_tools]}
    for feature in sorted(frozenset().union(*(each.features for each in jobs))):
        groups[feature] = [each for each in jobs if feature in each.features]
    for name, own in groups.items():
        hits, afresh = sum(e.right_hits for e in own), sum(e.compiled_afresh for e in own)
        print(
            f"{name}: {len(own)} jobs, {sum(e.was_healed for e in own)} healed; "
            f"of {hits} right hits in later jobs, {hits - afresh} were verified with no compile"
        )
    violations = sum(bool(each.violation) for each in jobs)
    print(f"{cache}: {count} histories, {violations} violations")
    return int(bool(violations))


if __name__ == "__main__":
    sys.exit(main())
