"""The arguments of GCC and clang, rearranged to ask other questions without touching the tree."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from pchwatch.compilers.base import Option
from pchwatch.model.command import CompileCommand, Kind
from pchwatch.util.errors import CannotRun

# Compiled on first use, which a plain `check` seldom gets to.
_TAKES_A_VALUE = (
    r"-(?:[oxDUIFBLT]|M[FTQJ]|include(?:-pch)?|imacros|i(?:system|quote|dirafter|sysroot|prefix)"
    r"|iwithprefix(?:before)?|iframework|ivfsoverlay|cxx-isystem|-sysroot|target|arch|mllvm|-param"
    r"|X(?:clang|preprocessor|assembler|linker|arch_\w+)|-?serialize-diagnostics|dependency-file"
    r"|resource-dir|-config|gcc-toolchain|dumpbase|dumpdir|aux-info)"
)
_WRITES_A_FILE = (
    r"-(?:o(?!bj).*|M[FTQJ].*|M{1,2}D?|M[PG]|Wp,-M.*|save-temps.*|ftime-trace.*|fstack-usage"
    r"|-?serialize-diagnostics|dependency-file|fdeps-.*|fdump-.*|aux-info|fproc-stat-report.*"
    r"|fdiagnostics-(?:format=.*file|add-output.*)|fsave-optimization-record.*|-ccache-skip)"
)
_SEARCH_PATHS = ("-I", "-isystem", "-iquote", "-idirafter")
_HEADER_SUFFIXES = (".h", ".hh", ".H", ".hp", ".hxx", ".hpp", ".HPP", ".h++", ".tcc")


def outputs(command: CompileCommand) -> Mapping[Kind, str]:
    found = list(options(command.flat_arguments))
    sources = [each[0] for each in found if not each[0].startswith("-")]
    named = [each[-1] for each in found if each[0] == "-o"]
    given = value_of(command.flat_arguments, "-x")
    is_header = given.endswith("-header") if given else "".join(sources).endswith(_HEADER_SUFFIXES)
    if is_header or "-emit-pch" in command.flat_arguments:
        # Without -o, `header.h.gch` is written beside the header.
        paths = named or [f"{source}.gch" for source in sources]
        return {"pch": os.path.join(command.cwd, paths[-1])} if paths else {}
    return {"object": os.path.join(command.cwd, named[-1])} if named else {}


def redirect(command: CompileCommand, pch: str) -> list[str]:
    if {"-fmodules", "-fmodules-ts"} & set(command.flat_arguments):
        raise CannotRun("a compile with modules would write to the build's module cache")
    return [*without_outputs(command.flat_arguments), "-o", pch]


def shaping_options(command: CompileCommand) -> set[Option]:
    found = options(for_another_source(command.flat_arguments))
    joined = (("".join(each),) if each[0] in ("-D", "-U") else each for each in found)
    return {each for each in joined if not flag_of(each).startswith(_SEARCH_PATHS)}


def options(arguments: Sequence[str]) -> Iterator[Option]:
    """Each flag with its value, and any -Xclang in front of either."""
    takes_a_value, at = re.compile(_TAKES_A_VALUE).fullmatch, 0
    while at < len(arguments):
        length = 2 if takes_a_value(arguments[at]) else 1
        wrapped = arguments[at + 1 : at + 3] if arguments[at] == "-Xclang" else ()
        if len(wrapped) == 2 and wrapped[1] == "-Xclang" and takes_a_value(wrapped[0]):
            length = 4
        yield tuple(arguments[at : at + length])
        at += length


def flag_of(option: Option) -> str:
    return option[1] if option[0] == "-Xclang" and len(option) > 1 else option[0]


def without_outputs(arguments: Sequence[str]) -> list[str]:
    """The same compile, writing nothing."""
    kept = (each for each in options(arguments) if not re.fullmatch(_WRITES_A_FILE, flag_of(each)))
    return [word for each in kept for word in each]


def for_preprocessing(arguments: Sequence[str]) -> list[str]:
    kept = options(without_outputs(arguments))
    return [word for each in kept if flag_of(each) not in ("-emit-pch", "-c") for word in each]


def for_another_source(arguments: Sequence[str]) -> list[str]:
    """The flags that shape the language, with no source, forced include or warning option."""
    dropped = ("-x", "-include", "-imacros", "-w", "-pedantic", "-fpch-", "-fdiagnostics-")
    return [
        word
        for each in options(for_preprocessing(arguments))
        if (flag := flag_of(each)).startswith("-")
        and not flag.startswith((*dropped, "--relocatable-pch", "-fcolor-diagnostics"))
        and (not flag.startswith("-W") or flag.startswith("-Wp,"))
        for word in each
    ]


def language(command: CompileCommand) -> str:
    compiler, arguments = command.compiler, command.flat_arguments
    named = [each[-1].removeprefix("-x") for each in options(arguments) if each[0][:2] == "-x"]
    if named:
        return named[-1].removesuffix("-header")
    sources = [each[0] for each in options(arguments) if not each[0].startswith("-")]
    is_c = "++" not in os.path.basename(compiler) and all(s.endswith((".h", ".c")) for s in sources)
    return "c" if is_c else "c++"


def value_of(arguments: Sequence[str], *flags: str) -> str | None:
    """The last value given to one of the flags, attached or not."""
    found = None
    for each in options(arguments):
        for flag in flags:
            if flag_of(each).startswith(flag):
                found = flag_of(each).removeprefix(flag).removeprefix("=") or each[-1]
    return found
