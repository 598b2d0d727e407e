"""See to it that what was built on a stale PCH or a wrong object is built again."""

import contextlib
import os
from collections.abc import Iterable, Mapping

from pchwatch.builds import automake, external_project, toolchain
from pchwatch.builds.recorded import RecordedTree, objects_since, recorded_users
from pchwatch.caches.base import given
from pchwatch.checks.observation import Observation
from pchwatch.system import traces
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


def backdate(paths: Iterable[str]) -> None:
    """Not deleted, since a build that has just started would miss them."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.utime(path, (_LONG_AGO, _LONG_AGO))


def outdate_object(path: str) -> None:
    backdate(filter(None, (path, automake.libtool_object_of(path))))


def is_outdated_already(built: Stamp) -> bool:
    return built.mtime_ns == _LONG_AGO * 10**9


def remove_object(path: str) -> None:
    for each in filter(None, (automake.libtool_object_of(path), path)):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(each)


def renew_stand_in(path: str) -> None:
    """Where the build watches another file in place of this object, so that it links again."""
    if stand_in := automake.libtool_object_of(path):
        os.utime(stand_in)


def have_outer_trees_build(root: str, others: Iterable[str] = ()) -> None:
    """A tree that builds this one as an external project takes it for done."""
    for stamp in external_project.build_stamps(root, others):
        with contextlib.suppress(OSError):  # `run` sees whether the tree is built
            os.unlink(stamp)


def outdate_objects(observation: Observation) -> None:
    """Where the build may not know that they depend on the PCH: all that are newer than it."""
    tree, built = observation.tree, observation.stamps[observation.path]
    if tree.lists_users or built is None:
        return
    recorded = observation.origin.users if observation.origin else ()
    for path in (*recorded, *objects_since(tree.root, built.mtime_ns)):
        outdate_object(path)
    for path in recorded if isinstance(tree, RecordedTree) else ():
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)  # a script may only ask whether the file is there


def variables_to_replace_objects(observation: Observation) -> Mapping[str, str]:
    """Without these, the cache serves the objects that were compiled against the old PCH."""
    tree, command = observation.tree, observation.command
    if command is None:
        return {}
    cache = toolchain.identify(command).open_cache(tree.root, command)
    usage = observation.usage(
        lambda: recorded_users(observation.origin) or tree.consumers(tree.graph(), observation.path)
    )
    return given(cache.variables("overwrite")) if cache.key_omits(usage) else {}
