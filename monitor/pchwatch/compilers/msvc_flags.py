"""The arguments of cl and clang-cl. A flag begins with a slash or a dash.

One compile with /Yc makes both a PCH, which /Fp names, and an object.
"""

import ntpath
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from pchwatch.compilers import gnu_arguments, gnu_flags
from pchwatch.compilers.syntax import DEPFILE, Redirected, Sorted
from pchwatch.model.command import CompileCommand, Kind, Listing, Modules, Option
from pchwatch.util.errors import CannotRun
from pchwatch.util.files import canonical

_TAKES_A_VALUE = r"[/-](?:[DUI]|FI|T[cp]|o|F[a-z]:|imsvc|external:I|sourceDependencies|winsysroot)"
_WRITES_A_FILE = (
    r"[/-](?:F[aAdeimoprR].*|o(?!penmp|ptions).*|doc.*|showIncludes.*|showFilenames|P"
    r"|sourceDependencies.*|analyze.*|ifcOutput.*)"
)
_OF_THE_PCH = r"[/-](?:Y[cu-].*|FI.*|T[CPcp].*|c|[wW].*|external:W.|diagnostics:.*|nologo)"
_SEARCH_PATHS = ("I", "external:I", "imsvc")
_OF_TOOLCHAIN = ("target", "-target", "-driver-mode", "win", "vctools", "m32", "m64")
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
_TO_CLANG = "/clang:"

FLAGS_TO_LIST_INPUTS: Sequence[str] = ("/showIncludes",)


def options(arguments: Sequence[str]) -> Iterator[Option]:
    at = 0
    while at < len(arguments):
        if arguments[at] == "--":
            yield from ((each,) for each in arguments[at + 1 :])
            return
        length = 2 if re.fullmatch(_TAKES_A_VALUE, arguments[at]) else 1
        if arguments[at] in ("-Xclang", "-mllvm", "-target"):
            length = len(next(gnu_arguments.options(arguments[at : at + 4])))
        yield tuple(arguments[at : at + length])
        at += length


def sources(arguments: Sequence[str]) -> list[str]:
    named = _values(arguments, "Tp") + _values(arguments, "Tc")
    return named + [each[0] for each in options(arguments) if _is_source(each)]


def keyed_options(command: CompileCommand) -> list[Option]:
    flags = (each for each in options(command.flat_arguments) if not _is_source(each))
    return [each for each in flags if not re.match(r"[/-]F[od]", each[0])]


def outputs(command: CompileCommand) -> Mapping[Kind, str]:
    arguments = command.flat_arguments
    if not (compiled := sources(arguments)) or not {"-c", "/c"} & set(arguments):
        return {}

    def place(flag: str, named_after: str, suffix: str) -> str:
        path = ["", *_values(arguments, flag)][-1].replace("\\", "/")
        if not path or path.endswith("/"):
            path += os.path.splitext(ntpath.basename(named_after))[0]
        return os.path.join(command.cwd, path if os.path.splitext(path)[1] else path + suffix)

    made: dict[Kind, str] = {"object": place("Fo", compiled[0], ".obj")}
    if headers := _values(arguments, "Yc"):
        made["pch"] = place("Fp", headers[-1] or compiled[0], ".pch")
    return made


def listing(command: CompileCommand) -> Listing:
    if shown := _values(command.flat_arguments, "showIncludes"):
        return "user" if shown[-1] == "user" else "all"
    return "none"


def search_path(command: CompileCommand) -> tuple[list[str], list[str]]:
    given = [path for flag in _SEARCH_PATHS for path in _values(command.flat_arguments, flag)]
    return [], list(filter(None, given + (command.variables.get("INCLUDE") or "").split(";")))


def language(command: CompileCommand) -> str:
    flags = {each[1:3] for each in command.flat_arguments if each[0:1] in "/-"}
    is_c = all(each.endswith(".c") for each in sources(command.flat_arguments))
    return "c" if {"TC", "Tc"} & flags or (is_c and not {"TP", "Tp"} & flags) else "c++"


def redirect(command: CompileCommand, pch: str) -> list[str]:
    moved = [f"/Fp{pch}", f"/Fo{pch}.obj", f"/Fd{pch}.pdb"]
    return [*_words(_without_outputs(command)), *moved, "--", *_plain_sources(command)]


def moved(
    command: CompileCommand, output: Callable[[str], str | None], depfile: Callable[[str], str]
) -> None:
    """ccache's key covers /Fp, and debug information holds /Fo."""


