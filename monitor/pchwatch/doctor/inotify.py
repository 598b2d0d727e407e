"""Has the kernel enough inotify watches left for an agent?"""

import os
from collections.abc import Sequence

from pchwatch.builds.base import Tree
from pchwatch.model.findings import Finding
from pchwatch.model.limits import MAX_FRONTIER, MAX_INPUT_DIRECTORIES
from pchwatch.system.limits import watch_limit, watches_in_use

_AMPLE = 100_000


def examine(trees: Sequence[Tree]) -> list[Finding]:
    if not (limit := watch_limit()):
        return []
    name, allowed = limit
    needed = MAX_FRONTIER + sum(
        len({os.path.dirname(path) for path in (*tree.steps, *tree.manifests)})
        + MAX_INPUT_DIRECTORIES
        for tree in trees
    )
    free = max(0, allowed - watches_in_use())
    if free >= needed:
        return []
    message = (
        f"This user has {free} of {allowed} inotify watches left, and `pchwatch watch` may "
        f"need {needed}. Without them it notices a stale PCH only at its next rescan."
    )
    return [Finding("inotify-watches", "warning", message, f"sysctl -w {name}={allowed + _AMPLE}")]
