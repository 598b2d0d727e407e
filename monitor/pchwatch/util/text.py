"""Other people's text: read as they saved it, and made safe to show."""

import codecs
import os

REDACTED = "********"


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


def decode_saved(data: bytes, errors: str = "strict") -> str:
    """A text file as editors save it: UTF-8, UTF-16 or UTF-32, with or without a mark."""
    from json import detect_encoding

    return data.decode(detect_encoding(data), errors)


def without_bom(data: bytes) -> bytes:
    """For files that hold paths, which are bytes of no known encoding."""
    return data.removeprefix(codecs.BOM_UTF8)


def without_credentials(text: str) -> str:
    """With the user, the password and the query of each URL left out, and ccache's attributes."""
    if "://" not in text:
        return text
    import re

    text = re.sub(r"(?<=://)[^/\s]*@", f"{REDACTED}@", text)
    text = re.sub(r"(://[^\s?|]*\?)[^\s|]+", rf"\1{REDACTED}", text)
    return re.sub(r"(?i)((?:token|header|password|secret|key)=)[^|\n]*", rf"\1{REDACTED}", text)


def has_flag(text: bytes, flag: bytes) -> bool:
    """Whether it may stand in the text as an option, behind a slash or a dash."""
    return bool(flag) and flag in text and (b"/" + flag in text or b"-" + flag in text)
