"""The build systems that are known. Each is imported when it is first needed."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from pchwatch.builds.base import Tree


class BuildSystem(NamedTuple):
    tree: str  # module.Class
    markers: tuple[str, ...] = ()  # a directory that holds one of these is such a tree
    programs: tuple[str, ...] = ()  # that build in it
    lists_pchs: bool = True  # if not, they are looked for on disk


MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
RECORDED, LOOSE = "recorded", "loose"

# The first match wins.
BUILD_SYSTEMS = {
    "ninja": BuildSystem("ninja.NinjaTree", ("build.ninja",), ("ninja", "ninja-build", "samu")),
    "cmake-make": BuildSystem(
        "make.CMakeMakeTree", ("CMakeFiles/Makefile.cmake",), ("make", "gmake")
    ),
    "make": BuildSystem("plain_make.PlainMakeTree", MAKEFILES, ("make", "gmake"), lists_pchs=False),
    "compdb": BuildSystem("compdb.CompdbTree", ("compile_commands.json",), lists_pchs=False),
    RECORDED: BuildSystem("recorded.RecordedTree", lists_pchs=False),
    LOOSE: BuildSystem("loose.LooseFiles", lists_pchs=False),
}

PROGRAMS = frozenset(name for each in BUILD_SYSTEMS.values() for name in each.programs)
# What the executable of a ninja or a make holds, under any name.
PROGRAM_TEXTS = (b"ninja_required_version", b"MAKEFILE_LIST")
# Paths, from a tree's root, that are there for as long as the tree is.
GENERATED_MARKERS = tuple(m for e in BUILD_SYSTEMS.values() if e.lists_pchs for m in e.markers)
# Names in a directory's listing that make it worth a closer look.
MARKER_NAMES = frozenset(m.partition("/")[0] for e in BUILD_SYSTEMS.values() for m in e.markers)


def is_generated(root: str) -> bool:
    return any(os.path.exists(f"{root}/{marker}") for marker in GENERATED_MARKERS)


def load(kind: str, root: str, pchs: Sequence[str] = ()) -> Tree:
    module, name = BUILD_SYSTEMS[kind].tree.split(".")
    tree: Tree = getattr(import_module(f"{__package__}.{module}"), name)(root, pchs)
    return tree
