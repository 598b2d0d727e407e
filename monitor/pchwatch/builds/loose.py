"""PCHs whose build system is not known. It is taken to rebuild when an input is newer."""

import os
from collections.abc import Sequence

from pchwatch.builds.base import Step, Tree
from pchwatch.formats import depfile
from pchwatch.util.files import is_within, read_if_present


class LooseFiles(Tree):
    has_build = False

    def __init__(self, root: str, pchs: Sequence[str]) -> None:
        super().__init__(root)
        for pch in pchs:
            target = os.path.relpath(pch, root)
            self.steps[pch] = Step(pch, target, "", None, (), _find_depfile(root, pch))


def _find_depfile(root: str, pch: str) -> str | None:
    """Where -MD, -MF $@.d and automake-like rules put it. It must name the PCH as its target."""
    directory, name = os.path.split(pch)
    places = [directory, f"{directory}/.deps", f"{root}/.deps", root]
    if directory.endswith(".gch"):
        places.append(os.path.dirname(directory))
    stems = (name, os.path.splitext(name)[0], name.partition(".")[0])
    for place in places:
        for path in (f"{place}/{stem}.d" for stem in stems if is_within(place, root)):
            targets = depfile.parse(read_if_present(path) or b"")
            if any(os.path.basename(target) == name for target in targets):
                return path
    return None
