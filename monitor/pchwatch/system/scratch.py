"""Temporary directories that even a killed process does not leave for long."""

import contextlib
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator

from pchwatch.system.claims import USING, claim, holders
from pchwatch.system.users import host_name

_CLAIMED = "claimed"
_SECONDS_TO_CLAIM = 10


@contextlib.contextmanager
def scratch_directory(root: str | None = None) -> Iterator[str]:
    """The owner of the tree at `root` can write to it too."""
    with contextlib.ExitStack() as stack:
        prefix = f"{_prefix()}{os.getpid()}-"
        made = tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
        directory = stack.enter_context(made)
        stack.enter_context(claim(directory, USING))
        os.close(os.open(f"{directory}/{_CLAIMED}", os.O_CREAT, 0o600))
        if root and (owner := os.stat(root)).st_uid != os.geteuid() == 0:
            # Still root's, and sticky, so that the owner cannot swap what root puts there.
            os.chown(directory, 0, owner.st_gid)
            os.chmod(directory, 0o1770)
        yield directory


def remove_abandoned() -> None:
    """Those of this user's processes that were killed."""
    for entry in _own_directories(_prefix()):
        with contextlib.suppress(OSError):
            if _is_abandoned(entry):
                shutil.rmtree(entry.path)


def remove_left_by(pid: int) -> None:
    """Those of a process that we have just killed. Its compilers end with it."""
    for entry in _own_directories(f"{_prefix()}{pid}-"):
        if not holders(entry.path, USING):  # the id may be in use in another namespace
            shutil.rmtree(entry.path, ignore_errors=True)


def _own_directories(prefix: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(tempfile.gettempdir()) as listing:
        for entry in (each for each in listing if each.name.startswith(prefix)):
            with contextlib.suppress(OSError):
                if entry.stat(follow_symlinks=False).st_uid == os.geteuid():
                    yield entry


def _prefix() -> str:
    """A claim is not seen from another machine that shares the directory."""
    return f"pchwatch-scratch-{zlib.crc32(os.fsencode(host_name())):08x}-"


def _is_abandoned(entry: os.DirEntry[str]) -> bool:
    directory, status = entry.path, entry.stat(follow_symlinks=False)
    was_claimed = os.path.exists(f"{directory}/{_CLAIMED}")
    is_new = not was_claimed and time.time() - status.st_mtime < _SECONDS_TO_CLAIM
    if is_new or holders(directory, USING):
        return False
    pids = filter(re.compile(r"\d+").fullmatch, os.listdir("/proc"))
    return not any(_uses(f"/proc/{pid}", directory) for pid in pids)


def _uses(process: str, directory: str) -> bool:
    with contextlib.suppress(OSError):
        # A claim is not seen if locks fail for only one of two processes.
        real = os.path.realpath(directory)
        for descriptor in os.listdir(f"{process}/fd"):
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(f"{process}/fd/{descriptor}") == real:
                    return True
    return False
