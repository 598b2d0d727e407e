"""Flags, macros, stores and other people's messages, with stars for each value that may be secret.

This finds the names and the values. `is_harmless` decides. Masking twice changes nothing more.
"""

import re
import shlex
from collections.abc import Iterator

from pchwatch.util.harmless import fingerprint, is_harmless, suggests_a_secret

MASK = "********"

_SHELL_WORD = r"""(?s)(?:\\.|'[^']*'|"(?:[^"\\]|\\.)*"|\S)+"""
# A macro's flag, in which MSVC also takes `#`, or else any other name that is no C++.
_ASSIGNMENT = (
    r"(?s)([\[(`]?)([-/]D[^=#/]*[=#]|[-@][\w.,:+@-]*=|\w[\w.,:+()$-]*(?<!operator)=(?!=))(.*)"
)
_HOLDS_WORDS = r"(?:-D)?(?:\w*FLAGS\w*|\w+_args|CC|CXX)(?::\w+)?"
_NAMES_STORES = r"(?i)(?:CCACHE_)?(?:remote|secondary)_storage"
_PASSES_A_VALUE_ON = r"-X\w+|-mllvm"
_JOINED_VALUE = r"(?s)(-[IFLB]|-isystem|-iquote|-idirafter)(.+)"
_URL = r"(?s)([a-z][a-z\d+.-]*:(?://)?)(.*)"
_QUOTED = r"""(?<![\w=])([`'‘"])([^'’"]*)(['’"])"""
_MAX_NESTED = 100
_MACRO_NAME = r"(?:macro|because|conflicts with) [`'‘](\w+)['’]"


def masked_value(name: str, value: str) -> str:
    if re.fullmatch(_NAMES_STORES, name):
        return masked_stores(value)
    if re.fullmatch(_HOLDS_WORDS, name) and not suggests_a_secret(name):
        return masked_text(value) if value.count("=") <= _MAX_NESTED else MASK
    return value if is_harmless(name, value) else MASK


def masked_flag(flag: str) -> str:
    """One option, whose words are joined by spaces. Its value may hold more."""
    words = re.split(r"(?<!,) ", flag)  # a macro's parameters may have spaces between them
    named = (at for at, word in enumerate(words) if re.fullmatch(_ASSIGNMENT, word))
    at = next(named, len(words))
    rest = [_masked_word("", " ".join(words[at:]))] if words[at:] else []
    return " ".join([*filter(None, [masked_text(" ".join(words[:at]), is_quoted=False)]), *rest])


def masked_definition(line: str) -> str:
    """A `#define`."""
    found = re.fullmatch(r"(?s)(#define \w+(?:\([^)]*\))?)(.*)", line)
    return f"{found[1]} {MASK}" if found and not is_harmless(*found.groups()) else line


def masked_text(text: str, is_quoted: bool = True) -> str:
    """A shell command, or a message that may quote one."""
    previous = ""

    def replace(found: re.Match[str]) -> str:
        nonlocal previous
        word = _unquoted(found[0]) if is_quoted else found[0]
        if re.search(r"\s", word) and not re.fullmatch(_ASSIGNMENT, word) and word[0] != "/":
            new = masked_text(word, is_quoted=word != found[0])  # a script, or a quotation
        else:
            new = _masked_word(previous, word)
        previous = word
        if new == word:
            return found[0]
        return shlex.quote(new) if " " in new else new

    return re.sub(_SHELL_WORD if is_quoted else r"\S+", replace, text)


def masked_message(line: str) -> str:
    """A compiler's or a cache's complaint, in which anything in quotes may be a value."""
    macro = re.search(_MACRO_NAME, line)
    name = macro[1] if macro else ""

    def replace(found: re.Match[str]) -> str:
        opening, text, closing = found.groups()
        if text.startswith("-"):
            return opening + masked_flag(text) + closing
        return found[0] if text == name or is_harmless(name, text) else opening + MASK + closing

    return masked_text(re.sub(_QUOTED, replace, line))


def masked_stores(setting: str) -> str:
    """A cache's list of remote stores, with no credential and no attribute's value."""
    return re.sub(r"[^\s|]+", lambda found: _masked_store_word(found[0]), setting)


def store_names(setting: str) -> tuple[str, ...]:
    """Each URL alone: its user, query and attributes differ from one machine to the next."""
    return tuple(_store_names(masked_stores(setting)))


def without_credentials(text: str) -> str:
    """For what is kept to be run again, and so loses nothing but the way into a server."""
    name, equals, value = text.partition("=")
    if equals and re.fullmatch(_NAMES_STORES, name):
        return f"{name}={masked_stores(value)}"
    if "_storage=" in text.lower():  # among other words, as in CC
        text = re.sub(_SHELL_WORD, lambda found: _without_stores(found[0]), text)
    if "://" not in text:
        return text
    text = re.sub(r"(?<=://)(?!/)[^\s?]*@", f"{MASK}@", text)
    return re.sub(r"(://[^\s?|]*\?)[^\s|]*[^\s|:]", rf"\1{MASK}", text)


def _without_stores(word: str) -> str:
    found = re.search(f"{_NAMES_STORES}=", word)
    return word[: found.end()].lstrip("'\"") + MASK if found else word


def _masked_word(previous: str, word: str) -> str:
    if assignment := re.fullmatch(_ASSIGNMENT, word):
        opening, named, value = assignment.groups()
        closing = {"[": "]", "(": ")", "`": "`"}.get(opening, "\0")
        value, closed, rest = value.rpartition(closing) if closing in value else (value, "", "")
        shown = MASK if named[0] == "@" else masked_value(named[:-1], value)
        return f"{opening}{named}{shown}{closed}{rest}"
    if re.match(r"(?:file|crsh|[a-z+]+(?=://)|redis\+unix):", word):
        return without_credentials(word) if "|" not in word else masked_stores(word)
    if joined := re.fullmatch(_JOINED_VALUE, word):
        return joined[1] + masked_value(joined[1], joined[2])
    is_secret = re.fullmatch(r"--[\w-]+", previous) and suggests_a_secret(previous)
    if (is_secret or re.fullmatch(_PASSES_A_VALUE_ON, previous)) and word[:1] != "-":
        return masked_value(previous, word)
    return without_credentials(word)


def _masked_store_word(word: str) -> str:
    if url := re.fullmatch(_URL, word):
        scheme, rest = url.groups()
        if scheme.startswith(("file:", "crsh:")):
            return word
        user, _, rest = rest.rpartition("@")
        place, question, _ = rest.partition("?")
        host, slash, path = place.partition("/")
        if MASK not in path and not is_harmless("", f"/{path.replace('*', '')}"):
            path = MASK + fingerprint(path.rstrip("/"))
        shown_user, query = f"{MASK}@" if user else "", f"?{MASK}" if question else ""
        return f"{scheme}{shown_user}{host}{slash}{path}{query}"
    if re.fullmatch("read-only(?:=true|=false)?", word):
        return word
    attribute = re.match(r"@?[\w-]+=", word)
    return (attribute[0] if attribute else "") + MASK


def _store_names(masked: str) -> Iterator[str]:
    for word in re.split(r"[\s|]+", masked):
        if re.fullmatch(_URL, word):
            yield word.replace(f"{MASK}@", "").removesuffix(f"?{MASK}").rstrip("/")


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word
