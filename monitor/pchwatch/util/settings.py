"""Settings come from flags, then PCHWATCH_* variables, then a TOML file."""

import argparse
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.text import decode_saved

HUB_TABLE = "server"  # pchwatch-hub's settings; `hub` is the agent's key for the hub's URL
_BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


class Setting(NamedTuple):
    name: str  # state_dir is --state-dir, PCHWATCH_STATE_DIR and the key state_dir
    parse: Callable[[str], Any]  # raises ValueError, saying what it wants
    default: Any
    metavar: str | None
    help: str

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError("must be true or false")
    return _BOOLEANS[text.lower()]


def number(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if low <= float(text) <= high:
                return float(text)
        except ValueError:
            pass
        raise ValueError(f"must be a number from {low:g} to {high:g}")

    return parse


def address(text: str) -> tuple[str, int]:
    """HOST:PORT. Without a host, loopback."""
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError("must be HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def path(text: str) -> str:
    return os.path.abspath(os.path.expanduser(text))


def _xdg(variable: str, fallback: str) -> str:
    return os.path.join(os.environ.get(variable) or os.path.expanduser(fallback), "pchwatch")


def paths(text: str) -> list[str]:
    """Separated like PATH, or by the zero bytes that join a TOML array."""
    return [path(each) for each in text.split("\0" if "\0" in text else os.pathsep) if each]


AGENT_SETTINGS = (
    Setting("dirs", paths, (), "DIRS", "what `watch` watches when it is given no DIR"),
    Setting("state_dir", path, _xdg("XDG_STATE_HOME", "~/.local/state"), "DIR", "holds the ledger"),
    Setting("metrics", address, None, "HOST:PORT", "serve Prometheus metrics here"),
    Setting(
        "worker", str, None, "NAME", "this machine's name (default: Buildbot's, or the host's)"
    ),
    Setting("owner", str, None, "NAME", "whom to page (default: Buildbot's info/admin)"),
    Setting("builder", str, None, "NAME", "the builder's name (default: from each tree's path)"),
    Setting("repair", boolean, False, None, "repair stale PCHs between builds"),
    Setting("deep_budget", number(0, 100), 10.0, "PERCENT", "of a core for deep checks; 0 is off"),
    Setting("rescan", number(0.1, 3600), 30.0, "SECONDS", "look again, even without file events"),
    Setting("retention_days", number(1, 3650), 30.0, "DAYS", "how long the ledger remembers"),
    Setting("hub", str, None, "URL", "the fleet's hub"),
    Setting("token_file", path, None, "FILE", "holds the hub token, unless PCHWATCH_TOKEN does"),
    Setting("ca_file", path, None, "FILE", "certificates to trust for the hub"),
    Setting("allow_remote_invalidate", boolean, False, None, "let the hub ask for repairs"),
    Setting("spool_megabytes", number(0.01, 10_000), 50.0, "MB", "bound on unsent reports"),
)


def add_flags(
    parser: argparse.ArgumentParser, *names: str, known: Sequence[Setting] = AGENT_SETTINGS
) -> None:
    """Give a command a flag for each named setting, and --config."""
    for setting in known:
        if setting.name not in names:
            continue
        if setting.parse is boolean:
            parser.add_argument(
                setting.flag, action=argparse.BooleanOptionalAction, help=setting.help
            )
        else:
            default = "" if setting.default is None else f" (default: {setting.default})"
            text = (setting.help + default).replace("%", "%%")
            parser.add_argument(setting.flag, metavar=setting.metavar, help=text)
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings")


def resolve(
    args: argparse.Namespace, known: Sequence[Setting] = AGENT_SETTINGS, table: str | None = None
) -> argparse.Namespace:
    """The value of every known setting. `table` picks a TOML table instead of the top level."""
    file, stored = _read_file(getattr(args, "config", None), table)
    if unknown := sorted(set(stored) - {setting.name for setting in known}):
        raise PchwatchError(f"{file}: unknown setting {unknown[0]!r}")
    values = argparse.Namespace()
    for setting in known:
        variable = f"PCHWATCH_{setting.name.upper()}"
        sources = {
            setting.flag: getattr(args, setting.name, None),
            variable: os.environ.get(variable) or None,
            f"{file}: {setting.name}": stored.get(setting.name),
        }
        value = setting.default
        for source, given in sources.items():
            if given is not None:
                try:
                    if isinstance(given, list) and setting.parse is paths:
                        given = "".join(f"{each}\0" for each in given)
                    if isinstance(given, list | dict):
                        raise ValueError("must be a single value")
                    value = setting.parse(str(given))
                except ValueError as error:
                    raise PchwatchError(f"{source}: {error}, not {given!r}") from None
                break
        setattr(values, setting.name, value)
    return values


def _read_file(named: str | None, table: str | None) -> tuple[str | None, dict[str, Any]]:
    usual = (f"{_xdg('XDG_CONFIG_HOME', '~/.config')}/config.toml", "/etc/pchwatch/config.toml")
    file = named or os.environ.get("PCHWATCH_CONFIG") or next(filter(os.path.exists, usual), None)
    if file is None:
        return None, {}
    import tomllib

    try:
        with open(file, "rb") as stream:
            data = stream.read()
        stored = tomllib.loads(decode_saved(data))
    except OSError as error:
        raise PchwatchError(describe(error)) from None
    except ValueError as error:
        raise PchwatchError(f"{file}: not valid TOML: {error}") from None
    hub = stored.pop(HUB_TABLE, {})
    if not isinstance(hub, dict):
        raise PchwatchError(f"{file}: {HUB_TABLE} must be a table")
    return file, {**stored, HUB_TABLE: hub}[table] if table else stored
