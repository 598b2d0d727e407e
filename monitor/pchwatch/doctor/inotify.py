"""Has the kernel enough inotify watches left for an agent?"""

import contextlib
import glob
import os
from collections.abc import Sequence

from pchwatch.builds.base import Tree
from pchwatch.doctor.subject import Finding
from pchwatch.model.limits import MAX_FRONTIER, MAX_INPUT_DIRECTORIES

# The second is the limit within a user namespace, as in a rootless container.
_LIMITS = ("fs.inotify.max_user_watches", "user.max_inotify_watches")
_AMPLE = 100_000


def examine(trees: Sequence[Tree]) -> list[Finding]:
    limits = {}
    for name in _LIMITS:
        with (
            contextlib.suppress(OSError, ValueError),
            open(f"/proc/sys/{name.replace('.', '/')}") as file,
        ):
            limits[name] = int(file.read())
    if not limits:
        return []
    name = min(limits, key=limits.__getitem__)
    needed = MAX_FRONTIER + sum(
        len({os.path.dirname(path) for path in (*tree.steps, *tree.manifests)})
        + MAX_INPUT_DIRECTORIES
        for tree in trees
    )
    free = max(0, limits[name] - _watches_in_use())
    if free >= needed:
        return []
    message = (
        f"This user has {free} of {limits[name]} inotify watches left, and `pchwatch watch` may "
        f"need {needed}. Without them it notices a stale PCH only at its next rescan."
    )
    return [
        Finding("inotify-watches", "warning", message, f"sysctl -w {name}={limits[name] + _AMPLE}")
    ]


def _watches_in_use() -> int:
    count = 0
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == "anon_inode:inotify" and os.lstat(link).st_uid == os.geteuid():
                with open(link.replace("/fd/", "/fdinfo/")) as info:
                    count += sum(line.startswith("inotify wd:") for line in info)
    return count
