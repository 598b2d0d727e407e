"""The share of a core that the agent's proofs may take."""

import time

# Unspent budget is saved up for this long, so that one clean build's PCHs need not wait.
_SAVING_SECONDS = 600


class CpuBudget:
    def __init__(self, percent: float) -> None:
        self.share = percent / 100
        self._paid_off_at = 0.0

    @property
    def affordable_at(self) -> float:
        """By time.monotonic."""
        return self._paid_off_at - _SAVING_SECONDS

    def spend(self, cpu_seconds: float) -> None:
        if self.share:
            self._paid_off_at = max(self._paid_off_at, time.monotonic()) + cpu_seconds / self.share
