"""The hub's settings. cli/settings.py gives their defaults and meanings."""

from typing import NamedTuple


class HubSettings(NamedTuple):
    redis: str
    redis_password: str | None
    redis_password_file: str | None
    sentinel_password: str | None
    sentinel_password_file: str | None
    listen: tuple[str, int] | None
    processes: int
    tls_cert: str | None
    tls_key: str | None
    metrics_auth: bool | None  # None: of all but a direct client on loopback
    metrics_token: str | None
    admin_token: str | None
    admin_token_file: str | None
    tokens_file: str | None
    report_rate: int
    command_ttl: float
    silent_after: float
    concurrency: int
    retention_days: float
    sightings: int
    buildbot_url: str | None
    buildbot_interval: float
    buildbot_rate: float
