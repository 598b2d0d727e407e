"""The name of a project's shelf.

A project has no name that every checkout knows, so it goes by one of its sources. That is the first
of a walk in the order of hashes, which seldom changes as files are added, and then comes second. It
does not depend on what a build compiles, so it is known from the build's first compile on.
"""

import os
from collections.abc import Iterator
from itertools import islice

from pchwatch.builds import generators
from pchwatch.builds.registry import is_generated
from pchwatch.receipts.disk import DIGEST_DIGITS
from pchwatch.util.files import hash_words, is_within

_NAMES = 2
_MOST_DIRECTORIES = 500
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".m", ".mm", ".cppm", ".cu")
_NOT_THE_PROJECTS = (".", "conftest.", "CMakeFiles")


class Naming:
    """For the compiles of one tree."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._generated_from = generators.source_directory(root)
        self._first: dict[str, list[str]] = {}  # by the top of the sources

    def names_for(self, source: str, compiler: str) -> list[str]:
        """A shelf is written under the first. Earlier builds may have known it by the other."""
        if (top := self._top_for(source)) not in self._first:
            paths = islice(_sources_below(top), _NAMES)
            self._first[top] = [os.path.relpath(each, top) for each in paths] or [""]
        return [hash_words([ascii(each), compiler])[:DIGEST_DIGITS] for each in self._first[top]]

    def _top_for(self, source: str) -> str:
        root, directory = self._root, os.path.dirname(source)
        if self._generated_from or is_within(source, root):
            return self._generated_from or root
        if os.path.basename(directory) == os.path.basename(root):  # the tree mirrors the sources
            return directory
        while not is_within(root, os.path.dirname(directory)):
            directory = os.path.dirname(directory)
        return directory


def _sources_below(top: str) -> Iterator[str]:
    def own(names: list[str]) -> list[str]:
        chosen = (each for each in names if not each.startswith(_NOT_THE_PROJECTS))
        return sorted(chosen, key=lambda name: hash_words([ascii(name)]))

    for place, directories, names in islice(os.walk(top), _MOST_DIRECTORIES):
        is_a_build = place != top and is_generated(place)
        directories[:] = [] if is_a_build else own(directories)
        if not is_a_build:
            yield from (f"{place}/{e}" for e in own([e for e in names if e.endswith(_SOURCES)]))
