"""Read a command line of GCC or clang: its options, its sources and its output."""

import os
from collections.abc import Iterator, Mapping, Sequence

from pchwatch.model.command import CompileCommand, Kind, Option

_TAKES_A_VALUE = frozenset(
    """
    -o -x -z -B -D -F -I -L -T -U -MF -MJ -MQ -MT --output --param --config --sysroot
    -include -include-pch -imacros -isystem -isystem-after -iquote -idirafter -isysroot -iprefix
    -iwithprefix -iwithprefixbefore -iframework -imultilib -ivfsoverlay -cxx-isystem
    -Xclang -Xpreprocessor -Xassembler -Xlinker -Xarch_arm64 -Xarch_x86_64 -Xarch_host -Xarch_device
    -target -arch -mllvm -resource-dir -gcc-toolchain -working-directory -wrapper
    -serialize-diagnostics --serialize-diagnostics -dependency-file -dependency-dot -aux-info
    -dumpbase -dumpbase-ext -dumpdir -index-store-path -index-unit-output-path -header-include-file
    -gen-cdb-fragment-path -module-dependency-dir -diagnostic-log-file
    """.split()  # noqa: SIM905
)
PASS_ON = ("-Xclang", "-Xpreprocessor")
_HEADER_SUFFIXES = (".h", ".hh", ".H", ".hp", ".hxx", ".hpp", ".HPP", ".h++", ".tcc")


def options(arguments: Sequence[str]) -> Iterator[Option]:
    """Each flag with its value, and any -Xclang in front of either."""
    at = 0
    while at < len(arguments):
        length = 2 if arguments[at] in _TAKES_A_VALUE else 1
        wrapped = arguments[at + 1 : at + 3] if arguments[at] in PASS_ON else ()
        if len(wrapped) == 2 and wrapped[1] == arguments[at] and wrapped[0] in _TAKES_A_VALUE:
            length = 4
        yield tuple(arguments[at : at + length])
        at += length


def flag_of(option: Option) -> str:
    return option[1] if option[0] in PASS_ON and len(option) > 1 else option[0]


def value_of(arguments: Sequence[str], *flags: str) -> str | None:
    """The last value given to one of the flags, attached or not."""
    found = None
    for each in options(arguments):
        for flag in flags:
            if flag_of(each).startswith(flag):
                found = flag_of(each).removeprefix(flag).removeprefix("=") or each[-1]
    return found


def sources(arguments: Sequence[str]) -> list[str]:
    return [each[0] for each in options(arguments) if not each[0].startswith("-")]


def outputs(command: CompileCommand) -> Mapping[Kind, str]:
    arguments = command.flat_arguments
    compiled, given = sources(arguments), value_of(arguments, "-x")
    named = value_of([each for each in arguments if each[:4] != "-obj"], "-o", "--output")
    is_header = given.endswith("-header") if given else "".join(compiled).endswith(_HEADER_SUFFIXES)
    if "-E" in arguments or "-fsyntax-only" in arguments:
        return {}
    if is_header or "-emit-pch" in arguments:
        # Without -o, `header.h.gch` is written beside the header.
        path = named or (compiled and f"{compiled[-1]}.gch")
        return {"pch": os.path.join(command.cwd, path)} if path else {}
    if "--precompile" in arguments:
        return {"module": os.path.join(command.cwd, named)} if named else {}
    if "-c" not in arguments or "-S" in arguments or not (named or len(compiled) == 1):
        return {}
    named = named or f"{os.path.splitext(os.path.basename(compiled[0]))[0]}.o"
    return {"object": os.path.join(command.cwd, named)}
