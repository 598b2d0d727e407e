"""Other people's text: read as they saved it, and made safe to show."""

import codecs


def printable(text: str) -> str:
    """Escape control characters and undecodable bytes, so that a name stays one line of text."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def decode_saved(data: bytes, errors: str = "strict") -> str:
    """A text file as editors save it: UTF-8, UTF-16 or UTF-32, with or without a mark."""
    from json import detect_encoding

    return data.decode(detect_encoding(data), errors)


def without_bom(data: bytes) -> bytes:
    """For files that hold paths, which are bytes of no known encoding."""
    return data.removeprefix(codecs.BOM_UTF8)
