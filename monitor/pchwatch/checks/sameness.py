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
