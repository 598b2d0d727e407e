"""A build machine's settings. cli/settings.py gives their defaults and meanings."""

from collections.abc import Sequence
from typing import NamedTuple


class AgentSettings(NamedTuple):
    dirs: Sequence[str]
    state_dir: str
    metrics: tuple[str, int] | None
    worker: str | None
    owner: str | None
    builder: str | None
    repair: bool
    deep_budget: float
    rescan: float
    retention_days: float
    hub: str | None
    token_file: str | None
    ca_file: str | None
    allow_remote_invalidate: bool
    spool_megabytes: float
