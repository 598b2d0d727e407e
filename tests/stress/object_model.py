"""Random histories of what no cache's record shows, with each audit held against the truth.

Each object yields one number, which the program prints. The truth is what a build with no cache,
from clean, prints. `python -m tests.stress.object_model [COUNT]` plays that many histories.
"""

import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.support import lab
from tests.support.objects import PROJECT
from tests.support.processes import PCHWATCH, pchwatch_json
from tests.support.tools import tool

STEPS = 6
_ASK = "#if __has_include(<{}>)\n{}\n#else\n#define VALUE 1\n#endif\n"
UNITS = {
    "hidden": '#include "limit.h"\nint hidden() { return LIMIT; }\n',
    "nested": '#include "outer.h"\nint nested() { return 2 * LIMIT; }\n',
    "unmoved": '#include "limit.h"\nint unmoved() { return 7; }\n',
    "included": _ASK.format("site.h", "#include <site.h>") + "int included() { return VALUE; }\n",
    "asked": _ASK.format("flag.h", "#define VALUE 2") + "int asked() { return VALUE; }\n",
    "embedded": 'asm(".section .rodata\\nbyte: .inc" "bin \\"SRC/byte.txt\\"\\n.text");\n'
    'extern "C" const char byte[];\nint embedded() { return byte[0]; }\n',
    "scripted": "int scripted() { return SITE; }\n",
    "dated": "const char *when = __TIME__;\nint dated() { return when[2]; }\n",
}
# By event: the file, and its text. None takes it away.
EVENTS = {
    "shadow": ("override/limit.h", "#define LIMIT {}\n"),
    "shadow beside": ("limit.h", "#define LIMIT {}\n"),
    "unshadow": ("override/limit.h", None),
    "edit": ("stock/limit.h", "#define LIMIT {}\n"),
    "new header": ("stock/site.h", "#define VALUE {}\n"),
    "lost header": ("stock/site.h", None),
    "new flag": ("override/flag.h", ""),
    "lost flag": ("override/flag.h", None),
    "embedded file": ("byte.txt", "{}"),
    "behind the script": ("site.flags", "-DSITE={}\n"),
}
FLAGS = ("", "-O2", "-g", "-O2 -g -gsplit-dwarf", "-O1 -flto")


class Step(NamedTuple):
    seed: int
    events: tuple[str, ...]
    wrong: int
    cure: str
    violation: str | None


class History:
    def __init__(self, seed, root):
        self.seed, self.events = seed, []
        self.pick = pick = random.Random(seed)
        self.real, flags = tool(pick.choice(["clang++-19", "g++"])), pick.choice(FLAGS)
        self.flags = flags if Path(self.real).name == "g++" else flags.replace("-flto", "")
        self.tree = tree = lab.Tree(
            root / "tree",
            str(root / "tree/src/c++"),
            tool(pick.choice(["ccache", "ccache-4.14"])),
            pick.choice(["Ninja", "Unix Makefiles"]),
            ("CCACHE_DEPEND=1",) * (pick.random() < 0.3),
            options=(f"-DCMAKE_CXX_FLAGS={self.flags}",),
        )
        self.state = ("--state-dir", root / "state", "--config", os.devnull)
        self.is_recorded = pick.random() < 0.5
        for folder in ("override", "stock"):
            (tree.src / folder).mkdir(parents=True)
        calls = "".join(f'int {name}(); printf("%d ", {name}());' for name in UNITS)
        files = {
            **{f"{name}.cpp": text.replace("SRC", str(tree.src)) for name, text in UNITS.items()},
            "main.cpp": f'extern "C" int printf(const char *, ...);\nint main() {{ {calls} }}\n',
            "CMakeLists.txt": PROJECT,
            "stock/limit.h": "#define LIMIT 1\n",
            "stock/outer.h": "#include <limit.h>\n",
            "byte.txt": "1",
            "site.flags": "-DSITE=1\n",
            "c++": f'#!/bin/sh\nexec {self.real} $(cat "{tree.src}/site.flags") "$@"\n',
        }
        for name, text in files.items():
            tree.write(name, text)
        (tree.src / "c++").chmod(0o755)
        tree.configure()

    def truth(self):
        src, app = self.tree.src, self.tree.root / "truth"
        command = [src / "c++", "-w", "-Ioverride", "-Istock", *src.glob("*.cpp"), "-o", app]
        subprocess.run(command, cwd=src, check=True)
        return subprocess.check_output([app], text=True)

    def act(self):
        for event in self.pick.sample(sorted(EVENTS), self.pick.randint(1, 3)):
            name, text = EVENTS[event]
            if text is None:
                (self.tree.src / name).unlink(missing_ok=True)
            else:
                self.tree.write(name, text.format(self.pick.randint(1, 3)))
            self.events.append(event)
        if self.pick.random() < 0.5:
            self.tree.configure()
            self.events.append("clean")

    def build(self, *flags):
        command = ["cmake", "--build", self.tree.out]
        prefix = [PCHWATCH, "run", *self.state, *flags, "--"] if flags else []
        return subprocess.run([*prefix, *command], capture_output=True, text=True)

    def observe(self):
        self.build(*["--no-repair"] * self.is_recorded)
        truth = self.truth()
        values = zip(UNITS, self.tree.output().split(), truth.split(), strict=True)
        wrong = {f"{name}.cpp.o" for name, served, right in values if served != right}
        cure = self.pick.choice(["none", "audit", "run"]) if wrong else "none"
        violation = self._violation(wrong, cure, truth)
        return Step(self.seed, tuple(self.events), len(wrong), cure, violation)

    def _violation(self, wrong, cure, truth):
        tree = self.tree
        screened = pchwatch_json("audit", tree.out, *self.state)[1]
        if screened["verified"] > len(UNITS) + 1 - len(wrong):
            return "the screen counted a wrong object as verified"
        report = pchwatch_json("audit", tree.out, "--all", *self.state)[1]
        accused = {Path(each["path"]).name for each in report["wrong"] + screened["wrong"]}
        if accused != wrong or len(report["wrong"]) != len(wrong) or report["unknown"]:
            return f"wrong: {sorted(wrong)}; accused: {sorted(accused)}; {report['unknown']}"
        if cure == "none":
            return None
        self.events.append(cure)
        if cure == "audit":
            status, done = pchwatch_json("audit", tree.out, "--repair", *self.state)
            if status or self.build().returncode:
                return f"the repair failed: {done['repairs']}"
        elif (done := self.build("--audit", "all")).returncode:
            return f"run failed: {done.stderr}"
        if tree.output() != truth:
            return f"the program is wrong after {cure}"
        if not tree.configure().build() or tree.output() != truth:
            return f"a clean build is wrong after {cure}"
        return None


def run_history(seed):
    with tempfile.TemporaryDirectory() as directory:
        history = History(seed, Path(directory).resolve())
        steps = [history.observe()]
        while len(steps) < STEPS and not steps[-1].violation:
            history.act()
            steps.append(history.observe())
        return steps


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        steps = [each for history in pool.map(run_history, range(count)) for each in history]
    wrong, audited = sum(each.wrong for each in steps), len(steps) * (len(UNITS) + 1)
    print(f"{count} histories, {len(steps)} builds, {audited} objects, {wrong} of them wrong")
    print("cures:", dict(Counter(each.cure for each in steps if each.wrong)))
    violations = [each for each in steps if each.violation]
    print(*violations, f"{len(violations)} violations", sep="\n")
    return int(bool(violations))


if __name__ == "__main__":
    sys.exit(main())
