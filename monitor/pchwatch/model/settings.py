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


class RunOptions(NamedTuple):
    """What the flags of `pchwatch run` ask for."""

    trees: Sequence[str]  # directories to examine, beyond those that the step builds in
    is_strict: bool
    is_deep: bool
    audit_seconds: float  # for proofs beyond what is flagged, over all runs of the step
    may_repair: bool
    wait_seconds: float  # for other builds and repairs
    summary: str | None  # the file to which a report is appended
