"""The files that a source names. Conditions are not evaluated, and macros are not expanded."""

import os
import re
from typing import NamedTuple

_NAMED = re.compile(rb"""(_next|_NEXT)?[ \t]*(\(?)[ \t]*([<"])([^>"\n\0]{1,4096})[>"]""")
_EMBEDDED = rb"""#[ \t]{0,32}embed[ \t]{0,32}[<"]([^>"\n\0]{1,4096})[>"]"""
_BETWEEN_LITERALS = rb'(?<!\\)"\s{1,256}"'
_ASSEMBLED = rb'\.inc(?:bin|lude)(?:\s|\\t){0,32}\\?"([^"\\\n\0]{1,4096})\\?"'
_ENTERED = rb'\n#(?:line)? 1 "((?:[^"\\\n]|\\.)*)"'


class Include(NamedTuple):
    name: str
    is_quoted: bool
    is_next: bool  # the search goes on from behind the directory of the file that asks
    is_probe: bool  # __has_include


COMPUTED = Include("", True, False, False)  # a macro names it, so it may be any header


def named_in(source: bytes) -> list[Include]:
    """With COMPUTED last, if it is among them."""
    named, is_computed = [], False
    # The second is for a project's own spelling of __has_include, such as FMT_HAS_INCLUDE.
    for word in (b"include", b"INCLUDE"):
        at = 0
        while (at := source.find(word, at + 1)) > 0:  # several times faster than a pattern
            if match := _NAMED.match(source, at + len(word)):
                name, is_quoted = os.fsdecode(match[4]), match[3] == b'"'
                named.append(Include(name, is_quoted, bool(match[1]), bool(match[2])))
            elif source[at + 7 : at + 8].isspace():
                is_computed |= source[max(0, at - 32) : at].rstrip(b" \t").endswith(b"#")
    return [*named, COMPUTED] if is_computed else named


def embedded_in(source: bytes) -> list[str]:
    """The files that #embed names."""
    return list(map(os.fsdecode, re.findall(_EMBEDDED, source))) if b"embed" in source else []


def may_assemble_files(source: bytes) -> bool:
    """Whether it may hold an assembler's .incbin or .include, whole or in pieces."""
    return any(each in source for each in (b"incbin", b'.inc" "', b'.include \\"', b'.include "'))


def assembled_in(preprocessed: bytes) -> list[str]:
    """The files that .incbin and .include name, in assembler text or in string literals."""
    joined = re.sub(_BETWEEN_LITERALS, b"", preprocessed)
    names = re.findall(_ASSEMBLED, preprocessed) + re.findall(_ASSEMBLED, joined)
    return list(dict.fromkeys(map(os.fsdecode, names)))


def entered_in(preprocessed: bytes) -> list[str]:
    """The files that a preprocessor's line markers say it read."""
    names = dict.fromkeys(re.findall(_ENTERED, b"\n" + preprocessed))
    return [os.fsdecode(re.sub(rb"\\([0-7]{3}|.)", _unescaped, name)) for name in names]


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 8) & 255]) if len(escape[1]) == 3 else escape[1]
