"""Which agents speak under one worker's name. Pure."""

from typing import NamedTuple

# An agent sends a heartbeat at least every 30 s.
CLASH_SECONDS = 120.0
GONE_SECONDS = 90.0


class Heard(NamedTuple):
    id: str
    since: float  # with no pause of GONE_SECONDS
    last: float


class Agents(NamedTuple):
    heard: tuple[Heard, ...] = ()
    clash: bool = False

    def has_replaced(self, new: str, old: str) -> bool:
        """As after a reboot. The hub must have been there to hear `old`, had it spoken."""
        known = {each.id: each for each in self.heard}
        if new not in known:
            return False
        quiet_since = max(known[new].since, known[old].last if old in known else 0)
        return known[new].last - quiet_since > GONE_SECONDS
