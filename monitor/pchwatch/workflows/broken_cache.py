"""Whether a step has failed because of its cache, and how to build past that."""

import os
from collections.abc import Collection
from typing import NamedTuple

from pchwatch.caches.base import Breakage
from pchwatch.recording.step import RecordedStep
from pchwatch.util.files import read_if_present

_BUILD_FILES = ("Makefile", "GNUmakefile", "makefile", "build.ninja", "CMakeCache.txt")


class Broken(NamedTuple):
    cache: str
    breakage: Breakage


def broken_cache(step: RecordedStep, roots: Collection[str]) -> Broken | None:
    """Of a step that has failed. None if a compiler has reported an error, too."""
    tally = step.tally
    if tally.has_compile_errors:
        return None
    for name, cache in step.caches.items():
        crashed = tally.crashed if tally.crashed and tally.crashed.cache == name else None
        # With bad settings a cache stops before it has opened its log.
        may_have_stopped = not tally.compiles.results and _is_used(name, step, roots)
        if (crashed or may_have_stopped) and (found := cache.breakage(crashed, step.given)):
            return Broken(name, found)
    return None


def _is_used(name: str, step: RecordedStep, roots: Collection[str]) -> bool:
    places = {*roots, *step.named, step.directory}
    files = filter(os.path.isfile, (f"{at}/{each}" for at in places for each in _BUILD_FILES))
    given = [step.environment.get(each, "") for each in ("CC", "CXX", "PATH")]
    texts = (os.fsdecode(read_if_present(each) or b"") for each in files)
    words = (*step.caches_seen, *step.command, *given)
    return any(name in each for each in words) or any(name in each for each in texts)
