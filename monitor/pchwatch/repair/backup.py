"""The old PCH and the drafts of a repair, on disk. Any process can undo a repair from these alone.

The old PCH gets its hidden name first and loses it last, so that name says that work is unfinished.
"""

import contextlib
import glob
import os
import shutil
import zlib

from pchwatch.builds.base import Step
from pchwatch.compilers import pch as pch_file
from pchwatch.system import traces
from pchwatch.system.process_table import is_open_for_writing
from pchwatch.util.errors import FormatError
from pchwatch.util.files import read_if_present


class Backup:
    def __init__(self, step: Step) -> None:
        self._step = step
        self.path = traces.aside_of(step.output)
        directory, name = traces.split(step.output)
        self.drafts = f"{directory}/{traces.DRAFTS_PREFIX}{zlib.crc32(os.fsencode(name)):08x}"
        self._outputs = [path for path in (step.output, step.side_output) if path]
        self._entry = f"{self.drafts}/.proof"
        self._old_depfile = f"{self.drafts}/.old-depfile"  # there if the repair compiles in place

    def begin(self, empty_the_place: bool, in_place: bool) -> None:
        if empty_the_place or not _link(self._step.output, self.path):
            os.replace(self._step.output, self.path)
        for path in filter(os.path.exists, self._outputs[1:] if in_place else ()):
            os.replace(path, traces.aside_of(path))
        os.makedirs(self.drafts, exist_ok=True)
        if in_place:
            depfile = self._step.depfile
            self._write(self._old_depfile, (depfile and read_if_present(depfile)) or b"")

    def note_entry(self, entry: str) -> None:
        self._write(self._entry, os.fsencode(entry))

    def known_entry(self) -> str:
        """By which the next repair knows the build's cache. See `Replay.known_entry`."""
        return os.fsdecode(read_if_present(self._entry) or b"")

    def holds_the_place(self) -> bool:
        """Whether the old PCH is the one that a build would use."""
        with contextlib.suppress(FileNotFoundError):
            return os.path.samefile(self.path, self._step.output)
        return False

    def put_back(self, is_idle: bool) -> None:
        """Restore the old files, unless another PCH is there or is being written."""
        pch, depfile = self._step.output, self._step.depfile
        listing = read_if_present(self._old_depfile)
        if (is_idle or listing is not None) and not self.holds_the_place() and _is_abandoned(pch):
            _remove(*self._outputs)
        if os.path.lexists(pch):
            return
        if depfile and listing:
            self._write(depfile, listing)
        for path in reversed(self._outputs):
            with contextlib.suppress(FileNotFoundError, FileExistsError):
                if not _link(traces.aside_of(path), path):  # unlike a rename, it never overwrites
                    os.replace(traces.aside_of(path), path)

    def drop(self, is_idle: bool) -> None:
        if is_idle and os.path.exists(self._old_depfile):  # what a compile in place leaves
            stem, suffix = map(glob.escape, os.path.splitext(self._step.output))
            _remove(*glob.glob(f"{stem}-{'[0-9a-f]' * 8}{suffix}.tmp"))  # clang's own draft
            _remove(*filter(None, [self._step.consumed_depfile]))
        _remove(self._entry)  # first: a new PCH with no entry beside it is finished work
        shutil.rmtree(self.drafts, ignore_errors=True)
        _remove(*map(traces.aside_of, reversed(self._outputs)))

    def _write(self, path: str, data: bytes) -> None:
        with open(f"{self.drafts}/.new", "wb") as file:
            file.write(data)
        shutil.move(f"{self.drafts}/.new", path)


def _link(source: str, name: str) -> bool:
    try:
        os.link(source, name, follow_symlinks=False)
    except PermissionError:  # a file system without hard links
        return False
    return True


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
        pch_file.read_file(path)
    except (FormatError, OSError):
        return False
    return True
