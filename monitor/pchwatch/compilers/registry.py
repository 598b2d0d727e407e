"""The compilers that are known. Each is imported when it is first needed."""

import os
from functools import cache
from importlib import import_module
from typing import Any

from pchwatch.compilers.base import Compiler
from pchwatch.model.command import CompileCommand

# module: the magic numbers of its PCHs, and the names of its programs. The first match wins.
COMPILERS: dict[str, tuple[tuple[bytes, ...], tuple[str, ...]]] = {
    "clang": ((b"CPCH",), ("clang", "clang++", "icx", "icpx")),
    "clang_cl": ((b"CPCH",), ("clang-cl", "icx-cl")),
    "msvc": ((b"VCPC",), ("cl",)),
    "gcc": ((b"gpch", b"gpcW"), ("gcc", "g++", "cc", "c++")),
}
_NO_VERSIONS = ("tidy", "format", "ar", "nm", "ranlib")  # clang-tidy and gcc-ar compile nothing
# Marks a compile that makes a PCH beside its object, where no manifest may list that PCH.
SIDE_EFFECT_FLAG = b"Yc"
_DEFAULT = "gcc"  # whose arguments most others imitate


@cache
def load(module: str) -> Compiler[Any]:
    compiler: Compiler[Any] = import_module(f"{__package__}.{module}").COMPILER
    return compiler


def is_compiler(program: str) -> bool:
    return _by_name(program) is not None


def by_magic(head: bytes) -> Compiler[Any] | None:
    return next((load(name) for name, row in COMPILERS.items() if head[:4] in row[0]), None)


def by_command(command: CompileCommand, program: str | None = None) -> Compiler[Any]:
    """`program` is where the command's compiler was found, which tells what a `c++` is."""
    if "--driver-mode=cl" in command.arguments:
        return load("clang_cl")
    names = [command.compiler, *([os.path.realpath(program)] if program else [])]
    module = next((each for each in map(_by_name, names) if each not in (None, _DEFAULT)), None)
    return load(module or ("clang" if "-Xclang" in command.arguments else _DEFAULT))


def refined(compiler: Compiler[Any], command: CompileCommand | None) -> Compiler[Any]:
    """Compilers that write one format are told apart by their commands."""
    named = by_command(command) if command else compiler
    return named if isinstance(named, type(compiler)) else compiler


@cache
def _by_name(program: str) -> str | None:
    """The name may have a target in front, and a version behind."""
    whole = f"-{os.path.basename(program).removesuffix('.exe')}"
    unversioned, _, version = whole.rpartition("-")
    for name in (whole, "" if version in _NO_VERSIONS else unversioned):
        for module, (_, programs) in COMPILERS.items():
            if name.endswith(tuple(f"-{each}" for each in programs)):
                return module
    return None
