"""A note that was refused waits in the browser's cookies, since Redis may be what refused it."""

import base64
import binascii

from fastapi import Request, Response

_NAMES = ("pchwatch_draft_1", "pchwatch_draft_2")  # one cookie is too small for the longest note
_PART = 3000
_SECONDS = 24 * 3600


def keep(response: Response, page: str, note: str) -> None:
    """An empty note drops the one that was kept."""
    text = base64.urlsafe_b64encode(note.encode(errors="replace")).decode().rstrip("=")
    for number, name in enumerate(_NAMES):
        part = text[number * _PART : (number + 1) * _PART]
        seconds = _SECONDS if part else 0
        response.set_cookie(name, part, seconds, path=page, httponly=True, samesite="lax")


def kept(request: Request) -> str:
    text = "".join(request.cookies.get(name, "") for name in _NAMES)
    try:
        return base64.urlsafe_b64decode(text.encode(errors="replace") + b"==").decode(
            errors="ignore"
        )
    except binascii.Error:
        return ""
