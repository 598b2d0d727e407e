"""How to change one of ccache's settings, and the values that its advice gives them."""

import math
import os
import re
import shlex
from collections.abc import Collection

from pchwatch.formats.ccache_log import Settings
from pchwatch.formats.ccache_variables import variables_for
from pchwatch.model.command import Variables
from pchwatch.util.masking import masked_value
from pchwatch.util.text import printable

PCH_SLOPPINESS = ("pch_defines", "time_macros")
# A script's own text says nothing of the compiler behind it, and its version nothing of its flags.
SCRIPT_CHECK = "%compiler% --version; cat %compiler%"

_LOCATORS = ("CCACHE_DIR", "CCACHE_CONFIGPATH")
_SIZE = r"([\d.]+) ?([kKMGT]?)(i?)B?"


def is_in_a_file(settings: Settings, key: str) -> bool:
    return settings.get(key, ("default", ""))[0] not in ("command line", "environment")


def places_of(settings: Settings, key: str, variables: Variables, cwd: str) -> dict[str, str]:
    """The variables under which `ccache --set-config` writes the file that wins."""
    origin = settings.get(key, ("default", ""))[0]
    # A ccache.conf in the build's directory, or above it, beats the cache's own.
    if origin != "default" and (cwd + "/").startswith(f"{os.path.dirname(origin)}/"):
        return {"CCACHE_CONFIGPATH": origin}
    places = {name: where for name in _LOCATORS if (where := variables.get(name))}
    origin, directory = settings.get("cache_dir", ("", ""))
    return places | ({"CCACHE_DIR": directory} if origin == "command line" else {})


def why_refused(
    key: str, value: str, settings: Settings, variables: Variables, cwd: str
) -> str | None:
    """From 4.13, every compile fails if a project's own ccache.conf holds a command."""
    file = places_of(settings, key, variables, cwd).get("CCACHE_CONFIGPATH")
    cache = settings.get("cache_dir", ("", ""))[1]
    is_a_projects = file not in (None, variables.get("CCACHE_CONFIGPATH"), f"{cache}/ccache.conf")
    if is_a_projects and key == "compiler_check" and "%compiler%" in value:
        return f"{file} sets {key}, and ccache takes no command from a project's own settings"
    return None


def line_for(
    key: str,
    value: str,
    settings: Settings,
    variables: Variables,
    cwd: str,
    program: str = "ccache",
    in_command: Collection[str] = (),
) -> str:
    """The line that changes a setting, at the place that wins."""
    origin, old = settings.get(key, ("default", ""))
    if origin == "command line":
        old = masked_value(key, old)
        return printable(f"# in the compile command, replace {key}={old} with {key}={value}")
    if origin == "environment":
        given = variables_for(key, value).items()
        new = next(f"{name}={text}" for name, text in given if text is not None)
        name = next(iter(variables_for(key, old)))
        place = "compile command" if name in in_command else "build's environment"
        present = masked_value(name, {**os.environ, **variables}.get(name) or old)
        return printable(f"# in the {place}, replace {name}={present} with {new}")
    if why_refused(key, value, settings, variables, cwd):
        setting = shlex.join([program, "--set-config", f"{key}={value}"])
        return printable(f"# take {key} out of {origin}, and then run: {setting}")
    places = places_of(settings, key, variables, cwd)
    prefix = "".join(f"{name}={shlex.quote(where)} " for name, where in places.items())
    return prefix + shlex.join([program, "--set-config", f"{key}={value.replace('$', '$$')}"])


def bytes_in(size: str) -> int:
    """`5.0G` and `5.0 GB` are decimal, `5.0 GiB` is binary."""
    if not (match := re.fullmatch(_SIZE, size)):
        return 0
    power = " KMGT".index(match[2].upper() or " ")
    return int(float(match[1]) * int((1024 if match[3] else 1000) ** power))


def size_for(used_bytes: int) -> str:
    """ccache gives each of its 16 parts a share of the limit, so a small cache needs more slack."""
    megabytes = math.ceil(2 * used_bytes / 1e6) + 100
    return f"{megabytes}M" if megabytes < 1000 else f"{math.ceil(megabytes / 1000)}G"
