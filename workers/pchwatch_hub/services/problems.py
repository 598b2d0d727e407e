"""A request that the hub will not serve."""

from typing import NamedTuple

_STATUS = {
    "invalid": 400,
    "newer-schema": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not-found": 404,
    "timeout": 408,
    "conflict": 409,
    "too-large": 413,
    "throttled": 429,
    "overloaded": 429,
    "unavailable": 503,
}


class ProblemBody(NamedTuple):
    """Why a request failed: a code for programs, and a line for people."""

    error: str
    message: str


class Problem(Exception):
    def __init__(self, code: str, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.status = _STATUS[code]
        self.body = ProblemBody(code, message)
        self.retry_after = retry_after
