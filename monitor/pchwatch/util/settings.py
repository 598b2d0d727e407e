"""Settings come from flags, then PCHWATCH_* variables, then a TOML file."""

import argparse
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import read_at_most
from pchwatch.util.harmless import suggests_a_secret
from pchwatch.util.masking import without_credentials
from pchwatch.util.text import decode_saved

MAX_SETTINGS_BYTES = 1 << 20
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
    try:
        encoded = host.encode("idna")
    except UnicodeError:
        encoded = b"\0"
    if b"\0" in encoded:
        raise ValueError("must have a host name or an IP address before the port")
    return host.strip("[]") or "127.0.0.1", int(port)


def path(text: str) -> str:
    return os.path.abspath(os.path.expanduser(text))


def xdg_directory(variable: str, fallback: str) -> str:
    return os.path.join(os.environ.get(variable) or os.path.expanduser(fallback), "pchwatch")


def paths(text: str) -> list[str]:
    """Separated like PATH, or by the zero bytes that join a TOML array."""
    return [path(each) for each in text.split("\0" if "\0" in text else os.pathsep) if each]


def add_flags(parser: argparse.ArgumentParser, known: Sequence[Setting], *names: str) -> None:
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


def values_of(
    known: Sequence[Setting], flags: Mapping[str, Any], table: str | None = None
) -> dict[str, Any]:
    """The value of every known setting. `table` picks a TOML table instead of the top level."""
    file, stored = _read_file(flags.get("config"), table)
    if unknown := sorted(set(stored) - {setting.name for setting in known}):
        raise PchwatchError(f"{file}: unknown setting {unknown[0]!r}")
    values = {}
    for setting in known:
        variable = f"PCHWATCH_{setting.name.upper()}"
        sources = {
            setting.flag: flags.get(setting.name),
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
                    shown = "" if suggests_a_secret(setting.name) else f", not {given!r}"
                    raise PchwatchError(f"{source}: {error}{without_credentials(shown)}") from None
                break
        values[setting.name] = value
    return values


def _read_file(named: str | None, table: str | None) -> tuple[str | None, dict[str, Any]]:
    usual = (
        f"{xdg_directory('XDG_CONFIG_HOME', '~/.config')}/config.toml",
        "/etc/pchwatch/config.toml",
    )
    file = named or os.environ.get("PCHWATCH_CONFIG") or next(filter(os.path.exists, usual), None)
    if file is None:
        return None, {}
    import tomllib

    try:
        stored = tomllib.loads(decode_saved(read_at_most(file, MAX_SETTINGS_BYTES)))
    except OSError as error:
        raise PchwatchError(describe(error)) from None
    except (ValueError, RecursionError) as error:
        raise PchwatchError(f"{file}: not valid TOML: {error}") from None
    hub = stored.pop(HUB_TABLE, {})
    if not isinstance(hub, dict):
        raise PchwatchError(f"{file}: {HUB_TABLE} must be a table")
    return file, {**stored, HUB_TABLE: hub}[table] if table else stored
