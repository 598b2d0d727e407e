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
    share_receipts: bool = True
    project: str | None = None
    branch: str | None = None
    commit: str | None = None
    build_url: str | None = None


class RunOptions(NamedTuple):
    """What the flags of `pchwatch run` ask for."""

    trees: Sequence[str]  # directories to examine, beyond those that the step builds in
    is_strict: bool
    is_deep: bool
    audit_seconds: float | None  # for proofs beyond what is flagged. None: the default
    may_repair: bool
    wait_seconds: float  # for other builds and repairs
    summary: str | None  # the file to which a report is appended
    report: str | None  # the file to which the same is written as JSON
