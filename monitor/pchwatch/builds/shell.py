"""Take a build's shell command apart: directory, environment, cache, compiler and arguments."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from pchwatch.caches.registry import CACHES
from pchwatch.compilers.registry import is_compiler
from pchwatch.model.command import CompileCommand
from pchwatch.util.errors import RECORD_IT, CannotRun
from pchwatch.util.files import read_bytes
from pchwatch.util.text import without_bom

_WORD = re.compile(
    r"""&&|\|\||;|(?:[^\s'"\\`$&|;]+|'[^']*'|"(?:[^"\\]|\\.)*"|\\.|`[^`]*`|\$\([^)]*\)|\$)+|[&|]""",
    re.S,
)
_SPECIAL = frozenset("'\"\\`$")
_QUOTED = r"""(?s)'[^']*'|\\.|("(?:[^"\\]|\\.)*")"""
_END_WITH_DASHES = ("ctest", "cmake")  # launchers whose own options may be any words
_MAX_RESPONSE_FILES = 64


class _Word(NamedTuple):
    value: str
    start: int
    end: int
    expands: bool
    runs_code: bool = False


def parse(text: str, cwd: str) -> CompileCommand | None:
    """The compiler call in a command, or None if it has none that can be recognised."""
    has_response_file = "@" in text  # which may have changed since
    return _parse.__wrapped__(text, cwd) if has_response_file else _parse(text, cwd)


@lru_cache(maxsize=32)  # each stage of judging a compile asks for its command
def _parse(text: str, cwd: str) -> CompileCommand | None:
    fallback = None
    for words in _calls(text):
        if words[0].value == "cd" and len(words) == 2:
            cwd = os.path.join(cwd, words[1].value)
        elif words[0].value not in ("echo", "printf") and (command := _call(text, cwd, words)):
            if is_compiler(command.compiler):
                return command
            if {"-c", "-x"} & set(command.arguments) and "-o" in command.arguments:
                fallback = fallback or command
    return fallback


def opaque(text: str, cwd: str) -> CompileCommand:
    """For a command in which no compiler call can be seen. It can only be run as it is."""
    whole = shlex.join(["sh", "-c", text])
    program = next((words[0].value for words in _calls(text) if words[0].value != "cd"), "sh")
    return CompileCommand(
        whole, cwd, {}, None, {}, [program], "", [], [], (0, len(whole)), 0, False
    )


def expanded(command: CompileCommand, root: str, may_run: bool = False) -> CompileCommand:
    """The command with its `$` and backticks replaced. Only with `may_run` do they run programs."""
    if not command.needs_shell:
        return command
    if command.runs_code and not may_run:
        raise CannotRun(f"its flags come from a program that the build runs; {RECORD_IT}")
    from pchwatch.system.process import in_shell, run_for_tree

    start, end = command.span
    printing = in_shell(f"printf '%s\\0' {command.text[start:end]}")
    printed = run_for_tree(root, printing, command.cwd, command.inherited or {})
    words = printed.stdout.split("\0")[:-1]
    text = f"{command.text[:start]}env {shlex.join(words)}{command.text[end:]}"
    if printed.status or not (found := parse(text, root)):
        raise CannotRun(f"its command cannot be expanded: {printed.complaint}")
    return found._replace(inherited=command.inherited)


def with_arguments(
    command: CompileCommand, changes: Mapping[int, Sequence[str]]
) -> CompileCommand | None:
    """The command with some arguments replaced, each by index. The rest of its text is kept."""
    call = next((c for c in _calls(command.text) if (c[0].start, c[-1].end) == command.span), None)
    if call is None:
        return None
    words, text = call[len(call) - len(command.arguments) :], command.text
    for index in sorted(changes, reverse=True):
        text = text[: words[index].start] + shlex.join(changes[index]) + text[words[index].end :]
    start, end = command.span
    return command._replace(text=text, span=(start, end + len(text) - len(command.text)))


