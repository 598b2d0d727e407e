"""The arguments of GCC and clang, rearranged to ask other questions without touching the tree."""

import os
import re
from collections.abc import Callable, Mapping, Sequence

from pchwatch.compilers import gnu_reading, module_flags
from pchwatch.compilers.gnu_arguments import flag_of, value_of
from pchwatch.compilers.gnu_arguments import options as options
from pchwatch.compilers.gnu_arguments import outputs as outputs
from pchwatch.compilers.gnu_arguments import sources as sources
from pchwatch.compilers.gnu_reading import holds_its_path as holds_its_path
from pchwatch.compilers.gnu_reading import without_own_files as without_own_files
from pchwatch.compilers.syntax import DEPFILE, Redirected, Sorted
from pchwatch.model.command import ASSEMBLER_SUFFIXES, CompileCommand, Listing, Modules, Option
from pchwatch.util.errors import CannotRun
from pchwatch.util.files import canonical
from pchwatch.util.masking import masked_flag

# The patterns are compiled on first use, which a plain `check` seldom gets to.
_WRITES_A_FILE = (
    r"-(?:o(?!bj).*|-output.*|M[FTQJ].*|M{1,2}D?|M[PG]|Wp,-M.*|-write-(?:user-)?dependencies"
    r"|-?save-(?:temps|stats).*|ftime-trace.*|fstack-usage|fcallgraph-info.*|time=.*|Wa,-a.*"
    r"|-?serialize-diagnostic.*|dependency-(?:file|dot)|fdeps-.*|fdump-.*|aux-info.*"
    r"|dump(?:dir|base.*)"
    r"|fproc-stat-report.*|fdiagnostics-(?:format=.*file|(?:add|set)-output.*)|fopt-info.*"
    r"|fsave-optimization-record.*|foptimization-record-file=.*|fprofile-note=.*|stats-file=.*"
    r"|index-(?:store|unit-output)-path|gen-cdb-fragment-path|header-include-file|-ccache-skip"
    r"|module-dependency-dir|diagnostic-log-file|fcrash-diagnostics.*|fthin-link-bitcode=.*)"
)
# With one of these, a compile may write where no argument of ours can stop it.
_UNCONTAINED = r"-f(?:modules(?:-ts)?|module-output.*|(?:pass-)?plugin=.*)|-load|-wrapper|@.*"
# With one of these, the output's path is part of the output, or of ccache's key.
_RECORDS_THE_PATH = r"-?-coverage|-fprofile-arcs|-ftest-coverage|-frecord-(?:gcc-s|command-l).*"
# With one of these, an object holds its own path, or other files are named after it.
_FOLLOWS_AN_OBJECT = (
    r"-gsplit-dwarf|-grecord-command-l|-fprofile-|-fbranch-prob|--?save-temps|-ftime-trace"
    r"|-fstack-usage|-fcallgraph-info|-fsave-optimization|-fdump-"
)
_NAMES_AN_OUTPUT = r"(-o(?!bj)|--output=?|-MF|-Wp,-MM?D,)(.*)"
_SEARCH_PATHS = ("-I", "-isystem", "-iquote", "-idirafter")
# These bear on the compiler's built-in directories.
_OF_TOOLCHAIN = (
    *("--sysroot", "-isysroot", "-target", "--target", "-stdlib", "-nostd", "-nobuiltininc", "-B"),
    *("-m16", "-m32", "-m64", "-mx32", "--gcc-", "-gcc-toolchain", "-resource-dir", "-idirafter"),
)
_ABOUT_MODULES = ("-fmodule", "-fprebuilt-module-path", "--precompile")

FLAGS_TO_LIST_INPUTS: Sequence[str] = ("-MD",)


def keyed_options(command: CompileCommand) -> list[Option]:
    flags = (each for each in options(command.flat_arguments) if each[0].startswith("-"))
    return [each for each in flags if not re.match(r"-o(?!bj)|-M[FTQ]|-Wp,-M", each[0])]


def sorted_options(command: CompileCommand) -> Sorted:
    found = gnu_reading.sorted_options(without_outputs(command.flat_arguments), command.cwd)
    found.for_the_probe.extend(["-v", "-c", "-x", language(command), os.devnull])
    if holds_its_path(command.flat_arguments):  # as hexadecimal, or it would move with its checkout
        found.compiling.extend(("-o", os.fsencode(e).hex()) for e in outputs(command).values())
    if language(command).startswith("assembler") and not _is_for_the_assembler(command):
        found.gaps.append("a source that only -x shows to be for the assembler")
    return found


def _is_for_the_assembler(command: CompileCommand) -> bool:
    return any(each.endswith(ASSEMBLER_SUFFIXES) for each in sources(command.flat_arguments))


def depfile(command: CompileCommand) -> str | None:
    arguments = command.flat_arguments
    if listing(command) == "none" or not (made := next(iter(outputs(command).values()), None)):
        return None
    named = value_of(arguments, "-MF", "-Wp,-MD,", "-Wp,-MMD,")
    return os.path.join(command.cwd, named or f"{os.path.splitext(made)[0]}.d")


def modules(command: CompileCommand) -> Modules:
    if not any(each.startswith(_ABOUT_MODULES) for each in command.flat_arguments):
        return Modules()
    return module_flags.modules(command)


