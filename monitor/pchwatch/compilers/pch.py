"""Tell a PCH's format by its magic number, whatever the file is called."""

import os
import stat
from typing import BinaryIO

from pchwatch.formats import clang, gcc
from pchwatch.util.errors import FormatError

Records = clang.ClangPch | gcc.GccPch

_COMPILERS = {clang.MAGIC: "clang", gcc.MAGIC: "gcc", gcc.UNFINISHED_MAGIC: "gcc", b"VCPC": "msvc"}


class UnreadablePch(FormatError):
    def __init__(self, message: str, compiler: str | None) -> None:
        super().__init__(message)
        self.compiler = compiler


def compiler_of(head: bytes) -> str | None:
    return _COMPILERS.get(head[:4])


def read_file(path: str) -> Records:
    # Without O_NONBLOCK, opening a named pipe would wait for ever.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise UnreadablePch("not a regular file", None)
        return read(file)


def read(stream: BinaryIO) -> Records:
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    magic = stream.read(4)
    compiler = compiler_of(magic)
    if compiler is None:
        raise UnreadablePch("not a clang, GCC or MSVC PCH" if size else "empty", None)
    if compiler == "msvc":
        raise UnreadablePch("MSVC's PCH format is not public, so it cannot be read", compiler)
    if magic == gcc.UNFINISHED_MAGIC:
        raise UnreadablePch("GCC did not finish writing it", compiler)
    try:
        return clang.read(stream, size) if compiler == "clang" else gcc.read(stream, size)
    except FormatError as error:
        raise UnreadablePch(f"a {compiler} PCH that is unreadable: {error}", compiler) from None
