"""Sort the arguments of GCC and clang by what they make a compile depend on."""

import os
import re
from collections.abc import Sequence

from pchwatch.compilers.gnu_arguments import flag_of, options
from pchwatch.compilers.syntax import Sorted
from pchwatch.model.command import Option

_NAMES_ITS_OWN_FILE = frozenset(("-o", "-MF", "-MT", "-MQ"))
_NAMES_A_DATA_FILE = frozenset(("--coverage", "-coverage", "-fprofile-arcs", "-fprofile-generate"))
_PLAIN_DIRECTORY = r"-(?:I|isystem|iquote|idirafter)(?![=$-])(.*)"
_FORCED = r"--?(?:include|imacros)(?!-)=?(.*)"
_OF_THE_PREPROCESSOR = ("-D", "-U")
# These have no bearing on the search path, or on which programs run.
_NOT_FOR_THE_PROBE = (
    r"-(?:W(?![alp],).*|w|c|x.*|include-pch|emit-pch|-precompile|f(?:debug|file|macro)-prefix-map=.*"
    r"|f(?:pass-)?plugin.*|load|fmodule.*|fprebuilt-module.*|frandom-seed=.*|fpch-.*)"
)
# What a compile reads under one of these cannot be told from its arguments and its depfile.
_GAPS = (
    r"@.*|-(?:fmodules|fcxx-modules|fimplicit-module.*|ivfsoverlay.*|vfsoverlay.*|wrapper|-embed-dir.*"
    r"|fbranch-probabilities|fauto-profile|fprofile-(?:instr-|sample-)?use|working-directory.*"
    r"|remap|-?offload.*|-cuda.*|-hip.*|fopenmp-targets=.*|fthinlto-index=.*|mcpu=\?)"
)
_MUST_NAME_A_FILE = r"-(?:f(?:pass-)?plugin|fauto-profile|fprofile-(?:instr-|sample-)?use)=.*"


def holds_its_path(arguments: Sequence[str]) -> bool:
    return not _NAMES_A_DATA_FILE.isdisjoint(each.partition("=")[0] for each in arguments)


def without_own_files(words: Sequence[str], source: str) -> tuple[str, ...]:
    if holds_its_path(words):
        return tuple(words)
    name = os.path.basename(source)
    return tuple(
        word
        for before, word in zip(("", *words), words, strict=False)
        if before not in _NAMES_ITS_OWN_FILE
        if not (word.endswith(name) and word[0] != "-" and before not in ("-include", "-Xclang"))
    )


def sorted_options(arguments: Sequence[str], cwd: str) -> Sorted:
    """The arguments are those that write no file."""
    found = Sorted([], [], [], [], [], [], [])
    for option in options(arguments):
        flag = flag_of(option)
        if not flag.startswith(("-", "@")):
            found.files.extend(_files_in(option, cwd) if flag.endswith(".pcm") else ())
        elif named := re.fullmatch(_PLAIN_DIRECTORY, flag, re.S):
            found.preprocessing.append(option)
            found.directories.append(os.path.join(cwd, named[1] or option[-1]))
        elif named := re.fullmatch(_FORCED, flag, re.S):
            found.preprocessing.append(option)
            found.forced.append(named[1] or option[-1])
        elif flag.startswith(_OF_THE_PREPROCESSOR):
            found.preprocessing.append(option)
        else:
            files = _files_in(option, cwd)
            found.compiling.append(option)
            found.files.extend(files)
            if not re.fullmatch(_NOT_FOR_THE_PROBE, flag, re.S):
                found.for_the_probe.extend(option)
            if re.fullmatch(_GAPS, flag, re.S) or (
                not files and re.fullmatch(_MUST_NAME_A_FILE, flag, re.S)
            ):
                found.gaps.append(flag)
    return found


def _files_in(option: Option, cwd: str) -> list[str]:
    """Any part of an option that is the name of a file is taken to be read."""
    if flag_of(option).startswith(("-fmodule-output", "-fmodule-mapper", "-frandom-seed", "-std")):
        return []
    parts = {part for word in option for part in (word.partition("=")[2], *re.split("[=,]", word))}
    paths = (os.path.join(cwd, part) for part in sorted(parts) if part and part[0] != "-")
    return list(filter(os.path.isfile, paths))
