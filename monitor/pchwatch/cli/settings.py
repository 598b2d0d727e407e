"""The flags, variables and keys that make up a build machine's settings."""

import argparse

from pchwatch.model.settings import AgentSettings
from pchwatch.util import settings
from pchwatch.util.errors import PchwatchError
from pchwatch.util.settings import Setting, address, boolean, number, path, paths, xdg_directory

_STATE_DIR = xdg_directory("XDG_STATE_HOME", "~/.local/state")

AGENT_SETTINGS = (
    Setting("dirs", paths, (), "DIRS", "what `watch` watches when it is given no DIR"),
    Setting("state_dir", path, _STATE_DIR, "DIR", "where pchwatch keeps its records"),
    Setting("metrics", address, None, "HOST:PORT", "serve Prometheus metrics here"),
    Setting(
        "worker", str, None, "NAME", "this machine's name (default: Buildbot's, or the host's)"
    ),
    Setting("owner", str, None, "NAME", "whom to alert (default: Buildbot's info/admin)"),
    Setting("builder", str, None, "NAME", "the builder's name (default: the CI job's, or by path)"),
    Setting("project", str, None, "NAME", "the build's project, for the hub (default: the CI's)"),
    Setting("branch", str, None, "NAME", "its branch (default: the CI's)"),
    Setting("commit", str, None, "SHA", "its commit (default: the CI's)"),
    Setting("build_url", str, None, "URL", "its page in the CI system (default: the CI's)"),
    Setting("repair", boolean, False, None, "repair what is wrong between builds"),
    Setting(
        "deep_budget",
        number(0, 100),
        10.0,
        "PERCENT",
        "share of a core for verifying; 0 is off",
    ),
    Setting("rescan", number(0.1, 3600), 30.0, "SECONDS", "time between full checks of each tree"),
    Setting("retention_days", number(1, 3650), 30.0, "DAYS", "how long history is kept"),
    Setting("hub", str, None, "URL", "the fleet's hub"),
    Setting("token_file", path, None, "FILE", "a file with the hub token; or set PCHWATCH_TOKEN"),
    Setting("ca_file", path, None, "FILE", "certificates to trust for the hub"),
    Setting("allow_remote_invalidate", boolean, False, None, "let the hub ask for repairs"),
    Setting("spool_megabytes", number(0.01, 10_000), 50.0, "MB", "disk space for unsent reports"),
    Setting("share_receipts", boolean, True, None, "keep receipts in the cache's remote store too"),
)


def add_flags(parser: argparse.ArgumentParser, *names: str) -> None:
    settings.add_flags(parser, AGENT_SETTINGS, *names)


def resolve(args: argparse.Namespace) -> AgentSettings:
    return AgentSettings(**settings.values_of(AGENT_SETTINGS, vars(args)))


def number_in(flag: str, text: str, least: float = 0, most: float = 1e9) -> float:
    try:
        return number(least, most)(text)
    except ValueError as error:
        raise PchwatchError(f"{flag} {error}, not {text!r}") from None