def _calls(text: str) -> Iterator[list[_Word]]:
    words: list[_Word] = []
    for match in _WORD.finditer(text):
        raw = match[0]
        if raw in ("&&", "||", ";", "|", "&"):
            if words:
                yield words
            words = []
        elif _SPECIAL.isdisjoint(raw):
            words.append(_Word(raw, *match.span(), False))
        else:
            value, expands, runs_code = _unquoted(raw)
            words.append(_Word(value, *match.span(), expands, runs_code))
    if words:
        yield words


@lru_cache(maxsize=1024)  # most commands of a build share these words
def _unquoted(raw: str) -> tuple[str, bool, bool]:
    """Its value, whether the shell expands it, and whether that runs a program."""
    exposed = re.sub(_QUOTED, lambda part: re.sub(r"\\.", "", part[1] or ""), raw)
    runs_code = "$(" in exposed or "`" in exposed
    with contextlib.suppress(ValueError):
        raw = " ".join(shlex.split(raw))
    return raw, runs_code or "$" in exposed, runs_code


def _call(text: str, cwd: str, words: list[_Word]) -> CompileCommand | None:
    values = [word.value for word in words]
    if (at := _compiler_in(values)) is None:
        return None
    environment: dict[str, str] = {}
    settings: dict[str, str] = {}
    wrappers: list[str] = []
    cache, start = None, None
    for index, word in _launcher_words(values[:at]):
        if _is_assignment(word):
            name, _, (settings if cache else environment)[name] = word.partition("=")
        elif os.path.basename(word) in CACHES and not cache:
            cache, start = word, index
        elif os.path.basename(word) != "env":
            wrappers.append(word)
            start = index if start is None else start
    arguments = values[at + 1 :]
    return CompileCommand(
        text,
        cwd,
        environment,
        cache,
        settings,
        wrappers,
        values[at],
        arguments,
        _flattened(arguments, cwd),
        (words[0].start, words[-1].end),
        words[at if start is None else start].start,
        any(word.expands for word in words),
        any(word.runs_code for word in words),
    )


def _compiler_in(values: list[str]) -> int | None:
    """A known compiler behind any launchers, or else the first program that is no launcher."""
    at, has_options = 0, False
    while at < len(values):
        word = values[at]
        if os.path.basename(word) in _END_WITH_DASHES and "--" in values[at:]:
            at = values.index("--", at)
        elif word.startswith(("-", "@")):
            has_options = True
            at += word in ("-I", "-isystem", "-o", "-B")
        elif is_compiler(word) and not _is_assignment(word):
            compiles = not {"-c", "/c", "-x", "-o"}.isdisjoint(values[at:])
            if compiles or not has_options or values[-1].startswith("@"):
                return at
        at += 1
    programs = (
        index
        for index, word in _launcher_words(values)
        if not _is_assignment(word) and os.path.basename(word) not in ("env", *CACHES)
    )
    return next(programs, None)


def _launcher_words(values: list[str]) -> Iterator[tuple[int, str]]:
    """The programs and assignments, without their options. Each has the index of its word."""
    at = 0
    while at < len(values):
        word, name = values[at], os.path.basename(values[at])
        if values[at + 1 : at + 3] in (["-E", "env"], ["-E", "time"]):
            at += 2
        elif name in _END_WITH_DASHES and "--" in values[at:]:
            end = values.index("--", at)
            for option in values[at:end]:
                if option.startswith("--launcher="):  # when CMake runs a linter beside the compiler
                    inner = _launcher_words(option.partition("=")[2].split(";"))
                    yield from ((at, each) for _, each in inner)
            at = end
        elif word == "-u":
            at += 1
        elif not word.startswith(("-", "@")) and not word[:1].isdigit():
            yield at, word
        at += 1


def _flattened(arguments: list[str], cwd: str) -> list[str]:
    pending, flat, budget = arguments[::-1], [], _MAX_RESPONSE_FILES
    while pending:
        word = pending.pop()
        if word.startswith("@") and budget:
            budget -= 1
            with contextlib.suppress(OSError, ValueError):
                saved = without_bom(read_bytes(os.path.join(cwd, word[1:])))
                pending.extend(shlex.split(os.fsdecode(saved))[::-1])
                continue
        flat.append(word)
    return flat


def _is_assignment(word: str) -> bool:
    name, equals, _ = word.partition("=")
    return bool(equals) and name.isidentifier()
