"""Is a build running in a tree? Build tools hold no lock, so the process table has to tell."""

import os
import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from pchwatch.builds import generators, registry
from pchwatch.builds.toolchain import HARMLESS_WRAPPERS
from pchwatch.system import process_table
from pchwatch.util.files import is_within, read_if_present

_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".m", ".mm", ".h", ".hpp", ".hxx")
# GCC gives its compiler proper -quiet. The others have to be told of a PCH.
_MAY_USE_A_PCH = ("-quiet", "-cc1", "-include", "/Yu", "-Yu", "/Yc", "-Yc")
_OF_A_GENERATOR = ("CMakeCache.txt", "meson-private", "args.gn")
_SHELLS = ("sh", "bash", "dash")


def running_build(root: str, own_sessions: Collection[int] = ()) -> str | None:
    """A build tool or a compiler at work in the tree, in words."""
    tools, ours = registry.PROGRAMS | generators.PROGRAMS, process_table.own_line()
    for process in process_table.within_or_named(root, generators.PROGRAMS, own_sessions):
        if process.pid in ours:
            continue
        if is_within(process.cwd, root):
            builds = process.name in tools or _is_compile(process.arguments)
            builds = builds or process.program_holds(registry.PROGRAM_TEXTS)
        else:
            named = generators.directories_named(process.name, process.arguments)
            builds = root in (os.path.realpath(os.path.join(process.cwd, each)) for each in named)
        if builds and not process.is_helper() and not process.has_ended():
            return f"{process.name} (process {process.pid})"
    return None


def _is_compile(arguments: Sequence[str]) -> bool:
    has_source = any(each.endswith(_SOURCE_SUFFIXES) for each in arguments)
    return has_source and any(each.startswith(_MAY_USE_A_PCH) for each in arguments)


def directories_of(command: Sequence[str]) -> list[str]:
    """Where a build tool builds: what it names with -C or --build, or else here.

    Empty for any other command, and for a generator that names no directory.
    """
    tools = registry.PROGRAMS | generators.PROGRAMS
    start = next((at for at, word in enumerate(command) if os.path.basename(word) in tools), None)
    if start is None:
        return []
    words = command[start:]
    named = _named_in(words)
    here = ["."] if os.path.basename(words[0]) in registry.PROGRAMS and not named else []
    return [os.path.realpath(path) for path in named + here if os.path.isdir(path)]


def keeps_its_outputs(command: Sequence[str]) -> bool:
    """Whether it is just the tool of a generated tree, which deletes nothing that it compiles."""
    first = os.path.basename(command[0])
    is_direct = first in (*registry.PROGRAMS, *generators.PROGRAMS, *HARMLESS_WRAPPERS, "env")
    has_script = any(os.path.basename(word) in _SHELLS for word in command)
    named = directories_of(command) if is_direct and not has_script else []
    return bool(named) and all(registry.is_generated(e) and not _may_delete(e) for e in named)


def _may_delete(root: str) -> bool:
    """A generator writes no rule that deletes or changes an object, but a person may."""
    is_theirs = any(os.path.exists(f"{root}/{each}") for each in _OF_A_GENERATOR)
    manifest = b"" if is_theirs else read_if_present(f"{root}/build.ninja") or b""
    return bool(re.search(rb"\b(?:rm|mv|strip|objcopy) |^(?:include|subninja) ", manifest, re.M))


def directory_of(cwd: str, arguments: Sequence[str]) -> str:
    """Where a running build tool builds. It may not have changed to its -C directory yet."""
    wanted = os.path.normpath(os.path.join(".", *_named_in(arguments)))
    is_there = cwd.endswith(f"/{wanted}") or not os.path.isdir(os.path.join(cwd, wanted))
    return cwd if is_there else os.path.realpath(os.path.join(cwd, wanted))


def _named_in(words: Sequence[str]) -> list[str]:
    named = [value for flag, value in pairwise(words) if flag in ("-C", "--build", "--directory")]
    named += [word[2:] for word in words if word.startswith("-C") and len(word) > 2]
    return named + [word.partition("=")[2] for word in words if word.startswith("--directory=")]
