"""Compile an object or a module again, outside the tree and past the cache, and compare."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pchwatch.builds.base import first_rule_of
from pchwatch.checks import sameness
from pchwatch.compilers.base import Compiler
from pchwatch.compilers.sandbox import Sandbox
from pchwatch.compilers.syntax import DEPFILE, Redirected
from pchwatch.formats import verbose
from pchwatch.model.command import Variables
from pchwatch.util.errors import Inconclusive
from pchwatch.util.files import read_bytes

# Unlike the present in every field. Compilers that ignore the first follow the second.
_ANOTHER_TIME = {"SOURCE_DATE_EPOCH": "946684798", "TZ": "EAST-14:37:23"}
_WARN_OF_TIMES = ("-Wdate-time", "-Wno-error=date-time")


class Fresh(NamedTuple):
    paths: Redirected
    read: list[str]  # as the compiler spelled them
    uses_time: bool


class Comparison(NamedTuple):
    """`differing` are the outputs that hold another program, where two fresh compiles agree."""

    read: list[str]
    differing: Sequence[str] = ()
    uses_time: bool = False  # so a difference may come from the time alone
    signatures: tuple[str, str] = ("", "")  # of the compiler, in the object and in the fresh one
    names_other_sources: bool = False  # by __FILE__, so a difference may come from that alone
    damaged: Sequence[str] = ()  # outputs that are not there, or are no objects at all


class Recompile:
    def __init__(self, sandbox: Sandbox, compiler: Compiler[Any], module: str | None) -> None:
        self._sandbox = sandbox
        self._compiler = compiler
        self._module = module
        self._count = 0
        self._first: Redirected = {}

    def compare(self, rewriter: tuple[Sequence[str], Variables] | None) -> Comparison:
        """Raises Inconclusive. A cache rewrites paths only if it can cache, so both are tried."""
        launcher, variables = rewriter or ((), {})
        fresh = self._compile(launcher, variables)
        self._first = fresh.paths
        if damaged := [path for path, new in fresh.paths.items() if self._is_damaged(path, new)]:
            return Comparison(fresh.read, list(fresh.paths)[-1:], damaged=damaged)
        if not (differing := self._differing(fresh)):
            return Comparison(fresh.read)
        if launcher and not self._differing(plain := self._compile((), {})):
            return Comparison(plain.read)
        again = self._compile(launcher, {**variables, **_ANOTHER_TIME}, _WARN_OF_TIMES)
        uses_time, wrong, names_others = again.uses_time, [], False
        for path in differing:
            served, first, second = map(self._content, (path, fresh.paths[path], again.paths[path]))
            uses_time |= first != second
            if uses_time and not self._is_module(path):
                served, first, second = map(sameness.without_times, (served, first, second))
            if first != second:
                raise Inconclusive(
                    "two fresh compiles differ from each other, as when code depends on __TIME__"
                )
            if served != first:
                wrong.append(path)
            names_others |= not self._is_module(path) and sameness.spell_paths_unalike(
                served, first
            )
        old, new = (
            verbose.signature_of(read_bytes(each))
            for each in (differing[-1], fresh.paths[differing[-1]])
        )
        return Comparison(fresh.read, wrong, uses_time, (old, new), names_others)

    def is_like_the_fresh(self, path: str, output: str, uses_time: bool) -> bool:
        """After `compare`: whether this file holds the program that the output should."""
        if self._is_damaged(path, self._first[output]):
            return False
        one, other = map(self._content, (path, self._first[output]))
        if uses_time:
            one, other = map(sameness.without_times, (one, other))
        return bool(one == other)

    def _is_damaged(self, path: str, new: str) -> bool:
        if not os.path.exists(new):
            return False
        if self._is_module(path):
            return not os.path.exists(path) or not read_bytes(path).strip(b"\0")
        return os.path.exists(path) and sameness.is_damaged(read_bytes(path), read_bytes(new))

    def _compile(
        self, launcher: Sequence[str], variables: Variables, flags: Sequence[str] = ()
    ) -> Fresh:
        """Each goes to a directory whose name has another length, which shows if that matters."""
        sandbox, self._count = self._sandbox, self._count + 1
        directory = sandbox.make_directory("n" * self._count)
        arguments, paths = self._compiler.syntax.elsewhere(sandbox.command, directory)
        more = self._compiler.flags_to_keep_names(sandbox, list(paths)[-1], directory)
        end = arguments.index("--") if "--" in arguments else len(arguments)
        arguments[end:end] = [*more, *flags]
        done = sandbox.must_run(arguments, variables, launcher)
        read = first_rule_of(f"{directory}/{DEPFILE}")
        return Fresh(paths, read, bool(flags and re.search(r"-Wdate-time\]", done.stderr)))

    def _differing(self, fresh: Fresh) -> list[str]:
        return [
            path
            for path, new in fresh.paths.items()
            if os.path.exists(path)
            if read_bytes(path) != read_bytes(new) and self._content(path) != self._content(new)
        ]

    def _content(self, path: str) -> Any:
        if self._is_module(path):
            return self._compiler.module_content(path)
        compiled = read_bytes(path)
        if flags := self._compiler.lowering(compiled):
            lowered = os.path.join(self._sandbox.scratch, "lowered.o")
            self._sandbox.must_run([*flags, path, "-o", lowered])
            compiled = read_bytes(lowered)
        return sameness.program_in(compiled)

    def _is_module(self, path: str) -> bool:
        return os.path.basename(path) == os.path.basename(self._module or "")
