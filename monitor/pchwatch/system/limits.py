"""The kernel's limits on files and on inotify watches."""

import contextlib
import glob
import os
import resource

# The second is the limit within a user namespace, as in a rootless container.
_WATCH_LIMITS = ("fs.inotify.max_user_watches", "user.max_inotify_watches")


def allow_many_open_files() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def largest_file() -> float:
    """In bytes. A process that writes past it is killed."""
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return float("inf") if limit == resource.RLIM_INFINITY else limit


def watch_limit() -> tuple[str, int] | None:
    """The tightest limit: its sysctl name, and its value."""
    limits = {}
    for name in _WATCH_LIMITS:
        path = f"/proc/sys/{name.replace('.', '/')}"
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            limits[name] = int(file.read())
    return min(limits.items(), key=lambda limit: limit[1], default=None)


def watches_in_use() -> int:
    count = 0
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == "anon_inode:inotify" and os.lstat(link).st_uid == os.geteuid():
                with open(link.replace("/fd/", "/fdinfo/")) as info:
                    count += sum(line.startswith("inotify wd:") for line in info)
    return count


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))