def elsewhere(command: CompileCommand, directory: str) -> tuple[list[str], Redirected]:
    made = outputs(command)
    if made.keys() != {"object"}:
        raise CannotRun("its command does not compile just one object")
    path = f"{directory}/{os.path.basename(made['object'])}"
    used = [f"/Fp{each}" for each in _values(command.flat_arguments, "Fp")[-1:]]
    flags = ["-MMD" if listing(command) == "user" else "-MD", f"-MF{directory}/{DEPFILE}"]
    more = [*used, f"/Fo{path}", f"/Fd{path}.pdb", *_for_clang(flags)]
    arguments = [*_words(_without_outputs(command)), *more, "--", *_plain_sources(command)]
    return arguments, {canonical(made["object"]): path}


def modules(command: CompileCommand) -> Modules:
    words = [
        each.removeprefix(_TO_CLANG).removeprefix("-clang:") for each in command.flat_arguments
    ]
    about_modules = [each for each in words if each.startswith("-fmodule-file=")]
    return gnu_flags.modules(command._replace(flat_arguments=about_modules))


def toolchain_probe(command: CompileCommand) -> list[str]:
    found = (e for e in options(command.flat_arguments) if e[0][1:].startswith(_OF_TOOLCHAIN))
    as_language = "/TC" if language(command) == "c" else "/TP"
    return [*_words(found), "-v", "/E", as_language, "--", os.devnull]


def sorted_options(command: CompileCommand) -> Sorted:
    return Sorted([], [], [], [], [], [], ["the arguments of clang-cl"])


def holds_its_path(arguments: Sequence[str]) -> bool:
    return False


def without_own_files(words: Sequence[str], source: str) -> tuple[str, ...]:
    return ()


def depfile(command: CompileCommand) -> str | None:
    return None


def preprocess(command: CompileCommand, *flags: str) -> list[str]:
    kept = (each for each in _without_outputs(command) if each[0][1:3] not in ("Yc", "Yu", "c"))
    return [*_words(kept), "/w", "/E", *_for_clang(flags), "--", *_plain_sources(command)]


def probe(command: CompileCommand, source: str, *flags: str) -> list[str]:
    as_language = "/TC" if language(command) == "c" else "/TP"
    return [*_words(_shaping(command)), *_for_clang(flags), as_language, "--", source]


def shaping_options(command: CompileCommand) -> set[Option]:
    kept = (each for each in _shaping(command) if not each[0][1:].startswith(_SEARCH_PATHS))
    return {(f"-{''.join(each)[1:]}",) if each[0][1:2] in ("D", "U") else each for each in kept}


def _is_source(option: Option) -> bool:
    """An absolute path begins with a slash too."""
    word = option[0]
    if word.startswith("/") and not re.match(r"/(?:F[a-zI]|Y[cu]|T[cp]|[DI]\w*[=/.])", word):
        return word.endswith(_SOURCE_SUFFIXES)
    return not word.startswith(("/", "-", "@"))


def _values(arguments: Sequence[str], flag: str) -> list[str]:
    found = (each for each in options(arguments) if each[0][1:].startswith(flag))
    return [
        each[1] if each[1:] else each[0][1 + len(flag) :].removeprefix(":")
        for each in found
        if each[0][0] in "/-" and not _is_source(each)
    ]


def _plain_sources(command: CompileCommand) -> list[str]:
    return [each[0] for each in options(command.flat_arguments) if _is_source(each)]


def _without_outputs(command: CompileCommand) -> list[Option]:
    """What is handed on to clang is in GCC's syntax, and may write files too."""
    kept, passed = [], []
    for each in options(command.flat_arguments):
        if each[0][1:].startswith(_TO_CLANG[1:]):
            passed.append(each[0][len(_TO_CLANG) :])
        elif each[0] == "-Xclang" or each[0].startswith(("-f", "--", "@")):
            kept += [each] if gnu_flags.without_outputs(gnu_flags.contained(each)) else []
        elif not _is_source(each) and not re.fullmatch(_WRITES_A_FILE, each[0]):
            kept.append(each)
    return [*kept, *zip(_for_clang(gnu_flags.without_outputs(gnu_flags.contained(passed))))]


def _shaping(command: CompileCommand) -> list[Option]:
    return [
        each
        for each in _without_outputs(command)
        if not re.fullmatch(_OF_THE_PCH, each[0]) or each[0][1:].startswith("win")
        if not gnu_arguments.flag_of(each).removeprefix(_TO_CLANG).startswith("-fpch-")
    ]


def _for_clang(flags: Sequence[str]) -> list[str]:
    return [_TO_CLANG + each for each in flags]


def _words(found: Iterator[Option] | Sequence[Option]) -> list[str]:
    return [word for each in found for word in each]
