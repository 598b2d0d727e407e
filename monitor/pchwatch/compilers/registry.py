"""The compilers that are known. Each is imported when it is first needed."""

import os
import re
from functools import cache
from importlib import import_module
from typing import Any

from pchwatch.compilers.base import Compiler
from pchwatch.model.command import CompileCommand

# module: the magic numbers of its PCHs, and the names of its programs. The first match wins.
COMPILERS: dict[str, tuple[tuple[bytes, ...], str]] = {
    "clang": ((b"CPCH",), r"clang(?:\+\+|-cl)?|icp?x"),
    "msvc": ((b"VCPC",), r"cl"),
    "gcc": ((b"gpch", b"gpcW"), r"[gc]\+\+|g?cc"),
}
_DEFAULT = "gcc"  # whose arguments most others imitate


def _named(programs: str) -> str:
    """With any target in front, and any version behind."""
    return rf"(?:.*-)?(?:{programs})(?:-[\w.]+)?(?:\.exe)?"


_ANY_PROGRAM = re.compile(_named("|".join(programs for _, programs in COMPILERS.values())))


@cache
def load(module: str) -> Compiler[Any]:
    compiler: Compiler[Any] = import_module(f"{__package__}.{module}").COMPILER
    return compiler


def is_compiler(program: str) -> bool:
    return _ANY_PROGRAM.fullmatch(os.path.basename(program)) is not None


def by_magic(head: bytes) -> Compiler[Any] | None:
    return next((load(name) for name, row in COMPILERS.items() if head[:4] in row[0]), None)


def by_command(command: CompileCommand, program: str | None = None) -> Compiler[Any]:
    """For a PCH that is not built yet. `program` is where the command's compiler was found."""
    names = [os.path.realpath(program)] if program else []
    for name in map(os.path.basename, [*names, command.compiler]):
        for module, (_, programs) in COMPILERS.items():
            if module != _DEFAULT and re.fullmatch(_named(programs), name):
                return load(module)
    return load("clang" if "-Xclang" in command.arguments else _DEFAULT)
