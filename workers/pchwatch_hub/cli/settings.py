"""The hub's settings: flags, then PCHWATCH_* variables, then the TOML file's [server] table."""

import argparse
from collections.abc import Callable

from pchwatch.util import settings
from pchwatch.util.settings import HUB_TABLE, Setting, address, boolean, number, path
from pchwatch_hub.rules.settings import HubSettings


def count(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 12 and low <= int(text) <= high):
            raise ValueError(f"must be a whole number from {low} to {high}")
        return int(text)

    return parse


# A secret has no flag, since every user of a machine can read a command line.
HUB_SETTINGS = (
    Setting("redis", str, "redis://127.0.0.1:6379/0", "URL", "the Redis that holds everything"),
    Setting("redis_password", str, None, None, "Redis's password"),
    Setting("redis_password_file", path, None, "FILE", "holds Redis's password"),
    Setting("sentinel_password", str, None, None, "the Sentinels' password"),
    Setting("sentinel_password_file", path, None, "FILE", "holds the Sentinels' password"),
    Setting("listen", address, None, "HOST:PORT", "serve here (default: 127.0.0.1:9418)"),
    Setting("processes", count(1, 64), 1, "N", "processes that serve requests"),
    Setting("tls_cert", path, None, "FILE", "serve HTTPS with this PEM certificate chain"),
    Setting("tls_key", path, None, "FILE", "its private key, unless the same file holds it"),
    Setting(
        "metrics_auth",
        boolean,
        None,
        None,
        "ask everyone, or nobody, for a token at /metrics (default: all but clients on loopback)",
    ),
    Setting("metrics_token", str, None, None, "a secret that opens /metrics and nothing else"),
    Setting("admin_token", str, None, None, "a first admin token"),
    Setting("admin_token_file", path, None, "FILE", "a file with the first admin token"),
    Setting("tokens_file", path, None, "FILE", "token hashes, restored if Redis loses them"),
    Setting("report_rate", count(1, 10**6), 120, "N", "requests a minute that a token may post"),
    Setting("command_ttl", number(1, 7 * 86400), 4 * 3600, "SECONDS", "until a command expires"),
    Setting(
        "silent_after",
        number(1, 86400),
        300,
        "SECONDS",
        "time without a report before an agent is `silent`",
    ),
    Setting("concurrency", count(1, 64), 2, "N", "processes that run tasks"),
    Setting("retention_days", number(1, 3650), 30, "DAYS", "how long history is kept"),
    Setting("sightings", count(1, 10**6), 500, "N", "PCH sightings to remember for each worker"),
    Setting("buildbot_url", str, None, "URL", "a Buildbot master to poll for failed builds"),
    Setting(
        "buildbot_interval", number(1, 86400), 60, "SECONDS", "time between polls of the master"
    ),
    Setting("buildbot_rate", number(0.1, 1000), 2, "N", "requests a second to the master"),
)


def add_flags(parser: argparse.ArgumentParser, *names: str) -> None:
    of_redis = ("redis", "redis_password_file", "sentinel_password_file")
    settings.add_flags(parser, HUB_SETTINGS, *of_redis, *names)


def resolve(args: argparse.Namespace) -> HubSettings:
    return HubSettings(**settings.values_of(HUB_SETTINGS, vars(args), HUB_TABLE))
