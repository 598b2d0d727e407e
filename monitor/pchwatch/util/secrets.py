"""Tokens and passwords, as people keep them in files."""

from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.text import decode_saved

_MAX_SECRET_BYTES = 4096


def read_secret(path: str) -> str:
    """One line of text, however an editor saved it."""
    try:
        with open(path, "rb") as stream:
            data = stream.read(_MAX_SECRET_BYTES + 1)
        secret = decode_saved(data).strip() if len(data) <= _MAX_SECRET_BYTES else ""
    except OSError as error:
        raise PchwatchError(describe(error)) from None
    except UnicodeDecodeError:
        raise PchwatchError(f"{path}: is not text") from None
    if len(secret.splitlines()) != 1:
        raise PchwatchError(f"{path}: must hold the secret alone, on one line")
    return secret


def is_token(text: str) -> bool:
    return text.isascii() and text.isprintable() and " " not in text and 0 < len(text) <= 512
