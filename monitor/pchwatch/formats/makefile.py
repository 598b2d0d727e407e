"""The plain part of a Makefile: variables and explicit rules. It is all that CMake writes.

Nothing is run. Functions and conditionals are not evaluated, and `expand` says when it met one.
"""

import os
import re
from typing import NamedTuple

from pchwatch.formats import depfile
from pchwatch.util.text import without_bom

MAX_VALUE_CHARACTERS = 4 << 20
_MAX_NESTING = 16
_MAX_TARGETS = 64
_ASSIGNMENT = re.compile(r"(?:(?:export|override) +)?([\w.-]+)[ \t]*(:{0,2}|[?+!])=[ \t]*(.*)")
_REFERENCE = re.compile(r"\$(?:\(([\w.-]+)\)|\{([\w.-]+)\}|(.))", re.S)
_COLON = re.compile(r"(?<!\\):")
_COMMENT = re.compile(r"(?<!\\)#.*")
_UNKNOWN = "$?"  # a value that only make can compute


class Rule(NamedTuple):
    prerequisites: list[str]
    recipe: list[str]  # unexpanded
    order_only: list[str]


class Makefile:
    def __init__(self, data: bytes) -> None:
        self.variables: dict[str, str] = {}
        self.rules: dict[str, Rule] = {}
        self.includes: list[str] = []  # what follows each `include`, unexpanded
        self.complete = True  # no rule was left out for want of a value
        text = os.fsdecode(without_bom(data).replace(b"\0", b""))
        current: list[Rule] = []
        for line in text.replace("\r\n", "\n").replace("\\\n", " ").split("\n"):
            if line.startswith("\t"):
                for rule in current:
                    rule.recipe.append(line[1:])
            elif (line := _COMMENT.sub("", line).lstrip()).strip():
                current = self._statement(line)

    def expand(self, text: str) -> str | None:
        """The text with its variables replaced, or None if that takes make itself."""
        budget = MAX_VALUE_CHARACTERS

        def substitute(text: str, depth: int) -> str:
            nonlocal budget
            budget -= len(text) + 32
            if budget < 0 or depth > _MAX_NESTING:
                raise LookupError
            return _REFERENCE.sub(lambda match: value(match, depth), text)

        def value(match: re.Match[str], depth: int) -> str:
            if match[3] == "$":
                return "$"
            return substitute(self.variables[match[1] or match[2]], depth + 1)

        try:
            return substitute(text, 0)
        except LookupError:
            return None

    def _statement(self, line: str) -> list[Rule]:
        keyword = line.split()[0]
        if assignment := _ASSIGNMENT.fullmatch(line):
            name, operator, value = assignment.groups()
            value = _UNKNOWN if operator == "!" else value.replace("\\#", "#")
            if operator == "+":
                self.variables[name] = f"{self.variables.get(name, '')} {value}"
            elif operator != "?" or name not in self.variables:
                self.variables[name] = value
        elif keyword in ("include", "-include", "sinclude"):
            self.includes.append(line.removeprefix(keyword))
        elif keyword in ("ifeq", "ifneq", "ifdef", "ifndef", "define"):
            self.complete = False
        else:
            return self._rule(line)
        return []

    def _rule(self, line: str) -> list[Rule]:
        expanded = self.expand(line.partition(";")[0])
        parts = _COLON.split(expanded or "", maxsplit=1)
        if len(parts) < 2 or "%" in parts[0]:
            self.complete = False
            return []
        normal, _, order_only = os.fsencode(parts[1]).partition(b"|")
        targets = depfile.words(os.fsencode(parts[0]))[:_MAX_TARGETS]
        rules = [self.rules.setdefault(each, Rule([], [], [])) for each in targets]
        for rule in rules:
            rule.prerequisites.extend(depfile.words(normal))
            rule.order_only.extend(depfile.words(order_only))
        return rules
