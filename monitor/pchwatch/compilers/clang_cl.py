"""clang-cl: clang with the arguments of Microsoft's compiler. Its PCH is clang's own."""

from pchwatch.compilers import msvc_flags
from pchwatch.compilers.clang import Clang


class ClangCl(Clang):
    syntax = msvc_flags
    validation_flags = ("-Xclang", "-fvalidate-ast-input-files-content")
    gnu_mode = ("--driver-mode=g++",)


COMPILER = ClangCl()
