"""What GCC and clang say of themselves: under -v, and inside the objects that they make."""

import re

_SEARCH_LIST = r"(?s)#include <\.\.\.> search starts here:\n(.*?)End of search list\."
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
