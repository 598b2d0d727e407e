"""What a build does to an object after its compile. That is no fault of the cache's.

Rules run objcopy, strip or objtool on an object in its place, and it then differs from any fresh
compile. The cache still holds what the compiler made, so that copy is judged instead.
"""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from pchwatch.builds.shell import parse
from pchwatch.caches.base import Cache
from pchwatch.checks.screen import Screened
from pchwatch.compilers.sandbox import Sandbox
from pchwatch.model.command import Variables
from pchwatch.model.record import ZONE_STEP_SECONDS, Compile
from pchwatch.system.process import run_for_tree
from pchwatch.util.files import Stamp


class Served(NamedTuple):
    path: str  # in the sandbox
    entry: str  # the cache's key for it


def is_used_by_its_rule(screened: Screened, root: str) -> bool:
    """Whether the rule that compiles it goes on to name it, and so may change or archive it."""
    command = parse(screened.unit.step().command or "", root)
    name = re.escape(os.path.basename(screened.unit.output))
    rest = command.text[command.span[1] :] if command else ""
    return bool(re.search(rf"(?<![\w.-]){name}(?![\w.-])", rest))


def is_written_after(call: Compile, built: Stamp) -> bool:
    """A file's time lags the clock, so a change in the next milliseconds may not show.

    A larger difference may come from the build's time zone, in which the call is logged.
    """
    return 0 < built.mtime_ns / 1e9 - (call.started_at + call.seconds) < ZONE_STEP_SECONDS / 2


def served_now(screened: Screened, sandbox: Sandbox, cache: Cache) -> Served | None:
    """What the cache gives for this command. None if it has nothing, or cannot be asked."""
    assert screened.set_up
    command, directory = sandbox.command, sandbox.make_directory("served")
    path = f"{directory}/{os.path.basename(screened.unit.output)}"
    syntax = screened.set_up.compiler.syntax
    if not (changes := syntax.moved(command, lambda _: path, lambda _: f"{path}.d")):
        return None
    arguments = [new for at, old in enumerate(command.arguments) for new in changes.get(at, [old])]

    def run(words: Sequence[str], variables: Variables) -> None:
        # The sandbox's own locale would give the compile another key.
        given = {**command.variables, "PWD": sandbox.variables.get("PWD"), **variables}
        given["TMPDIR"] = sandbox.scratch
        run_for_tree(sandbox.root, words, command.cwd, given, sandbox.supervisor, is_long=True)

    entry = cache.serve(arguments, directory, run)
    return Served(path, entry) if entry is not None and os.path.exists(path) else None
