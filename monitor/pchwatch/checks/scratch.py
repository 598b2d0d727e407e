"""Put a command, its compiler and its cache together in a sandbox, and ask it small questions."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pchwatch.builds import toolchain
from pchwatch.builds.shell import expanded
from pchwatch.builds.toolchain import Toolchain
from pchwatch.caches.base import Runner
from pchwatch.caches.registry import UNKNOWN, open_cache
from pchwatch.checks.observation import Observation
from pchwatch.checks.search import Candidate
from pchwatch.compilers.base import Compiler
from pchwatch.compilers.sandbox import Sandbox
from pchwatch.compilers.syntax import Syntax
from pchwatch.model.command import CompileCommand, Variables
from pchwatch.model.evidence import Difference
from pchwatch.system.process import run_for_tree
from pchwatch.system.scratch import scratch_directory
from pchwatch.util.errors import CannotRun, Inconclusive, PchwatchError


@contextlib.contextmanager
def open_sandbox(
    root: str, command: CompileCommand, is_proof: bool = False, tools: Toolchain | None = None
) -> Iterator[Sandbox]:
    """Raises CannotRun if the command is not whole, or its compiler is not here.

    Only a proof runs the cache's prefix command. `tools` spares asking the cache again.
    """
    command = expanded(command, root)
    tools = tools or toolchain.as_its_cache_runs(root, command)
    if tools.compiler is None:
        raise CannotRun(f"its compiler, {command.compiler}, is not found")
    bypass = open_cache(UNKNOWN, root, command).variables("bypass")
    rewriter = tools.open_cache(root, command).path_rewriter
    with scratch_directory(root) as scratch:
        sandbox = Sandbox(
            root, scratch, command, tools.compiler, bypass, rewriter, tools.depends_on_path
        )
        sandbox.prefix = tools.prefix if is_proof else ()
        yield sandbox


def ask_the_cache(
    sandbox: Sandbox,
    syntax: Syntax,
    output: str,
    question: Callable[[Sequence[str], str, Runner], str | None],
) -> tuple[str, str | None]:
    """Put the compile to its cache with the output moved. Returns where to, and the answer."""
    command, directory = sandbox.command, sandbox.make_directory(question.__name__)
    path = f"{directory}/{os.path.basename(output)}"
    if not (changes := syntax.moved(command, lambda _: path, lambda _: f"{path}.d")):
        return path, None
    arguments = [new for at, old in enumerate(command.arguments) for new in changes.get(at, [old])]

    def run(words: Sequence[str], variables: Variables) -> None:
        # The sandbox's own locale would give the compile another key.
        given = {**command.variables, "PWD": sandbox.variables.get("PWD"), **variables}
        given["TMPDIR"] = sandbox.scratch
        run_for_tree(sandbox.root, words, command.cwd, given, sandbox.supervisor, is_long=True)

    return path, question(arguments, directory, run)


def identity_now(
    root: str, command: CompileCommand, compiler: Compiler[Any], records: Any
) -> str | None:
    """What the command's compiler would record of itself, if that can be found out."""
    try:
        with open_sandbox(root, command) as sandbox:
            return compiler.identity(sandbox, records)
    except (Inconclusive, OSError, PchwatchError):
        return None


def files_read(root: str, command: CompileCommand, compiler: Compiler[Any], pch: str) -> list[str]:
    """The inputs of a PCH that lists none. Empty if they cannot be found out."""
    try:
        with open_sandbox(root, command) as sandbox:
            if not command.is_observed and compiler.refuses(sandbox, pch):
                return []
            return sandbox.files_read(compiler.syntax)
    except (Inconclusive, OSError, PchwatchError):
        return []


def confirmed(
    observation: Observation, records: Any, listed: Sequence[str], candidates: Sequence[Candidate]
) -> list[Difference]:
    """The candidates that the preprocessor really finds. Raises CannotRun if it cannot be asked."""
    command, compiler = observation.command, observation.compiler
    assert command and compiler
    try:
        with open_sandbox(observation.tree.root, command) as sandbox:
            sandbox.inputs, sandbox.listed, sandbox.is_known_stale = (
                observation.inputs,
                listed,
                True,
            )
            found = set(sandbox.files_read(compiler.syntax))
            askers = {c.found: c.asker for c in candidates if not c.hidden and c.found not in found}
            if askers:
                found.update(compiler.probes_found(sandbox, observation.path, records, askers))
    except (Inconclusive, CannotRun) as error:
        raise CannotRun(
            f"{candidates[0].found} may be a header that is new to it, but {error}"
        ) from None
    return [
        Difference(each.found, "shadowed" if each.hidden else "new", each.hidden, None)
        for each in candidates
        if each.found in found
    ]


def has_other_options(
    root: str, command: CompileCommand, compiler: Compiler[Any], old: str, records: Any, new: Any
) -> bool:
    """`records` are those of the PCH at `old`, and `new` of one that the command has just made."""
    if compiler.options_of(records) != compiler.options_of(new):
        return True
    try:
        with open_sandbox(root, command) as sandbox:
            return compiler.refuses(sandbox, old)
    except CannotRun:  # as for a script, whose compiler cannot be asked
        return False
