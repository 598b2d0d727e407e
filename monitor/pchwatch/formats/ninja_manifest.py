"""build.ninja. LLVM's is tens of megabytes, so by default only the PCHs' edges are parsed."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, count
from typing import BinaryIO, NamedTuple

from pchwatch.util.errors import FormatError
from pchwatch.util.masking import masked_text
from pchwatch.util.text import has_flag

MAX_VALUE_CHARACTERS = 16 << 20
_MAX_NESTING = 32
_CHUNK = 1 << 20

_REST = rb"[^\n]*(?:(?:\n |(?<=\$)\n|(?<=\$\r)\n)[^\n]*)*"
_EVERY_STATEMENT = rb"\n([^ #\r\n]" + _REST + rb")"
# All but the edges whose outputs plainly are no PCH.
_PCH_STATEMENT = re.compile(
    rb"\n((?=[^ #\r\n])(?:(?!build )|build (?=[^:\n]*?(?:\.[gp]ch\b|\$[\w{}]*[:\r\n])))"
    + _REST
    + rb")"
)
_STATEMENT_START = re.compile(rb"(?s:.*)[^$\r]\r?\n(?=[^ #\r\n])")
_LINE_JOIN = r"(\$\$)|\$\r?\n *"
_ESCAPE = re.compile(r"\$(?:([$ :])|\{([\w.-]+)\}|([\w-]+))", re.ASCII)
_TOKEN = re.compile(r"\|[|@]?|:|(?:\$.|[^ :|$])+")
_SHELL_SAFE = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_+./-"
_scope_numbers = count()


class Scope:
    def __init__(self, parent: "Scope | None" = None) -> None:
        self.parent = parent
        self.variables: dict[str, str] = {}
        self.rules: dict[str, bytes] = {}  # unparsed, as few are ever needed
        self.number = next(_scope_numbers)
        self.assignments = 0

    def variable(self, name: str) -> str:
        if name in self.variables:
            return self.variables[name]
        return self.parent.variable(name) if self.parent else ""

    def rule(self, name: str) -> dict[str, str]:
        if name in self.rules:
            return _bindings_of(self.rules[name])
        return self.parent.rule(name) if self.parent else {}


class Edge(NamedTuple):
    outputs: list[str]
    implicit_outputs: list[str]
    rule: str
    inputs: list[str]
    implicit_inputs: list[str]
    order_only: list[str]
    scope: Scope

    def value(self, name: str, for_shell: bool = True) -> str:
        """A variable as ninja evaluates it for this edge: `command`, `depfile`, and so on."""
        rule = self.scope.rule(self.rule)
        known: dict[str, str] = {}

        def look_up(name: str, depth: int) -> str:
            if name in ("in", "in_newline", "out"):
                paths = self.outputs if name == "out" else self.inputs
                separator = "\n" if name == "in_newline" else " "
                return separator.join(map(_quote, paths) if for_shell else paths)
            if name in self.scope.variables or name not in rule:
                return self.scope.variable(name)
            if depth > _MAX_NESTING:
                raise FormatError(f"variable {name} of rule {self.rule} refers to itself")
            if name not in known:
                known[name] = _expand(rule[name], lambda inner: look_up(inner, depth + 1))
            return known[name]

        return look_up(name, 0)


class Manifest(NamedTuple):
    edges: list[Edge]
    scope: Scope


class Outline(NamedTuple):
    """An edge's place in the graph, which takes a fraction of the time that parsing it does."""

    outputs: list[str]
    rule: str
    inputs: list[str]  # of all three kinds
    statement: bytes
    scope: Scope

    def parsed(self) -> Edge:
        """Call it while the manifest is being read: a variable may get another value later."""
        return _edge(self.statement, self.scope)

    def kind(self) -> object:
        """Equal for two edges whose commands differ in their own files' names at the most."""
        output = os.fsencode(self.outputs[0])
        bindings = self.statement.partition(b"\n ")[2].replace(output, b"") + b"\n"
        bindings = bindings.replace(b"= %s\n" % output.rpartition(b"/")[0], b"")
        is_general = b"$" not in bindings
        suffix = self.inputs[0].rpartition(".")[2] if self.inputs else ""
        return (
            self.rule,
            suffix,
            bindings,
            self.scope.number,
            -1 if is_general else self.scope.assignments,
        )


def read(name: str, open_file: Callable[[str], BinaryIO], flag: bytes = b"") -> Manifest:
    """An edge whose command may hold `flag`, behind a dash or a slash, is parsed as well."""
    manifest, every_edge = Manifest([], Scope()), False

    def select(text: bytes) -> Iterator[bytes]:
        nonlocal every_edge
        if not every_edge and not has_flag(text, flag):
            yield from _PCH_STATEMENT.findall(text)
            return
        for statement in re.findall(_EVERY_STATEMENT, text):
            if every_edge or _PCH_STATEMENT.match(b"\n" + statement) or has_flag(statement, flag):
                # In a rule or a variable, it may reach any later edge.
                every_edge |= not statement.startswith(b"build ") and has_flag(statement, flag)
                yield statement

    for statement, scope in _edges(name, open_file, select, manifest.scope):
        manifest.edges.append(_edge(statement, scope))
    return manifest


