"""A command's compiler as it is installed now: what it is, and where it looks for headers."""

import os
from collections.abc import Callable
from typing import NamedTuple

from pchwatch.builds import toolchain
from pchwatch.checks.scratch import open_sandbox
from pchwatch.compilers import registry as compilers
from pchwatch.formats import scripts, verbose
from pchwatch.model.command import CompileCommand
from pchwatch.model.record import COMPILE_VARIABLES
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import hash_words, read_bytes

_MAX_SCRIPT_BYTES = 1 << 20
_ADD_DIRECTORIES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "INCLUDE")
_ANSWER_SECONDS = 30


class Installed(NamedTuple):
    files: tuple[str, ...] = ()  # the program and, for a script, what it reads and runs
    fingerprint: str = ""
    version: str = ""
    directories: tuple[str, ...] | None = None  # built in. None: it was not asked
    is_script: bool = False
    scripted: tuple[str, ...] = ()  # the script itself and the files that it reads
    unknown_variables: tuple[str, ...] = ()  # that the script uses, and no record keeps


def installed(
    root: str, command: CompileCommand, tools: toolchain.Toolchain, hash_of: Callable[[str], str]
) -> Installed:
    """A script is the project's own code, so it is read and not run."""
    if tools.compiler is None:
        return Installed()
    program = os.path.realpath(tools.compiler)
    try:
        is_readable = toolchain.is_script(program) and os.path.getsize(program) < _MAX_SCRIPT_BYTES
        found = script_files(program, command) if is_readable else _asked(root, command, tools)
    except (OSError, PchwatchError):
        found = Installed()
    files = (program, *found.files)
    words = [found.version.encode(errors="replace").hex(), *map(hash_of, files)]
    return found._replace(files=files, fingerprint=hash_words(words))


def script_files(program: str, command: CompileCommand) -> Installed:
    script = scripts.read(read_bytes(program))
    search = command.variables.get("PATH") or os.environ.get("PATH", os.defpath)
    paths = [os.path.join(command.cwd, name) for name in script.files]
    scripted = (program, *(os.path.realpath(each) for each in paths if os.path.isfile(each)))
    for word in filter(compilers.is_compiler, script.words):
        paths += toolchain.programs_named(word, command.cwd, search)[:1]
    files = dict.fromkeys(os.path.realpath(each) for each in paths if os.path.isfile(each))
    unknown = script.variables - {*COMPILE_VARIABLES, "PWD", *command.environment}
    return Installed(
        tuple(files), is_script=True, scripted=scripted, unknown_variables=tuple(sorted(unknown))
    )


def _asked(root: str, command: CompileCommand, tools: toolchain.Toolchain) -> Installed:
    from pchwatch.system.process import time_limit

    probe = compilers.by_command(command, tools.compiler).syntax.toolchain_probe(command)
    with open_sandbox(root, command, tools=tools) as sandbox:
        sandbox.supervisor = time_limit(_ANSWER_SECONDS)
        printed = sandbox.run(probe, dict.fromkeys(_ADD_DIRECTORIES)).stderr
    directories = verbose.directories_in(printed)
    return Installed(
        version=verbose.version_in(printed),
        directories=None if directories is None else tuple(directories),
    )
