"""See to it that what was built on a stale PCH is built again."""

import contextlib
import os
from collections.abc import Iterable, Mapping

from pchwatch.builds import toolchain, traces
from pchwatch.builds.base import Tree
from pchwatch.builds.recorded import RecordedTree, recorded_users
from pchwatch.caches.base import given
from pchwatch.checks.observation import Observation
from pchwatch.util.files import Stamp

_LONG_AGO = 86_400  # seconds after 1970. Make takes 0 for a file that is not there


def renew(pch: str, mark: int) -> None:
    """Make the PCH newer than every object so far, by the file system's own clock."""
    with open(pch, "rb") as file:
        # Its directory's time is taken, so that the PCH is at no moment without its mark.
        os.utime(os.path.dirname(pch))
        now = traces.marked(os.stat(os.path.dirname(pch)).st_mtime_ns, mark)
        os.utime(file.fileno(), ns=(now, now))


def change_mark(pch: str, built: Stamp, mark: int) -> None:
    """To a lower one, which leaves the PCH no newer than its users and its build's records."""
    marked = traces.marked(built.mtime_ns, mark) - traces.MILLISECOND
    os.utime(pch, ns=(marked, marked))


def outdate(tree: Tree, paths: Iterable[str]) -> None:
    """For outputs that their build would take to be up to date.

    Make is given an old time, since a build that has just started would miss a deleted file.
    A script may only ask whether the file is there.
    """
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if isinstance(tree, RecordedTree):
                os.unlink(path)
            else:
                os.utime(path, (_LONG_AGO, _LONG_AGO))


def variables_to_replace_objects(observation: Observation) -> Mapping[str, str]:
    """Without these, the cache serves the objects that were compiled against the old PCH."""
    tree, command = observation.tree, observation.command
    if command is None:
        return {}
    cache = toolchain.identify(command).open_cache(tree.root, command)
    usage = observation.usage(
        lambda: (
            recorded_users(observation.origin)
            or tree.consumers(tree.graph(), observation.step.output)
        )
    )
    return given(cache.variables("overwrite")) if cache.key_omits(usage) else {}
