"""CI jobs on runners that keep nothing but the cache: each has a new tree and a new ledger."""

import json
import os
import shutil
import subprocess

from tests.support.lab import SLOPPINESS
from tests.support.processes import PCHWATCH
from tests.support.tools import tool

MAIN = """\
#include <stdio.h>
int one(void), two(void);
int main(void) { printf("%d %d", one(), two()); }
"""


class Runner:
    """A C program of three sources under make. It prints LIMIT and 2."""

    def __init__(self, top, cc="gcc", flags="", ccache="ccache", depend="-MD"):
        self.top, self.root, self.cache = top, top / "checkout", top / "ccache"
        self.cc, self.flags, self.ccache, self.depend = tool(cc), flags, tool(ccache), depend
        self.variables = {"CCACHE_DIR": str(self.cache), "CCACHE_SLOPPINESS": SLOPPINESS}
        self.log, self.jobs = "", 0
        (self.root / "first").mkdir(parents=True)
        self.write("stock/limit.h", "#define LIMIT 10\n")
        self.write("stock/common.h", "/* a comment */\nenum { TWO = 2 };\n")
        self.write(
            "one.c", "#include <common.h>\n#include <limit.h>\nint one(void) { return LIMIT; }\n"
        )
        self.write("two.c", "#include <common.h>\nint two(void) { return TWO; }\n")
        self.write("main.c", MAIN)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def makefile(self, launcher):
        compile_ = f"{launcher} {self.cc} -Ifirst {self.flags} -isystem stock {self.depend}"
        rules = f"app: main.o one.o two.o ; {self.cc} $^ -o $@\n"
        self.write("Makefile", f"{rules}%.o: %.c ; {compile_} -c $< -o $@\n")

    def build(self, *prefix, **variables):
        """From clean. Returns the status."""
        for each in (*self.root.glob("*.[od]"), self.root / "app"):
            each.unlink(missing_ok=True)
        self.makefile(self.ccache)
        self.jobs += 1
        state = {"PCHWATCH_STATE_DIR": str(self.top / f"state{self.jobs}")}
        env = {**os.environ, **self.variables, **state, **variables}
        command = [*map(str, prefix), tool("make"), "-s"]
        done = subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True)
        self.log = done.stdout + done.stderr
        assert "not checked" not in self.log, self.log
        return done.returncode

    def job(self, *flags, **variables):
        """Under `run`. Returns its report."""
        words = flags if "--" in flags else (*flags, "--")
        status = self.build(PCHWATCH, "run", "--report", self.top / "report", *words, **variables)
        report = json.loads((self.top / "report").read_text())
        assert report["status"] == status, self.log
        return report

    def close(self):
        """It leaves no process behind."""

    def output(self):
        return subprocess.check_output([self.root / "app"], text=True)

    def lose_the_local_cache(self):
        shutil.rmtree(self.cache)

    def counters(self):
        env = {**os.environ, **self.variables}
        lines = subprocess.check_output([self.ccache, "--print-stats"], env=env, text=True)
        rows = (line.split("\t") for line in lines.splitlines())
        return {name: count for name, count in rows if name.endswith(("_hit", "_miss", "_write"))}


def ways(report):
    """How many were verified by their compile, by receipts and by proofs."""
    assert (report["status"], report["unverified"]) == (0, 0), report
    return tuple(report["verified_by"][way] for way in ("compile", "receipt", "proof"))


def blamed(report):
    return [(e["cause"], *map(os.path.basename, e["inputs"])) for e in report["wrong"]]
