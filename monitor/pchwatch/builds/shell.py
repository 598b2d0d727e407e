"""Take a build's shell command apart: directory, environment, cache, compiler and arguments."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_WORD = re.compile(
    r"""&&|\|\||;|(?:[^\s'"\\`$&|;]+|'[^']*'|"(?:[^"\\]|\\.)*"|\\.|`[^`]*`|\$\([^)]*\)|\$)+|[&|]""",
    re.S,
)
_PLAIN = re.compile(r"""[^'"\\`$]*""")
_QUOTED = re.compile(r"""'[^']*'|\\.|("(?:[^"\\]|\\.)*")""", re.S)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_COMPILER = re.compile(
    r"(?:.*-)?(?:clang(?:\+\+|-cl)?|[gc]\+\+|g?cc|cl|icp?x)(?:-[\w.]+)?(?:\.exe)?"
)
_CACHES = ("ccache", "sccache")
_MAX_RESPONSE_FILES = 64


class CompileCommand(NamedTuple):
    text: str  # the whole shell command
    cwd: str
    environment: dict[str, str]  # what the command itself sets
    cache: str | None  # the ccache or sccache program, where it is named
    cache_settings: dict[str, str]  # ccache's KEY=VALUE arguments
    wrappers: list[str]  # other programs in front of the compiler
    compiler: str
    arguments: list[str]
    span: tuple[int, int]  # where the call lies in `text`
    program_start: int  # where in `text` its first program starts, after `env` and variables
    needs_shell: bool  # an argument is only known once a shell has expanded it

    @property
    def output(self) -> str | None:
        arguments = self.flat_arguments()
        named = [value for flag, value in pairwise(arguments) if flag == "-o"]
        return os.path.join(self.cwd, named[-1]) if named else None

    def makes(self, path: str) -> bool:
        """Without -o, GCC writes `header.h.gch` beside the header."""
        outputs = [self.output] if self.output else [f"{self.cwd}/{a}.gch" for a in self.arguments]
        return os.path.realpath(path) in map(os.path.realpath, outputs)

    def flat_arguments(self) -> list[str]:
        """With each @file replaced by its words."""
        pending, flat, budget = self.arguments[::-1], [], _MAX_RESPONSE_FILES
        while pending:
            word = pending.pop()
            if word.startswith("@") and budget:
                budget -= 1
                try:
                    with open(os.path.join(self.cwd, word[1:]), "rb") as file:
                        text = os.fsdecode(file.read().removeprefix(b"\xef\xbb\xbf"))
                    pending.extend(shlex.split(text)[::-1])
                    continue
                except (OSError, ValueError):
                    pass
            flat.append(word)
        return flat

    def with_environment(self, variables: dict[str, str]) -> str:
        """The whole command, with variables that beat those that it sets itself."""
        start, end = self.program_start, self.span[1]
        call = self.text[start:end]
        for name in variables:
            key = _SETTING_OF.get(name)
            if key in self.cache_settings:
                call = call.replace(f" {key}={self.cache_settings[key]} ", " ", 1)
        # ccache reads CCACHE_NOX after CCACHE_X, so the opposite has to go.
        unset = [word for name in variables for word in ("-u", name.replace("_", "_NO", 1))]
        prefix = shlex.join(["env", *unset, *(f"{k}={v}" for k, v in variables.items())])
        return f"{self.text[:start]}{prefix} {call}{self.text[end:]}"


_SETTING_OF = {"CCACHE_DEPEND": "depend_mode", "CCACHE_RECACHE": "recache"}


class _Word(NamedTuple):
    value: str
    start: int
    end: int
    expands: bool


def parse(text: str, cwd: str) -> CompileCommand | None:
    """The compiler call in a command, or None if it has none that can be recognised."""
    fallback = None
    for words in _calls(text):
        if words[0].value == "cd" and len(words) == 2:
            cwd = os.path.join(cwd, words[1].value)
        elif command := _call(text, cwd, words):
            if _COMPILER.fullmatch(os.path.basename(command.compiler)):
                return command
            if {"-c", "-x"} & set(command.arguments) and "-o" in command.arguments:
                fallback = fallback or command
    return fallback


def _calls(text: str) -> Iterator[list[_Word]]:
    words: list[_Word] = []
    for match in _WORD.finditer(text):
        raw = match[0]
        if raw in ("&&", "||", ";", "|", "&"):
            if words:
                yield words
            words = []
        elif _PLAIN.fullmatch(raw):
            words.append(_Word(raw, *match.span(), False))
        else:
            exposed = _QUOTED.sub(lambda part: re.sub(r"\\.", "", part[1] or ""), raw)
            try:
                value = " ".join(shlex.split(raw))
            except ValueError:
                value = raw
            words.append(_Word(value, *match.span(), "$" in exposed or "`" in exposed))
    if words:
        yield words


def _call(text: str, cwd: str, words: list[_Word]) -> CompileCommand | None:
    values = [word.value for word in words]
    environment: dict[str, str] = {}
    at = 0
    while at < len(values):
        value = values[at]
        if _ASSIGNMENT.match(value):
            name, _, environment[name] = value.partition("=")
        elif values[at + 1 : at + 3] == ["-E", "env"] or value == "-u":
            at += 1 if value == "-u" else 2
        elif os.path.basename(value) != "env" and not value.startswith("-"):
            break
        at += 1
    head: list[
        str
    ] = []  # the words before the first option: launchers, the compiler, perhaps a source
    while at + len(head) < len(values) and not values[at + len(head)].startswith(("-", "@")):
        head.append(values[at + len(head)])
    programs = [word for word in head if not _ASSIGNMENT.match(word)]
    others = [word for word in programs if os.path.basename(word) not in _CACHES]
    if not others:
        return None
    compiler = next((w for w in others if _COMPILER.fullmatch(os.path.basename(w))), others[0])
    before = head[: head.index(compiler)]
    return CompileCommand(
        text,
        cwd,
        environment,
        next((word for word in before if word in programs and word not in others), None),
        dict(word.partition("=")[::2] for word in before if word not in programs),
        [word for word in before if word in others],
        compiler,
        values[at + len(before) + 1 :],
        (words[0].start, words[-1].end),
        words[at].start,
        any(word.expands for word in words),
    )
