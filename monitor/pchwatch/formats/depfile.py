"""Dependency files, in the subset of Make's syntax that compilers write."""

import os
import re

from pchwatch.util.text import without_bom

_WORD = re.compile(rb"(?:\\[ #:]|\S)+")
_ESCAPE = re.compile(rb"\\([ #:])|\$(\$)")
_SEPARATOR = re.compile(rb"(?<!\\):(?=\s|$)")


def parse(data: bytes) -> dict[str, list[str]]:
    """Each target's prerequisites, in order."""
    rules: dict[str, list[str]] = {}
    data = without_bom(data).replace(b"\r\n", b"\n") if b"\r" in data else without_bom(data)
    for line in data.replace(b"\\\n", b"  ").replace(b"\0", b"").split(b"\n"):
        parts = _SEPARATOR.split(line, maxsplit=1)
        if len(parts) == 2 and not line.startswith(b"#"):
            prerequisites = words(parts[1])
            for target in words(parts[0])[:16]:
                rules.setdefault(target, []).extend(prerequisites)
    return rules


def words(text: bytes) -> list[str]:
    if text.isascii() and not any(each in text for each in b"\\$\x1c\x1d\x1e\x1f"):
        return text.decode().split()  # which would also split at those control characters
    return [os.fsdecode(_ESCAPE.sub(rb"\1\2", word)) for word in _WORD.findall(text)]
