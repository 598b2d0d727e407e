"""How long to wait after a failure, and how often to mention it."""

import logging
import random

from pchwatch.util.errors import PchwatchError

log = logging.getLogger(__name__)

_FIRST_SECONDS = 0.5
_LONGEST_SECONDS = 30.0


class Backoff:
    def __init__(self, what: str, level: int = logging.WARNING) -> None:
        self._what = what
        self._level = level
        self._delay = _FIRST_SECONDS
        self._complaint: str | None = None

    def failed(self, error: Exception) -> float:
        """Seconds to wait. They vary, so that a fleet does not come back all at once."""
        if str(error) != self._complaint:
            self._complaint = str(error)
            unforeseen = None if isinstance(error, PchwatchError) else error
            log.log(self._level, "%s: %s", self._what, error, exc_info=unforeseen)
        delay = self._delay * random.uniform(0.5, 1)
        self._delay = min(self._delay * 1.5, _LONGEST_SECONDS)
        return max(delay, getattr(error, "retry_after", 0))

    def succeeded(self) -> bool:
        """True if this ends a run of failures."""
        recovered = self._complaint is not None
        self._delay, self._complaint = _FIRST_SECONDS, None
        return recovered
