"""CMake's ExternalProject: a tree that another builds once, and then only if a stamp is gone."""

import os
import re
from collections.abc import Iterable, Iterator

from pchwatch.util.files import is_within, read_if_present

# The end of the build step's command. CMake puts a path with a space in quotes.
_BUILD_STEP = rb'cd (?:"([^"\n]+)"|(\S+)) && [^\n]*-E touch (?:"([^"\n]+-build)"|(\S+-build))(?!\S)'


def build_stamps(root: str, others: Iterable[str] = ()) -> list[str]:
    """Those that keep a tree around this one, or one of the others, from building it again."""
    found = []
    above = (root[:at] or "/" for at, letter in enumerate(root) if letter == "/")
    for outer in sorted({*above, *others} - {root}):
        for manifest in _manifests(outer):
            for line in (each for each in manifest.splitlines() if b"-E touch " in each):
                if step := re.search(_BUILD_STEP, line):
                    directory, stamp = (os.fsdecode(step[n] or step[n + 1]) for n in (1, 3))
                    is_its_own = is_within(os.path.realpath(stamp), outer)
                    if is_its_own and is_within(root, os.path.realpath(directory)):
                        found.append(stamp)
    return found


def _manifests(directory: str) -> Iterator[bytes]:
    if not (listing := read_if_present(f"{directory}/CMakeFiles/TargetDirectories.txt")):
        return
    makefiles = (f"{each}/build.make" for each in os.fsdecode(listing).splitlines())
    for path in (f"{directory}/build.ninja", *makefiles):
        yield read_if_present(path) or b""
