"""Put a tree's command, its compiler and its cache together in a sandbox."""

import contextlib
from collections.abc import Iterator
from typing import Any

from pchwatch.builds import toolchain
from pchwatch.caches.registry import UNKNOWN, open_cache
from pchwatch.compilers.base import Compiler, Inconclusive
from pchwatch.compilers.sandbox import Sandbox
from pchwatch.model.command import CompileCommand
from pchwatch.system.process import scratch_directory
from pchwatch.util.errors import CannotRun, PchwatchError


@contextlib.contextmanager
def open_sandbox(root: str, command: CompileCommand) -> Iterator[Sandbox]:
    tools = toolchain.identify(command)
    if tools.compiler is None:
        raise CannotRun(f"its compiler, {command.compiler}, is not found")
    bypass = open_cache(UNKNOWN, root, command).variables("bypass")
    rewriter = tools.open_cache(root, command).path_rewriter
    with scratch_directory(root) as scratch:
        yield Sandbox(
            root, scratch, command, tools.compiler, bypass, rewriter, tools.depends_on_path
        )


def identity_now(
    root: str, command: CompileCommand, compiler: Compiler[Any], records: Any
) -> str | None:
    """What the command's compiler would record of itself, if that can be found out."""
    try:
        with open_sandbox(root, command) as sandbox:
            return compiler.identity(sandbox, records)
    except (Inconclusive, OSError, PchwatchError):
        return None
