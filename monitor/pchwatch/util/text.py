"""Other people's text, made safe to show."""


def printable(text: str) -> str:
    """Escape control characters and undecodable bytes, so that a name stays one line of text."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def decode_saved(data: bytes, errors: str = "strict") -> str:
    """A text file as editors save it: UTF-8, with or without a byte order mark, or UTF-16."""
    utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")
    return data.decode("utf-16" if utf16 else "utf-8-sig", errors)
