"""The files that a source names. Conditions are not evaluated, and macros are not expanded."""

import os
import re
from functools import lru_cache
from typing import NamedTuple

_NAMED = (
    rb"""((?:_next|_NEXT)?[ \t]{0,64}\(?[ \t]{0,64}(?:<[^>\n\0]{1,4096}|"[^"\n\0]{1,4096}))[>"]"""
)
# The capitals are for a project's own spelling of __has_include, such as FMT_HAS_INCLUDE.
_NAMING = {
    b"include": re.compile(rb"include" + _NAMED),
    b"INCLUDE": re.compile(rb"INCLUDE" + _NAMED),
}
# Not the "#include this file" of a comment: a macro ends the line, or has arguments.
_COMPUTING = re.compile(
    rb"include(?:_next)?(?:[ \t]{0,64}/\*|[ \t]{1,64}\w{1,256}[ \t]{0,64}(?:[(/\r\n]|\Z))"
)
_BEFORE_A_DIRECTIVE = (b"#", b"%:", b"*/")
_ASKING = re.compile(
    rb'(?i)has_(?:include(?:_next)?[ \t]{0,64}\((?![ \t]{0,64}[<"])|embed\b)'
    rb"|define[ \t]{1,64}\w{1,256}(?<!has_include)[ \t]{1,64}__has_include(?:_next)?\b(?![ \t]*\()"
)
_CONDITION_OR_MACRO = re.compile(rb"(?:#|%:)[ \t]{0,64}(?:if|elif|define)\b(?:\\\r?\n|.)*")
# Such as FMT_HAS_INCLUDE, whose uses are seen like those of __has_include itself.
_OWN_SPELLING = re.compile(
    rb"(?i)[ \t#%:]*define[ \t]+\w*has_include(?:_next)?\( ?(?:(\w+)|\.\.\.) ?\)"
    rb"[\s\\(]*(?:\w*has_include(?:_next)? ?\( ?(?:\1|__VA_ARGS__) ?\)|\w*)[\s)]*(?:/[/*].*)?"
)
_CLIMBING = rb"\.\./[\w./+-]{0,256}\.(?:h|hh|hpp|hxx|inc|def|c|cc|cpp)\b"
_LONGEST = 4300  # of a match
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
    named: list[Include] = []
    is_computed, source = False, source.replace(b"\\\r\n", b"").replace(b"\\\n", b"")
    for word, pattern in _NAMING.items():
        # Most of a file lies behind its last #include, and `find` is faster than a pattern.
        if (start := source.find(word)) >= 0:
            end = source.rfind(word) + _LONGEST
            found = pattern.findall(source, start, end)
            named += map(_include_of, found)
            if word == b"include" and len(found) < source.count(word, start, end):
                places = (each.start() for each in _COMPUTING.finditer(source, start, end))
                before = (source[max(0, at - 32) : at].rstrip(b" \t") for at in places)
                is_computed = any(each.endswith(_BEFORE_A_DIRECTIVE) for each in before)
    return [*named, COMPUTED] if is_computed else named


@lru_cache(maxsize=1 << 15)  # many files name the same few
def _include_of(spelled: bytes) -> Include:
    opening = spelled.lstrip(b"_nextNEXT \t(")
    is_probe = b"(" in spelled[: -len(opening)]
    return Include(os.fsdecode(opening[1:]), opening[:1] == b'"', spelled[:1] == b"_", is_probe)


def probes_unseen_names(source: bytes) -> bool:
    """Whether it may look for a file under a name that neither `named_in` nor its inputs give."""
    if b"../" in source and re.search(rb"define[ \t][^\n]{0,256}" + _CLIMBING, source):
        return True
    if not any(word in source for word in (b"_has_include", b"HAS_INCLUDE", b"__has_embed")):
        return False
    lines = _CONDITION_OR_MACRO.findall(source) if _ASKING.search(source) else ()
    return any(_ASKING.search(line) and not _OWN_SPELLING.fullmatch(line) for line in lines)


def is_probing_flag(flag: str) -> bool:
    """As `probes_unseen_names`, for a macro that a flag defines."""
    is_climbing = flag.startswith("-D") and re.search(_CLIMBING, os.fsencode(flag))
    return bool(is_climbing) or "__has_include" in flag


def embedded_in(source: bytes) -> list[str]:
    """The files that #embed names."""
    return list(map(os.fsdecode, re.findall(_EMBEDDED, source))) if b"embed" in source else []


def may_assemble_files(source: bytes) -> bool:
    """Whether it may hold an assembler's .incbin or .include, whole or in pieces."""
    pieces = (b'.inc" "', b'.include \\"', b'.include "') if b".inc" in source else ()
    return any(each in source for each in (b"incbin", *pieces))


def may_name_a_directive(text: bytes) -> bool:
    """In an input of the assembler's own, where a macro may supply the file's name."""
    return bool(re.search(rb"(?i)incbin|\.include", text))


def uses_time(source: bytes) -> bool:
    return any(each in source for each in (b"__DATE__", b"__TIME__", b"__TIMESTAMP__"))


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
