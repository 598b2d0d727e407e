"""Trees over LLVM's real headers, and how a whole process is timed."""

import atexit
import compileall
import functools
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import pchwatch
from tests.support import lab
from tests.support.processes import PCHWATCH


@functools.cache
def workspace():
    """BENCH_DIR keeps the trees from one run to the next. They take minutes to build."""
    compileall.compile_dir(Path(pchwatch.__file__).parent, quiet=1)  # as pip leaves it
    if kept := os.environ.get("BENCH_DIR"):
        directory = Path(kept).resolve()
        directory.mkdir(exist_ok=True)
    else:
        directory = Path(tempfile.mkdtemp(prefix="pchwatch-bench-")).resolve()
        atexit.register(shutil.rmtree, directory)
    absent = str(directory / "absent")  # no settings file and no ledger
    os.environ.update(XDG_CONFIG_HOME=absent, PCHWATCH_STATE_DIR=absent)
    return directory


def new_directory(name):
    path = workspace() / name
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    return path


def _tree(name, cxx, scenario):
    tree = lab.Tree(workspace() / name, cxx)
    if not (tree.root / "ready").exists():
        scenario(tree)
        (tree.root / "ready").touch()
    return tree


def eleven_pchs():
    return _tree("healthy", "clang++-22", lab.llvm_healthy)


def poisoned():
    return _tree("revert", "clang++-22", lab.llvm_revert)


def one_pch(cxx):
    return _tree(f"one-{cxx}", cxx, lambda tree: lab.llvm_tree(tree, libraries=1))


def give_receipts(root, *targets):
    """Build under `run` with a ledger of its own, so that the cache has a receipt for each file."""
    with tempfile.TemporaryDirectory() as state:
        ours = [PCHWATCH, "run", "--strict", "--state-dir", state, "--"]
        subprocess.run([*ours, "ninja", "-C", root, *targets], check=True, capture_output=True)


def median_seconds(*contenders, rounds=15):
    """Each contender is a list of commands. They take turns, so that all meet the same noise."""
    times = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for commands, taken in zip(contenders, times, strict=True):
            start = time.perf_counter()
            for command in commands:
                subprocess.run(command, check=True, capture_output=True)
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]


def peak_megabytes(command):
    done = subprocess.run(
        ["time", "-f", "%M", *command], capture_output=True, text=True, check=True
    )
    return int(done.stderr.split()[-1]) * 1024 / 1e6


def report(what, value, limit, unit="", detail=""):
    """`limit` is None for a figure that has no target."""
    if limit is not None:
        detail = f"(target {limit:g}{unit}: {'met' if value <= limit else 'MISSED'}) {detail}"
    print(f"{what}: {value:.3g}{unit} {detail}", flush=True)
