"""Other people's text, made safe to show."""


def printable(text: str) -> str:
    """Escape control characters and undecodable bytes, so that a name stays one line of text."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
