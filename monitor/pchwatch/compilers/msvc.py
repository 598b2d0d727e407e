"""Microsoft's compiler. Its PCHs can be recognised, but their format is closed."""

from typing import BinaryIO

from pchwatch.compilers import msvc_flags
from pchwatch.compilers.base import Compiler, Records, UnreadablePch


class Msvc(Compiler[Records]):
    name = "msvc"
    syntax = msvc_flags
    is_readable = False

    def read(self, stream: BinaryIO, size: int) -> Records:
        raise UnreadablePch("MSVC's PCH format is not public, so it cannot be read", self)


COMPILER = Msvc()
