"""The headers that a source names. Conditions are not evaluated, and macros are not expanded."""

import os
import re
from typing import NamedTuple

# It begins with a plain word, which lets the search skip ahead at C speed.
_NAMED = re.compile(rb"""include(_next)?[ \t]*(\(?)[ \t]*([<"])([^>"\n\0]{1,4096})[>"]""")
_BY_MACRO = re.compile(rb"#[ \t]*include[ \t]+[A-Za-z_]")
_ENTERED = rb'\n#(?:line)? 1 "((?:[^"\\\n]|\\.)*)"'


class Include(NamedTuple):
    name: str
    is_quoted: bool
    is_next: bool  # the search goes on from behind the directory of the file that asks
    is_probe: bool  # __has_include


COMPUTED = Include("", True, False, False)  # a macro names it, so it may be any header


def named_in(source: bytes) -> list[Include]:
    named = [
        Include(os.fsdecode(name), mark == b'"', bool(is_next), bool(is_probe))
        for is_next, is_probe, mark, name in _NAMED.findall(source)
    ]
    return [*named, COMPUTED] if _BY_MACRO.search(source) else named


def entered_in(preprocessed: bytes) -> list[str]:
    """The files that a preprocessor's line markers say it read."""
    names = dict.fromkeys(re.findall(_ENTERED, b"\n" + preprocessed))
    return [os.fsdecode(re.sub(rb"\\([0-7]{3}|.)", _unescaped, name)) for name in names]


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 8) & 255]) if len(escape[1]) == 3 else escape[1]
