"""Take a build's shell command apart: directory, environment, cache, compiler and arguments."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from pchwatch.caches.registry import CACHES
from pchwatch.compilers.registry import is_compiler
from pchwatch.model.command import CompileCommand
from pchwatch.util.files import read_bytes
from pchwatch.util.text import without_bom

_WORD = re.compile(
    r"""&&|\|\||;|(?:[^\s'"\\`$&|;]+|'[^']*'|"(?:[^"\\]|\\.)*"|\\.|`[^`]*`|\$\([^)]*\)|\$)+|[&|]""",
    re.S,
)
_PLAIN = re.compile(r"""[^'"\\`$]*""")
_QUOTED = re.compile(r"""'[^']*'|\\.|("(?:[^"\\]|\\.)*")""", re.S)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_MAX_RESPONSE_FILES = 64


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
            if is_compiler(command.compiler):
                return command
            if {"-c", "-x"} & set(command.arguments) and "-o" in command.arguments:
                fallback = fallback or command
    return fallback


def expanded(command: CompileCommand, root: str) -> CompileCommand | None:
    """The command with its `$` and backticks replaced, which takes running a shell."""
    if not command.needs_shell:
        return command
    from pchwatch.system.process import in_shell, run_for_tree

    start, end = command.span
    printing = in_shell(f"printf '%s\\0' {command.text[start:end]}")
    printed = run_for_tree(root, printing, command.cwd)
    words = printed.stdout.split("\0")[:-1]
    text = f"{command.text[:start]}env {shlex.join(words)}{command.text[end:]}"
    return parse(text, root) if words and not printed.status else None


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
    head: list[str] = []  # before the first option: launchers, the compiler, perhaps a source
    while at + len(head) < len(values) and not values[at + len(head)].startswith(("-", "@")):
        head.append(values[at + len(head)])
    programs = [word for word in head if not _ASSIGNMENT.match(word)]
    others = [word for word in programs if os.path.basename(word) not in CACHES]
    if not others:
        return None
    compiler = next((w for w in others if is_compiler(w)), others[0])
    before = head[: head.index(compiler)]
    arguments = values[at + len(before) + 1 :]
    return CompileCommand(
        text,
        cwd,
        environment,
        next((word for word in before if word in programs and word not in others), None),
        dict(word.partition("=")[::2] for word in before if word not in programs),
        [word for word in before if word in others],
        compiler,
        arguments,
        _flattened(arguments, cwd),
        (words[0].start, words[-1].end),
        words[at].start,
        any(word.expands for word in words),
    )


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
