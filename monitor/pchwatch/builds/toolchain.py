"""Which compiler and which cache a command really runs, once PATH and symlinks are followed."""

import os
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from pchwatch.caches.registry import CACHES, UNKNOWN, kept_variables, open_cache
from pchwatch.model.command import CompileCommand

if TYPE_CHECKING:
    from pchwatch.caches.base import Cache

HARMLESS_WRAPPERS = frozenset(
    ("chrt", "distcc", "icecc", "ionice", "nice", "nohup", "stdbuf", "taskset", "time", "timeout")
)
_MAX_LINKS = 40


class Toolchain(NamedTuple):
    compiler: str | None  # the real one, behind any cache that poses as it
    links: list[str]  # the compiler's path and all that it resolves through
    cache: str | None  # its name, or unknown for a wrapper that may be one
    cache_program: str | None
    depends_on_path: bool  # the build's PATH may lead elsewhere than ours
    wrappers: list[str]  # launchers that may do anything
    prefix: tuple[str, ...] = ()  # that the cache puts in front of the compiler, and may change it

    def open_cache(self, root: str, command: CompileCommand) -> "Cache":
        return open_cache(self.cache, root, command, self.cache_program)


def identify(command: CompileCommand) -> Toolchain:
    search = command.variables.get("PATH") or os.environ.get("PATH", os.defpath)
    candidates = programs_named(command.compiler, command.cwd, search)
    bare = "/" not in command.compiler
    program = command.cache and next(iter(programs_named(command.cache, command.cwd, search)), None)
    cache = command.cache and os.path.basename(command.cache)
    if candidates and (posing := _cache_behind(candidates[0])):
        cache, program, bare = cache or posing, program or os.path.realpath(candidates[0]), True
        candidates = programs_named(os.path.basename(command.compiler), command.cwd, search)
    compiler = next((path for path in candidates if not _cache_behind(path)), None)
    wrappers = [w for w in command.wrappers if os.path.basename(w) not in HARMLESS_WRAPPERS]
    scripts = [p for w in wrappers for p in programs_named(w, command.cwd, search)[:1]]
    for script in (*scripts, *filter(None, [compiler])):
        cache = cache or _cache_in_script(script)
    return Toolchain(
        compiler,
        _links(compiler) if compiler else [],
        cache or (UNKNOWN if wrappers else None),
        program,
        bare and not command.variables.get("PATH"),
        wrappers,
    )


def as_its_cache_runs(root: str, command: CompileCommand) -> Toolchain:
    """As `identify`, but the cache is asked too, since its settings can choose the compiler."""
    tools = identify(command)
    launch = tools.open_cache(root, command).launch()
    words = launch.prefix
    is_harmless = all(os.path.basename(each) in HARMLESS_WRAPPERS for each in words)
    tools = tools._replace(prefix=() if is_harmless else words)
    if not (launch.compiler or launch.search):
        return tools
    name = launch.compiler or command.compiler
    if not launch.compiler and not command.cache:  # the cache poses as it
        name = os.path.basename(name)
    search = launch.search or command.variables.get("PATH") or os.environ.get("PATH", os.defpath)
    candidates = programs_named(name, command.cwd, search)
    compiler = next((path for path in candidates if not _cache_behind(path)), None)
    return tools._replace(
        compiler=compiler,
        links=_links(compiler) if compiler else [],
        depends_on_path=tools.depends_on_path and not launch.search,
    )


def launch_of(command: CompileCommand) -> Hashable:
    """Equal for commands that reach the same compiler through the same cache."""
    variables = command.variables
    names = sorted({"PATH", *kept_variables(variables)})
    is_relative = "/" in command.compiler and not os.path.isabs(command.compiler)
    return (
        *(command.compiler, is_relative and command.cwd, command.cache, *command.wrappers),
        *((name, variables.get(name)) for name in names),
        *command.cache_settings.items(),
    )


def is_script(program: str | None) -> bool:
    try:
        with open(program or "", "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False


def changed_since(toolchain: Toolchain, time_ns: int) -> bool:
    """By ctime, since a package manager installs files with their old mtimes."""
    return any(os.lstat(path).st_ctime_ns > time_ns for path in toolchain.links)


def programs_named(name: str, cwd: str, search: str) -> list[str]:
    """In the order in which a shell would find them."""
    places = [""] if "/" in name else search.split(os.pathsep)
    paths = (os.path.join(cwd, place, name) for place in places)
    return [path for path in paths if os.access(path, os.X_OK) and not os.path.isdir(path)]


def _cache_behind(path: str) -> str | None:
    name = os.path.basename(os.path.realpath(path))
    return name if name in CACHES else None


def _cache_in_script(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            text = file.read(8192)
    except OSError:
        return None
    if not text.startswith(b"#!"):
        return None
    # The longest, since one cache's name may be part of another's.
    return max((name for name in CACHES if name.encode() in text), key=len, default=UNKNOWN)


def _links(path: str) -> list[str]:
    chain = [path]
    while os.path.islink(chain[-1]) and len(chain) < _MAX_LINKS:
        chain.append(os.path.join(os.path.dirname(chain[-1]), os.readlink(chain[-1])))
    return chain
