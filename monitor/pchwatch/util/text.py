"""Other people's text: read as they saved it, and made safe to show."""

import codecs
import os
import re
import time

_UNITS = ((10**9, "GB"), (10**6, "MB"), (10**3, "kB"))


def printable(text: str) -> str:
    """Escape control characters and undecodable bytes, so that a name stays one line of text."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def pasteable(command: str, encoding: str = "utf-8") -> str:
    """A command from `shlex.join` as one printable line that bash and zsh read as the same words.

    Such a command has every odd character between single quotes.
    """

    def spelled(character: str) -> str:
        if character.isprintable() and character.encode(encoding, "ignore"):
            return character
        try:
            return "'$'" + "".join(f"\\{byte:03o}" for byte in os.fsencode(character)) + "''"
        except UnicodeEncodeError:  # a report can hold what no path on this machine can
            return printable(character)

    return "".join(map(spelled, command))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def in_seconds(seconds: float) -> str:
    """From two minutes on, it reads as minutes or hours."""
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if minutes and hours < 10 else f"{seconds / 3600:,.0f} h"


def naturally(name: str) -> tuple[str | int, ...]:
    """The key by which `w2` sorts before `W10`."""
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return tuple(int(each) if at % 2 else each for at, each in enumerate(parts))


def in_bytes(size: int) -> str:
    unit, name = next(each for each in _UNITS if size >= each[0] or each[1] == "kB")
    return f"{size / unit:.1f} {name}"


def lines_of_fix(fix: str | None, encoding: str = "utf-8") -> list[str]:
    """Each is a comment, or a command, in whose quotes a path may hold a newline."""
    lines = re.findall(r"""#[^\n]*|(?:'[^']*'|"[^"]*"|[^\n])+""", fix or "")
    return [each if each[0] == "#" else pasteable(each, encoding) for each in lines]


def code_span(text: str) -> str:
    """In Markdown. Nothing in one is a link, a mention or HTML, and its fence cannot be closed."""
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def decode_saved(data: bytes, errors: str = "strict") -> str:
    """A text file as editors save it: UTF-8, UTF-16 or UTF-32, with or without a mark."""
    from json import detect_encoding

    return data.decode(detect_encoding(data), errors)


def without_bom(data: bytes) -> bytes:
    """For files that hold paths, which are bytes of no known encoding."""
    return data.removeprefix(codecs.BOM_UTF8)


def has_flag(text: bytes, flag: bytes) -> bool:
    """Whether it may stand in the text as an option, behind a slash or a dash."""
    return bool(flag) and flag in text and (b"/" + flag in text or b"-" + flag in text)


def in_minutes(moment: float) -> str:
    """By the local clock. Another machine may have recorded any number."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(min(max(moment, 0), 2**34)))
