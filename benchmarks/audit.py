"""The screen on large trees, and `audit --all` beside a build with no cache."""

import json
import os
import random
import subprocess
from itertools import product

from benchmarks.common import median_seconds, new_directory, peak_megabytes, report, workspace
from tests.support import lab
from tests.support.processes import PCHWATCH

OBJECTS = 2_000
HEADERS = 300  # that each object reads: those of its library, and the rest from a common pool
PER_LIBRARY = 20
_POOL = 1_000
_TEXT = "".join(
    f"// line {number} of a comment that stands for declarations\n" for number in range(80)
)


def large_tree(count, generator, is_flat):
    """Each library has a search path of its own. The headers declare little, to compile fast.

    A source names 39 headers, which name the rest. In a flat tree it names all 300 itself.
    """
    name = f"screen-{count}-{generator[0]}" + "-nested" * (not is_flat)
    tree = lab.Tree(workspace() / name, "g++", None, generator)
    if (tree.root / "ready").exists():
        return tree
    pick, lines = random.Random(0), ["cmake_minimum_required(VERSION 3.20)", "project(large CXX)"]

    def write(name, names):
        (tree.src / name).parent.mkdir(parents=True, exist_ok=True)
        tree.write(name, "".join(f'#include "{each}"\n' for each in names) + f"// {name}\n{_TEXT}")

    pool = [f"common/d{number % 20}/h{number}.h" for number in range(_POOL)]
    groups = [pool[at : at + 10] for at in range(0, _POOL, 10)]
    for first, *others in groups:
        write(f"include/{first}", [] if is_flat else others)
        for name in others:
            write(f"include/{name}", [])
    for library in range(count // PER_LIBRARY):
        own = [f"own{number}.h" for number in range(10)]
        sources = [f"lib{library}/s{number}.cpp" for number in range(PER_LIBRARY)]
        for name in own:
            write(f"lib{library}/{name}", [])
        for name in sources:
            chosen = pick.sample(groups, (HEADERS - len(own)) // 10)
            write(name, own + [each for group in chosen for each in group[: 10 if is_flat else 1]])
        lines.append(f"add_library(lib{library} OBJECT {' '.join(sources)})")
        lines.append(
            f"target_include_directories(lib{library} PRIVATE lib{library} override include)"
        )
    tree.write("CMakeLists.txt", "\n".join(lines) + "\n")
    lab.require(tree.configure().build(), "a good build")
    (tree.root / "ready").touch()
    return tree


def screen(count, generator, is_flat=False):
    tree, state = large_tree(count, generator, is_flat), new_directory("state")
    command = [PCHWATCH, "audit", tree.out, "--state-dir", state, "--json"]
    found = json.loads(subprocess.check_output(command))
    assert found["artefacts"] == found["unverified"] == count, found
    return median_seconds([command], rounds=5)[0], peak_megabytes(command)


def library_tree():
    """Forty compiles that use the standard library, with no cache."""
    tree = lab.Tree(new_directory("proof"), "g++", None, options=("-DCMAKE_CXX_FLAGS=-O2 -g",))
    names = [f"s{number}.cpp" for number in range(40)]
    for number, name in enumerate(names):
        body = f"std::map<std::string, int> m; m[std::to_string(x)] = {number}; return m.size();"
        tree.write(name, f"#include <map>\n#include <string>\nint f{number}(int x) {{ {body} }}\n")
    project = "cmake_minimum_required(VERSION 3.20)\nproject(proof CXX)\n"
    tree.write("CMakeLists.txt", f"{project}add_library(proof OBJECT {' '.join(names)})\n")
    lab.require(tree.configure().build(), "a good build")
    return tree


def main():
    for is_flat, generator in product((True, False), ("Unix Makefiles", "Ninja")):
        seconds, memory = screen(OBJECTS, generator, is_flat)
        what = f"the screen of {OBJECTS} objects, {generator}" + ", flat" * is_flat
        report(what, seconds, 1, " s", f"{memory:.0f} MB")
    larger, memory = screen(5 * OBJECTS, "Ninja")
    report(
        "five times the objects", larger / seconds, 5, " times", f"{larger:.2f} s, {memory:.0f} MB"
    )
    tree, jobs = library_tree(), str(os.cpu_count())
    ninja = ["ninja", "-C", tree.out]
    prove = [
        PCHWATCH,
        "audit",
        tree.out,
        "--all",
        "-j",
        jobs,
        "--state-dir",
        new_directory("state"),
    ]
    ours, build = median_seconds([prove], [[*ninja, "-t", "clean"], [*ninja, "-j", jobs]], rounds=5)
    report("--all", ours / build, 1.15, " times", f"{ours:.1f} s; the build: {build:.1f} s")
