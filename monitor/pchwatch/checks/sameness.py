"""Whether two objects hold the same program, where their bytes may rightly differ.

Left out are debug information, notes on how and where an object was made, and the tables that
number its symbols. What is left is the code and the data, with their symbols and relocations.
"""

import os
import re
from collections.abc import Callable

from pchwatch.formats import coff, elf
from pchwatch.formats.sections import ObjectFile
from pchwatch.util.errors import FormatError

_NOT_THE_PROGRAM = (
    *(b".debug", b".zdebug", b".gnu.debuglto_", b".stab", b".ctf", b".BTF", b".comment"),
    *(b".GCC.command.line", b".llvmcmd", b".llvmbc", b".llvm.lto", b".gnu.build.attributes"),
    *(b".llvm_addrsig", b".llvm.call-graph-profile", b".note.gnu.build-id", b".annobin"),
    *(b"__llvm_covmap", b"__llvm_covfun", b".lcovmap", b".lcovfun"),
)
# LLVM bitcode, bare and wrapped; Mach-O of 32 and 64 bits, and for several targets; WebAssembly.
_OBJECT_MAGICS = (
    *(elf.MAGIC, *coff.MAGICS, b"BC\xc0\xde", b"\xde\xc0\x17\x0b"),
    *(b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0asm"),
)
# __TIMESTAMP__, __DATE__ and __TIME__.
_TIMES = (
    rb"(?:[A-Z][a-z]{2} ){2}[ \d]\d \d\d:\d\d:\d\d \d{4}"
    rb"|[A-Z][a-z]{2} [ \d]\d \d{4}|\d\d:\d\d:\d\d"
)
_SOURCE_PATH = rb"(?<![ -~])[ -~]{1,4096}\.(?:c|cc|cpp|cxx|h|hh|hpp|hxx|inc|ipp|tcc)(?=[\0:])"
# GCC's record of coverage counters: its version, a null pointer, and the time of the compile.
_COVERAGE_STAMP = rb"(?s)(?<=[*A-Za-z]\d\d[A-Z])(?:\0{12}|\0{4})...."


def program_in(compiled: bytes) -> ObjectFile:
    """Raises FormatError."""
    if not compiled.startswith((elf.MAGIC, *coff.MAGICS)):
        raise FormatError("only ELF and COFF objects can be compared by their parts")
    read = elf.read if compiled.startswith(elf.MAGIC) else coff.read
    found = read(compiled, lambda name: not name.startswith(_NOT_THE_PROGRAM))
    if any(each.name.startswith(b"__gcov_") for each in found.symbols):
        found = _blanked(found, _COVERAGE_STAMP, lambda name: name.startswith(b".data"))
    return found._replace(symbols=sorted(found.symbols))


def starts_as_an_object(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(32).startswith(_OBJECT_MAGICS)
    except OSError:
        return False


def is_damaged(compiled: bytes, fresh: bytes) -> bool:
    """Whether it is no object at all, where a fresh compile gives one."""
    if not compiled.startswith(_OBJECT_MAGICS):
        return fresh.startswith(_OBJECT_MAGICS)
    return compiled[:2] == fresh[:2] and not _is_readable(compiled) and _is_readable(fresh)


def _is_readable(compiled: bytes) -> bool:
    try:
        program_in(compiled)
    except FormatError:
        return False
    return True


def without_times(program: ObjectFile) -> ObjectFile:
    return _blanked(program, _TIMES, lambda _: True)


def spell_paths_unalike(one: ObjectFile, other: ObjectFile) -> bool:
    """Whether both hold the name of some source file, but not with the same directories."""
    first, second = (
        {path for each in program.sections for path in re.findall(_SOURCE_PATH, each.data)}
        for program in (one, other)
    )
    names = ({os.path.basename(path) for path in own} for own in (first - second, second - first))
    return bool(set.intersection(*names))


def _blanked(program: ObjectFile, pattern: bytes, applies: Callable[[bytes], bool]) -> ObjectFile:
    sections = [
        each._replace(data=re.sub(pattern, lambda found: bytes(len(found[0])), each.data))
        if applies(each.name)
        else each
        for each in program.sections
    ]
    return program._replace(sections=sections)