def outline(
    name: str, open_file: Callable[[str], BinaryIO], visit: Callable[[Outline], None]
) -> None:
    """Show `visit` every edge, and keep none."""
    for statement, scope in _edges(name, open_file, re.compile(_EVERY_STATEMENT).findall, Scope()):
        line = os.fsdecode(statement.partition(b"\n")[0])
        made, _, needed = line.partition("|@")[0].replace("|", " ").partition(":")
        outputs, inputs = made.split(" ")[1:], needed.removesuffix("\r").split(" ")
        outputs, inputs = list(filter(None, outputs)), list(filter(None, inputs))
        if "$" in line or "\0" in line or not outputs or not inputs:
            edge = _edge(statement, scope)
            outputs = edge.outputs + edge.implicit_outputs
            inputs = [edge.rule, *edge.inputs, *edge.implicit_inputs, *edge.order_only]
        visit(Outline(outputs, inputs[0], inputs[1:], statement, scope))


def _edges(
    name: str,
    open_file: Callable[[str], BinaryIO],
    select: Callable[[bytes], Iterable[bytes]],
    scope: Scope,
    parents: tuple[str, ...] = (),
) -> Iterator[tuple[bytes, Scope]]:
    """The selected build statements. All others take effect on the way."""
    if name in parents or len(parents) > _MAX_NESTING or "\0" in name:
        raise FormatError(f"{name} cannot be included")
    with open_file(name) as stream:
        for statement in chain.from_iterable(map(select, _whole_statements(stream))):
            if statement.startswith(b"build "):
                yield statement, scope
            elif statement.startswith(b"rule "):
                scope.rules[os.fsdecode(statement[5:].partition(b"\n")[0].strip())] = statement
            else:
                head = _split(statement)[0]
                keyword, _, rest = head.partition(" ")
                if keyword in ("include", "subninja"):
                    inner = scope if keyword == "include" else Scope(scope)
                    included = _expand(rest.strip(), scope.variable)
                    yield from _edges(included, open_file, select, inner, (*parents, name))
                elif keyword not in ("default", "pool"):
                    key, value = _binding(head)
                    scope.variables[key] = _expand(value, scope.variable)
                    scope.assignments += 1


def _whole_statements(stream: BinaryIO) -> Iterator[bytes]:
    text = b"\n"
    while chunk := stream.read(max(_CHUNK, len(text))):
        text += chunk
        if last := _STATEMENT_START.match(text):
            yield text[: last.end()]
            text = text[last.end() - 1 :]
    yield text


def _split(statement: bytes) -> tuple[str, list[tuple[str, str]]]:
    text = os.fsdecode(statement)
    if "$\n" in text or "$\r" in text:
        text = re.sub(_LINE_JOIN, lambda match: match[1] or "", text)
    head, *lines = (line.removesuffix("\r").lstrip(" ") for line in text.split("\n"))
    return head, [_binding(line) for line in lines if line and not line.startswith("#")]


@lru_cache(maxsize=256)
def _bindings_of(rule: bytes) -> dict[str, str]:
    return dict(_split(rule)[1])


def _shown(line: str) -> str:
    return repr(masked_text(line[:1000])[:60])


def _binding(line: str) -> tuple[str, str]:
    key, equals, value = line.partition("=")
    if not equals:
        raise FormatError(f"not a ninja statement: {_shown(line)}")
    return key.strip(), value.lstrip(" ")


def _edge(statement: bytes, outer: Scope) -> Edge:
    head, bindings = _split(statement)
    line, scope = head.removeprefix("build"), Scope(outer)
    scope.variables = {key: _expand(value, outer.variable) for key, value in bindings}
    groups: dict[str, list[str]] = {}
    side = group = "out"
    for token in _TOKEN.findall(line):
        if token == ":":
            side = group = "in"
        elif token.startswith("|"):
            group = side + token
        elif "\0" not in (path := _expand(token, scope.variable)):
            groups.setdefault(group, []).append(os.path.normpath(path))
    if "out" not in groups or "in" not in groups:
        raise FormatError(f"a build statement lacks an output or a rule: {_shown(line)}")
    rule, *inputs = groups["in"]
    implicit, order_only = groups.get("in|", []), groups.get("in||", [])
    return Edge(groups["out"], groups.get("out|", []), rule, inputs, implicit, order_only, scope)


def _expand(text: str, look_up: Callable[[str], str]) -> str:
    if "$" not in text:
        return text
    total = 0

    def replace(match: re.Match[str]) -> str:
        nonlocal total
        value = match[1] or look_up(match[2] or match[3])
        total += len(value)
        if total > MAX_VALUE_CHARACTERS:
            raise FormatError(f"a variable exceeds the limit of {MAX_VALUE_CHARACTERS >> 20} MiB")
        return value

    return _ESCAPE.sub(replace, text)


def _quote(path: str) -> str:
    """As ninja quotes, to the byte: the command's hash depends on it."""
    return "'" + path.replace("'", "'\\''") + "'" if path.strip(_SHELL_SAFE) else path
