"""Random histories of jobs under plain `run`, on runners that keep nothing but the cache.

The truth is what a build with no cache prints. `python -m tests.stress.runner_model [COUNT]` plays
that many histories.
"""

import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.support.lab import SLOPPINESS
from tests.support.runner import Runner

JOBS = 6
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
}
SPELLINGS = ("--include-directory=odd", "-iprefix ./ -iwithprefixbefore odd", "-Wp,-Iodd", "-Iodd")
SETTINGS = (
    {"CCACHE_DEPEND": "1"},
    {"CCACHE_SLOPPINESS": f"{SLOPPINESS},system_headers"},
    {"CCACHE_IGNOREHEADERS": "stock"},
)


class Job(NamedTuple):
    seed: int
    hits: int  # of a job that found receipts and no fault
    by_receipt: int
    was_healed: bool
    violation: str | None


class _WithPch(Runner):
    def makefile(self, launcher):
        super().makefile(launcher)
        is_clang = "clang" in self.real
        pch = "pre.h.pch" if is_clang else "pre.h.gch"
        flags = f"-Ifirst {self.flags} -isystem stock {self.depend}"
        flags += " -Xclang -fno-pch-timestamp" if is_clang else " -fpch-preprocess"
        use = f"-Xclang -include-pch -Xclang {pch}" if is_clang else "-include pre.h"
        (self.root / pch).unlink(missing_ok=True)
        with open(self.root / "Makefile", "a") as file:
            print(f"{pch}: pre.h ; {launcher} {self.cc} {flags} -x c-header -c $< -o $@", file=file)
            print(f"two.o: two.c {pch} ; {launcher} {self.cc} {flags} {use} -c $< -o $@", file=file)


def set_up(pick, top):
    has_pch, is_script = pick.random() < 0.4, pick.random() < 0.3
    ci = (_WithPch if has_pch else Runner)(
        top,
        pick.choice(["gcc", "clang-19"]),
        f"{pick.choice(SPELLINGS)} {pick.choice(['', '-O2', '-g'])}",
        pick.choice(["ccache", "ccache-4.14"]),
        pick.choice(["-MD", "-MMD", ""]),
    )
    ci.real = ci.cc
    for each in SETTINGS:
        ci.variables |= each if pick.random() < 0.25 else {}
    if pick.random() < 0.3:
        ci.variables["CCACHE_REMOTE_STORAGE"] = f"file:{top}/store"
    ci.write("one.c", ONE)
    ci.write("odd/other.h", "")
    ci.write("pre.h", EVENTS["precompiled"][1].format(1))
    ci.write("site.flags", "-DSCRIPTED=1\n")
    terms = ["TWO", *(["10 * PRE"] if has_pch else []), *(["100 * SCRIPTED"] if is_script else [])]
    ci.write("two.c", f"#include <common.h>\nint two(void) {{ return {' + '.join(terms)}; }}\n")
    if is_script:
        ci.cc = ci.root / os.path.basename(ci.real)
        ci.write(ci.cc.name, f'#!/bin/sh\nexec {ci.real} $(cat "{ci.root}/site.flags") "$@"\n')
        ci.cc.chmod(0o755)
    return ci


def output_of(ci, **variables):
    assert ci.build(**variables) == 0, ci.log
    return ci.output()


def run_history(seed):
    with tempfile.TemporaryDirectory() as directory:
        os.environ["PCHWATCH_CONFIG"] = os.devnull
        pick, jobs, events = random.Random(seed), [], []
        ci = set_up(pick, Path(directory).resolve())
        for number in range(JOBS):
            for event in pick.sample(sorted(EVENTS), pick.randint(0, 2)) if number else ():
                name, text = EVENTS[event]
                events.append(event)
                if text is None:
                    (ci.root / name).unlink(missing_ok=True)
                else:
                    ci.write(name, text.format(pick.randint(1, 3)))
            if number and "CCACHE_REMOTE_STORAGE" in ci.variables:
                ci.lose_the_local_cache()
            truth = output_of(ci, CCACHE_DISABLE="1")
            would_be_right = output_of(ci, CCACHE_READONLY="1") == truth
            report = ci.job()
            violation = None
            if report["status"]:
                violation = "a good build failed"
            elif subprocess.check_output([ci.root / "app"], text=True) != truth:
                violation = "a wrong program passed"
            elif would_be_right and any(each["kind"] != "pch" for each in report["wrong"]):
                violation = "a right file was accused"
            about = f"{ci.cc} {ci.flags} {ci.depend} {ci.ccache} {ci.variables}\n{events}\n{ci.log}"
            events.append("job")
            is_plain = number > 0 and report["runs"] == 1 and not report["wrong"]
            hits, by_receipt = report["losses"]["hits"], report["verified_by"]["receipt"]
            counts = (hits, by_receipt) if is_plain else (0, 0)
            jobs.append(
                Job(seed, *counts, report["runs"] > 1, violation and f"{violation}: {about}")
            )
        return jobs


def main():
    count, first = (int(each) for each in [*sys.argv[1:], *["500", "0"][len(sys.argv) - 1 :]])
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        histories = pool.map(run_history, range(first, first + count))
        jobs = [each for history in histories for each in history]
    hits, by_receipt = sum(e.hits for e in jobs), sum(e.by_receipt for e in jobs)
    print(f"{count} histories, {len(jobs)} jobs, {sum(e.was_healed for e in jobs)} of them healed")
    print(f"later jobs with no fault had {hits} hits, of which {by_receipt} needed no proof")
    violations = [f"seed {each.seed}: {each.violation}" for each in jobs if each.violation]
    print(*violations, f"{len(violations)} violations", sep="\n")
    return int(bool(violations))


if __name__ == "__main__":
    sys.exit(main())
