"""Keep a repair from doing harm: one at a time, never during a build, and always undoable."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from pchwatch.builds.activity import running_build
from pchwatch.builds.base import Step
from pchwatch.compilers import pch
from pchwatch.system.locks import locked
from pchwatch.system.process_table import is_open_for_writing
from pchwatch.system.users import other_owner
from pchwatch.util.errors import FormatError, PchwatchError
from pchwatch.util.files import read_if_present

_RETRY_SECONDS = 0.25


class TreeBusy(PchwatchError):
    pass


def require_owner(root: str) -> None:
    """Another user would leave files in the tree and the cache that builds cannot replace."""
    if name := other_owner(root):
        raise PchwatchError(
            f"{root} belongs to {name}: repair it as that user (sudo -u {name} ...)"
        )


def require_idle(root: str, own_session: int | None = None) -> None:
    if build := running_build(root, () if own_session is None else (own_session,)):
        raise TreeBusy(f"{build} is running in {root}")


@contextlib.contextmanager
def exclusive(root: str) -> Iterator[None]:
    """The lock is on the directory itself, so it leaves no file and dies with the process."""
    with locked(root) as held:
        if not held:
            raise TreeBusy(f"another repair is running in {root}")
        require_idle(root)
        yield


@contextlib.contextmanager
def turn(root: str, deadline: float, on_wait: Callable[[str], None]) -> Iterator[None]:
    """`exclusive`, waited for until `deadline` (time.monotonic)."""
    with contextlib.ExitStack() as stack:
        while True:
            try:
                stack.enter_context(exclusive(root))
                break
            except TreeBusy as error:
                if time.monotonic() >= deadline:
                    raise
                on_wait(f"waiting: {error}")
                time.sleep(_RETRY_SECONDS)
        yield


class Backup:
    """Holds the best PCH so far while its place is empty: ccache takes one on disk for an input."""

    def __init__(self, step: Step) -> None:
        self._pch = step.output
        self._depfile = step.depfile
        self._listing = read_if_present(step.depfile) if step.depfile else None
        # The PCH comes last, so that whoever finds its copy finds the others too.
        self._copies = {path: _aside(path) for path in (step.side_output, step.output) if path}
        self.path = self._copies[step.output]

    def keep(self) -> None:
        for path, copy in self._copies.items():
            if path == self._pch or os.path.exists(path):
                os.replace(path, copy)

    def clear(self) -> None:
        """Empty the PCH's place, and hold on to what was kept before."""
        _remove(*self._copies)

    def reject(self) -> None:
        """Remove all that the last compile wrote, so that the old files can be put back."""
        self.clear()
        if self._depfile and self._listing:
            _remove(self._depfile)

    def drop(self) -> None:
        _remove(*self._copies.values())

    def put_back(self) -> None:
        """Restore what was kept, unless a build has put a PCH there or is writing one."""
        if not os.path.exists(self.path):
            return
        if _is_abandoned(self._pch):
            self.clear()
        if not os.path.exists(self._pch):
            if self._depfile and self._listing and not read_if_present(self._depfile):
                with open(self._depfile, "wb") as file:
                    file.write(self._listing)
            for path, copy in self._copies.items():
                try:
                    os.link(copy, path)  # unlike a rename, it never overwrites
                except (FileExistsError, FileNotFoundError):
                    pass
                except PermissionError:  # a file system without hard links
                    os.replace(copy, path)
        self.drop()


def _aside(path: str) -> str:
    directory, name = os.path.split(path)
    if directory.endswith(".gch"):  # GCC would try any file in there
        directory = os.path.dirname(directory)
    return os.path.join(directory, f".{name}.pchwatch-aside")


def _remove(*paths: str) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _is_abandoned(path: str) -> bool:
    if not os.path.exists(path) or _is_whole(path) or is_open_for_writing(path):
        return False
    return not _is_whole(path)  # its writer may have finished just now


def _is_whole(path: str) -> bool:
    try:
        pch.read_file(path)
    except (FormatError, OSError):
        return False
    return True
