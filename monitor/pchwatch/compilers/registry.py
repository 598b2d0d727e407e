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
    "clang": ((b"CPCH",), r"clang(?:\+\+)?(?!-cl|-tidy|-format|-scan-deps)|icp?x(?!-cl)"),
    "clang_cl": ((b"CPCH",), r"(?:clang|icx)-cl"),
    "msvc": ((b"VCPC",), r"cl"),
    "gcc": ((b"gpch", b"gpcW"), r"[gc]\+\+|g?cc"),
}
# Marks a compile that makes a PCH beside its object, where no manifest may list that PCH.
SIDE_EFFECT_FLAG = b"Yc"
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
    """`program` is where the command's compiler was found, which tells what a `c++` is."""
    if "--driver-mode=cl" in command.arguments:
        return load("clang_cl")
    names = [command.compiler, *([os.path.realpath(program)] if program else [])]
    module = next(filter(None, map(_by_name, names)), None)
    return load(module or ("clang" if "-Xclang" in command.arguments else _DEFAULT))


def refined(compiler: Compiler[Any], command: CompileCommand | None) -> Compiler[Any]:
    """Compilers that write one format are told apart by their commands."""
    named = by_command(command) if command else compiler
    return named if isinstance(named, type(compiler)) else compiler


@cache
def _by_name(program: str) -> str | None:
    for module, (_, programs) in COMPILERS.items():
        if module != _DEFAULT and re.fullmatch(_named(programs), os.path.basename(program)):
            return module
    return None
