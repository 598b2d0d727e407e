"""The time that `run` gives to proofs of hits in which nothing shows trouble."""

import contextlib
import math
import time
from collections.abc import Iterator

from pchwatch.checks.audit import may_share_its_cause
from pchwatch.checks.observation import Observation
from pchwatch.model.settings import RunOptions

_SHARE_OF_THE_STEP, _LEAST_SECONDS = 0.1, 5.0
# The rest waits for the step's end, where proofs go in random order and use every core.
_SHARE_WHILE_IT_RUNS = 0.5


class Allowance:
    """For one run of a step."""

    def __init__(self, options: RunOptions) -> None:
        self.spent = 0.0  # while the step ran
        self.is_lifted = False  # since other hits may be wrong for the reason that one is
        self._options = options
        self._began = time.monotonic()
        self._ended = math.inf

    @property
    def share(self) -> float:
        seconds = min(self._ended, time.monotonic()) - self._began - self.spent
        return max(_SHARE_OF_THE_STEP * seconds, _LEAST_SECONDS)

    def has_more(self) -> bool:
        """While the step runs."""
        seconds = self._options.audit_seconds
        if seconds is None:
            seconds = math.inf if self._options.is_strict else self.share
        return self.is_lifted or self.spent < seconds * _SHARE_WHILE_IT_RUNS

    @contextlib.contextmanager
    def spending(self, counts: bool) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.spent += time.monotonic() - began if counts else 0

    def note_wrong(self, proven: Observation) -> None:
        self.is_lifted |= self._options.audit_seconds != 0 and may_share_its_cause(proven)

    def note_end(self) -> None:
        self._ended = time.monotonic()
