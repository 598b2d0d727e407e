"""Say to other processes that this one is at work in a directory, and learn who else is.

A claim is a record lock on one byte of the directory, whose offset names the holder. So it leaves
no file, ends with its process, and has nothing to do with the `flock` that users take on a
directory. Any number of processes can hold one: a caller claims first, and then looks for others.

Where record locks fail, as they may on NFS, the claim is the name of an abstract socket.
"""

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterator

from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import read_bytes, stamp_or_none

BUILDING, REPAIRING, USING = 1, 2, 3

_LOCK = struct.Struct("hhqqi0q")  # type, whence, start, length, pid
_GET, _SET = 36, 37  # F_OFD_GETLK and F_OFD_SETLK: closing another descriptor does not end these
_PID_BITS, _HOLDER_BITS = 22, 56


@contextlib.contextmanager
def claim(path: str, purpose: int) -> Iterator[None]:
    """Raises PchwatchError if no other process could be told."""
    with _opened(path) as descriptor, contextlib.ExitStack() as stack:
        holder = _namespace() | os.getpid()
        try:
            _lock(descriptor, _SET, fcntl.F_RDLCK, purpose << _HOLDER_BITS | holder, 1)
        except OSError as error:
            import socket

            try:
                name = f"\0{_socket_prefix(descriptor, purpose)}{holder}/{descriptor}"
                stack.enter_context(socket.socket(socket.AF_UNIX)).bind(name)
            except OSError:
                raise PchwatchError(f"cannot lock {path}: {describe(error)}") from None
        yield


def holders(path: str, purpose: int) -> set[int]:
    """Their process ids, ours among them. One of another process namespace counts as 0."""
    found: list[int] = []
    with contextlib.suppress(OSError), _opened(path) as descriptor:
        try:
            found = _locked_offsets(descriptor, purpose)
        except OSError:
            listed = os.fsdecode(read_bytes("/proc/net/unix"))
            names = listed.split(f"@{_socket_prefix(descriptor, purpose)}")[1:]
            found = [int(n) for each in names if (n := each.partition("/")[0]).isdecimal()]
    return {pid if (pid := each ^ _namespace()) >> _PID_BITS == 0 else 0 for each in found}


def _locked_offsets(descriptor: int, purpose: int) -> list[int]:
    """The kernel names one lock of a range, so the parts on both sides of it are asked next."""
    first = purpose << _HOLDER_BITS
    found, ranges = [], [(first, first + (1 << _HOLDER_BITS))]
    for start, end in ranges:
        if start < end:
            kind, _, at, length, _ = _lock(descriptor, _GET, fcntl.F_WRLCK, start, end - start)
            if kind != fcntl.F_UNLCK and length == 1:
                found.append(at - first)
                ranges += [(start, at), (at + 1, end)]
    return found


def _lock(descriptor: int, request: int, kind: int, start: int, length: int) -> tuple[int, ...]:
    asked = _LOCK.pack(kind, os.SEEK_SET, start, length, 0)
    return _LOCK.unpack(fcntl.fcntl(descriptor, request, asked))


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _namespace() -> int:
    found = stamp_or_none("/proc/self/ns/pid")
    return (found.inode & 0xFFFFFFFF) << _PID_BITS if found else 0


def _socket_prefix(descriptor: int, purpose: int) -> str:
    status = os.fstat(descriptor)
    return f"pchwatch/{status.st_dev}/{status.st_ino}/{purpose}/"
