"""One compiler call, taken apart."""

import shlex
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

Kind = Literal["pch", "module", "object"]  # what a compile can make
KINDS: tuple[Kind, ...] = ("pch", "module", "object")
Listing = Literal["all", "user", "none"]  # which of its inputs a compile reports to the build
Option = tuple[str, ...]  # a flag with its value
Variables = Mapping[str, str | None]  # None takes a variable away

ASSEMBLER_SUFFIXES = (".s", ".S", ".sx")


class CompileCommand(NamedTuple):
    text: str  # the whole shell command
    cwd: str
    environment: dict[str, str]  # what the command itself sets
    cache: str | None  # the cache's program, where it is named
    cache_settings: dict[str, str]  # the cache's KEY=VALUE arguments
    wrappers: list[str]  # other programs in front of the compiler
    compiler: str
    arguments: list[str]
    flat_arguments: list[str]  # with each @file replaced by its words
    span: tuple[int, int]  # where the call lies in `text`
    program_start: int  # where in `text` more variables can be given, so that they win
    needs_shell: bool  # an argument is only known once a shell has expanded it
    runs_code: bool = False  # expanding it would run a program, as backticks do
    inherited: Variables | None = None  # what the build step gave it, where that was observed
    is_observed: bool = False  # it is known to be, word for word, what the build runs

    @property
    def variables(self) -> dict[str, str | None]:
        """All that is to be laid over our own environment to get the compile's."""
        return {**(self.inherited or {}), **self.environment}

    def with_environment(self, variables: Variables, without_settings: Collection[str] = ()) -> str:
        """The whole command, with variables that beat those that it sets itself."""
        start, end = self.program_start, self.span[1]
        call = self.text[start:end]
        for key in self.cache_settings.keys() & without_settings:
            call = call.replace(f" {key}={self.cache_settings[key]} ", " ", 1)
        unset = [word for name in variables if variables[name] is None for word in ("-u", name)]
        given = [f"{name}={value}" for name, value in variables.items() if value is not None]
        return f"{self.text[:start]}{shlex.join(['env', *unset, *given])} {call}{self.text[end:]}"


class Modules(NamedTuple):
    """The compiled C++20 modules of one compile. Paths are absolute."""

    made: str | None = None
    imported: tuple[str, ...] = ()
