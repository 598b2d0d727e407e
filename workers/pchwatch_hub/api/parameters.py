"""What a URL asks for. Routes take it as plain text, so that no validation answers a stranger."""

from fastapi import Request

from pchwatch_hub.rules.filters import Filter
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import audit

_MAX_FILTER = 600


def incident_number(text: str) -> int:
    if not _is_number(text):
        raise Problem("not-found", f"there is no incident {text[:40]}")
    return int(text)


def number_in(request: Request, name: str) -> int | None:
    if not (text := request.query_params.get(name)):
        return None
    if not _is_number(text):
        raise Problem("invalid", f"{name} must be a whole number")
    return int(text)


def audit_position(before: str | None) -> str | None:
    if before is not None and not (audit.POSITION.fullmatch(before) and int(before.split("-")[0])):
        raise Problem("invalid", "before must be the `next` of an earlier answer")
    return before


def filter_in(request: Request) -> Filter:
    wanted = Filter(*(request.query_params.get(name, "").strip() for name in Filter._fields))
    if max(map(len, wanted)) > _MAX_FILTER:
        raise Problem("invalid", f"a filter takes at most {_MAX_FILTER} characters")
    return wanted


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) < 19
