"""Put back together a message that a compiler, a console or a mailer wrapped."""

import re
from collections.abc import Sequence

_WORD = re.compile(r"[^\s>\]|]*[\s>\]|]")
_DIGITS = re.compile(r"\d+")
_LONGEST_PREFIX = 300


def without_prefix(line: str, prefix: str) -> str:
    """Drop what a CI system puts on every line: the words that `prefix` has too, digits aside."""
    end = 0
    for word, model in zip(
        _WORD.finditer(line[:_LONGEST_PREFIX]),
        _WORD.finditer(prefix[:_LONGEST_PREFIX]),
        strict=False,
    ):
        if _DIGITS.sub("0", word[0]) != _DIGITS.sub("0", model[0]):
            break
        end = word.end()
    return line[end:]


def joinings(prefix: str, message: str, following: Sequence[str]) -> list[str]:
    """The ways to read on from `message`: broken at spaces, or at a console's last column."""
    parts = [message, *(without_prefix(line, prefix) for line in following)]
    at_spaces = " ".join(part.strip() for part in parts)
    if not following or parts[1].startswith("  "):  # clang indents what it wraps
        return [at_spaces]
    return [at_spaces, "".join(parts)]
