"""Is a build running in a tree? Build tools hold no lock, so the process table has to tell."""

import os
from collections.abc import Collection, Sequence
from itertools import pairwise

from pchwatch.builds import generators, registry
from pchwatch.system import process_table
from pchwatch.util.files import is_within


def running_build(root: str, own_sessions: Collection[int] = ()) -> str | None:
    """A build tool at work in the tree, in words."""
    for process in process_table.named(registry.PROGRAMS | generators.PROGRAMS, own_sessions):
        named = generators.directories_named(process.name, process.arguments)
        places = (os.path.realpath(os.path.join(process.cwd, each)) for each in named)
        if is_within(process.cwd, root) or root in places:
            return f"{process.name} (process {process.pid})"
    return None


def directories_of(command: Sequence[str]) -> list[str]:
    """Where the command builds: what it names with -C or --build, or else here."""
    tools = registry.PROGRAMS | generators.PROGRAMS
    start = next((at for at, word in enumerate(command) if os.path.basename(word) in tools), None)
    words = [] if start is None else command[start:]
    named = [value for flag, value in pairwise(words) if flag in ("-C", "--build", "--directory")]
    named += [word[2:] for word in words if word.startswith("-C") and len(word) > 2]
    named += [word.partition("=")[2] for word in words if word.startswith("--directory=")]
    directories = [path for path in named if os.path.isdir(path)] or ["."]
    program = os.path.basename(words[0]) if words else None
    systems = [each for each in registry.BUILD_SYSTEMS.values() if program in each.programs]
    if systems and all(each.lists_pchs for each in systems):  # no manifest, so nothing was built
        markers = [name for each in systems for name in each.markers]
        return [p for p in directories if any(os.path.exists(f"{p}/{name}") for name in markers)]
    return directories
