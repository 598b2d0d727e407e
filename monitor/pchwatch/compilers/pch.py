"""Read a PCH with the compiler that its magic number names, whatever the file is called."""

import os
import stat
from typing import Any, BinaryIO

from pchwatch.compilers import registry
from pchwatch.compilers.base import Compiler, UnreadablePch
from pchwatch.system.endpoints import open_without_waiting
from pchwatch.util.errors import FormatError


def examine(path: str) -> tuple[Compiler[Any], Any]:
    """The PCH's compiler, and its records."""
    with open_without_waiting(path) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise UnreadablePch("not a regular file", None)
        return _examine(file)


def read_file(path: str) -> Any:
    return examine(path)[1]


def read(stream: BinaryIO) -> Any:
    return _examine(stream)[1]


def _examine(stream: BinaryIO) -> tuple[Compiler[Any], Any]:
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    compiler = registry.by_magic(stream.read(4))
    if compiler is None:
        raise UnreadablePch("not a clang, GCC or MSVC PCH" if size else "empty", None)
    try:
        return compiler, compiler.read(stream, size)
    except UnreadablePch:
        raise
    except FormatError as error:
        why = f"a {compiler.name} PCH that is unreadable: {error}"
        raise UnreadablePch(why, compiler) from None
