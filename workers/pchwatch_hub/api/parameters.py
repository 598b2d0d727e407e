"""What a URL asks for. Routes take it as plain text, so that no validation answers a stranger."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from fastapi import Request

from pchwatch_hub.rules.filters import AuditFilter
from pchwatch_hub.services.problems import Problem
from pchwatch_hub.store import audit

F = TypeVar("F", bound=NamedTuple)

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


def time_in(request: Request, name: str) -> float | None:
    if not (text := request.query_params.get(name)):
        return None
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,20})?", text):
        raise Problem("invalid", f"{name} must be the `next` of an earlier answer")
    return float(text)


def filter_in(request: Request, kind: type[F], *others: str, **choices: Sequence[str]) -> F:
    """`others` are the route's other parameters."""
    refuse_all_but(request, *kind._fields, *others)
    values = {name: request.query_params.get(name, "").strip() for name in kind._fields}
    if max(map(len, values.values())) > _MAX_FILTER:
        raise Problem("invalid", f"a filter takes at most {_MAX_FILTER} characters")
    for name, allowed in choices.items():
        if values[name] not in ("", *allowed):
            raise Problem(
                "invalid", f"there is no {name} {values[name][:40]!r}; {_one_of(allowed)}"
            )
    return kind._make(values.values())


def refuse_all_but(request: Request, *known: str) -> None:
    """A misspelt filter must not pass for one that nothing matches, or that everything does."""
    if unknown := sorted(request.query_params.keys() - set(known)):
        advice = _one_of(known) if known else "this address takes none"
        raise Problem("invalid", f"there is no filter {unknown[0][:40]!r}; {advice}")


def audit_filter_in(request: Request) -> AuditFilter:
    number_in(request, "incident")
    return filter_in(request, AuditFilter, "before", action=audit.ACTIONS)


def _one_of(names: Sequence[str]) -> str:
    return f"use {', '.join(names[:-1])} or {names[-1]}" if names[1:] else f"use {names[0]}"


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) < 19
