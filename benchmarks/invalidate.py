"""`invalidate`, beside compiling that PCH with no cache."""

import shlex
import subprocess

from benchmarks.common import median_seconds, new_directory, one_pch, report
from tests.support.processes import PCHWATCH


def main():
    for cxx in ("clang++-22", "g++"):
        tree, state = one_pch(cxx), new_directory("state")
        target = tree.pch.relative_to(tree.out)
        step = subprocess.check_output(
            ["ninja", "-t", "commands", "-s", target], cwd=tree.out, text=True
        )
        step = step.replace(f"-o {target}", f"-o {shlex.quote(str(state))}/out")
        compile_it = ["sh", "-c", f"cd {shlex.quote(str(tree.out))}; CCACHE_DISABLE=1 {step}"]
        invalidate = [PCHWATCH, "invalidate", "--all", "--state-dir", state, tree.out]
        ours, peer = median_seconds([invalidate], [compile_it], rounds=3)
        report(
            f"{cxx}, against one compile",
            ours / peer,
            1.2,
            " times",
            f"{ours:.1f} s against {peer:.1f} s",
        )