def elsewhere(command: CompileCommand, directory: str) -> tuple[list[str], Redirected]:
    made = {
        canonical(path): f"{directory}/{os.path.basename(path)}"
        for path in outputs(command).values()
    }
    if not made:
        raise CannotRun("its command does not compile an object or a module")
    arguments, module = module_flags.elsewhere(command, directory)
    listed = ["-MMD" if listing(command) == "user" else "-MD", "-MF", f"{directory}/{DEPFILE}"]
    kept = without_outputs(contained(arguments))
    # Compiling in stages can give other code. The stages' files go beside the output.
    if any(re.match("--?save-temps", each) for each in arguments):
        kept.append("-save-temps=obj")
    return [*kept, *module.flags, *listed, "-o", *made.values()], {**module.paths, **made}


def toolchain_probe(command: CompileCommand) -> list[str]:
    found = (each for each in options(command.flat_arguments) if each[0].startswith(_OF_TOOLCHAIN))
    kept = [word for each in found for word in each]
    return [*kept, "-v", "-E", "-x", language(command), os.devnull]


def listing(command: CompileCommand) -> Listing:
    flags = {each.removeprefix("-Wp,").partition(",")[0] for each in command.flat_arguments}
    return "user" if "-MMD" in flags else "all" if "-MD" in flags else "none"


def search_path(command: CompileCommand) -> tuple[list[str], list[str]]:
    given: dict[str, list[str]] = {flag: [] for flag in _SEARCH_PATHS}
    for each in options(command.flat_arguments):
        if (word := flag_of(each)).startswith(_SEARCH_PATHS):
            flag = next(name for name in given if word.startswith(name))
            given[flag].append(word.removeprefix(flag) or each[-1])
    variables = command.variables
    is_c = variables.get("C_INCLUDE_PATH") and language(command) == "c"
    of_language = "C_INCLUDE_PATH" if is_c else "CPLUS_INCLUDE_PATH"
    plain, system = ((variables.get(n) or "").split(os.pathsep) for n in ("CPATH", of_language))
    # A directory that is also given as a system one is searched only there.
    first = [each for each in given["-I"] if each not in given["-isystem"]]
    return given["-iquote"], list(filter(None, [*first, *plain, *given["-isystem"], *system]))


def redirect(command: CompileCommand, pch: str) -> list[str]:
    return [*without_outputs(contained(command.flat_arguments)), "-o", pch]


def moved(
    command: CompileCommand, output: Callable[[str], str | None], depfile: Callable[[str], str]
) -> Mapping[int, Sequence[str]] | None:
    given, flat = command.arguments, command.flat_arguments
    if any(re.fullmatch(_RECORDS_THE_PATH, each) for each in flat):
        return None
    is_named_after = any(re.match(_FOLLOWS_AN_OBJECT, each) for each in flat)
    is_assembler = "".join(sources(flat)).endswith(".s")  # ccache's key then covers -MF
    if "pch" not in outputs(command) and (is_named_after or is_assembler or modules(command).made):
        return None
    changes: dict[int, list[str]] = {}
    names_output, at = False, -1
    for each in options(given):
        at += len(each)
        if named := re.fullmatch(_NAMES_AN_OUTPUT, each[0], re.S):
            is_output = named[1].lstrip("-").startswith("o")
            if not (path := (output if is_output else depfile)(named[2] or each[-1])):
                return None
            changes[at] = [named[1] + path if named[2] else path]
            names_output |= is_output
    if len(changes) != sum(bool(re.match(_NAMES_AN_OUTPUT, each[0])) for each in options(flat)):
        return None  # a response file names one
    if names_output:
        return changes
    # Without -o, the depfile's name and target follow other rules.
    is_plain = "pch" in outputs(command) and listing(command) == "none"
    path = output(f"{sources(flat)[-1]}.gch") if is_plain else None
    return {0: ["-o", path, given[0]]} if path else None


def preprocess(command: CompileCommand, *flags: str) -> list[str]:
    return [*for_preprocessing(contained(command.flat_arguments)), "-w", "-E", *flags]


def probe(command: CompileCommand, source: str, *flags: str) -> list[str]:
    kept = for_another_source(contained(command.flat_arguments))
    return [*kept, *flags, "-x", language(command), source]


def is_forced_in(command: CompileCommand, pch: str) -> bool:
    """Whether an `-include` makes the driver take this PCH in place of its header."""
    included = (each[-1] for each in options(command.flat_arguments) if each[0] == "-include")
    names = (name + suffix for name in included for suffix in (".gch", ".pch"))
    return any(canonical(os.path.join(command.cwd, name)) == pch for name in names)


def contained(arguments: Sequence[str]) -> Sequence[str]:
    """Raises CannotRun unless all that the compile writes can be moved."""
    for flag in map(flag_of, options(arguments)):
        if re.fullmatch(_UNCONTAINED, flag):
            raise CannotRun(
                f"with {masked_flag(flag)}, the compile may write files that cannot be redirected"
            )
    return arguments


def shaping_options(command: CompileCommand) -> set[Option]:
    found = options(for_another_source(command.flat_arguments))
    joined = (("".join(each),) if each[0] in ("-D", "-U") else each for each in found)
    return {each for each in joined if not flag_of(each).startswith(_SEARCH_PATHS)}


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
    are_c = all(each.endswith((".h", ".c", ".s", ".S")) for each in sources(arguments))
    return "c" if are_c and "++" not in os.path.basename(compiler) else "c++"
