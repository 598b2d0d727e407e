"""What GCC and clang say of themselves: under -v, and inside the objects that they make."""

import re
from typing import NamedTuple

_SEARCH_LIST = r"(?s)#include <\.\.\.> search starts here:\n(.*?)End of search list\."
_WHOLE_SEARCH_LIST = r'(?s)#include "\.\.\." search starts here:\n(.*?)End of search list\.'
_COMMAND = r"(?m)^ ([^\s(].*)$"
_WORD = r'"((?:[^"\\]|\\.)*)"|(\S+)'
_VERSION = r"(?m)^.{0,80}\b(?:gcc|clang) version .*"
_SIGNATURE = rb"GCC: [ -~]{1,200}|clang version [ -~]{1,200}"


def directories_in(printed: str) -> list[str] | None:
    found = re.search(_SEARCH_LIST, printed[: 1 << 16])
    return [line.strip() for line in found[1].replace("\0", "").splitlines()] if found else None


def version_in(printed: str) -> str:
    found = re.search(_VERSION, printed)
    return found[0].strip() if found else ""


def signature_of(compiled: bytes) -> str:
    """The compiler's name and version in an object, unless -fno-ident left that out."""
    found = re.search(_SIGNATURE, compiled)
    return found[0].decode() if found else ""


def is_signed_by(signature: str, version: str) -> bool:
    """GCC orders the same words in two ways."""
    return all(word in version for word in re.findall(r"\d[\w.+~-]*", signature))


class Invoked(NamedTuple):
    """What a driver says under -v of a compile of nothing."""

    commands: list[list[str]]  # that it runs
    files: list[str]  # of its own configuration
    directories: list[str]  # that it searches, in their order
    absent: list[str]  # that it would search if they were there


def invoked_in(printed: str) -> Invoked | None:
    printed = printed[: 1 << 20].replace("\0", "")
    if not (found := re.search(_WHOLE_SEARCH_LIST, printed)):
        return None
    listed = re.findall(r"(?m)^ (.*?)(?: \((?:framework directory|headermap)\))?$", found[1])
    rest = printed[: found.start()] + printed[found.end() :]
    return Invoked(
        [[a or b for a, b in re.findall(_WORD, line)] for line in re.findall(_COMMAND, rest)],
        re.findall(r"(?m)^(?:Reading specs from|Configuration file:) (.*)$", rest),
        listed,
        re.findall(r'(?m)^ignoring nonexistent directory "(.*)"$', rest),
    )
