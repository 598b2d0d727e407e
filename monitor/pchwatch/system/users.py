"""Who we are, and whose a directory is."""

import contextlib
import os
import pwd
from collections.abc import Iterator

from pchwatch.util.files import hash_words, read_if_present

_STICKY_AND_OPEN = 0o1002


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"#{uid}"


def may_run_for(root: str) -> bool:
    return os.geteuid() in (0, os.stat(root).st_uid)


@contextlib.contextmanager
def as_owner_of(root: str) -> Iterator[None]:
    """For root, to touch a file that a tree has named. No program may be started meanwhile."""
    owner, group, groups = os.stat(root), os.getegid(), os.getgroups()
    if os.geteuid() or not owner.st_uid:
        yield
        return
    try:
        os.setgroups([])
        os.setegid(owner.st_gid)
        os.seteuid(owner.st_uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
        os.setgroups(groups)


def is_read_only(path: str) -> bool:
    """Root could write to any file, but a mode with no `w` asks it not to."""
    if not os.path.exists(path):
        return False
    return not (os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK, effective_ids=True))


def other_owner(root: str) -> str | None:
    """The name of the directory's owner, unless that is us."""
    owner = os.stat(root).st_uid
    return None if owner == os.geteuid() else user_name(owner)


def is_open_to_all(directory: str) -> bool:
    """As /tmp is."""
    try:
        return os.stat(directory).st_mode & _STICKY_AND_OPEN == _STICKY_AND_OPEN
    except OSError:
        return False


def make_private(path: str) -> None:
    """Take away all that others may do with it, as far as we are allowed to."""
    with contextlib.suppress(OSError):
        if (mode := os.stat(path).st_mode) & 0o077:
            os.chmod(path, mode & ~0o077)


def host_name() -> str:
    return os.uname().nodename


def fingerprint(directory: str) -> str:
    """Of a directory on this machine, since it was started. A clone's disk gives another."""
    status = os.stat(directory)
    boot = os.fsdecode(read_if_present("/proc/sys/kernel/random/boot_id") or b"")
    return hash_words([boot, ascii(host_name()), str(status.st_dev), str(status.st_ino)])[:16]


def others_can_write(path: str) -> bool:
    return bool(os.stat(path).st_mode & 0o002)


def speaks_for_all(user: int) -> bool:
    return user in (0, os.geteuid())


def owner_of(path: str) -> int | None:
    try:
        return os.stat(path).st_uid
    except OSError:
        return None
